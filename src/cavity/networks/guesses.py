"""First guesses at the groups of a network, and at their number, from its spectrum or greedily."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import entr, rel_entr

from cavity.algorithms.networks.belief_propagation import (
    Observed,
    by_chance,
    closure_given,
    crowding,
    overfit,
)
from cavity.algorithms.networks.bethe_hessian import Extremes, leading_vectors
from cavity.algorithms.networks.closure import share
from cavity.algorithms.networks.kmeans import kmeans
from cavity.algorithms.networks.louvain import louvain
from cavity.graphs.networks import Network
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array

# A vector whose participation ratio is below this share of an average group's size is localised.
_MIN_PARTICIPATION = 0.02
_NEARLY_APART = 0.95
_REFINEMENTS, _FINER, _BETTER_YIELD = 4, 2.0, 1.2

NO_CLOSURE = 0.02
"""A share of the edges that is too small to tell from the groups' own triangles."""
LITTLE_CLOSURE = 0.1
"""Groups that the search has missed can pass for this much closure."""
MARGIN = 0.02
"""Short cycles and linked weights blur the edge of the bulk by about this much."""
MIN_EVIDENCE_MARGIN = 0.1
"""The share of its evidence by which a doubtful fit must beat a safer one."""


class Guess(NamedTuple):
    labels: Array
    discount: float = 0.0
    """The share of its evidence that does not count against other guesses."""


def likely_counts(extremes: Extremes, cap: int) -> list[int]:
    """The numbers of groups worth trying: eigenvalues clear of the edge, and those just past it."""
    sizes = np.abs(extremes.values)
    usable = _is_delocalised(extremes, max(int((sizes > 1).sum()), 1))
    usable[0] = False
    counts = {1 + int((usable & (sizes > edge)).sum()) for edge in (extremes.threshold, 1)}
    return sorted({min(count, cap) for count in counts})


def clear_count(sizes: Array) -> int:
    """How many of some falling eigenvalues lie above the last clear gap, or 0 if there is none.

    Those above it pass the edge by over twice as much as any below, and the last counts as noise.
    """
    excess = sizes - 1 + MARGIN
    return int(np.flatnonzero([True, *(excess[:-1] > 2 * excess[1:] + MARGIN)])[-1])


def guesses(
    network: Network, extremes: Extremes, groups: int, thorough: bool, rng: np.random.Generator
) -> Iterator[Guess]:
    """From the strongest vectors of either sign, from the assortative ones, and with other τ."""
    values, localised = extremes.values, ~_is_delocalised(extremes, groups)
    strengths = np.where(values > -1, values, -values)
    outside = strengths > 1
    choices = [np.lexsort((-strengths, localised, ~outside))]
    if thorough or choices[0][:groups].max() >= groups:
        choices.append(np.lexsort((-values, localised & (values > 1), values < 1)))
    for columns in dict.fromkeys(tuple(sorted(choice[:groups])) for choice in choices):
        yield Guess(labels := cluster(extremes.vectors[:, columns], groups, rng))
    if not thorough:
        return
    # Hubs raise r², which hides the groups of low degree. The mean degree is a smaller τ.
    if outside.sum() < groups or network.degrees.var() > 2 * network.mean_degree:
        yield Guess(regularised_clustering(network, groups, network.mean_degree, rng))
    # Regularisation favours the dense parts of a graph, even if it is nearly disconnected. Without
    # it, any bottleneck attracts the cut, so that guess must win clearly.
    inside = np.trace(network.links_between(labels, groups)) / (2 * network.edges)
    if inside > _NEARLY_APART or network.components().any():
        yield Guess(regularised_clustering(network, groups, 0.0, rng), MIN_EVIDENCE_MARGIN)


def regularised_clustering(
    network: Network, groups: int, tau: float, rng: np.random.Generator
) -> Array:
    """Regularised spectral clustering, with `tau` added to every degree."""
    return cluster(leading_vectors(network, groups, tau, rng), groups, rng)


def greedy_guess(observed: Observed, cap: int, rng: np.random.Generator) -> tuple[Array, float]:
    """Louvain's groups, and their evidence if the labels were known.

    Modularity merges small groups, so the resolution is then raised. The finer groups must explain
    the triangles, or earn clearly more evidence for each nat that their labels cost. Slices do not.
    """
    network, closure, resolution = observed.layers.network, observed.closure, 1.0
    best, most, best_yield = np.zeros(network.size, int), -np.inf, -np.inf
    for _ in range(_REFINEMENTS):
        labels = _at_most(louvain(network, resolution, rng), cap, network)
        sizes = np.bincount(labels)
        links = network.links_between(labels, len(sizes))
        chance, spent = by_chance(links), network.size * entropy(sizes)
        evidence, rate = rel_entr(links, chance).sum() / 2 - overfit(links) - spent, 0.0
        if closure:
            rate, gain = closure_given(closure, labels, links)
            evidence += gain - closure.alone[1] + crowding(links * (1 - share(rate)), sizes)
        if evidence <= most or (share(rate) > NO_CLOSURE and evidence < best_yield * spent):
            break
        best, most, best_yield = labels, evidence, _BETTER_YIELD * evidence / max(spent, 1)
        if evidence < -spent / 4:
            break
        # At this resolution modularity is the likelihood of the fit's two affinities.
        inside = np.trace(links) / np.trace(chance)
        outside = (links.sum() - np.trace(links) + 1) / (chance.sum() - np.trace(chance) + 1)
        implied = (inside - outside) / np.log(inside / outside) if inside > outside else 0.0
        resolution = max(implied, _FINER * resolution)
    return best, float(most)


def entropy(sizes: Array) -> float:
    return float(entr(sizes / sizes.sum()).sum())


def _at_most(labels: Array, cap: int, network: Network) -> Array:
    """The smallest groups beyond `cap` become one, and message passing shares their nodes out."""
    ranks = np.argsort(np.argsort(-np.bincount(labels, network.degrees), kind="stable"))
    return np.asarray(np.minimum(ranks, cap - 1)[labels])


def by_degree(network: Network, groups: int) -> Array:
    return np.argsort(np.argsort(network.degrees, kind="stable")) * groups // network.size


def _is_delocalised(extremes: Extremes, groups: int) -> Array:
    """Which vectors cover enough nodes to be one of `groups` groups."""
    participation = 1 / row_squares(extremes.vectors.T**2)
    return np.asarray(participation >= _MIN_PARTICIPATION * len(extremes.vectors) / groups)


def cluster(vectors: Array, groups: int, rng: np.random.Generator) -> Array:
    # A row's length reflects its node's degree; only its direction tells the group.
    lengths = np.sqrt(row_squares(vectors))[:, None]
    return kmeans(vectors / np.maximum(lengths, 1e-30), groups, rng)
