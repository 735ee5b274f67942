"""The messages of belief propagation on a network, and the kernels that update them.

Slot (i, j) keeps both messages of its edge. A cavity belief is then a node's belief over the
message that it was sent, so a sweep reads only beliefs out of order, never messages, and threads
share nothing that they write. Slots lie along the last axis of small tiles, so that loops over them
vectorise for any number of groups.
"""

import math
from dataclasses import dataclass

import numpy as np

from cavity.graphs.networks import Network, fetch
from cavity.numerics.compiled import kernel
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array

AFFINITY_RANGE = (1e-6, 1e6)
"""Affinities in this range keep every product below within the range of its floats."""

_TILE = 256
_FACTORS_A_LOG = 32
_MIN_BELIEF = 1e-18
_GROUPS_FOR_BLAS = 8


@dataclass(frozen=True)
class Sweep:
    """What a sweep adds up. ψ is the cavity belief of i on slot (i, j), and φ that of j."""

    fields: Array
    """n × k: Σ_j log (Cφ)_a."""
    pairs: Array
    """k × k: the expected number of slots from each group to each."""
    mean_message: Array
    """The mean of Cφ."""
    log_edges: float
    """Σ log ψᵀCφ over the edges."""


class Messages:
    """Every message of a network. They are too many to copy, so a sweep changes them in place."""

    def __init__(self, network: Network, groups: int) -> None:
        self.network = network
        slots = [
            network.starts[stop] - network.starts[first] for first, stop in network.node_ranges
        ]
        ends = np.cumsum([-(-count // _TILE) for count in slots])
        self.tiles = np.split(np.ones((ends[-1], 2, groups, _TILE), np.float32), ends[:-1])

    @staticmethod
    def bytes_for(network: Network, groups: int) -> int:
        return 16 * network.edges * groups

    def sweep(self, beliefs: Array, affinity: Array, damping: float) -> Sweep:
        """Send every message once, all from the same `beliefs`."""
        network, fields = self.network, np.zeros(beliefs.shape)
        shared = network.starts, network.neighbours, beliefs, affinity.astype(np.float32), fields
        parts = parallel_map(
            lambda task: _sweep(*shared, task[0], *task[1], np.float32(damping)),
            zip(self.tiles, network.node_ranges, strict=True),
        )
        products, totals, logs = (np.sum(column, axis=0) for column in zip(*parts, strict=True))
        pairs = affinity * (products + products.T) / 2
        return Sweep(fields, pairs, totals / len(network.neighbours), logs / 2)


def normalise(network: Network, fields: Array, offsets: Array, kinds: Array) -> tuple[Array, float]:
    """Beliefs ∝ exp(fields[i] + offsets[kinds[i]]), and the sum of their log normalisers."""
    beliefs = np.empty(fields.shape, np.float32)
    totals = parallel_map(
        lambda nodes: _normalise(fields, offsets, kinds, beliefs, *nodes), network.node_ranges
    )
    return beliefs, sum(totals)


@kernel
def _normalise(
    fields: Array, offsets: Array, kinds: Array, beliefs: Array, first: int, stop: int
) -> float:
    log_total = 0.0
    for i in range(first, stop):
        peak, total = -math.inf, 0.0
        for a in range(fields.shape[1]):
            peak = max(peak, fields[i, a] + offsets[kinds[i], a])
        for a in range(fields.shape[1]):
            beliefs[i, a] = math.exp(np.float32(fields[i, a] + offsets[kinds[i], a] - peak))
            total += beliefs[i, a]
        for a in range(fields.shape[1]):
            beliefs[i, a] = max(beliefs[i, a] / total, _MIN_BELIEF)
        log_total += peak + math.log(total)
    return log_total


@kernel
def _sweep(
    starts: Array,
    neighbours: Array,
    beliefs: Array,
    affinity: Array,
    fields: Array,
    tiles: Array,
    first: int,
    stop: int,
    damping: np.float32,
) -> tuple[Array, Array, float]:
    k = len(affinity)
    own, other = np.ones((k, _TILE), np.float32), np.ones((k, _TILE), np.float32)
    heard, sent = np.empty((k, _TILE), np.float32), np.empty((k, _TILE), np.float32)
    work, owners = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
    products, totals, log_edges = np.zeros((k, k)), np.zeros(k), 0.0
    node = first
    for t in range(len(tiles)):
        base = starts[first] + t * _TILE
        count = min(_TILE, starts[stop] - base)
        for e in range(count):
            while starts[node + 1] <= base + e:
                node += 1
            owners[e] = node
            fetch((beliefs, neighbours[base + e], 0))
        incoming, outgoing = tiles[t, 0], tiles[t, 1]
        _cavity(beliefs, owners[:count], incoming, own, work)
        _cavity(beliefs, neighbours[base : base + count], outgoing, other, work)
        _send(affinity, other, heard, incoming, damping)
        _send(affinity, own, sent, outgoing, damping)
        log_edges += _add_pairs(own, other, heard, count, work, products)
        for a in range(k):
            total = np.float32(0)
            for e in range(count):
                total += incoming[a, e]
            totals[a] += total
        e = 0
        while e < count:
            end = min(starts[owners[e] + 1] - base, count)
            for a in range(k):
                fields[owners[e], a] += _log_product(incoming[a], e, end)
            e = end
    return products, totals, log_edges


@kernel
def _cavity(beliefs: Array, nodes: Array, messages: Array, out: Array, totals: Array) -> None:
    """The beliefs of `nodes` without one message each."""
    for e in range(_TILE):
        totals[e] = 0
    for a in range(len(out)):
        for e in range(len(nodes)):
            out[a, e] = beliefs[nodes[e], a]
        for e in range(len(nodes)):
            out[a, e] /= messages[a, e]
            totals[e] += out[a, e]
    for a in range(len(out)):
        for e in range(len(nodes)):
            out[a, e] /= totals[e]


@kernel
def _send(
    affinity: Array, cavity: Array, fresh: Array, messages: Array, damping: np.float32
) -> None:
    k = len(affinity)
    if k >= _GROUPS_FOR_BLAS:
        np.dot(affinity, cavity, fresh)
    else:
        for a in range(k):
            for e in range(_TILE):
                fresh[a, e] = 0
            for b in range(k):
                weight = affinity[a, b]
                for e in range(_TILE):
                    fresh[a, e] += weight * cavity[b, e]
    share = np.float32(1) - damping
    for a in range(k):
        for e in range(_TILE):
            messages[a, e] = damping * messages[a, e] + share * fresh[a, e]


@kernel
def _add_pairs(
    own: Array, other: Array, heard: Array, count: int, z: Array, products: Array
) -> float:
    """Add ψφᵀ/Z to `products`, and return Σ log Z, where Z = ψᵀCφ."""
    k = len(own)
    for e in range(_TILE):
        z[e] = 0
    for a in range(k):
        for e in range(count):
            z[e] += own[a, e] * heard[a, e]
    for a in range(k):
        for e in range(count):
            own[a, e] /= z[e]
        for e in range(count, _TILE):
            own[a, e] = 0
    if k >= _GROUPS_FOR_BLAS:
        square = np.dot(own, other.T)
        for a in range(k):
            for b in range(k):
                products[a, b] += square[a, b]
    else:
        for a in range(k):
            for b in range(k):
                total = np.float32(0)
                for e in range(_TILE):
                    total += own[a, e] * other[b, e]
                products[a, b] += total
    return _log_product(z, 0, count)


@kernel
def _log_product(values: Array, first: int, stop: int) -> float:
    total = 0.0
    while first < stop:
        product, end = 1.0, min(first + _FACTORS_A_LOG, stop)
        for e in range(first, end):
            product *= values[np.uint64(e)]
        total += math.log(product)
        first = end
    return total
