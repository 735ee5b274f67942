"""Pairs of lines, rows or columns, whose residuals agree far more than those of other pairs.

Components correlate every pair a little. Linkage, repeats and rare groups correlate a few pairs
strongly. So a pair is judged against the spread of its own lines' correlations with random others
(an empirical null, as in Efron 2004), and not against that of independent noise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.small_products import dots
from cavity.numerics.types import Array
from cavity.operators.kernels.products import aligned

PIVOTS = 96
"""The random lines that a null is measured on. They give its width to about an eighth."""

_MAX_PARTNERS = 24
_MEDIAN_TO_DEVIATION = 1.4826
_BAND = 128
# Lines are compared in squares of this size. Every so many rows of squares are searched in full.
_SQUARE, _FULL_SEARCH = 32, 8


@dataclass(frozen=True)
class UnitLines:
    """Lines from `unit_lines`, with the width of each one's null."""

    units: Array
    nulls: Array

    @staticmethod
    def of(units: Array, pivots: Array, length: int) -> "UnitLines":
        """The lines have `length` entries, and then padding."""
        sizes = np.empty((len(units), len(pivots)), np.float32)
        dots(units, pivots, units.shape[1], sizes, 0)
        np.abs(sizes, out=sizes).partition(middle := (len(pivots) - 1) // 2, axis=1)
        widths = _MEDIAN_TO_DEVIATION * np.arctanh(sizes[:, middle].clip(max=0.999))
        least = max(length - 3, 1) ** -0.5
        # A width within two of its own errors of that of independent noise is taken to be that.
        return UnitLines(units, np.where(widths > 1.25 * least, widths, least).astype(float))


class Partners(NamedTuple):
    lines: Array
    """For each line, its partners with the strongest first, and then -1."""
    sizes: Array
    """The sizes of their correlations."""
    band: Array
    """Each line's correlations with the last ones before it, or 0 where they were not needed."""


def unit_lines(residuals: Array, factors: Array) -> tuple[Array, Array]:
    """The rows of `residuals * factors` with 0 for NaN and length 1, and their lengths.

    Zeros pad them to whole cache lines.
    """
    count, length = residuals.shape
    lines, lengths = aligned((count, -(-length // 16) * 16), np.float32, np.empty), np.empty(count)
    lines[:, :length], lines[:, length:] = residuals, 0
    _normalise(lines, (factors / factors.max()).astype(np.float32), lengths)
    return lines, lengths


@lean_kernel
def _normalise(lines: Array, factors: Array, lengths: Array) -> None:
    for j in range(len(lines)):
        line, squares = lines[j], np.float32(0)
        for i in range(len(factors)):
            line[i] = line[i] * factors[i] if line[i] == line[i] else np.float32(0)
            squares += line[i] * line[i]
        lengths[j] = np.sqrt(squares)
        inverse = np.float32(1 / max(lengths[j], 1e-18))
        for i in range(len(line)):
            line[i] *= inverse


def price(candidates: float) -> float:
    """The squared z-score that the best of this many unrelated lines passes 1 time in 100."""
    return float(2 * np.log(max(candidates, 1)) + 5)


@lean_kernel
def agreement(a: Array, b: Array) -> float:
    """The squared self-normalised sum of a·b, which a few shared wild entries cannot make large.

    It is scaled to be the squared z-score of the correlation for Gaussian lines of length 1.
    """
    total = squares = np.float32(0)
    for i in range(len(a)):
        term = a[i] * b[i]
        total += term
        squares += term * term
    size = float(total) ** 2
    return size / max(float(squares), 1e-30) * (1 + 2 * min(size, 1.0))


@inlined
def _least_size(z: float) -> float:
    """A lower bound on tanh(z)."""
    return z / (1 + z * z / 3)


@inlined
def _choose(
    correlations: Array, j: int, first: int, lines: Any, scores: Array, out: tuple[Array, ...]
) -> bool:
    """Enter among line j's partners those from `first` on that deserve it. Return if any do."""
    (units, nulls, places, window), partners, sizes = lines, out[0][j], out[1][j]
    bound = _least_size(scores[min(j - first - len(correlations), len(scores) - 1)] * nulls[j])
    least, count, is_changed = np.float32(max(bound, sizes[-1])), 0, False
    for column in range(len(correlations)):
        count += abs(correlations[column]) > least
    if not count or (j - first <= window and partners[0] >= 0):
        return count > 0
    for column in range(len(correlations) - 1, -1, -1):
        size, other = abs(correlations[column]), first + column
        if size <= max(least, sizes[-1]):
            continue
        if j - other <= window and partners[0] >= 0:
            is_changed = True
            continue
        score = scores[min(places[j] - places[other], len(scores)) - 1]
        z = score * max(nulls[j], nulls[other])
        if size <= z and (size <= _least_size(z) or min(size, 0.999999) <= np.tanh(z)):
            continue
        if agreement(units[j], units[other]) > score * score:
            at, is_changed = len(sizes) - 1, True
            while at and sizes[at - 1] < size:
                partners[at], sizes[at], at = partners[at - 1], sizes[at - 1], at - 1
            partners[at], sizes[at] = other, size
    return is_changed


@lean_kernel
def _search(lines: Any, scores: Array, is_fruitful: Array, sparing: bool, out: Any) -> None:
    """`is_fruitful` says for each distance, in squares, whether the last one there had partners."""
    units, square, band = lines[0], out[2], out[3]
    for row in range(-(-len(units) // _SQUARE)):
        start = row * _SQUARE
        own = units[start : start + _SQUARE]
        for back in range(min(row + 1, len(is_fruitful))):
            is_likely = (
                back < 2 or is_fruitful[back] | is_fruitful[back - 1] | is_fruitful[back - 2]
            )
            if sparing and row % _FULL_SEARCH and not is_likely:
                continue
            first, is_fruitful[back] = start - back * _SQUARE, False
            dots(own, units[first : first + _SQUARE], units.shape[1], square, np.int64(0))
            for j in range(start, start + len(own)):
                earlier = square[j - start, : min(j - first, _SQUARE)]
                is_fruitful[back] |= _choose(earlier, j, first, lines, scores, out)
                for column in range(max(j - first - band.shape[1], 0), len(earlier)):
                    band[j, j - first - column - 1] = earlier[column]


def earlier_partners(
    lines: UnitLines, places: Array, prices: Array, reach: int | None = None, window: int = 0
) -> Partners:
    """Each line's strongest partners among those before it.

    The squared z-score of lines whose sorted `places` are d apart must pass `prices[d - 1]`, or the
    last of them. With a `reach`, the search goes only as far as partners keep turning up, but
    follows any distance within it at which neighbouring lines have theirs. Of the `window`
    lines before it, one partner is enough.
    """
    shape = (count := len(lines.units)), _MAX_PARTNERS // 2 if window else _MAX_PARTNERS
    found = np.full(shape, -1), np.zeros(shape, np.float32)
    square, band = np.empty((_SQUARE, _SQUARE), np.float32), np.zeros((count, _BAND), np.float32)
    given = lines.units, lines.nulls, np.array(places, np.int64), window
    is_fruitful = np.zeros((reach or count) // _SQUARE + 1, bool)
    _search(given, np.sqrt(prices), is_fruitful, reach is not None, (*found, square, band))
    return Partners(*found, band)
