"""A likelihood-ratio test for a dip in a density that is seen through Gaussian noise.

Every density with one mode is a mixture of uniform ones that start at the mode (Khinchin's
theorem), so the best one for a histogram is found by non-negative least squares.
"""

from functools import cache

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.tails import normal_cdf
from cavity.numerics.types import Array

# The log-likelihood that two modes must gain over the best density with one.
_EVIDENCE = 6.0
# A dip must also be shown to fall below this share of the density beside it.
_DEPTH = 0.5
_STEPS, _SETTLED = 8, 0.03
# A shape that would explain less than this share of the target's length is rounding error.
_INDEPENDENT = 1e-7


def has_dip(counts: Array, used: slice, noise: float, modes: tuple[int, int], tests: int) -> bool:
    """Whether the density dips between two bins, by the counts in those `used`.

    `noise` is a deviation, in bins. The more `tests` are made, the more evidence each needs.
    """
    bins = np.arange(len(counts))
    likely_modes = np.argsort(-counts, kind="stable")[: np.sum(counts > 0.3 * counts.max())]
    blur = np.diff(normal_cdf((np.arange(len(counts) + 1) - 0.5 - bins[:, None]) / noise))[:, used]
    corners = np.interp([0, 0.25, 0.75, 1], [0, 1], modes)
    kinds = np.array([blur, blur * np.interp(bins, corners, [1, _DEPTH, _DEPTH, 1])[:, None]])
    counts = np.array(counts[used], float)
    uniforms = _uniforms(len(bins))
    both = uniforms[[*modes]].reshape(-1, len(bins))
    # The weights of each mode's fit are where the next one's starts.
    weights, with_shallow, without = np.zeros(len(both)), np.zeros(len(both)), np.zeros(len(bins))
    best = _best_sum(counts, both @ blur, weights)
    # With many counts, two modes can gain much by a better shape that has no dip at all.
    between = (weights @ both)[modes[0] : modes[1] + 1]
    if between.min() >= _DEPTH * min(between[0], between[-1]):
        return False
    for mode in likely_modes:
        shapes = (uniforms[mode] @ kinds).reshape(len(both), -1)
        gain = best - _best_sum(counts, shapes, with_shallow)
        if gain < np.log(3 * tests):
            return False
        if gain < _EVIDENCE and best - _best_sum(counts, shapes[: len(bins)], without) < _EVIDENCE:
            return False
    return True


@cache
def _uniforms(size: int) -> Array:
    """For each mode and each other end, 1 in the bins between them."""
    mode, end, at = np.ogrid[:size, :size, :size]
    return np.asarray((at - mode) * (at - end) <= 0, float)


def _best_sum(counts: Array, shapes: Array, weights: Array) -> float:
    """The Poisson log-likelihood of the best sum of `shapes`. Fisher scoring improves `weights`."""
    return _score(counts, shapes, weights, np.empty((3 * len(shapes) + 6, max(shapes.shape))))


@lean_kernel
def _score(counts: Array, shapes: Array, weights: Array, scratch: Array) -> float:
    (count, bins), likelihood = shapes.shape, -np.inf
    expected, columns = scratch[0], scratch[1 : count + 2]
    for i in range(bins):
        expected[i] = counts[i] + 0.5
    for _ in range(_STEPS):
        for i in range(bins):
            factor = 1 / np.sqrt(max(expected[i], 1e-3))
            columns[count, i] = counts[i] * factor
            for j in range(count):
                columns[j, i] = shapes[j, i] * factor
        _nonnegative_least_squares(columns, bins, weights, scratch[count + 2 :])
        last, likelihood = likelihood, 0.0
        for i in range(bins):
            fitted = 0.0
            for j in range(count):
                fitted += shapes[j, i] * weights[j]
            likelihood += counts[i] * np.log(fitted + 1e-3) - fitted
            expected[i] = 0.2 * expected[i] + 0.8 * fitted
        if abs(likelihood - last) < _SETTLED:
            break
    return likelihood


@lean_kernel
def _nonnegative_least_squares(columns: Array, bins: int, weights: Array, scratch: Array) -> None:
    """Improve the `weights` of all but the last of `columns`, which is the target.

    This is the active-set method of Lawson and Hanson. Unlike SciPy's, it starts from the weights
    of the last Fisher step, which leave it little to do.
    """
    count = len(weights)
    trial, rest = scratch[0], scratch[1 + count]
    least = _INDEPENDENT**2 * _dot(columns[count], columns[count], bins)
    for _ in range(10 * count):
        _least_squares(columns, bins, weights, trial, scratch[1:])
        step, blocking = 1.0, -1
        for j in range(count):
            if weights[j] > 0 and trial[j] <= 0 and weights[j] <= step * (weights[j] - trial[j]):
                step, blocking = weights[j] / (weights[j] - trial[j]), j
        for j in range(count):
            weights[j] = max(weights[j] + step * (trial[j] - weights[j]), 0.0)
        if blocking >= 0:
            weights[blocking] = 0.0
            continue
        best, gain = -1, least
        for j in range(count):
            pull = 0.0 if weights[j] else _dot(columns[j], rest, bins)
            size = _dot(columns[j], columns[j], bins) if pull > 0 else np.inf
            if pull * pull > gain * size:
                best, gain = j, pull * pull / size
        if best < 0:
            return
        weights[best] = 1e-150


@lean_kernel
def _least_squares(columns: Array, bins: int, weights: Array, out: Array, scratch: Array) -> None:
    """On the columns of positive weight, by Gram–Schmidt. `scratch` gets what is left of each."""
    count = len(weights)
    rests, slopes = scratch[: count + 1], scratch[count + 1 :]
    for j in range(count + 1):
        if j == count or weights[j] > 0:
            for i in range(bins):
                rests[j, i] = columns[j, i]
            for earlier in range(j):
                if weights[earlier] > 0:
                    size = max(_dot(rests[earlier], rests[earlier], bins), 1e-300)
                    slopes[j, earlier] = _dot(rests[earlier], rests[j], bins) / size
                    for i in range(bins):
                        rests[j, i] -= slopes[j, earlier] * rests[earlier, i]
    for j in range(count - 1, -1, -1):
        out[j] = slopes[count, j] if weights[j] > 0 else 0.0
        for later in range(j + 1, count if weights[j] > 0 else 0):
            if weights[later] > 0:
                out[j] -= slopes[later, j] * out[later]


@lean_kernel
def _dot(a: Array, b: Array, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total
