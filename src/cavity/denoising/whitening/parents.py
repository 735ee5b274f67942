"""Choosing, among a line's partners, the few that explain it, by forward selection."""

from typing import Any

import numpy as np

from cavity.denoising.whitening.partners import agreement
from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.types import Array
from cavity.operators.kernels.products import aligned

MAX_PARENTS = 12
# A candidate that the chosen ones determine but for this share would get a wild slope.
_MIN_NEW = 0.01


def forward_selection(
    units: Array, length: int, band: Array, candidates: Array, cost: float
) -> tuple[Array, Array, Array]:
    """For each of the last lines: its parents or -1, their slopes, and the variance left.

    A candidate enters while the squared z-score of its partial correlation passes `cost`. The
    lines have `length` entries, and `band` is that of the last ones' `Partners`.
    """
    (count, width), shape = candidates.shape, (len(candidates), MAX_PARENTS)
    found = np.full(shape, -1), np.zeros(shape), np.ones(count)
    vectors = aligned((MAX_PARENTS + 1, units.shape[1]), np.float32)
    numbers, slots = np.zeros((MAX_PARENTS + 3, width)), np.zeros(MAX_PARENTS, np.int64)
    _select(units, band, candidates, cost, length, (vectors, numbers, slots), found)
    return found


@lean_kernel
def _correlation(units: Array, band: Array, a: int, b: int) -> float:
    line, back = max(a, b) - len(units) + len(band), abs(a - b) - 1
    if line >= 0 and 0 <= back < band.shape[1] and band[line, back]:
        return float(band[line, back])
    total, first, second = np.float32(0), units[a], units[b]
    for i in range(len(first)):
        total += first[i] * second[i]
    return float(total)


@inlined
def _subtract(total: Array, factor: float, term: Array) -> None:
    for i in range(len(total)):
        total[i] -= np.float32(factor) * term[i]


@lean_kernel
def _select(
    units: Array, band: Array, candidates: Array, cost: float, n: int, scratch: Any, found: Any
) -> None:
    """Cholesky's method on the correlations chooses. The vectors serve only `agreement`."""
    (vectors, numbers, slots), (parents, slopes, left) = scratch, found
    rest, basis = vectors[0], vectors[1:]
    pulls, sizes, along, overlaps = numbers[0], numbers[1], numbers[2], numbers[3:]
    for j in range(len(candidates)):
        own, lines, taken, width = len(units) - len(candidates) + j, candidates[j], 0, 0
        for c in range(len(lines)):
            sizes[c] = lines[c] >= 0
            if sizes[c]:
                pulls[c], width = _correlation(units, band, own, lines[c]), c + 1
        while taken < MAX_PARENTS and left[j] > 1e-4:
            best, gain = -1, cost * left[j] / max(n - taken - 1, 1)
            for c in range(width):
                if sizes[c] > _MIN_NEW and pulls[c] ** 2 > gain * sizes[c]:
                    best, gain = c, pulls[c] ** 2 / sizes[c]
            if best < 0:
                break
            length, direction, line = np.sqrt(sizes[best]), basis[taken], units[lines[best]]
            for i in range(len(direction)):
                direction[i] = line[i] * np.float32(1 / length)
            for t in range(taken):
                _subtract(direction, overlaps[t, best] / length, basis[t])
            if taken and agreement(rest, direction) <= cost / 2:
                sizes[best] = 0.0
                continue
            along[taken], slots[taken] = pulls[best] / length, best
            if not taken:
                for i in range(len(rest)):
                    rest[i] = units[own, i]
            _subtract(rest, along[taken], direction)
            left[j] = max(left[j] - gain, 1e-6)
            for c in range(width):
                if sizes[c] > _MIN_NEW:
                    shared = 1.0 if c == best else _correlation(units, band, lines[best], lines[c])
                    for t in range(taken):
                        shared -= overlaps[t, best] * overlaps[t, c]
                    overlaps[taken, c] = shared / length
                    pulls[c] -= along[taken] * overlaps[taken, c]
                    sizes[c] -= overlaps[taken, c] ** 2
            taken += 1
        for t in range(taken - 1, -1, -1):
            slope = along[t]
            for later in range(t + 1, taken):
                slope -= overlaps[t, slots[later]] * slopes[j, later]
            parents[j, t], slopes[j, t] = lines[slots[t]], slope / overlaps[t, slots[t]]
