"""Triadic closure: an edge that a common neighbour explains says less about groups.

The edges arrive in a random order, at times t from 0 to 1. The block model makes them at the rate
d_i d_j C_ab / Σd. Closure makes them at the rate τ Σ_u 1/(d_u - 1), over the common neighbours u
that i and j have by then. Over all pairs that is τt² times the block model's rate. So against one
group without closure, an edge has the likelihood (C_ab + τr)/(1 + τt²), where r does not depend on
the groups. Only the last edge of a triangle can have closed it. The idea is Peixoto's (2022).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cavity.graphs.networks import Network, fetch
from cavity.numerics.compiled import inlined, kernel
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array

ORDERS = 6
"""The order is unknown. Groups are chosen in one, and their probabilities averaged over these."""
MIN_SHARE = 0.01
"""Closure that makes fewer of the edges is ignored."""

_SAMPLED_SLOTS = 20_000
_MIN_GAIN = 4.0
_RATES = (1e-4, 300.0)
_MAX_STEPS, _TOLERANCE = 30, 0.02
_TIMES = (np.arange(64) + 0.5) / 64


@dataclass(frozen=True, eq=False)
class Closure:
    """How well closure explains each edge of a network."""

    network: Network
    ratios: Array
    """r, with a row for each slot and a column for each order."""

    @classmethod
    def of(cls, network: Network, rng: np.random.Generator) -> "Closure | None":
        """None if the network has no more triangles than its degrees explain, or very few."""
        salt, slots = np.uint64(rng.integers(2**62)), len(network.neighbours)
        lists = network.starts, network.neighbours, network.degrees
        ratios = np.zeros((slots, ORDERS), np.float32)
        if slots > _SAMPLED_SLOTS:
            nodes = rng.choice(network.size, network.size * _SAMPLED_SLOTS // slots + 1, False)
            walked, closed = _add_ratios(*lists, nodes, salt, ratios[:0])
            if closed < 3 * MIN_SHARE * walked:
                return None
        parallel_map(
            lambda span: _add_ratios(*lists, np.arange(*span), salt, ratios), network.node_ranges
        )
        found = cls(network, ratios)
        return found if found.alone[1] > _MIN_GAIN and share(found.alone[0]) > MIN_SHARE else None

    @cached_property
    def alone(self) -> tuple[float, float]:
        """τ and the log likelihood, with one group."""
        return self.fitted(np.ones(1))

    def fitted(self, affinities: Array) -> tuple[float, float]:
        """The best τ, and what it adds to the log likelihood, given C on each of `candidates`."""
        ratios, rate = self._ratios / affinities, 1.0
        for _ in range(_MAX_STEPS):
            # Newton's method on log τ, with the curvature that is expected there.
            odds = rate * ratios
            chances, expected = odds / (1 + odds), share(rate) * self.network.edges
            slope = chances.sum() - expected
            curvature = expected * (1 - share(rate)) * 0.75 - chances @ (1 - chances)
            step = float(np.clip(slope / max(curvature, 0.1 * abs(slope), 1e-9), -2, 2))
            before, rate = rate, float(np.clip(rate * math.exp(step), *_RATES))
            if abs(math.log(rate / before)) < _TOLERANCE:
                break
        return rate, float(np.log1p(rate * ratios).sum()) - self._cost(rate)

    @cached_property
    def candidates(self) -> Array:
        """One slot for each edge that may have closed a triangle in the first order."""
        slots = np.flatnonzero(self.ratios[:, 0])
        return slots[self.network.owners[slots] < self.network.neighbours[slots]]

    def shares(self, rate: float, order: int = 0) -> Array:
        """For each slot, the probability that it is closure if C is 1."""
        odds = self.ratios[:, order] * np.float32(rate)
        return np.asarray(odds / (1 + odds))

    def evidence(self, rate: float) -> float:
        """The log likelihood of one group with this τ, over that with the best."""
        return float(np.log1p(rate * self._ratios).sum()) - self._cost(rate) - self.alone[1]

    def updated(self, rate: float, closed: float) -> float:
        """The τ that expects `closed` edges of closure: a step of EM."""
        return float(np.clip(rate * closed / self.network.edges / share(rate), *_RATES))

    @cached_property
    def seminal(self) -> Network:
        """Without the edges that are probably closure. It has the same components."""
        return self.network.where(self.ratios[:, 0] * self.alone[0] < 1)

    @cached_property
    def _ratios(self) -> Array:
        return np.asarray(self.ratios[self.candidates, 0], float)

    def _cost(self, rate: float) -> float:
        return self.network.edges * float(np.log1p(rate * _TIMES**2).mean())


def share(rate: float) -> float:
    """The share of all edges that closure makes, at this τ."""
    return 1 - math.atan(math.sqrt(rate)) / math.sqrt(rate) if rate else 0.0


@inlined
def _time(i: int, j: int, salt: np.uint64) -> float:
    x = (np.uint64(min(i, j)) << np.uint64(32) | np.uint64(max(i, j))) ^ salt
    for _ in range(3):
        x = (x ^ x >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return float(x >> np.uint64(11)) / 2.0**53


@inlined
def _until(now: float, then: float) -> float:
    """On a circle."""
    return then - now + (then < now)


@kernel
def _add_ratios(
    starts: Array, neighbours: Array, degrees: Array, nodes: Array, salt: np.uint64, ratios: Array
) -> tuple[int, int]:
    """Fill both slots of the edges that are walked from `nodes`. Count all, and those in triangles.

    Each further order moves the first edges of the one before it to the end.
    """
    marked, sums = np.zeros(len(degrees), np.bool_), np.zeros(ORDERS)
    common, walked, closed = np.empty(degrees.max() + 1, np.uint32), 0, 0
    for i in nodes:
        around = neighbours[starts[i] : starts[i + 1]]
        for j in around:
            marked[j] = True
            fetch((neighbours, 0, starts[j]))
        for at, j in enumerate(around):
            # Each edge is walked from its end of higher degree, so hubs cost no more than others.
            if degrees[j] > degrees[i] or (degrees[j] == degrees[i] and j > i):
                continue
            count = before = 0
            for u in neighbours[starts[j] : starts[j + 1]]:
                common[count] = u
                count += marked[u]
                before += u < i
            walked += 1
            if not count:
                continue
            closed += 1
            if not len(ratios):
                continue
            now = _time(i, j, salt)
            for u in common[:count]:
                # In an order that starts at time s, an edge is last if s lies in its wait.
                wait = min(_until(now, _time(i, u, salt)), _until(now, _time(j, u, salt)))
                weight = 1 / (degrees[u] - 1)
                for order in range(ORDERS):
                    sums[order] += weight * (_until(now, order / ORDERS) < wait)
            for order in range(ORDERS):
                ratio = sums[order] * len(neighbours) / (degrees[i] * degrees[j])
                ratios[starts[i] + at, order] = ratios[starts[j] + before, order] = ratio
                sums[order] = 0
        for j in around:
            marked[j] = False
    return walked, closed
