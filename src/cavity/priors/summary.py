"""A mixture of about a hundred components that stands for a law of very many points."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture, check_scale

_MAX_ATOMS = 128
_CLUSTERS = 32
_CLUSTERED_ROWS = 20_000


def summarise_draws(values: Array) -> Mixture:
    distinct, counts = np.unique(values, return_counts=True, axis=0 if values.ndim == 2 else None)
    if len(distinct) <= _MAX_ATOMS:
        return Mixture([Fraction(count, len(values)) for count in counts.tolist()], distinct, 0)
    return summarise(distinct, counts / len(values))


def summarise(values: Array, weights: Array, most_atoms: int = _MAX_ATOMS) -> Mixture:
    """A mixture with the mean and variance of this law, whose distinct values are sorted.

    A law of few values is kept as it is. Otherwise heavy values stay atoms, and each small bin
    of the rest becomes the Gaussian with its mass, mean and variance.
    """
    if len(values) <= most_atoms:
        return Mixture(weights, values, 0)
    check_scale(np.abs(values).max())
    heavy = weights >= max(0.01, 1.5 * weights.min()) if most_atoms else np.zeros(len(values), bool)
    pieces = _bins if values.ndim == 1 else _clusters
    mass, means, variances = pieces(values[~heavy], weights[~heavy])
    return Mixture(
        np.concatenate([weights[heavy], mass]),
        np.concatenate([values[heavy], means]),
        np.concatenate([np.zeros((heavy.sum(), *variances.shape[1:])), variances]),
    )


def _bins(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Bins overlap as quadratic B-splines do: hard cuts would leave ripples in the density."""
    from scipy.special import ndtri

    shares = weights / weights.sum()
    ranks = np.cumsum(shares) - shares / 2
    centre = shares @ values
    spread = np.sqrt(shares @ (values - centre) ** 2)
    # Quantiles resolve edges and tight groups; distance keeps a bin from spanning a gap.
    place = 4 * ndtri(ranks.clip(1e-4, 1 - 1e-4)) + 6 * np.arcsinh((values - centre) / spread)
    # Values are sorted, so those nearest to each knot are one slice, which stays in the cache.
    knots = np.arange(np.round(place[0]), np.round(place[-1]) + 1)
    cuts = np.searchsorted(place, np.append(knots - 0.5, np.inf))
    sums = np.zeros((3, len(knots) + 2))
    # Each bin is summed about a value of its own, so that a narrow one keeps its variance.
    origins = np.pad(values[cuts[:-1].clip(max=len(values) - 1)], 1, mode="edge")
    for i, (first, last) in enumerate(pairwise(cuts)):
        t, gaps = place[first:last] - knots[i], values[first:last] - origins[i : i + 3, None]
        splines = np.array([(0.5 - t) ** 2 / 2, 0.75 - t * t, (0.5 + t) ** 2 / 2])
        parts = weights[first:last] * splines
        sums[:, i : i + 3] += [part.sum(axis=1) for part in (parts, parts * gaps, parts * gaps**2)]
    shift, square = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    return sums[0], origins + shift, (square - shift**2).clip(0)


def _clusters(rows: Array, weights: Array) -> tuple[Array, Array, Array]:
    from scipy.cluster.vq import kmeans, vq

    rng = np.random.default_rng(0)
    scaled = rows / rows.std()
    chosen = scaled[rng.choice(len(rows), _CLUSTERED_ROWS, p=weights / weights.sum())]
    labels = vq(scaled, kmeans(chosen, _CLUSTERS, iter=1, thresh=1e-3, rng=rng)[0])[0]
    groups = [(rows[labels == label], weights[labels == label]) for label in np.unique(labels)]
    return (
        np.array([mass.sum() for _, mass in groups]),
        np.array([np.average(part, 0, mass) for part, mass in groups]),
        np.array([np.atleast_2d(np.cov(part.T, aweights=mass, ddof=0)) for part, mass in groups]),
    )
