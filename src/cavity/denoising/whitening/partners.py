"""Pairs of lines, rows or columns, whose residuals agree far more than those of other pairs.

Components correlate every pair a little. Linkage, repeats and rare groups correlate a few pairs
strongly. So a pair is judged against the spread of its own lines' correlations with random others
(an empirical null, as in Efron 2004), and not against that of independent noise.
"""

from dataclasses import dataclass

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.types import Array

PIVOTS = 96
"""The random lines that a null is measured on. They give its width to about an eighth."""

MAX_PARTNERS = 24
_MEDIAN_TO_DEVIATION = 1.4826
_BLOCK = 512


@dataclass(frozen=True)
class UnitLines:
    """Residuals of length 1 in float32, a line in each row, with the width of each one's null."""

    units: Array
    nulls: Array

    @staticmethod
    def of(units: Array, pivots: Array) -> "UnitLines":
        sizes = np.abs(units @ pivots.T)
        sizes.partition(middle := (len(pivots) - 1) // 2, axis=1)
        widths = _MEDIAN_TO_DEVIATION * np.arctanh(sizes[:, middle].clip(max=0.999))
        least = max(units.shape[1] - 3, 1) ** -0.5
        # A width within two of its own errors of that of independent noise is taken to be that.
        return UnitLines(units, np.where(widths > 1.25 * least, widths, least).astype(float))


def unit_lines(residuals: Array, factors: Array) -> tuple[Array, Array]:
    """The rows of `residuals * factors` with 0 for NaN and length 1, and their lengths."""
    lines = np.empty(residuals.shape, np.float32)
    np.multiply(residuals, factors / factors.max(), out=lines, casting="same_kind")
    lines[lines != lines] = 0
    lengths = np.sqrt(np.einsum("ij,ij->i", lines, lines))
    lines /= lengths.clip(1e-18)[:, None]
    return lines, lengths


def price(candidates: float) -> float:
    """The squared z-score that the best of this many unrelated lines passes 1 time in 100."""
    return float(2 * np.log(max(candidates, 1)) + 5)


@lean_kernel
def agreement(a: Array, b: Array) -> float:
    """The squared self-normalised sum of a·b, which a few shared wild entries cannot make large.

    It is scaled to be the squared z-score of the correlation for Gaussian lines of length 1.
    """
    total = squares = 0.0
    for i in range(len(a)):
        term = a[i] * b[i]
        total += term
        squares += term * term
    return total * total / max(squares, 1e-300) * (1 + 2 * min(total * total, 1.0))


@lean_kernel
def _choose(
    correlations: Array,
    corner: tuple[int, int],
    lines: tuple[Array, ...],
    prices: Array,
    out: tuple[Array, ...],
) -> None:
    units, nulls, places = lines
    partners, sizes = out
    lowest = prices[0]
    for row in range(len(correlations)):
        j, count = corner[0] + row, 0
        least, far = np.tanh(np.sqrt(lowest) * nulls[j]), np.tanh(np.sqrt(prices[-1]) * nulls[j])
        for column in range(min(j - corner[1], correlations.shape[1])):
            size, other = abs(correlations[row, column]), corner[1] + column
            if size <= (far if j - other >= len(prices) else least):
                continue
            if count == partners.shape[1] and size <= sizes[j, count - 1]:
                continue
            cost = prices[min(places[j] - places[other], len(prices)) - 1]
            z = np.arctanh(min(size, 0.999999)) / max(nulls[j], nulls[other])
            if z * z <= cost or agreement(units[j], units[other]) <= cost:
                continue
            at = count = min(count, partners.shape[1] - 1)
            while at and sizes[j, at - 1] < size:
                partners[j, at], sizes[j, at] = partners[j, at - 1], sizes[j, at - 1]
                at -= 1
            partners[j, at], sizes[j, at] = other, size
            count += 1


def earlier_partners(
    lines: UnitLines, places: Array, prices: Array, reach: int | None = None
) -> tuple[Array, Array]:
    """Each line's strongest partners among the `reach` before it, or -1, and their correlations.

    The squared z-score of lines whose sorted `places` are d apart must pass `prices[d - 1]`, or the
    last of them.
    """
    count = len(lines.units)
    partners, sizes = np.full((count, MAX_PARTNERS), -1), np.zeros((count, MAX_PARTNERS))
    step = min(reach or _BLOCK, _BLOCK)
    for start in range(0, count, step):
        first = 0 if reach is None else max(start - reach, 0)
        block = lines.units[start : start + step] @ lines.units[first : start + step].T
        _choose(
            block, (start, first), (lines.units, lines.nulls, places), prices, (partners, sizes)
        )
    return partners, sizes
