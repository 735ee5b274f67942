"""First guesses at the groups of a network, and at their number, from its spectrum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cavity.algorithms.networks.bethe_hessian import Extremes, leading_vectors
from cavity.algorithms.networks.kmeans import kmeans
from cavity.graphs.networks import Network
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array

# A vector whose participation ratio is below this share of an average group's size is localised.
_MIN_PARTICIPATION = 0.02
_NEARLY_APART = 0.95
_GAP_LEVEL = 0.05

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


def widest_gap(extremes: Extremes, count: int) -> tuple[int, bool]:
    """The number of groups, up to `count`, above the widest gap, and whether that gap stands out.

    Of m exponential spacings, the widest passes t medians with probability at most m / 2^t.
    """
    sizes = np.sort(np.abs(extremes.values))[::-1][: count + 1]
    gaps = -np.diff(np.log([*sizes, 1.0]))[1:count]
    if not len(gaps):
        return count, False
    is_clear = gaps.max() > np.median(gaps) * np.log2(len(gaps) / _GAP_LEVEL)
    return int(gaps.argmax()) + 2, bool(is_clear)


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
        yield Guess(labels := _cluster(extremes.vectors[:, columns], groups, rng))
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
    return _cluster(leading_vectors(network, groups, tau, rng), groups, rng)


def by_degree(network: Network, groups: int) -> Array:
    return np.argsort(np.argsort(network.degrees, kind="stable")) * groups // network.size


def _is_delocalised(extremes: Extremes, groups: int) -> Array:
    """Which vectors cover enough nodes to be one of `groups` groups."""
    participation = 1 / row_squares(extremes.vectors.T**2)
    return np.asarray(participation >= _MIN_PARTICIPATION * len(extremes.vectors) / groups)


def _cluster(vectors: Array, groups: int, rng: np.random.Generator) -> Array:
    # A row's length reflects its node's degree; only its direction tells the group.
    lengths = np.sqrt(row_squares(vectors))[:, None]
    return kmeans(vectors / np.maximum(lengths, 1e-30), groups, rng)
