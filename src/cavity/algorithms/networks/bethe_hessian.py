"""The directions in which a network's Bethe Hessian H(±r) = (r² - 1) I ∓ r A + D is negative.

With W = D + (r² - 1) I, the matrices H(±r) and I ∓ M, where M = r W^(-1/2) A W^(-1/2), have equally
many negative eigenvalues. So one search serves both signs: eigenvalues of M above 1 are groups that
attract, and those below -1 are groups that avoid each other. Unlike H, M is not dominated by hubs.
"""

import math
from dataclasses import dataclass

import numpy as np

from cavity.algorithms.krylov import Krylov, Product, grow, leading_eigenpairs
from cavity.algorithms.loop import Progress
from cavity.graphs.networks import Network
from cavity.numerics.types import Array

_SOLVED_WHOLE = 400
_FIRST_WIDTH = 4
# With many edges, the search gives up on eigenvalues nearer to the bulk than this: an snr of 1.25
# for the first division of the network, and of 1.5 for further ones.
_FINEST_GAPS, _MANY_EDGES = (0.005, 0.02), 3e6
# Single precision must keep the edge of the bulk in sight beside the largest filtered eigenvalue.
_MAX_GAIN = 1e6
_MAX_DEGREE = 11
_BASIS_ENTRIES, _BASIS_VECTORS = 2e7, 800
_MAX_STEPS = 60
_MIN_POWER, _MIN_PRODUCTS = 12, 130


@dataclass(frozen=True)
class Extremes:
    """Extreme eigenvalues of M over the edge of its bulk, largest first, with their vectors.

    Noise can put a value past ±1, but seldom past ±`threshold`.
    """

    values: Array
    vectors: Array
    threshold: float


def spectrum(
    network: Network,
    least: int,
    most: int,
    rng: np.random.Generator,
    progress: Progress | None = None,
) -> Extremes:
    """The `least` largest eigenpairs, and others outside the bulk: up to `most` on each side.

    r² is the mean excess degree. A vector from inside the bulk may be any direction of the bulk.
    """
    n, degrees = network.size, network.degrees.astype(float)
    excess = max(degrees @ degrees / degrees.sum() - 1, 1.0)
    # An edge of probability p has variance p (1 - p), so the bulk of a dense graph is narrower.
    edge = math.sqrt(max(1 - network.density, 1 / n))
    weights = math.sqrt(excess) / edge / (degrees + excess - 1)
    # The 99.5% point of the Tracy-Widom law, which the largest noise eigenvalue follows.
    threshold = 1 + 1.2 * n ** (-2 / 3)
    width = max(_FIRST_WIDTH, least + 2)
    while n > max(_SOLVED_WHOLE, 10 * width):
        found = _search(network, weights, least, most, width, threshold, rng, progress)
        if found is not None:
            return found
        width = min(3 * width, most + 2)
    values, vectors = _whole(network, weights)
    kept = _wanted(values, least, most)
    return Extremes(values[kept], vectors[:, kept], threshold)


def leading_vectors(network: Network, count: int, shift: float, rng: np.random.Generator) -> Array:
    """The first eigenvectors of M with `shift` in place of r² - 1, in the bulk or out of it."""
    weights, width = 1 / (network.degrees + shift), count + 2
    if network.size <= max(_SOLVED_WHOLE, 10 * width):
        return _whole(network, weights)[1][:, :count]
    roots, steps = np.sqrt(weights)[:, None], _affordable_steps(network.size, width) // 2 + 3
    # Where few vectors fit in memory, each must come from more products.
    power = max(_MIN_POWER, _MIN_PRODUCTS // steps)

    def apply(block: Array) -> Array:
        # A power of (I + M)/2 keeps the order of all eigenvalues, and spreads the largest.
        walk: Array = (roots * block).astype(np.float32)
        for _ in range(power):
            walk = (walk + network.product(walk, weights)) / 2
        return np.asarray(walk / roots)

    start = rng.standard_normal((network.size, width))
    # Far from a group's core its vector is tiny, and k-means sees only the direction of each row.
    return leading_eigenpairs(
        apply, network.size, count, seed=rng, tolerance=1e-6, steps=steps, start=start
    ).vectors


def _affordable_steps(n: int, width: int) -> int:
    return min(int(min(_BASIS_ENTRIES / n, _BASIS_VECTORS) / width), _MAX_STEPS)


def _whole(network: Network, weights: Array) -> tuple[Array, Array]:
    roots = np.sqrt(weights)
    values, vectors = np.linalg.eigh(roots[:, None] * network.matrix().toarray() * roots)
    return values[::-1], vectors[:, ::-1]


def _wanted(values: Array, least: int, most: int) -> Array:
    rank = np.arange(len(values))
    above, below = (values > 1) & (rank < most), (values < -1) & (rank[::-1] < most)
    return np.flatnonzero((rank < least) | above | below)


def _search(
    network: Network,
    weights: Array,
    least: int,
    most: int,
    width: int,
    threshold: float,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Extremes | None:
    """Lanczos with blocks of `width`, or None if equal eigenvalues may hide behind that many."""
    n, width = network.size, width + -width % _FIRST_WIDTH
    # M is similar to diag(weights) A, whose largest row sum bounds the eigenvalues.
    top = max(float((weights * network.degrees).max()), 1.01)
    degree = min(max(int(math.acosh(_MAX_GAIN) / math.acosh(top)), 1), _MAX_DEGREE)
    degree -= 1 - degree % 2
    # Past the edge by δ, a direction grows like exp(t √(2δ)) from its share 1/√n of the start.
    load = min(network.edges * width / _FIRST_WIDTH / _MANY_EDGES, 1)
    gaps = np.maximum(threshold - 1, load * np.array(_FINEST_GAPS))
    products = math.log(4 * math.sqrt(n)) / np.sqrt(2 * gaps)
    needed, needed_for_more = (np.ceil(products / degree).astype(int) + 1).tolist()
    steps = max(needed, _affordable_steps(n, width))

    def crowded(space: Krylov) -> bool:
        return width < most and max((space.values > 1).sum(), (space.values < -1).sum()) > width

    def enough(space: Krylov) -> bool:
        values, errors = space.values, space.residuals
        if crowded(space):
            return True
        # Once `most` eigenvalues are clear of the bulk, what is nearer to it does not matter.
        clear = np.sort(np.abs(values))[::-1][min(most, len(values)) - 1]
        asked = _wanted(values, least, most)
        asked = asked[(np.abs(values[asked]) >= clear) | (values[asked] > 1)]
        settled = bool((errors[asked] <= 2e-3 * np.abs(values[asked])).all())
        full = len(values) > most and len(space.blocks) > 2 and clear > 1
        has_groups = (np.abs(values) > 1).sum() > 1
        long_enough = len(space.blocks) >= (needed_for_more if has_groups else needed)
        return settled and (long_enough or bool(full))

    start = rng.standard_normal((n, width), np.float32).astype(float)
    space = grow(_filtered(network, weights, degree), start, enough, steps, rng, progress)
    if crowded(space):
        return None
    kept = _wanted(space.values, least, most)
    return Extremes(_unfiltered(space.values[kept], degree), space.vectors(kept), threshold)


def _filtered(network: Network, weights: Array, degree: int) -> Product:
    """The Chebyshev polynomial T(M), of odd degree, which keeps the order outside [-1, 1].

    Lanczos on it needs as many products with A as on M, and `degree` times fewer vectors.
    """
    roots, once = np.sqrt(weights)[:, None], weights.astype(np.float32)
    twice = 2 * once

    def apply(block: Array) -> Array:
        before = (roots * block).astype(np.float32)
        now = network.product(before, once)
        for _ in range(degree - 1):
            after = network.product(now, twice)
            after -= before
            before, now = now, after
        return np.asarray(now / roots)

    return apply


def _unfiltered(values: Array, degree: int) -> Array:
    """The outermost x with T(x) = value."""
    angles = np.arccos(np.abs(values).astype(complex))
    return np.asarray(np.copysign(np.cos(angles / degree).real, values))
