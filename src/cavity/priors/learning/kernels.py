"""Expectation and the posterior, for a Gaussian mixture seen through noise.

A row is y = m + noise. In component c, z = frames[c] @ (y - means[c]) has independent coordinates:
the noise gives each the variance 1 / precision, and m gives coordinate a the variance
spreads[c, a]. Rows lie along the last axis, so that loops over them vectorise.
"""

from typing import Any

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.small_matrices import determinant_size
from cavity.numerics.small_products import PADDING, dots, multiply
from cavity.numerics.types import Array

NEGLIGIBLE_SHARE = 1e-4
"""The posterior takes this much off every share, so that most rows need few components."""

CHUNK = 256
"""Rows at a time, whose copies stay in the first cache."""
STRIDE = CHUNK + 8
"""An odd number of cache lines keeps the lines of a chunk out of each other's cache sets."""


def assign(
    rows: Array,
    precisions: Array,
    logs: Array,
    weights: Array,
    means: Array,
    frames: Array,
    spreads: Array,
) -> tuple[Array, Array]:
    """Each component's share of each row, and the rows' log densities, up to a constant.

    `logs` are added to the log weights of the first components, row by row.
    """
    (k, n), size = rows.shape, len(weights)
    shares, sums = np.empty((size, n)), np.empty((2, n))
    scratch = np.empty((2 * k + size + 1, STRIDE)), np.empty((size + k, k)), np.empty((2, size))
    mixture = weights, means, np.ascontiguousarray(frames), spreads
    _assign(np.ascontiguousarray(rows), precisions, logs, mixture, scratch, shares, sums)
    densities = np.log(sums[0], out=sums[0])
    densities -= sums[1]
    return shares, densities


@inlined
def _exp(x: float) -> float:
    """exp(x) for x ≤ 0, to 9 digits. The library's own would stop the loop from vectorising."""
    t = max(x, -200.0) / 4096
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t / 720)))))
    for _ in range(12):
        power *= power
    return power


@lean_kernel
def _prepare(mixture: Any, small: Array, facts: Array) -> None:
    """small[c] = frames[c] @ means[c]. The facts: weight × |det frame|, and if a frame turns."""
    weights, means, frames, _ = mixture
    k, copy = means.shape[1], small[len(weights) : len(weights) + means.shape[1]]
    for c in range(len(weights)):
        turns = False
        for a in range(k):
            small[c, a] = 0.0
            for b in range(k):
                copy[a, b] = frames[c, a, b]
                small[c, a] += frames[c, a, b] * means[c, b]
                turns |= frames[c, a, b] != (a == b)
        facts[0, c], facts[1, c] = weights[c] * (determinant_size(copy) if turns else 1.0), turns


@lean_kernel
def _assign(
    rows: Array, taus: Array, logs: Array, mixture: Any, scratch: Any, shares: Array, sums: Array
) -> None:
    """A row's density is ∝ sums[0] × exp(-sums[1])."""
    (k, n), (lines, centres, facts), frames, spreads = rows.shape, scratch, mixture[2], mixture[3]
    own, turned, squares, widths = lines[:k], lines[k : 2 * k], lines[2 * k], lines[2 * k + 1 :]
    _prepare(mixture, centres, facts)
    for start in range(0, n, CHUNK):
        count, precisions = min(CHUNK, n - start), taus[start:]
        total, nearest = sums[0][start:], sums[1][start:]
        for a in range(k):
            _copy(rows[a][start:], count, own[a])
        for i in range(count):
            total[i], nearest[i], squares[i] = 0.0, np.inf, 0.0
        for c in range(len(shares)):
            distance, width, z = shares[c][start:], widths[c], own
            if facts[1, c]:
                multiply(frames[c], own, count, turned)
                z = turned
            for i in range(count):
                distance[i], width[i] = 0.0, 1.0
            if c < len(logs):
                tilt = logs[c][start:]
                for i in range(count):
                    distance[i] = -tilt[i]
            for a in range(k):
                line, centre, spread = z[a], centres[c, a], spreads[c, a]
                for i in range(count):
                    squares[i] += (line[i] - centre) * (line[i] - centre)
                    width[i] *= 1 + precisions[i] * spread
                # Most directions have the same spread, and can share a division.
                if a == k - 1 or spreads[c, a + 1] != spread:
                    for i in range(count):
                        distance[i] += squares[i] * precisions[i] / (2 + 2 * precisions[i] * spread)
                        squares[i] = 0.0
            for i in range(count):
                nearest[i] = min(nearest[i], distance[i])
        for c in range(len(shares)):
            share, width, scale = shares[c][start:], widths[c], facts[0, c]
            for i in range(count):
                share[i] = scale / np.sqrt(width[i]) * _exp(nearest[i] - share[i])
                total[i] += share[i]
        for c in range(len(shares)):
            share = shares[c][start:]
            for i in range(count):
                share[i] /= total[i]


@inlined
def _copy(line: Array, count: int, out: Array) -> None:
    """The first entries, and zeros as far as `multiply` reads."""
    for i in range(count):
        out[i] = line[i]
    for i in range(count, -(-count // PADDING) * PADDING):
        out[i] = 0.0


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
    shares = (shares - NEGLIGIBLE_SHARE).clip(0)
    shares /= shares.sum(axis=0)
    seen = onto.T @ axes
    # Each takes what a component leaves of a row's z to something that is averaged over components.
    maps = np.concatenate([axes, frames.swapaxes(1, 2), seen], axis=1)
    sums, moments, kept = (
        np.zeros((2 * k + m, n)),
        np.zeros((2 * k, k)),
        np.zeros((2, *means.shape)),
    )
    scratch = (
        np.zeros((5 * k + 2 * m + 2, STRIDE)),
        np.empty((2 * k, k)),
        np.empty(CHUNK + 1, np.uint32),
    )
    mixture = (
        means,
        np.ascontiguousarray(frames),
        spreads,
        np.ascontiguousarray(maps),
        np.ascontiguousarray(seen * seen),
    )
    _average(rows, precisions, shares, mixture, scratch, (sums, moments, kept))
    noise, directions = sums[:k], axes.swapaxes(1, 2).reshape(-1, k)
    moments -= sums[: 2 * k] @ noise.T
    covariance = moments[:k] + (directions.T * kept[0].ravel()) @ directions
    jacobian = moments[k:] + (frames.reshape(-1, k).T * kept[1].ravel()) @ directions
    return rows - noise, covariance, jacobian, sums[2 * k :] - (onto.T @ noise) ** 2


@lean_kernel
def _average(rows: Array, taus: Array, shares: Array, mixture: Any, scratch: Any, out: Any) -> None:
    for c in range(len(shares)):
        count, places = 0, scratch[2]
        for i in range(len(taus)):
            places[count] = i
            count += shares[c, i] > 0
            if count == CHUNK or (count and i == len(taus) - 1):
                _add_rows(rows, taus, shares[c], places[:count], c, mixture, scratch, out)
                count = 0


@lean_kernel
def _add_rows(
    rows: Array,
    taus: Array,
    shares: Array,
    held: Array,
    c: int,
    mixture: Any,
    scratch: Any,
    out: Any,
) -> None:
    """Add component c's terms for the rows `held` to three sums.

    By row: the noise, its slope, and the mean square of m @ onto. Over rows: the products of the
    first two with the noise. And for each direction: the variance left, and the share passed.
    """
    (means, frames, spreads, maps, squared), (sums, moments, kept) = mixture, out
    k, m, count, lines, products = len(rows), squared.shape[1], len(held), scratch[0], scratch[1]
    share, tau, part, pull = lines[0], lines[1], lines[2 : k + 2], lines[k + 2 : 2 * k + 2]
    doubt, within = lines[2 * k + 2 : 3 * k + 2], lines[3 * k + 2 : 3 * k + m + 2]
    mapped = lines[3 * k + m + 2 :]
    for i in range(count):
        share[i], tau[i] = shares[held[i]], taus[held[i]]
    for a in range(k):
        line, own, mean = rows[a], part[a], means[c, a]
        for i in range(count):
            own[i] = line[held[i]] - mean
    multiply(frames[c], part, count, pull)
    for a in range(k):
        own, unsure, spread, left, passed = pull[a], doubt[a], spreads[c, a], 0.0, 0.0
        for i in range(count):
            rest = 1 / (1 + tau[i] * spread)
            own[i], unsure[i] = own[i] * rest, spread * rest
            left += share[i] * unsure[i]
            passed += share[i] * unsure[i] * tau[i]
        kept[0, c, a] += left
        kept[1, c, a] += passed
    multiply(maps[c], pull, count, mapped)
    multiply(squared[c], doubt, count, within)
    for a in range(k):
        noise, slope, weighted = mapped[a], mapped[k + a], part[a]
        for i in range(count):
            slope[i], weighted[i] = slope[i] * tau[i], share[i] * noise[i]
    for a in range(m):
        own, unsure = mapped[2 * k + a], within[a]
        for i in range(count):
            own[i] = own[i] * own[i] + unsure[i]
    for a in range(len(sums)):
        line, own = sums[a], mapped[a]
        for i in range(count):
            line[held[i]] += share[i] * own[i]
    dots(mapped[: 2 * k], part, count, products, np.int64(0))
    for a in range(2 * k):
        for b in range(k):
            moments[a, b] += products[a, b]
