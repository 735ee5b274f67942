"""The mixture that best explains rows, given their shares. `kernels` has the notation."""

from typing import Any

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.small_matrices import diagonalise, is_positive_definite
from cavity.numerics.small_products import dots
from cavity.numerics.types import Array
from cavity.priors.learning.kernels import CHUNK, STRIDE

# No direction of a component's measured noise is believed to be quieter than this.
_MIN_NOISE = 0.02
_NO_NOISES = np.zeros((0, 0, 0))


def estimate(
    rows: Array, precisions: Array, counts: Array, noises: Array, shares: Array, typical: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Weights, means, frames, spreads and effective sizes, from the components' shares of rows.

    A row stands for `counts` rows. `typical` is a rough spread of each component, which says how
    much more a precise row should count than a noisy one.
    """
    (k, n), size = rows.shape, len(shares)
    numbers, masses, means = np.empty((3, size)), np.empty((size, n)), np.empty((size, k))
    frames, spreads, mean_noises = np.empty((size, k, k)), np.empty((size, k)), _NO_NOISES
    _weigh(precisions, counts, np.ascontiguousarray(shares), typical, masses, numbers)
    if noises.shape[1]:
        mean_noises = np.dot(masses, noises.T).reshape(size, k, k)
    scratch = np.empty((2 * k, STRIDE)), np.empty((3 * k + 4, k)), np.empty(CHUNK + 1, np.uint32)
    given = np.ascontiguousarray(rows), masses, mean_noises, numbers
    _shape(given, scratch, np.dot(masses, rows.T, out=means), frames, spreads)
    return numbers[0], means, frames, spreads, numbers[1]


@lean_kernel
def _weigh(
    precisions: Array, counts: Array, shares: Array, typical: Array, masses: Array, numbers: Array
) -> None:
    """Masses that sum to 1. The numbers are weights, effective sizes, and the noise of a row."""
    everyone = 0.0
    for c in range(len(shares)):
        own, mass, spread = shares[c], masses[c], typical[c]
        count = total = squares = noise = 0.0
        for i in range(len(mass)):
            share = own[i] + 1e-100
            trust = counts[i] * (1 + spread) / (1 + precisions[i] * spread)
            mass[i] = share * trust * precisions[i]
            count += share * counts[i]
            total += mass[i]
            squares += mass[i] * trust * precisions[i]
            noise += share * trust
        for i in range(len(mass)):
            mass[i] /= total
        numbers[0, c], numbers[1, c], numbers[2, c] = count, total * total / squares, noise / total
        everyone += count
    for c in range(len(shares)):
        numbers[0, c] /= everyone


@lean_kernel
def _scatter(rows: Array, mass: Array, mean: Array, scratch: Any, out: Array) -> None:
    """The weighted covariance. Where few rows have any mass, only those are read."""
    (k, n), (lines, small, places), count = rows.shape, scratch, 0
    centred, weighted, products, least = lines[:k], lines[k:], small[k : 2 * k], 1e-7 / n
    for i in range(n):
        count += mass[i] > least
    is_sparse, stop = count < n / 4, 0
    for a in range(k):
        for b in range(k):
            out[a, b] = 0.0
    while stop < n:
        start, count = stop, 0 if is_sparse else min(CHUNK, n - stop)
        stop += count
        while count < CHUNK and stop < n:
            places[count] = stop
            count, stop = count + (mass[stop] > least), stop + 1
        for a in range(k):
            line, weights, own, other = rows[a][start:], mass[start:], centred[a], weighted[a]
            centre, total = mean[a], 0.0
            for i in range(count if is_sparse else 0):
                own[i] = rows[a, places[i]] - centre
                other[i] = mass[places[i]] * own[i]
                total += own[i] * other[i]
            for i in range(0 if is_sparse else count):
                own[i] = line[i] - centre
                other[i] = weights[i] * own[i]
                total += own[i] * other[i]
            products[a, a] = total
        if k > 1:
            dots(weighted, centred, count, products, np.int64(1))
        for a in range(k):
            for b in range(a + 1):
                out[a, b] = out[b, a] = out[a, b] + products[a, b]


@inlined
def _spike(value: float, aspect: float) -> float:
    """The best guess at a signal variance, from a sample eigenvalue in units of the noise.

    Noise alone reaches (1 + √aspect)², and counting that as signal would let it through.
    """
    middle = value - 1 - aspect
    if middle <= 2 * np.sqrt(aspect):
        return 0.0
    strength = (middle + np.sqrt(middle * middle - 4 * aspect)) / 2
    return float((strength * strength - aspect) / (strength + aspect))


@lean_kernel
def _shape(given: Any, scratch: Any, means: Array, frames: Array, spreads: Array) -> None:
    (rows, masses, noises, numbers), k, small = given, means.shape[1], scratch[1]
    scatter, spare, work = small[:k], small[2 * k : 3 * k], small[3 * k :]
    for c in range(len(means)):
        frame, own, size, noise = frames[c], spreads[c], numbers[1, c], numbers[2, c]
        _scatter(rows, masses[c], means[c], scratch, scatter)
        for a in range(k):
            for b in range(k):
                frame[a, b] = a == b
        if len(noises):
            # The frame starts as W with W N Wᵀ = I, for the mean N of the rows' own noises.
            diagonalise(noises[c], frame, work)
            for a in range(k):
                for b in range(k):
                    frame[a, b] /= np.sqrt(max(work[0, a], _MIN_NOISE))
            dots(frame, scatter, k, spare, np.int64(0))
            dots(frame, spare, k, scatter, np.int64(0))
        unit, aspect = noise * max(size - 1, 1) / size, k / size
        # Variance that no single direction can claim still shows in the trace. They all share it.
        left, edge = -k - np.sqrt(2 * aspect), unit * (1 + aspect + 2 * np.sqrt(aspect))
        for a in range(k):
            left, own[a] = left + scatter[a, a] / unit, 0.0
            for b in range(k):
                spare[a, b] = edge * (a == b) - scatter[a, b]
        # A lone component is about to be cut, which needs its axes even if it has no spread.
        if len(means) == 1 or not is_positive_definite(spare):
            diagonalise(scatter, frame, work)
            for a in range(k):
                own[a] = _spike(work[0, a] / unit, aspect)
                left -= own[a]
        for a in range(k):
            own[a] = noise * (own[a] + max(left, 0.0) / k)


@lean_kernel
def parameters(spreads: Array) -> float:
    """The number of free parameters in a mixture with these spreads."""
    k, total = spreads.shape[1], 0.0
    for c in range(len(spreads)):
        least = np.inf
        for a in range(k):
            least = min(least, spreads[c, a])
        rank = int(least > 0)
        for a in range(k):
            rank += spreads[c, a] > least
        total += 1 + k + rank * (k - (rank - 1) / 2)
    return total
