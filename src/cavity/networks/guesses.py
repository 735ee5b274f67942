"""First guesses at the groups of a network, and at their number, from its spectrum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cavity.algorithms.networks.bethe_hessian import Extremes, leading_vectors
from cavity.algorithms.networks.kmeans import kmeans
from cavity.graphs.networks import Network
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array

# A vector that sits on fewer nodes than this share of an average group's marks a knot, not a group.
_KNOT = 0.02
_NEARLY_APART = 0.95
_GAP_LEVEL = 0.05

CLEAR_LEAD = 0.1
"""The share of its evidence by which a doubtful fit must beat a safer one."""


class Guess(NamedTuple):
    labels: Array
    discount: float = 0.0
    """The share of its evidence that does not count against other guesses."""


def likely_counts(extremes: Extremes, cap: int) -> list[int]:
    """The numbers of groups worth trying: eigenvalues clear of the edge, and those just past it."""
    sizes = np.abs(extremes.values)
    usable = _spread(extremes, max(int((sizes > 1).sum()), 1))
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
    """From the strongest vectors of either sign, from those of attraction, and other shifts."""
    values, knots = extremes.values, ~_spread(extremes, groups)
    strengths = np.where(values > -1, values, -values)
    outside = strengths > 1
    choices = [np.lexsort((-strengths, knots, ~outside))]
    if thorough or choices[0][:groups].max() >= groups:
        choices.append(np.lexsort((-values, knots & (values > 1), values < 1)))
    for columns in dict.fromkeys(tuple(sorted(choice[:groups])) for choice in choices):
        yield Guess(labels := _cluster(extremes.vectors[:, columns], groups, rng))
    if not thorough:
        return
    # Hubs raise r², which hides the groups of low degree. The mean degree is a gentler shift.
    if outside.sum() < groups or network.degrees.var() > 2 * network.mean_degree:
        yield Guess(shifted(network, groups, network.mean_degree, rng))
    # Any shift favours the dense spots of a graph, even where it nearly falls into pieces. Without
    # one, any narrow neck attracts the cut, so that guess must win clearly.
    inside = np.trace(network.links_between(labels, groups)) / (2 * network.edges)
    if inside > _NEARLY_APART or network.pieces().any():
        yield Guess(shifted(network, groups, 0.0, rng), CLEAR_LEAD)


def shifted(network: Network, groups: int, shift: float, rng: np.random.Generator) -> Array:
    """Spectral clustering, with `shift` added to every degree."""
    return _cluster(leading_vectors(network, groups, shift, rng), groups, rng)


def by_degree(network: Network, groups: int) -> Array:
    return np.argsort(np.argsort(network.degrees, kind="stable")) * groups // network.size


def _spread(extremes: Extremes, groups: int) -> Array:
    """Which vectors cover enough nodes to be one of `groups` groups."""
    covered = 1 / row_squares(extremes.vectors.T**2)
    return np.asarray(covered >= _KNOT * len(extremes.vectors) / groups)


def _cluster(vectors: Array, groups: int, rng: np.random.Generator) -> Array:
    # A row's length reflects its node's degree; only its direction tells the group.
    lengths = np.sqrt(row_squares(vectors))[:, None]
    return kmeans(vectors / np.maximum(lengths, 1e-30), groups, rng)
