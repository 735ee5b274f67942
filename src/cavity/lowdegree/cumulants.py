"""The lower bound of Schramm and Wein (2022), at any n and for degrees that grow with it.

A polynomial of degree D explains at most Σ κ_G² / G! of the target's mean square. The sum is over
the multigraphs G with at most D edges, and κ_G is the joint cumulant of the target and the spike's
entries on G. It is zero unless G is connected to the root. Small graphs are summed one by one.

For the others, the formula of Leonov and Shiryaev writes κ_G as a sum over the ways to split each
vertex that keep G connected, of the products of the cumulants of Θ at the parts. A tree cannot be
split, so the trees have a generating function. Allowing every split, with absolute values, bounds
the graphs with cycles, and makes their sum the connected part of a likelihood ratio.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from flint import arb, arb_series, ctx, fmpq

from cavity.graphs.multigraphs import Multigraph
from cavity.lowdegree import max_degrees
from cavity.lowdegree.detection import paired
from cavity.lowdegree.finite_moments import FiniteMoments, gaussian_entries
from cavity.lowdegree.problem import Model, SideMoments, per_side, read_sides, sizes_of
from cavity.lowdegree.series import composed, derivatives, exponential_series, proved, terms
from cavity.lowdegree.targets import Target
from cavity.numerics import checks

SOLVED_DEGREE = 4


def cumulant_bound(
    model: Model,
    degree: int,
    n: int | None = None,
    *,
    target: Target = None,
    solved: int = SOLVED_DEGREE,
) -> Any:
    """A lower bound on `mmse(model, degree, n)` that holds at every n, from joint cumulants.

    It is close for a sparse prior under a weak signal. Elsewhere it may be 0, which says nothing.

    A polynomial explains at most Σ κ_G² / G!, where κ_G is the joint cumulant of ψ(θ_1) and the
    spike's entries on a multigraph G. The sums are in ball arithmetic and the result is rounded
    down, so it is as good as the prior's moments.

    Parameters
    ----------
    model, n, target
        As in `mmse`, with scalar priors and Gaussian noise. The diagonal has variance 2.
    degree
        At most 256.
    solved
        Graphs with up to so many edges, at most 6, are summed exactly. So are all trees. The other
        graphs are bounded, which can only lower the result.

    Returns
    -------
    float
        The bound. The rectangular model gives a pair (u, v).

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> model = SpikedWigner(priors.Bernoulli(0.001), snr=250_000)
    >>> round(lowdegree.cumulant_bound(model, 40, n=10**12) / model.prior.variance, 4)
    0.9996
    """
    return cumulant_bounds_by_degree(model, degree, n, target, solved)[-1]


def cumulant_bounds_by_degree(
    model: Model, degree: int, n: int | None, target: Target = None, solved: int = SOLVED_DEGREE
) -> list[Any]:
    degree = max_degrees.check_cumulants(degree)
    solved = min(checks.whole_number("solved", solved, 0, max_degrees.SOLVED_CUMULANTS), degree)
    sides = read_sides(model, 2 * degree + 1, target, correlated=2 * degree)
    sizes = None if n is None else sizes_of(model, n)
    by_side = [_bounds(sides, sizes, root, degree, solved) for root in range(len(sides))]
    return [per_side(each) for each in zip(*by_side, strict=True)]


def _bounds(
    sides: Sequence[SideMoments], sizes: list[int] | None, root: int, degree: int, solved: int
) -> list[float]:
    side, length = sides[root], 2 * degree // len(sides) + 1
    variance = side.target_variance
    if not (degree and variance and side.gain):
        return [float(variance)] * (degree + 1)
    correlations = [side.correlation(k) for k in range(length)]
    gains = [each.gain for each in sides]
    if sizes is not None:
        gains = [sides[-1].gain * sizes[each.source] / sizes[0] for each in sides]

    def cumulants() -> list[Any]:
        """Σ κ_k s^k / k! for each side, and last Σ κ(ψ, k times Θ) s^k / k!, from k = 1."""
        generating = [exponential_series(each.moments[: length + 1]) for each in sides]
        joint = exponential_series(correlations) / generating[root]
        return [*(each.log() for each in generating), joint - arb(correlations[0])]

    def trees() -> list[Any]:
        *own, joint = cumulants()
        return _tree_sums([_squared(each) for each in own], _squared(joint), gains, root, degree)

    def split_weights() -> tuple[list[Any], Any]:
        *own, joint = (arb_series([abs(value) for value in each.coeffs()]) for each in cumulants())
        split = [each.exp() for each in own]
        return [_squared(each) for each in split], _squared(joint * split[root])

    def split_trees() -> list[Any]:
        return _tree_sums(*split_weights(), gains, root, degree)

    def split_graphs() -> list[Any]:
        assert sizes is not None
        vertices, at_root = split_weights()
        # Labels need not be distinct here, which only adds terms.
        overlaps = [((each - 1) * size).exp() for each, size in zip(vertices, sizes, strict=True)]
        rooted = [each * at_root if at == root else each for at, each in enumerate(overlaps)]
        with_root, without = (
            arb_series(paired(each, sides[-1].gain / sizes[0], degree))
            for each in (rooted, overlaps)
        )
        return terms(with_root / without, degree + 1)

    parts = proved(trees, length + 2, variance)
    if sizes is not None:
        if degree > solved:
            # The graphs with cycles are the difference, which may be as little as 1/n of either.
            both = (proved(each, length + 2, variance, 128) for each in (split_graphs, split_trees))
            parts = [tree + (a - b) for tree, a, b in zip(parts, *both, strict=True)]
        parts[: solved + 1] = map(arb, _small_graphs(sides, sizes, root, solved))
    left = (arb(variance) - total for total in itertools.accumulate([0, *parts[1:]]))
    return [max(float(each.lower()), 0.0) for each in left]


def _squared(series: Any) -> Any:
    """Σ a_k² s^k / k!, from Σ a_k s^k / k!."""
    return exponential_series([value * value for value in derivatives(series, ctx.cap)])


def _tree_sums(
    vertices: list[Any], at_root: Any, gains: list[Any], root: int, degree: int
) -> list[Any]:
    """By their edges, the sum over trees of Π gain · Π weight(degree of a vertex) / symmetries.

    The branches at a side's vertex sum to B = z · gain · vertices'(B of the other side).
    """
    other = (root + 1) % len(vertices)
    near, far = (vertices[side].derivative() for side in (other, root))
    near_slope, far_slope = near.derivative(), far.derivative()
    known, branches = 1, arb_series([0], prec=1)
    while known <= degree:
        # Each of Newton's steps doubles the number of right terms.
        known = min(2 * known, degree + 1)
        z, branches = arb_series([0, 1], prec=known), arb_series(branches.coeffs(), prec=known)
        outward, inward = z * arb(gains[root]), z * arb(gains[other])
        below = inward * composed(far, branches)
        slope = outward * composed(near_slope, below) * inward * composed(far_slope, branches)
        branches += (outward * composed(near, below) - branches) / (1 - slope)
    return terms(composed(at_root, branches), degree + 1)


def _small_graphs(
    sides: Sequence[SideMoments], sizes: list[int], root: int, most: int
) -> list[Any]:
    """Σ κ_G² / G! over the graphs with each number of edges."""
    scale, sums = sides[-1].gain / sizes[0], [fmpq(0)] * (most + 1)
    entries = gaussian_entries(scale, 2, most)
    moments = FiniteMoments([side.moments for side in sides], sizes, entries, root)
    for graph in moments.graphs(most):
        if len(graph.components) == 1:
            edges = moments.edges(graph)
            weight = fmpq(moments.labellings(graph), graph.automorphisms)
            for (u, v), count in Counter(edges).items():
                weight *= (scale / (1 + (u == v))) ** count / math.factorial(count)
            laws = [sides[side] for side in moments.vertex_sides(graph)]
            sums[len(edges)] += weight * _joint_cumulant(graph, edges, laws) ** 2
    return sums


def _joint_cumulant(
    graph: Multigraph, edges: list[tuple[int, int]], laws: list[SideMoments]
) -> Any:
    """Of ψ(θ_0) and the θ_u θ_v: a moment is the sum, over the part that holds ψ, of products."""

    @cache
    def moment(chosen: int, with_target: bool) -> Any:
        ends = Counter(v for k, edge in enumerate(edges) if chosen >> k & 1 for v in edge)
        at_root = laws[0].correlation(ends[0]) if with_target else laws[0].moments[ends[0]]
        return at_root * math.prod(laws[v].moments[ends[v]] for v in range(1, graph.size))

    found: list[Any] = []
    for chosen in range(2 ** len(edges)):
        parts = (part for part in range(chosen) if part & chosen == part)
        lower = sum(found[part] * moment(chosen ^ part, False) for part in parts)
        found.append(moment(chosen, True) - lower)
    return found[-1]
