"""Choosing the few earlier lines that explain a line, by forward selection."""

from statistics import NormalDist
from typing import Any

import numpy as np

from cavity.denoising.whitening.partners import agreement
from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.types import Array
from cavity.operators.kernels.products import aligned

# Every product pays for each parent. Only large samples of dense markers show more than a dozen.
_MAX_PARENTS = 32
# A candidate that the chosen ones determine but for this share would get a wild slope.
_MIN_NEW = np.float32(0.01)
# The share of the parents from a window that chance may have chosen.
_FALSE_DISCOVERIES = 0.02


def forward_selection(
    units: Array, length: int, band: Array, partners: Array, window: int
) -> tuple[Array, Array, Array]:
    """For each of the last lines: its parents or -1, their slopes, and the variance left.

    The candidates of a line that has any `partners` are those and the `window` lines before it.
    One enters while the squared z-score of its partial correlation passes its cost. The lines have
    `length` entries, and `band` is that of the last ones' `Partners`.
    """
    shape = len(partners), _MAX_PARENTS
    width = -(-max(window + partners.shape[1], _MAX_PARENTS) // 16) * 16
    found = np.full(shape, -1), np.zeros(shape), np.ones(len(partners))
    vectors = aligned((_MAX_PARENTS + 1, units.shape[1]), np.float32)
    numbers, places = aligned((_MAX_PARENTS + 4, width), np.float32), np.zeros((2, width), np.int64)
    scratch = vectors, numbers, places, numbers[3].view(np.int32)
    _select((units, band, length), partners, window, _costs(length, window), scratch, found)
    return found


def _costs(length: int, window: int) -> Array:
    """Of a line's first parent, its second, and so on.

    The least is BIC's price of a slope, and 2 more since the parent is the best of several. A
    window offers so many that the false discovery rate is bounded too (Benjamini-Hochberg).
    """
    chances = (_FALSE_DISCOVERIES * np.arange(1, _MAX_PARENTS + 1) / max(window, 1e-9)).clip(max=1)
    costs: Array = np.array([NormalDist().inv_cdf(c / 2) ** 2 for c in chances])
    return costs.clip(min=float(np.log(length)) + 2)


@inlined
def _candidates(own: int, partners: Array, window: int, out: Array) -> int:
    """The window from its nearest line, and then the partners beyond it. Return their number."""
    count, is_linked = window, False
    for line in partners:
        out[count], is_linked = line, is_linked or line >= 0
        count += 0 <= line < own - window
    for back in range(window):
        out[back] = own - 1 - back
    return count * is_linked


@lean_kernel
def _correlations(given: Any, line: int, others: Array, window: int, out: Array) -> None:
    """Of a line with `others`, whose first `window` run backwards. Most are in the band."""
    units, band, _ = given
    row, later = line - len(units) + len(band), min(others[0] - line, window)
    for c in range(len(out)):
        out[c] = 0
    if window and later < window:
        for c in range(later):
            out[c] = band[row + later - c, later - c - 1]
        own, earlier = band[row], out[later + 1 :]
        for c in range(window - later - 1):
            earlier[c] = own[c]
        if later >= 0:
            out[later] = 1
    unknown = 0
    for c in range(window):
        unknown += out[c] == 0
    for c in range(0 if unknown else window, len(others)):
        row, back = max(line, others[c]) - len(units) + len(band), abs(line - others[c]) - 1
        if row >= 0 and 0 <= back < band.shape[1]:
            out[c] = band[row, back]
        if out[c] == 0:
            total, first, second = np.float32(0), units[line], units[others[c]]
            for i in range(len(first)):
                total += first[i] * second[i]
            out[c] = total


@inlined
def _best(pulls: Array, sizes: Array, gains: Array, bits: Array) -> int:
    """`bits` are those of `gains`, in the same order. A maximum of integers vectorises."""
    for c in range(len(gains)):
        gains[c] = pulls[c] * pulls[c] / sizes[c] if sizes[c] > _MIN_NEW else np.float32(0)
    most, best = np.int32(0), 0
    for c in range(len(bits)):
        most = max(most, bits[c])
    while bits[best] != most:
        best += 1
    return best


@inlined
def _subtract(total: Array, factor: float, term: Array) -> None:
    for i in range(len(total)):
        total[i] -= np.float32(factor) * term[i]


@lean_kernel
def _select(
    given: Any, partners: Array, reach: int, costs: Array, scratch: Any, found: Any
) -> None:
    """Cholesky's method on the correlations chooses. The vectors serve only `agreement`."""
    (units, band, n), (vectors, numbers, places, bits) = given, scratch
    rest, basis, slots, (parents, slopes, left) = vectors[0], vectors[1:], places[1], found
    pulls, sizes, along, gains, overlaps = (
        numbers[0],
        numbers[1],
        numbers[2],
        numbers[3],
        numbers[4:],
    )
    for j in range(len(partners)):
        own, taken = len(units) - len(partners) + j, 0
        window = min(reach, own - len(units) + len(band))
        lines = places[0][: _candidates(own, partners[j], window, places[0])]
        if not len(lines):
            continue
        _correlations(given, own, lines, window, pulls)
        for c in range(len(sizes)):
            sizes[c] = c < len(lines)
        for i in range(len(rest)):
            rest[i] = units[own, i]
        while taken < _MAX_PARENTS and left[j] > 1e-4:
            best, cost = _best(pulls, sizes, gains, bits), costs[taken]
            if gains[best] <= cost * left[j] / max(n - taken - 1, 1):
                break
            inverse, direction = np.float32(1 / np.sqrt(sizes[best])), basis[taken]
            line, shared = units[lines[best]], overlaps[taken]
            for i in range(len(direction)):
                direction[i] = line[i] * inverse
            for t in range(taken):
                _subtract(direction, overlaps[t, best] * inverse, basis[t])
            if agreement(rest, direction) <= cost / 2:
                sizes[best] = 0
                continue
            along[taken], slots[taken] = pulls[best] * inverse, best
            _subtract(rest, along[taken], direction)
            left[j] = max(left[j] - gains[best], 1e-6)
            _correlations(given, lines[best], lines, window, shared)
            for t in range(taken):
                _subtract(shared, overlaps[t, best], overlaps[t])
            for c in range(len(shared)):
                shared[c] = shared[c] * inverse if sizes[c] > _MIN_NEW else np.float32(0)
                sizes[c] -= shared[c] * shared[c]
            _subtract(pulls, along[taken], shared)
            taken += 1
        for t in range(taken - 1, -1, -1):
            slope = float(along[t])
            for later in range(t + 1, taken):
                slope -= overlaps[t, slots[later]] * slopes[j, later]
            parents[j, t], slopes[j, t] = lines[slots[t]], slope / overlaps[t, slots[t]]
