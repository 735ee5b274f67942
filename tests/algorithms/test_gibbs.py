import itertools
import math

import numpy as np
import pytest
from scipy.special import betaln, log_expit, softmax
from scipy.stats import invgamma

from cavity.algorithms.glm.gibbs import Centres, Gibbs


def exact_posterior(design, y, noises, centres):
    """Inclusion and means, summed over every support and a grid of slabs and noises."""
    (n, p), slabs = design.shape, np.geomspace(1e-4, 1e4, 40)
    slab, noise = (grid.ravel() for grid in np.meshgrid(slabs, noises))
    width = 1 / np.mean(np.sum(design**2, axis=0))
    prior = invgamma.logpdf(slab, 0.5, scale=width / 2) + invgamma.logpdf(noise, 2, scale=2)
    kinds, logs, means = np.array(list(itertools.product(range(3), repeat=p))), [], []
    for kind in kinds:
        x, k, centre = (
            design * (kind > 0),
            np.count_nonzero(kind),
            np.array([0, *centres[:2]])[kind],
        )
        covariance = slab[:, None, None] * (x @ x.T) + noise[:, None, None] * np.eye(n)
        solved = np.linalg.solve(covariance, y - x @ centre)
        likelihood = -(solved @ (y - x @ centre) + np.linalg.slogdet(covariance)[1]) / 2
        share = np.array([0, *log_expit([centres.odds, -centres.odds])])[kind].sum()
        logs.append(likelihood + prior + np.log(slab * noise) + betaln(k + 0.5, p - k + 3) + share)
        means.append(centre + slab[:, None] * solved @ x)
    weights = softmax(logs)
    return weights.sum(axis=1) @ (kinds > 0), np.tensordot(weights, means, 2)


@pytest.mark.parametrize(
    ("freedom", "centres"),
    [(8, Centres()), (math.inf, Centres(1.5, -1.0, 0.7))],
    ids=["0", "two"],
)
@pytest.mark.parametrize("likely", [[], [0, 1, 2, 3]])
def test_the_chain_has_the_exact_posterior(freedom, centres, likely):
    rng = np.random.default_rng(0)
    design = 0.5 * rng.standard_normal((8, 4)) + rng.standard_normal((8, 1))
    y = design @ [2, 0, 0, -0.5] + rng.standard_normal(8)
    likely = np.array(likely, dtype=int)
    gibbs = Gibbs(likely, (likely[:, None] + [1, 2]) % 4, 1.0, rng, centres)
    chain = gibbs.run(design, y, np.zeros(4), 200_000, freedom)
    noises = np.geomspace(0.03, 100, 20) if freedom == 8 else [1.0]
    inclusion, mean = exact_posterior(design, y, noises, centres)
    assert chain.inclusion[:, 0] == pytest.approx(inclusion, abs=0.015)
    assert chain.mean[:, 0] == pytest.approx(mean, abs=0.025)
