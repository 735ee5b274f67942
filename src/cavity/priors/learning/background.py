"""Priors that leave room for rows unlike those that they were learnt from."""

import numpy as np

from cavity.numerics.spans import scattered
from cavity.numerics.types import Array
from cavity.priors.learning.noisy import NoisyMixture, mixed

SHARE = 0.08
"""Of the background. A row halfway between two groups then keeps its place from about 3.5 noise
deviations away, and a member of a group pays a third of its noise or less."""

# Before any new row is seen: the chances that it is like the fitted rows, lies elsewhere among
# them, lies beyond them, or lies between two of their groups. They count for about three rows.
_BELIEFS, _BETWEEN = np.array([1.5, 1.2, 0.3]), 0.3
# The variance of the part for rows beyond the fitted ones, which has three times their spread.
_WIDE = 9
_SWEEPS, _MAX_ROWS = 50, 20_000
# Only the largest Gaussians are joined in pairs, and the more pairs, the fewer rows are heard.
_MAX_ENDS, _MAX_CELLS = 12, 500_000


def with_background(prior: NoisyMixture) -> NoisyMixture:
    """The prior with a share of one Gaussian that spans it, so that decisive evidence wins."""
    if len(prior.weights) == 1:
        return prior
    return mixed([prior, prior.gaussian()], [1 - SHARE, SHARE])


def adapted(prior: NoisyMixture, rows: Array, precisions: Array) -> NoisyMixture:
    """The prior for new rows, with as much background as they show that they need.

    A background that spans many dimensions is thin everywhere. So the segment between each two
    Gaussians, where admixed people and doublets lie, has a share of its own.
    """
    segments = _segments(prior)
    parts = [with_background(prior), prior.gaussian(), prior.gaussian(_WIDE), *segments]
    beliefs = np.r_[_BELIEFS, [_BETWEEN / len(segments) for _ in segments]]
    at = scattered(len(rows), min(_MAX_ROWS, _MAX_CELLS // len(parts)))
    seen = np.array(rows[at].T, order="C"), precisions[at]
    logs = np.array([part.assign(*seen)[1] for part in parts])
    densities, beliefs = np.exp(logs - logs.max(axis=0)), beliefs[:, None]
    # Each row is judged by the other rows' counts. Its own would let its noise vouch for a part.
    own = np.zeros_like(densities)
    for _ in range(_SWEEPS):
        own = densities * (beliefs + own.sum(axis=1, keepdims=True) - own)
        own /= own.sum(axis=0)
    counts = own.sum(axis=1)
    shares = beliefs[:, 0] + counts - (own**2).sum(axis=1) / counts.clip(1e-300)
    # A segment that hardly a row is on would only slow the posterior.
    kept = np.flatnonzero((np.arange(len(parts)) < len(_BELIEFS)) | (counts > 0.25))
    return mixed([parts[at] for at in kept], shares[kept] / shares[kept].sum())


def _segments(prior: NoisyMixture) -> list[NoisyMixture]:
    """Gaussians with the moments of a row that lies anywhere between two of the prior's."""
    ends = prior.select(np.argsort(-prior.weights, kind="stable")[:_MAX_ENDS])
    ends = ends.select(np.flatnonzero(ends.sizes > 1))
    a, b = np.triu_indices(len(ends.weights), 1)
    steps, ones = ends.means[b] - ends.means[a], np.ones(len(a))
    means, covariances, noises = (
        (each[a] + each[b]) / 2 for each in (ends.means, ends.covariances, ends.noises)
    )
    covariances += steps[:, :, None] * steps[:, None] / 12
    every = NoisyMixture.of(ones, means, covariances, noises, ones)
    return [every.select(np.array([at])) for at in range(len(a))]
