"""Belief propagation for the degree-corrected block model, which it learns as it runs.

Nodes i and j of groups a and b are linked with probability d_i d_j C_ab / Σd.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import rel_entr

from cavity.algorithms.loop import Progress, Schedule, iterate
from cavity.algorithms.networks.messages import AFFINITY_RANGE, Messages, normalise
from cavity.graphs.networks import Network
from cavity.numerics.status import Status
from cavity.numerics.types import Array

_START_SMOOTHING = 0.2
_MAX_POOLING = 30.0
_MIN_NOISE = 0.02


@dataclass(frozen=True)
class Grouping:
    """The probability of each group for each node, and the affinities C between the groups.

    `evidence` is the log likelihood of the network over that with one group, the labels summed out.
    """

    beliefs: Array
    affinity: Array
    evidence: float
    status: Status = Status.UNSETTLED
    steps: int = 0
    logs: Array | None = None
    """log `beliefs`, up to a constant in each row, with more range. Set as a run ends."""
    guess: Array | None = None
    """The labels that the run started from."""


def propagate(
    network: Network,
    labels: Array,
    groups: int,
    schedule: Schedule,
    progress: Progress | None = None,
) -> Grouping:
    """Refine the guess `labels`, with one step of expectation-maximisation in each sweep."""
    messages, prior = Messages(network, groups), DegreePrior(network)

    def step(state: Grouping, damping: float, is_last: bool = False) -> tuple[Grouping, Array]:
        sweep = messages.sweep(state.beliefs, state.affinity, damping)
        # Absent edges act as one field. Taken from the very messages that were just sent, it
        # cancels their common drift; from the nodes' beliefs it would overshoot, and oscillate.
        field = sweep.mean_message
        offsets = prior.logs(state.beliefs) - np.outer(prior.degrees, field - 1)
        beliefs, log_nodes = normalise(network, sweep.fields, offsets, prior.kinds)
        absent = sweep.pairs.sum(axis=1) @ (field - 1) / 2
        evidence = log_nodes - sweep.log_edges + absent
        affinity = damping * state.affinity + (1 - damping) * learn_affinity(sweep.pairs)
        logs = sweep.fields + offsets[prior.kinds] if is_last else None
        return Grouping(beliefs, affinity, float(evidence), logs=logs), sweep.pairs

    pairs = network.links_between(labels, groups)
    affinity = (1 - _START_SMOOTHING) * learn_affinity(pairs) + _START_SMOOTHING
    start = Grouping(first_beliefs(labels, groups), affinity, 0.0)
    run = iterate(step, start, lambda s: (s.beliefs,), schedule, progress, "Passing messages")
    # The evidence is stationary only in messages that were not mixed with older ones.
    last, pairs = step(run.state, 0.0, is_last=True)
    # The field charged each node for an absent loop, which a simple graph cannot have.
    alike = np.einsum("ia,ia->i", last.beliefs @ last.affinity.astype(np.float32), last.beliefs)
    chances = network.degrees**2 / (2 * network.edges)
    loops = float((np.minimum(chances * alike, network.degrees) - chances).sum()) / 2
    # Far from a fixed point the formula can give anything. The truth is below what the edges would
    # give if the labels cost nothing.
    ends = pairs.sum(axis=1)
    ceiling = float(rel_entr(pairs, np.outer(ends, ends) / ends.sum()).sum()) / 2
    evidence = min(last.evidence + loops, ceiling)
    return replace(last, evidence=evidence, status=run.status, steps=len(run.history), guess=labels)


def first_beliefs(labels: Array, groups: int) -> Array:
    shares = (np.bincount(labels, minlength=groups) + 1) / (len(labels) + groups)
    rows = (1 - _START_SMOOTHING) * np.eye(groups) + _START_SMOOTHING * shares
    return np.asarray(rows.astype(np.float32)[labels])


def learn_affinity(pairs: Array) -> Array:
    """C from the slots between groups: how many there are, over how many chance would give.

    Two small groups share few edges, so the entries between groups are drawn towards their common
    value, by a gamma prior as narrow as their spread allows.
    """
    ends = pairs.sum(axis=1) + 1e-3
    chance = np.outer(ends, ends) / ends.sum()
    apart = ~np.eye(len(pairs), dtype=bool)
    common = (pairs[apart].sum() + 0.5) / (chance[apart].sum() + 0.5)
    usual = common * chance[apart]
    spread = ((pairs[apart] - usual) ** 2 - usual).sum() / (usual @ usual)
    shape = 1 / max(spread, 1 / _MAX_POOLING)
    affinity = np.where(apart, (pairs + shape) / (chance + shape / common), pairs / chance)
    return np.asarray(affinity.clip(*AFFINITY_RANGE))


class DegreePrior:
    """What its degree says of a node's group.

    Degrees are negative binomial, with a mean for each group and one dispersion. Where they are
    Poisson this is the plain block model; the more they vary within groups, the less they say.
    """

    def __init__(self, network: Network, noise: float = 1.0) -> None:
        """`noise` is the variance of a degree over its mean, in a graph with even propensities."""
        # Degrees that are more even than chance, as in a fixed schedule, say more by differing.
        self._noise = max(min(noise, network.degrees.var() / network.mean_degree), _MIN_NOISE)
        present = np.bincount(network.degrees) > 0
        self.degrees = np.flatnonzero(present).astype(float)
        self.kinds = (np.cumsum(present) - 1).astype(np.uint32)[network.degrees]
        self._powers = np.stack([np.ones(network.size), network.degrees])
        self._squares = float(self._powers[1] @ self._powers[1])

    def logs(self, beliefs: Array) -> Array:
        """log P(group | degree), with a row for each of `degrees`."""
        sizes, ends = self._powers @ beliefs
        sizes, means = sizes + 1, (ends + ends.sum() / sizes.sum()) / (sizes + 1)
        dispersion = max((self._squares - self._noise * ends.sum()) / (ends @ means) - 1, 1e-6)
        damped = np.log1p(dispersion * means / self._noise)
        slopes = (np.log(means) - damped) / self._noise
        logs = np.log(sizes) - damped / dispersion + np.outer(self.degrees, slopes)
        return np.asarray(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
