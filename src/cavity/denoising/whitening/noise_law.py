"""The law of the noise, and its score: the function of an entry that carries the most signal."""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.table import Table
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank, ScoreTable

CLIP = ScoreTable(1.5, np.array([-1.5, 1.5]))
"""Clipping, under which a few wild entries cannot set the scale of their row or column."""
ELASTICITY = 0.55
"""The power of a line's precision with which its clipped mean square grows."""

# In robust deviations: the end of the score's table, and the widths of the functions that make it.
_REACH, _POINTS = 48.0, 1921
_WIDTHS = np.array([1, 2, 4, 8])
_MIN_GAIN = 1.1
_MIN_ENTRIES = 1000
_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class Law:
    """A score for residuals of robust deviation 1, scaled to have mean slope 1."""

    score: ScoreTable
    gain: float
    """The variance of the residuals over that of their scores."""


def is_positive(table: Table) -> bool:
    columns = table.patches[1]
    return bool(np.nanmin(table.sample + table.mean[columns] / table.scale[columns]) >= 0)


def shape(residuals: Array) -> tuple[float, float, int]:
    """The skewness, the excess kurtosis, and the number of entries that they come from."""
    values = residuals[np.isfinite(residuals)]
    squares, count = values * values, max(len(values), 1)
    variance = max(squares.sum() / count, 1e-100)
    return (
        squares @ values / count / variance**1.5,
        squares @ squares / count / variance**2 - 3,
        count,
    )


def has_heavy_tails(residuals: Array) -> bool:
    _, excess, count = shape(residuals)
    return bool(count >= _MIN_ENTRIES and excess > 1 + 4 * np.sqrt(24 / count))


def robust_deviation(residuals: Array) -> float:
    values = residuals[np.isfinite(residuals)]
    return max(float(_MAD_TO_DEVIATION * np.median(np.abs(values))), 1e-100)


def stray_offsets(table: Table, fit: LowRank) -> Array:
    """The median residual of each column whose mean a wild entry has dragged away; else 0."""
    rows = table.patches[0]
    offsets = np.zeros(table.data.shape[1])
    for start in range(0, len(offsets), 4096):
        columns = np.arange(start, min(start + 4096, len(offsets)))
        residuals = table.data.entries(rows, columns) - fit.left[rows] @ fit.right[columns].T
        medians, counts = _medians(residuals)
        deviations = _medians(np.abs(residuals - medians))[0] * _MAD_TO_DEVIATION
        stray = np.abs(medians) > deviations * (0.5 + 4 / np.sqrt(counts.clip(1)))
        offsets[columns] = np.where(stray, medians, 0)
    return offsets


def learn_law(residuals: Array, positive: bool) -> Law | None:
    """The score of residuals of robust deviation 1, if it is worth using.

    Among all functions g, the score maximises (E g')² / Var g, which is the signal-to-noise ratio
    that g leaves. Within a few smooth functions that is a linear problem (score matching).
    """
    values = residuals[np.isfinite(residuals)]
    grid = np.linspace(-_REACH, _REACH, _POINTS)
    places = np.rint((values.clip(-_REACH, _REACH) + _REACH) / (grid[1] - grid[0])).astype(int)
    masses = np.bincount(places, minlength=_POINTS) / len(values)
    bumps = 1 / (1 + (grid / _WIDTHS[:, None]) ** 2)
    # The steep side of a skewed law is worth much if the signal shifts it. In values that cannot be
    # negative the signal multiplies, and that side stays put, so only odd functions are used.
    basis = np.vstack([grid * bumps, np.tanh(grid), *([] if positive else [bumps[2]])])
    slopes = np.gradient(basis, grid, axis=1)[:, 1:-1] @ masses[1:-1]
    basis -= (basis @ masses)[:, None]
    covariance = (basis * masses) @ basis.T
    # The functions are nearly dependent. The ridge keeps the sample's accidents out of the result.
    weights = np.linalg.solve(covariance + 10 / len(values) * np.diag(np.diag(covariance)), slopes)
    table = weights @ basis / (weights @ slopes)
    gain = float(values.var() / (masses @ table**2))
    # Several modes mean a lattice, or signal that is still in the residuals. Neither is a law of
    # independent noise, and a score that wiggles would turn the signal into false components.
    low, high = np.searchsorted(np.cumsum(masses), [0.05, 0.95])
    modes = np.count_nonzero((table[low:high] < 0) & (table[low + 1 : high + 1] >= 0))
    return Law(ScoreTable(_REACH, table), gain) if gain >= _MIN_GAIN and modes <= 1 else None


def _medians(values: Array) -> tuple[Array, Array]:
    counts = np.isfinite(values).sum(axis=0)
    medians = np.sort(values, axis=0)[counts // 2, np.arange(len(counts))]
    return np.nan_to_num(medians), counts
