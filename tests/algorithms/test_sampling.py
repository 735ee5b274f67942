import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from cavity.algorithms.glm.sampling import moves
from cavity.algorithms.glm.sampling.chains import Block, Chains
from cavity.algorithms.glm.sampling.cross_products import CrossProducts
from cavity.algorithms.glm.sampling.parameters import Bounds
from cavity.algorithms.glm.sampling.residuals import Residuals, StoredPanel, Weighting
from cavity.algorithms.glm.sampling.sparse_panel import SparsePanel, SparseResiduals
from cavity.operators.protocol import EVERY


def exact_posterior(x, y, parameters):
    """Inclusion, means and mean squares, summed over every assignment of slabs."""
    noise, background = parameters[:2]
    variances, odds, centres = (
        np.append(first, pair)
        for first, pair in zip((0, 1, 0), parameters[2:].reshape(3, 2), strict=True)
    )
    logs, moments = [], []
    for slabs in map(np.array, itertools.product(range(3), repeat=x.shape[1])):
        prior, gap = background + variances[slabs], y - x @ centres[slabs]
        covariance = x * prior @ x.T + noise * np.eye(len(y))
        gain = np.linalg.solve(covariance, x * prior).T
        misfit = gap @ np.linalg.solve(covariance, gap) + np.linalg.slogdet(covariance)[1]
        logs.append(np.log(odds[slabs]).sum() - misfit / 2)
        mean = centres[slabs] + gain @ gap
        moments.append([slabs > 0, mean, mean**2 + prior * (1 - np.diag(gain @ x))])
    return np.tensordot(softmax(logs), moments, 1)


@pytest.mark.parametrize("centres", [(0, 0), (1.5, -1.0)])
@pytest.mark.parametrize(("jumps", "together"), [(0, 0), (6, 2)])
def test_the_moves_keep_the_exact_posterior(centres, jumps, together):
    rng, chains = np.random.default_rng(0), 2500
    x = 0.5 * rng.standard_normal((8, 4)) + rng.standard_normal((8, 1))
    y = x @ [2, 0, 0, -0.5] + rng.standard_normal(8)
    parameters = np.tile([1.2, 0.03, 0.3, 2.0, 0.3, 0.2, *centres], (chains, 1))
    fields, states = np.tile(y @ x, (chains, 1)), np.zeros((chains, 3, 4))
    totals, stream = np.zeros((chains, 4, 6)), np.ones(1, np.uint64)
    for at in range(120):
        totals *= at != 60
        arrays = (x.T @ x)[None], np.arange(4), fields, states, parameters, totals
        moves.visit(*arrays, jumps, together, at % 3 > 0, stream)
    count, inclusion, first, second, rest, rest_square = totals.sum(axis=0).T
    found = np.array([inclusion, first + rest, second + rest_square]) / count
    assert found == pytest.approx(exact_posterior(x, y, parameters[0]), abs=0.015, rel=0.01)
    assert fields == pytest.approx((y - states[:, :2].sum(axis=1) @ x.T) @ x)


@pytest.mark.parametrize("traits", [1, 3])
def test_cross_products_and_residuals_give_the_same_chain(traits):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((40, 10)), rng.standard_normal((traits, 40))
    y += x[:, 0]
    blocks = [Block(np.arange(10), (x.T @ x)[None], EVERY, 2)]
    products = CrossProducts(blocks, y @ x, np.sum(y**2, axis=1))
    residuals = Residuals(y, 0 * y, None, blocks, [StoredPanel(x.T.copy())])
    first, second = (
        Chains(data, 10, Bounds(40.0, 1e-9, 9.0, 9.0), np.random.default_rng(1)).run(50)
        for data in (products, residuals)
    )
    assert first.mean == pytest.approx(second.mean, abs=1e-8)
    assert first.explained == pytest.approx(second.explained)
    assert first.inclusion[:, 0].min() > 0.9


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sparse_columns_give_the_chain_of_their_centred_copy(is_weighted):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((14, 60)) * (rng.random((14, 60)) < 0.2)
    free = np.linalg.qr(np.column_stack([np.ones(60), rng.random(60)]))[0].T.copy()
    centred, weighting = x - x @ free.T @ free, None
    y = rng.standard_normal((3, 60)) + 10 * centred[0]
    if is_weighted:
        weighting = Weighting(rng.uniform(1, 2, y.shape), np.array([0.9 * free] * 3))
    parts, draws = (np.arange(9), np.arange(9, 14), np.arange(2, 12)), []
    for panel in (
        lambda at: StoredPanel(centred[at]),
        lambda at: SparsePanel(sparse.csr_array(x[at]), free),
    ):
        panels = list(map(panel, parts))
        blocks = [
            Block(at, each.grams(weighting, EVERY), EVERY, 1, len(at) < 10)
            for at, each in zip(parts, panels, strict=True)
        ]
        if isinstance(whole := panel(EVERY), SparsePanel):
            data = SparseResiduals(y, np.zeros((3, 14)), weighting, blocks, panels, whole)
        else:
            data = Residuals(y, 0 * y, weighting, blocks, panels)
        chains = Chains(data, 14, Bounds(58.0, 1e-9, 9.0, 9.0), np.random.default_rng(1))
        draws.append(chains.run(30))
    assert draws[0].mean == pytest.approx(draws[1].mean, abs=1e-7)
    assert draws[0].explained == pytest.approx(draws[1].explained)
    assert draws[0].inclusion[:, 0].min() > 0.9
