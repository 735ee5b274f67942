"""k-means, for turning eigenvectors into a first guess at groups."""

import math

import numpy as np

from cavity.numerics.types import Array

_MIN_SAMPLE = 10_000
_SAMPLE_FOR_EACH_GROUP = 100
_MAX_TRIES = 20
_WORK = 3e7


def kmeans(points: Array, groups: int, rng: np.random.Generator) -> Array:
    """The group of each row. Centres are the best of several tries on a sample of the rows."""
    from scipy.cluster import vq

    if groups == 1:
        # SciPy would read a single seed of one coordinate as the number of groups.
        return np.zeros(len(points), int)
    points = points.astype(np.float32)
    size = max(_MIN_SAMPLE, _SAMPLE_FOR_EACH_GROUP * groups)
    sample = points[rng.choice(len(points), size, False)] if len(points) > size else points
    tries = min(max(int(_WORK / (sample.size * groups)), 2), _MAX_TRIES, 2 * groups)
    fits = [vq.kmeans(sample, _seeds(sample, groups, rng), thresh=1e-4) for _ in range(tries)]
    centres, _ = min(fits, key=lambda fit: fit[1])
    return np.asarray(vq.vq(points, centres)[0], dtype=int)


def _seeds(points: Array, groups: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++: each centre is the best of a few drawn far from those so far.

    SciPy's own seeding takes one draw for each centre, which merges groups when there are dozens.
    """
    lengths = (points**2).sum(axis=1)
    chosen, nearest = [], np.full(len(points), 4 * lengths.max() + 1)
    for _ in range(groups):
        reach = np.cumsum(nearest, dtype=float)
        drawn = np.searchsorted(reach, reach[-1] * rng.random(2 + 2 * int(math.log(groups))))
        distances = lengths[:, None] - 2 * (points @ points[drawn].T) + lengths[drawn]
        distances = distances.clip(0, nearest[:, None])
        best = distances.sum(axis=0).argmin()
        chosen.append(drawn[best])
        nearest = distances[:, best]
    return points[chosen]
