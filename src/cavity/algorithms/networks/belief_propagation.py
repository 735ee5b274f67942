"""Belief propagation for the degree-corrected block model, which it learns as it runs.

In each layer, nodes i and j of groups a and b are linked with probability d_i d_j C_ab / Σd.
Triadic closure adds further edges, and attributes add evidence on each node.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, rel_entr, softmax

from cavity.algorithms.loop import Progress, Schedule, iterate
from cavity.algorithms.networks.attributes import Attributes, Evidence
from cavity.algorithms.networks.closure import MIN_SHARE, ORDERS, Closure, share
from cavity.algorithms.networks.layers import Layers
from cavity.algorithms.networks.messages import AFFINITY_RANGE, Messages, Sweep, normalise
from cavity.algorithms.networks.node_priors import NodePrior
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator

_START_SMOOTHING = 0.2
_MAX_POOLING = 30.0
_NO_ATTRIBUTES = Evidence()


@dataclass(frozen=True)
class Observed:
    """All that is known of a network."""

    layers: Layers
    closure: Closure | None = None
    sides: Array | None = None
    """For two kinds of node. A label then stands for one group on each side."""
    attributes: Operator | None = None
    """A row for each node. Its columns have mean 0 and variance 1."""


@dataclass(frozen=True)
class Grouping:
    """The probability of each group for each node, and the affinities C between the groups.

    `evidence` is the log likelihood of the network over that with one group, the labels summed out.
    """

    beliefs: Array
    affinity: Array
    """A matrix for each layer."""
    pairs: Array
    """For each layer, the slots between groups that closure does not explain."""
    evidence: float = 0.0
    status: Status = Status.UNSETTLED
    steps: int = 0
    rate: float = 0.0
    """τ, the rate of closure."""
    attributes: Evidence = _NO_ATTRIBUTES

    @classmethod
    def undivided(cls, observed: Observed) -> "Grouping":
        layers, rate = observed.layers, observed.closure.alone[0] if observed.closure else 0.0
        pairs = layers.slots[:, None, None] * (1 - share(rate))
        beliefs = np.ones((layers.network.size, 1))
        return cls(beliefs, np.ones(pairs.shape), pairs, 0.0, Status.CONVERGED, rate=rate)

    @property
    def groups(self) -> int:
        return int(self.beliefs.shape[1])

    @property
    def labels(self) -> Array:
        return np.asarray(self.beliefs.argmax(axis=1))


class Propagation:
    """One run from a guess, with a step of expectation-maximisation in each sweep."""

    def __init__(self, observed: Observed, labels: Array, groups: int) -> None:
        layers, closure = observed.layers, observed.closure
        self.observed, self.messages = observed, Messages(layers, groups)
        self.prior = NodePrior(layers, observed.sides, observed.attributes is not None)
        self.outside = None if observed.attributes is None else Attributes(observed.attributes)
        links = layers.links_between(labels, groups)
        affinity = (1 - _START_SMOOTHING) * np.stack(list(map(learn_affinity, links)))
        rate = closure_given(closure, labels, links.sum(axis=0))[0] if closure else 0.0
        beliefs = first_beliefs(labels, groups)
        self.state = Grouping(beliefs, affinity + _START_SMOOTHING, links, rate=rate)

    def run(self, schedule: Schedule, progress: Progress | None = None) -> Grouping:
        """Go on from where the last call stopped."""
        run = iterate(
            lambda state, damping: (self._step(state, damping), None),
            self.state,
            lambda state: (state.beliefs,),
            schedule,
            progress,
            "Passing messages",
        )
        steps = self.state.steps + len(run.history)
        # The evidence is stationary only in messages that were not mixed with older ones.
        last = self._step(run.state, 0.0, is_last=True)
        self.state = replace(last, status=run.status, steps=steps)
        return self.state

    def averaged(self) -> Grouping:
        """With each edge counted by the share of orders in which it closes no triangle."""
        state, closure = self.state, self.observed.closure
        if closure is None or (share(state.rate) < MIN_SHARE and state.status is Status.CONVERGED):
            return state
        beliefs, logs = state.beliefs, np.zeros(state.beliefs.shape)
        for order in range(1, ORDERS + 1):
            shares = closure.shares(state.rate, order % ORDERS)
            sweep, offsets = self._sweep(replace(state, beliefs=beliefs), 0.0, shares)
            beliefs, _ = normalise(closure.network, sweep.fields, offsets, self.prior.kinds)
            logs += sweep.fields + offsets[self.prior.kinds]
        return replace(state, beliefs=softmax(logs / ORDERS, axis=1))

    def _sweep(self, state: Grouping, damping: float, shares: Array | None) -> tuple[Sweep, Array]:
        """The messages, and what each kind of node adds to them."""
        sweep = self.messages.sweep(state.beliefs, state.affinity, damping, shares)
        # Absent edges act as one field. Taken from the very messages that were just sent, it
        # cancels their common drift; from the nodes' beliefs it would overshoot, and oscillate.
        absent = self.prior.degrees @ ((1 - share(state.rate)) * (sweep.mean_message - 1))
        outside = self.outside.step(state.beliefs) if self.outside else None
        return sweep, self.prior.logs(state.beliefs, outside) - absent

    def _step(self, state: Grouping, damping: float, is_last: bool = False) -> Grouping:
        layers, closure, rate = self.observed.layers, self.observed.closure, state.rate
        sweep, offsets = self._sweep(state, damping, closure.shares(rate) if closure else None)
        beliefs, log_nodes = normalise(layers.network, sweep.fields, offsets, self.prior.kinds)
        seminal = sweep.pairs.sum() / layers.slots.sum()
        chances = sweep.ends[:, :, None] * sweep.ends[layers.mirrors, None] + 1e-6
        chances *= (seminal / layers.slots)[:, None, None]
        learnt = np.stack(list(map(learn_affinity, sweep.pairs, chances)))
        affinity = damping * state.affinity + (1 - damping) * learnt
        if closure:
            rate = closure.updated(rate, (1 - seminal) * layers.network.edges)
        moved = Grouping(beliefs, affinity, sweep.pairs, rate=rate)
        if not is_last:
            return moved
        absent = (sweep.ends * (sweep.mean_message - 1)).sum() / 2 + self._loops(moved)
        evidence = log_nodes - sweep.log_edges + (1 - share(state.rate)) * absent
        # Far from a fixed point the formula can give anything. The truth is below what the edges
        # would give if the labels cost nothing.
        evidence = min(evidence, rel_entr(sweep.pairs, chances).sum() / 2)
        if closure:
            sizes = beliefs.sum(axis=0, dtype=float)
            evidence += closure.evidence(state.rate) + crowding(sweep.pairs.sum(axis=0), sizes)
        attributes = self.outside.evidence if self.outside else _NO_ATTRIBUTES
        return replace(moved, evidence=float(evidence), attributes=attributes)

    def _loops(self, state: Grouping) -> float:
        """The field charged each node for an absent loop, which a simple graph cannot have."""
        layers, beliefs, total = self.observed.layers, state.beliefs, 0.0
        for t, affinity in enumerate(state.affinity.astype(np.float32)):
            alike, degrees = (
                np.einsum("ia,ia->i", beliefs @ affinity, beliefs),
                layers.degrees[:, t],
            )
            chances = degrees * layers.degrees[:, layers.mirrors[t]] / layers.slots[t]
            total += float((np.minimum(chances * alike, degrees) - chances).sum()) / 2
        return total


def first_beliefs(labels: Array, groups: int) -> Array:
    shares = (np.bincount(labels, minlength=groups) + 1) / (len(labels) + groups)
    rows = (1 - _START_SMOOTHING) * np.eye(groups) + _START_SMOOTHING * shares
    return np.asarray(rows.astype(np.float32)[labels])


def closure_given(closure: Closure, labels: Array, links: Array) -> tuple[float, float]:
    """τ, and what closure adds to the log likelihood, if the labels were known."""
    network, slots = closure.network, closure.candidates
    ends = labels[network.owners[slots]], labels[network.neighbours[slots]]
    return closure.fitted(learn_affinity(links)[ends])


def crowding(pairs: Array, sizes: Array) -> float:
    """What dense groups gain because no pair is linked twice: a nat for each edge of a clique.

    Without it, closure would explain a clique as well as a group does.
    """
    inside = np.append(pairs.diagonal(), pairs.sum())
    sizes = np.append(sizes, sizes.sum())
    room = np.maximum(sizes * (sizes - 1), inside)
    gains = inside + rel_entr(room - inside, room)
    return float(gains[:-1].sum() - gains[-1]) / 2


def learn_affinity(pairs: Array, chance: Array | None = None) -> Array:
    """C from the slots between groups: how many there are, over how many chance would give.

    Two small groups share few edges, so the entries between groups are drawn towards their common
    value, by a gamma prior as narrow as their spread allows.
    """
    chance = by_chance(pairs) if chance is None else chance
    shape, common = _pooling(pairs, chance)
    affinity = (pairs + shape) / (chance + shape / common)
    np.fill_diagonal(affinity, pairs.diagonal() / chance.diagonal())
    return np.asarray(affinity.clip(*AFFINITY_RANGE))


def by_chance(pairs: Array) -> Array:
    """The slots between groups that their degrees alone would give."""
    rows = pairs.sum(axis=1) + 1e-3
    return np.asarray(np.outer(rows, pairs.sum(axis=0) + 1e-3) / rows.sum())


def overfit(pairs: Array) -> float:
    """The log likelihood that the entries between groups gain by being fitted, not summed out."""
    chance, apart = by_chance(pairs), ~np.eye(len(pairs), dtype=bool)
    shape, common = _pooling(pairs, chance)
    seen, rate = pairs[apart] + shape, chance[apart] + shape / common
    fitted = pairs[apart] * np.log(seen / rate) - chance[apart] * seen / rate
    summed = gammaln(seen) - gammaln(shape) + shape * np.log(shape / common) - seen * np.log(rate)
    return float((fitted - summed).sum()) / 2


def _pooling(pairs: Array, chance: Array) -> tuple[float, float]:
    """The shape and the mean of the gamma prior."""
    apart = ~np.eye(len(pairs), dtype=bool)
    seen, expected = pairs[apart], chance[apart]
    common = (seen.sum() + 0.5) / (expected.sum() + 0.5)
    usual = common * expected
    spread = ((seen - usual) ** 2 - usual).sum() / (usual @ usual + 1e-30)
    return 1 / max(spread, 1 / _MAX_POOLING), common
