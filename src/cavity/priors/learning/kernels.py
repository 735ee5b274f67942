"""Expectation, maximisation and the posterior, for a Gaussian mixture seen through noise.

A row is y = m + noise. In component c, z = frames[c] @ (y - means[c]) has independent coordinates:
the noise gives each the variance 1 / precision, and m gives coordinate a the variance
spreads[c, a]. Rows lie along the last axis, so that loops over them vectorise.
"""

import numpy as np

# `np.dot` in a kernel calls SciPy's BLAS, which `serial_blas` can limit only once it is loaded.
import scipy.linalg  # noqa: F401

from cavity.numerics.compiled import kernel
from cavity.numerics.types import Array

# No direction of a component's measured noise is believed to be quieter than this.
_MIN_NOISE = 0.02
NEGLIGIBLE_SHARE = 1e-4
"""The posterior takes this much off every share, so that most rows need few components."""


@kernel
def _exp(x: float) -> float:
    """exp(x) for x ≤ 0, to 9 digits. The library's own would stop the loop from vectorising."""
    t = max(x, -200.0) / 4096
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t / 720)))))
    for _ in range(12):
        power *= power
    return power


@kernel
def _is_identity(matrix: Array) -> bool:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            if matrix[a, b] != (a == b):
                return False
    return True


@kernel
def assign(
    rows: Array,
    precisions: Array,
    logs: Array,
    weights: Array,
    means: Array,
    frames: Array,
    spreads: Array,
) -> tuple[Array, Array, Array]:
    """Each component's share of each row. A row's density is ∝ total × exp(-nearest / 2).

    `logs` are added to the log weights of the first components, row by row.
    """
    k, n = rows.shape
    shares, widths = np.zeros((len(weights), n)), np.ones((len(weights), n))
    turned, squares = np.empty((k, n)), np.zeros(n)
    nearest, total, scales = np.full(n, np.inf), np.zeros(n), weights.copy()
    for c in range(len(weights)):
        distance, width, z, centres = shares[c], widths[c], rows, means[c]
        if not _is_identity(frames[c]):
            z, centres = np.dot(frames[c], rows, turned), np.dot(frames[c], means[c])
            scales[c] *= abs(np.linalg.det(frames[c]))
        for a in range(k):
            line, centre, spread = z[a], centres[a], spreads[c, a]
            for i in range(n):
                squares[i] += (line[i] - centre) ** 2
                width[i] *= 1 + precisions[i] * spread
            # Most directions have the same spread, and can share a division.
            if a == k - 1 or spreads[c, a + 1] != spread:
                for i in range(n):
                    distance[i] += squares[i] * precisions[i] / (1 + precisions[i] * spread)
                    squares[i] = 0.0
        if c < len(logs):
            for i in range(n):
                distance[i] -= 2 * logs[c, i]
        for i in range(n):
            nearest[i] = min(nearest[i], distance[i])
    for c in range(len(weights)):
        share, width, scale = shares[c], widths[c], scales[c]
        for i in range(n):
            share[i] = scale / np.sqrt(width[i]) * _exp((nearest[i] - share[i]) / 2)
            total[i] += share[i]
    for c in range(len(weights)):
        for i in range(n):
            shares[c, i] /= total[i]
    return shares, total, nearest


@kernel
def _add_columns(total: Array, places: Array, weights: Array, columns: Array) -> None:
    for a in range(len(columns)):
        line, part = total[a], columns[a]
        for i in range(len(places)):
            line[places[i]] += weights[i] * part[i]


@kernel
def posterior(
    rows: Array,
    precisions: Array,
    logs: Array,
    weights: Array,
    means: Array,
    frames: Array,
    spreads: Array,
    axes: Array,
    onto: Array,
) -> tuple[Array, Array, Array, Array]:
    """What `batched.posterior` gives, with each component on its own rows only."""
    (k, n), m = rows.shape, onto.shape[1]
    shares = assign(rows, precisions, logs, weights, means, frames, spreads)[0]
    total = np.zeros(n)
    for c in range(len(shares)):
        for i in range(n):
            shares[c, i] = max(shares[c, i] - NEGLIGIBLE_SHARE, 0.0)
            total[i] += shares[c, i]
    noise, slope, variances = np.zeros((k, n)), np.zeros((k, n)), np.zeros((m, n))
    covariance, jacobian, places = np.zeros((k, k)), np.zeros((k, k)), np.empty(n, np.uint32)
    for c in range(len(shares)):
        count = 0
        for i in range(n):
            places[count] = i
            count += shares[c, i] > 0
        if not count:
            continue
        held, share, tau = places[:count], np.empty(count), np.empty(count)
        part, doubt = np.empty((k, count)), np.empty((k, count))
        for i in range(count):
            share[i], tau[i] = shares[c, held[i]] / total[held[i]], precisions[held[i]]
        for a in range(k):
            for i in range(count):
                part[a, i] = rows[a, held[i]] - means[c, a]
        pull = np.dot(frames[c], part)
        for a in range(k):
            spread, left, passed = spreads[c, a], 0.0, 0.0
            for i in range(count):
                kept = 1 / (1 + tau[i] * spread)
                pull[a, i] *= kept
                doubt[a, i] = spread * kept
                left += share[i] * doubt[a, i]
                passed += share[i] * doubt[a, i] * tau[i]
            for b in range(k):
                for d in range(k):
                    covariance[b, d] += left * axes[c, b, a] * axes[c, d, a]
                    jacobian[b, d] += passed * frames[c, a, b] * axes[c, d, a]
        own_noise, own_slope = np.dot(axes[c], pull), np.dot(frames[c].T, pull)
        for a in range(k):
            for i in range(count):
                own_slope[a, i] *= tau[i]
                part[a, i] = share[i] * own_noise[a, i]
        _add_columns(noise, held, share, own_noise)
        _add_columns(slope, held, share, own_slope)
        _add_scaled(covariance, 1.0, np.dot(own_noise, part.T))
        _add_scaled(jacobian, 1.0, np.dot(own_slope, part.T))
        if m:
            within = np.dot(_squared(np.dot(onto.T, axes[c])), doubt)
            _add_scaled(within, 1.0, _squared(np.dot(onto.T, own_noise)))
            _add_columns(variances, held, share, within)
    _add_scaled(covariance, -1.0, np.dot(noise, noise.T))
    _add_scaled(jacobian, -1.0, np.dot(slope, noise.T))
    if m:
        _add_scaled(variances, -1.0, _squared(np.dot(onto.T, noise)))
    _add_scaled(rows, -1.0, noise)
    return rows, covariance, jacobian, variances


@kernel
def _add_scaled(total: Array, factor: float, term: Array) -> None:
    """Loops compile several times faster than array expressions."""
    for a in range(total.shape[0]):
        for b in range(total.shape[1]):
            total[a, b] += factor * term[a, b]


@kernel
def _squared(matrix: Array) -> Array:
    for a in range(matrix.shape[0]):
        for b in range(matrix.shape[1]):
            matrix[a, b] *= matrix[a, b]
    return matrix


@kernel
def _weighted_sum(weights: Array, values: Array) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * values[i]
    return total


@kernel
def _whitener(noises: Array, mass: Array, k: int) -> Array:
    """W with W N Wᵀ = I, for the mean N of the rows' own noise covariances."""
    noise = np.empty((k, k))
    for a in range(k):
        for b in range(a + 1):
            noise[a, b] = noise[b, a] = _weighted_sum(mass, noises[a * k + b]) / mass.sum()
    values, vectors = np.linalg.eigh(noise)
    whitener = np.empty((k, k))
    for a in range(k):
        for b in range(k):
            whitener[a, b] = vectors[b, a] / np.sqrt(max(values[a], _MIN_NOISE))
    return whitener


@kernel
def _spike(value: float, aspect: float) -> float:
    """The best guess at a signal variance, from a sample eigenvalue in units of the noise.

    Noise alone reaches (1 + √aspect)², and counting that as signal would let it through.
    """
    middle = value - 1 - aspect
    if middle <= 2 * np.sqrt(aspect):
        return 0.0
    strength = (middle + np.sqrt(middle * middle - 4 * aspect)) / 2
    return float((strength * strength - aspect) / (strength + aspect))


@kernel
def _stays_below(matrix: Array, bound: float) -> bool:
    """Whether every eigenvalue does. Elimination tells ten times sooner than they are found."""
    k = len(matrix)
    rest = np.eye(k)
    for a in range(k):
        for b in range(a + 1):
            rest[a, b] = bound * rest[a, b] - matrix[a, b]
    for a in range(k):
        if rest[a, a] <= 0:
            return False
        for b in range(a + 1, k):
            factor = rest[b, a] / rest[a, a]
            for d in range(a + 1, b + 1):
                rest[b, d] -= factor * rest[d, a]
    return True


@kernel
def _moments(rows: Array, mass: Array, mean: Array) -> Array:
    """The weighted covariance. The weighted mean goes to `mean`."""
    k, n = rows.shape
    held, count, total = np.empty(n, np.uint32), 0, mass.sum()
    for i in range(n):
        held[count] = i
        count += mass[i] > 1e-7 * total / n
    if count < n / 4:
        every, masses, rows, mass, n = rows, mass, np.empty((k, count)), np.empty(count), count
        for i in range(n):
            mass[i] = masses[held[i]]
            for a in range(k):
                rows[a, i] = every[a, held[i]]
    centred, weighted, scatter = np.empty((k, n)), np.empty(n), np.empty((k, k))
    total = mass.sum()
    for a in range(k):
        centre = mean[a] = _weighted_sum(mass, rows[a]) / total
        for i in range(n):
            centred[a, i] = rows[a, i] - centre
            weighted[i] = mass[i] * centred[a, i]
        for b in range(a + 1):
            scatter[a, b] = scatter[b, a] = _weighted_sum(weighted, centred[b]) / total
    return scatter


@kernel
def estimate(
    rows: Array, precisions: Array, counts: Array, noises: Array, shares: Array, typical: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Weights, means, frames, spreads and effective sizes, from the components' shares of rows.

    A row stands for `counts` rows. `typical` is a rough spread of each component, which says how
    much more a precise row should count than a noisy one.
    """
    k, n = rows.shape
    size = len(shares)
    weights, sizes, means = np.empty(size), np.empty(size), np.empty((size, k))
    frames, spreads, mass = np.zeros((size, k, k)), np.zeros((size, k)), np.empty(n)
    for c in range(size):
        count = total = squares = noise = 0.0
        for i in range(n):
            share = shares[c, i] + 1e-100
            trust = counts[i] * (1 + typical[c]) / (1 + precisions[i] * typical[c])
            mass[i] = share * trust * precisions[i]
            count += share * counts[i]
            total += mass[i]
            squares += mass[i] * trust * precisions[i]
            noise += share * trust
        weights[c], sizes[c], noise = count, total * total / squares, noise / total
        scatter, frame = _moments(rows, mass, means[c]), np.eye(k)
        if noises.shape[1]:
            frame = _whitener(noises, mass, k)
            scatter = np.dot(np.dot(frame, scatter), frame.T)
        unit, aspect = noise * max(sizes[c] - 1, 1) / sizes[c], k / sizes[c]
        # A lone component is about to be cut, which needs its axes even if it has no spread.
        if size == 1 or not _stays_below(scatter, unit * (1 + np.sqrt(aspect)) ** 2):
            values, vectors = np.linalg.eigh(scatter)
            frame = np.dot(vectors.T, frame)
            for a in range(k):
                spreads[c, a] = _spike(values[a] / unit, aspect)
        _add_scaled(frames[c], 1.0, frame)
        # Variance that no single direction can claim still shows in the trace. They all share it.
        left = -k - np.sqrt(2 * aspect)
        for a in range(k):
            left += scatter[a, a] / unit - spreads[c, a]
        for a in range(k):
            spreads[c, a] = noise * (spreads[c, a] + max(left, 0.0) / k)
    return weights / weights.sum(), means, frames, spreads, sizes


@kernel
def parameters(spreads: Array) -> float:
    """The number of free parameters in a mixture with these spreads."""
    k, total = spreads.shape[1], 0.0
    for own in spreads:
        least = own.min()
        rank = int(least > 0)
        for spread in own:
            rank += spread > least
        total += 1 + k + rank * (k - (rank - 1) / 2)
    return total
