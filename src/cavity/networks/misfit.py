"""Allowing for structure that the block model does not explain.

Belief propagation treats a node's neighbours as independent, which fails if they are linked. Its
probabilities are also conditional on one partition, while a network with nested groups has many
partitions that fit about as well.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from cavity.algorithms.networks.belief_propagation import Grouping
from cavity.graphs.networks import Network, adjacency
from cavity.numerics.types import Array

_WEDGES = 2000
# Seven standard errors of the sampled share, at worst, so a block model is never corrected.
MANY_TRIANGLES = 0.08
_NOTICEABLE_TRIANGLES = 0.02


@dataclass(frozen=True)
class Triangles:
    """The transitivity that the block model predicts, and the excess that is observed."""

    expected: float
    excess: float

    @property
    def are_many(self) -> bool:
        return self.excess > MANY_TRIANGLES

    @property
    def refute_the_model(self) -> bool:
        return self.are_many or self.excess > self.expected + _NOTICEABLE_TRIANGLES


def count_triangles(network: Network, grouping: Grouping, rng: np.random.Generator) -> Triangles:
    slots = rng.integers(len(network.neighbours), size=_WEDGES)
    middles = np.searchsorted(network.starts, slots, "right") - 1
    others = network.starts[middles] + rng.integers(network.degrees[middles])
    i, j = network.neighbours[[slots, others]][:, slots != others].astype(np.intp)
    if not len(i):
        return Triangles(0.0, 0.0)
    affinities = (grouping.beliefs[i] @ grouping.affinity * grouping.beliefs[j]).sum(axis=1)
    chances = network.degrees[i] * network.degrees[j] * affinities / len(network.neighbours)
    expected = float(np.minimum(chances, 1).mean())
    return Triangles(expected, float(network.matrix()[i, j].mean()) - expected)


def with_design_effect(network: Network, grouping: Grouping, triangles: Triangles) -> Array:
    """Beliefs that count d neighbours as d / (1 + (d - 1) excess), by Kish's design effect.

    The first guess rests on more than a node's neighbours, so it counts as evidence too. Its
    weight grows with its agreement with the groups and with the excess of triangles.
    """
    if not triangles.are_many or grouping.logs is None or grouping.guess is None:
        return grouping.beliefs
    agreement = np.ones_like(grouping.affinity)
    np.add.at(agreement, grouping.guess, grouping.beliefs)
    logs = grouping.logs / (1 + (network.degrees[:, None] - 1) * triangles.excess)
    logs += triangles.excess * np.log(agreement / agreement.sum(axis=0))[grouping.guess]
    return np.asarray(softmax(logs, axis=1))


def random_half(network: Network, rng: np.random.Generator) -> Network:
    """An estimate from a random half differs from the whole's as that does from the truth."""
    sources, targets = sparse.triu(network.matrix()).coords
    kept = rng.permutation(network.edges) <= network.edges // 2
    return Network.from_matrix(adjacency(network.size, sources[kept], targets[kept]))


def aligned(beliefs: Array, reference: Array) -> Array:
    """With its groups in the order that agrees best with `reference`."""
    from scipy.optimize import linear_sum_assignment

    return beliefs[:, linear_sum_assignment(reference.T @ beliefs, maximize=True)[1]]


def with_labels_of(beliefs: Array, reference: Array) -> Array:
    """`beliefs`, capped so that each node keeps the most probable group of `reference`."""
    rows, labels = np.arange(len(beliefs)), reference.argmax(axis=1)
    own = beliefs[rows, labels]
    capped = np.minimum(beliefs, 0.999 * own[:, None])
    capped[rows, labels] = own
    return np.asarray(capped / capped.sum(axis=1, keepdims=True))
