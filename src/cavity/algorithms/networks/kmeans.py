"""k-means, for turning eigenvectors into a first guess at groups."""

import math

import numpy as np
from scipy import sparse

from cavity.algorithms.loop import Schedule, iterate
from cavity.numerics.types import Array

_MIN_SAMPLE = 10_000
_SAMPLE_FOR_EACH_GROUP = 100
_MAX_TRIES = 20
_WORK = 3e7


def kmeans(points: Array, groups: int, rng: np.random.Generator) -> Array:
    """The group of each row. Centres are the best of several tries on a sample of the rows."""
    points = points.astype(np.float32)
    size = max(_MIN_SAMPLE, _SAMPLE_FOR_EACH_GROUP * groups)
    sample = points[rng.choice(len(points), size, False)] if len(points) > size else points
    tries = min(max(int(_WORK / (sample.size * groups)), 2), _MAX_TRIES, 2 * groups)
    candidates = [_settle(sample, _spread_out(sample, groups, rng)) for _ in range(tries)]
    best = max(
        candidates, key=lambda centres: _closeness(sample, centres).max(axis=1).sum(dtype=float)
    )
    return np.asarray(_closeness(points, best).argmax(axis=1))


def _closeness(points: Array, centres: Array) -> Array:
    """(‖point‖² - squared distance) / 2, for each point and centre."""
    return np.asarray(points @ centres.T - 0.5 * (centres**2).sum(axis=1))


def _spread_out(points: Array, groups: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++: each centre is the best of a few drawn far from those so far."""
    lengths = (points**2).sum(axis=1)[:, None]
    chosen, nearest = [], np.full(len(points), 4 * lengths.max() + 1)
    for _ in range(groups):
        reach = np.cumsum(nearest, dtype=float)
        drawn = np.searchsorted(reach, reach[-1] * rng.random(2 + 2 * int(math.log(groups))))
        distances = (lengths - 2 * _closeness(points, points[drawn])).clip(0, nearest[:, None])
        best = distances.sum(axis=0).argmin()
        chosen.append(drawn[best])
        nearest = distances[:, best]
    return points[chosen]


def _settle(points: Array, centres: Array) -> Array:
    ones, columns = np.ones(len(points), np.float32), np.arange(len(points) + 1)

    def step(centres: Array, _: float) -> tuple[Array, None]:
        labels = _closeness(points, centres).argmax(axis=1)
        members = sparse.csc_array((ones, labels, columns), shape=(len(centres), len(points)))
        counts = (members @ ones)[:, None]
        return np.where(counts > 0, members @ points / np.maximum(counts, 1), centres), None

    return iterate(step, centres, lambda centres: (centres,), Schedule(30, 2e-3, bound=1e30)).state
