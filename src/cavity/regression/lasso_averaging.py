"""The LASSO as a third fit, averaged over penalties by how well each predicts held-out samples.

With few samples and columns that move together, a few columns often predict better than the
posterior under either learnt prior, and message passing does not find them. A convex fit does.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from cavity.algorithms.glm.beliefs import Normal
from cavity.algorithms.glm.homotopy import PathPoint, lasso_path
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array
from cavity.regression.candidates import Candidate
from cavity.regression.folds import FEW_SAMPLES, FOLDS, folds
from cavity.regression.ridge import predictable
from cavity.regression.stacking import likelihood_weights

_RATIO = 0.92
_COST = 2e9
# In nats of held-out likelihood below the best so far.
_MAX_DEFICIT = 25.0
_MAX_FREEDOM = 0.75
_FOLDS_COST = 5e8


def averaged_lasso(design: Array, free: Array, y: Array, others: list[Array]) -> Candidate | None:
    """None if it falls far behind the best of `others`, the other fits' held-out predictions."""
    used, room, residual_df = predictable(free), 1 - row_squares(free), len(y) - free.shape[1]

    def likelihood(residuals: Array) -> Array:
        return np.asarray(-0.5 * used.sum() * np.log((residuals**2) @ used + 1e-300))

    points = [PathPoint(np.zeros(design.shape[1]), y[:, 0], 0 * room)]
    errors, best = [y[:, 0] / (room + 1e-12)], -np.inf
    for point in _path(design, y[:, 0]):
        # A sample that alone holds a column in the model would otherwise have no finite error.
        residuals = point.residual / np.maximum(room - point.leverage, 0.05 * room + 1e-12)
        best = max(best, float(likelihood(residuals)))
        if (
            point.leverage.sum() > _MAX_FREEDOM * residual_df
            or likelihood(residuals) < best - _MAX_DEFICIT
        ):
            break
        points.append(point)
        errors.append(residuals)
    needed = max(float(likelihood((y - other)[:, 0])) for other in others) - _MAX_DEFICIT
    held_out, is_few = np.array(errors), residual_df <= FEW_SAMPLES
    if residual_df >= FOLDS and (
        is_few or (best >= needed and design.size * len(y) <= _FOLDS_COST)
    ):
        held_out = _by_folds(design, free, y[:, 0], len(points))
    each = held_out**2 * used
    totals = each.sum(axis=1, keepdims=True)
    weights = likelihood_weights("gaussian", totals, used.sum())[:, 0]
    residuals = (likelihood_weights("gaussian", totals - each, used.sum() - 1) * held_out).sum(
        axis=0
    )
    if not is_few and likelihood(residuals) < needed:
        return None
    coef = weights @ np.array([point.coef for point in points])
    noises = [
        point.residual @ point.residual / (residual_df - point.leverage.sum()) for point in points
    ]
    z = Normal(y - residuals[:, None], np.zeros((1, 1)))
    return Candidate(coef[:, None], None, np.zeros((free.shape[1], 1)), z, float(weights @ noises))


def _path(design: Array, y: Array) -> Iterator[PathPoint]:
    return lasso_path(design, y, _RATIO, min(int(_COST / design.size) + 20, 5 * min(design.shape)))


def _by_folds(design: Array, free: Array, y: Array, count: int) -> Array:
    """The errors of the first `count` points of the path, for each sample in its held-out fold."""
    residuals = np.empty((count, len(y)))
    for out, rows, response in folds(design, free, y):
        path = islice(_path(rows[~out], response[~out]), count - 1)
        coefs = [np.zeros(design.shape[1]), *(point.coef for point in path)]
        coefs += coefs[-1:] * (count - len(coefs))
        residuals[:, out] = response[out] - np.array(coefs) @ rows[out].T
    return residuals
