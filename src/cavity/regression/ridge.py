"""The fit under a Gaussian prior, with the penalty that best predicts each sample from the rest."""

import numpy as np

from cavity.algorithms.glm.beliefs import Normal
from cavity.algorithms.glm.pooled import Decomposition
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array
from cavity.regression.learning import MIN_NOISE

_PENALTIES_A_DECADE = 6
_ROWS = 4096


def best_ridge(
    parts: Decomposition, free: Array, y: Array, rotated: Array, rest: float
) -> tuple[Array, Array, Normal, float]:
    """Coefficients, their variances, leave-one-out predictions and the noise.

    `rotated` is y in the left singular vectors, and `rest` the squared length of what they miss.
    Without those vectors every sample is given the mean leverage, and the predictions are of
    `rotated`.
    """
    left, rows, squares = parts
    residual_df = len(y) - free.shape[1] - len(squares)
    low = np.log10(squares[0]) - (6 if residual_df > 0 else 3)
    penalties = 10 ** np.arange(np.log10(squares[-1]) + 4, low, -1 / _PENALTIES_A_DECADE)
    unfitted = penalties / (squares[:, None] + penalties)
    errors = (rest + (rotated**2).T @ unfitted**2)[0]
    freedom = residual_df + unfitted.sum(axis=0)
    if left is None:
        best = np.argmin(errors / freedom**2)
        z, odds = np.zeros_like(rotated), squares[:, None] / penalties[best]
    else:
        outside = (y - left @ rotated) * (residual_df > 0)
        room = np.maximum(1 - row_squares(left) - row_squares(free), 0)[:, None] * (residual_df > 0)

        def held_out(at: slice, shares: Array) -> tuple[Array, Array]:
            slack = np.maximum(room[at] + left[at] ** 2 @ shares, 1e-14)
            return (outside[at] + left[at] @ (rotated * shares)) / slack, slack

        losses = np.zeros(len(penalties))
        for start in range(0, len(y), _ROWS):
            at = slice(start, start + _ROWS)
            residuals = held_out(at, unfitted)[0][predictable(free[at])]
            losses += row_squares(residuals.T)
        best = np.argmin(losses)
        residuals, slack = held_out(slice(None), unfitted[:, [best]])
        if len(y) <= _ROWS:
            # Each sample is predicted with the penalty that is best for the others.
            every = held_out(slice(None), unfitted)[0]
            chosen = (losses - every**2 * predictable(free)[:, None]).argmin(axis=1)
            residuals = np.take_along_axis(every, chosen[:, None], axis=1)
        z, odds = y - residuals, 1 / slack - 1
    penalty, noise = penalties[best], max(errors[best] / freedom[best], MIN_NOISE)
    inverse = 1 / (squares + penalty)
    resolution = np.einsum("ij,i,ij->j", rows, 1 / squares, rows)
    variance = np.einsum("ij,i,ij->j", rows, inverse / squares, rows)
    variance = noise * (variance + np.where(resolution < 1 - 1e-9, 1 - resolution, 0) / penalty)
    return rows.T @ (inverse[:, None] * rotated), variance[:, None], Normal(z, noise * odds), noise


def predictable(free: Array) -> Array:
    """False for a sample that alone sets a covariate's coefficient, so no other can predict it."""
    return row_squares(free) < 1 - 1e-9
