"""Exact moments at finite n of the Hermite polynomials that multigraphs index.

With t = snr/n and X = √t Y, the polynomial P_G sums Π_e He_(G_e)(X_e) over the labellings of G with
distinct labels and the root at 1. Each Hermite polynomial has the variance of the noise in its
entry. Expanding it about the signal splits G into a part g of pure noise and a rest of pure signal.
Two such terms are correlated only where their noise is the same graph on the same labels, so the
Gram matrix is a sum over g, and what remains depends only on lists of degrees.

A vertex of a rectangular matrix is a row or a column. There a loop is no edge, but marks a column.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from cavity.graphs.multigraphs import Multigraph, multigraph, multigraphs_up_to, spanned
from cavity.lowdegree.problem import SideMoments
from cavity.numerics.types import Array

_Degrees: TypeAlias = tuple[int, ...]
_Signal: TypeAlias = tuple[_Degrees, tuple[_Degrees, ...]]
"""The degrees of the signal at the vertices of the noise, and at the others on each side."""


class FiniteMoments:
    """For a matrix with `sizes[s]` indices on side s. `diagonal` is None where it is not seen."""

    def __init__(
        self, sides: Sequence[SideMoments], sizes: Sequence[int], diagonal: Any, root: int = 0
    ) -> None:
        self._sides, self._sizes, self._diagonal, self._root = sides, sizes, diagonal, root
        self._marked = len(sides) == 2
        self.scale = sides[-1].gain / sizes[0]
        self._placed = cache(self._place)

    def graphs(self, degree: int) -> list[Multigraph]:
        """The basis, sorted by degree. A graph with more vertices than labels would be zero."""
        found = multigraphs_up_to(degree, loops=self._diagonal is not None and not self._marked)
        if self._marked:
            found = list(dict.fromkeys(each for graph in found for each in self._markings(graph)))
        return [graph for graph in found if self.labellings(graph)]

    def edges(self, graph: Multigraph) -> list[tuple[int, int]]:
        return [(u, v) for u, v in graph.edges if u != v or not self._marked]

    def labellings(self, graph: Multigraph) -> int:
        used = Counter(self._vertex_sides(graph)[1:])
        return math.prod(
            math.perm(size - (side == self._root), used[side])
            for side, size in enumerate(self._sizes)
        )

    def correlation(self, graph: Multigraph) -> Any:
        """E ψ(θ_1) P_G."""
        edges = self.edges(graph)
        degrees = Counter(itertools.chain(*edges))
        others = enumerate(self._vertex_sides(graph)[1:], start=1)
        moments = math.prod(self._sides[side].moments[degrees[v]] for v, side in others)
        at_root = self._sides[self._root].correlation(degrees[0])
        return self.scale ** len(edges) * self.labellings(graph) * at_root * moments

    def gram(self, graphs: Sequence[Multigraph]) -> Array:
        """E P_G P_H, as an array of fractions."""
        by_noise: dict[Multigraph, dict[int, Counter[_Signal]]] = defaultdict(dict)
        for index, graph in enumerate(graphs):
            for noise in self._subgraphs(graph):
                by_noise[noise][index] = self._signals(noise, graph)
        gram = np.full((len(graphs), len(graphs)), fmpq(0))
        for noise, members in by_noise.items():
            signals = list({signal for terms in members.values() for signal in terms})
            kernel = self._signal_products(noise, signals) * self._noise_power(noise)
            powers = [len(self.edges(graphs[i])) - len(self.edges(noise)) for i in members]
            weights = fmpq_mat(
                [
                    [terms[signal] * factor for signal in signals]
                    for terms, factor in zip(
                        members.values(), (self.scale**power for power in powers), strict=True
                    )
                ]
            )
            block = np.array((weights * kernel * weights.transpose()).tolist())
            gram[np.ix_(list(members), list(members))] += block
        return gram

    def _vertex_sides(self, graph: Multigraph) -> list[int]:
        return [int(self._marked and (v, v) in graph.edges) for v in range(graph.size)]

    def _markings(self, graph: Multigraph) -> Iterator[Multigraph]:
        for others in itertools.product((0, 1), repeat=graph.size - 1):
            sides = (self._root, *others)
            if all(sides[u] != sides[v] for u, v in graph.edges):
                marks = [(v, v) for v, side in enumerate(sides) if side]
                yield multigraph([*graph.edges, *marks], graph.size)

    def _subgraphs(self, graph: Multigraph) -> set[Multigraph]:
        edges, sides = self.edges(graph), self._vertex_sides(graph)
        return {
            spanned([*kept, *((v, v) for v in {0, *itertools.chain(*kept)} if sides[v])])
            for count in range(len(edges) + 1)
            for kept in itertools.combinations(edges, count)
        }

    def _signals(self, noise: Multigraph, graph: Multigraph) -> Counter[_Signal]:
        """What is left of `graph` in each way to choose `noise` among its edges."""
        edges, sides = self.edges(graph), self._vertex_sides(graph)
        degrees, available = Counter(itertools.chain(*edges)), Counter(edges)
        noise_edges = self.edges(noise)
        used, wanted = Counter(itertools.chain(*noise_edges)), Counter(noise_edges)
        partial: list[tuple[_Degrees, int]] = [((), 1)]
        for v, side in enumerate(self._vertex_sides(noise)):
            back = [(u, count) for (u, end), count in wanted.items() if end == v]
            places = [w for w in range(1, graph.size) if sides[w] == side] if v else [0]
            extended = []
            for (image, weight), w in itertools.product(partial, places):
                longer = (*image, w)
                for u, count in back:
                    weight *= math.comb(available[min(longer[u], w), max(longer[u], w)], count)
                if weight and w not in image:
                    extended.append((longer, weight))
            partial = extended
        signals: Counter[_Signal] = Counter()
        for image, weight in partial:
            outside = [v for v in range(graph.size) if v not in image]
            rest = tuple(
                tuple(sorted(degrees[v] for v in outside if sides[v] == side))
                for side in range(len(self._sides))
            )
            signals[tuple(degrees[w] - used[v] for v, w in enumerate(image)), rest] += weight
        return signals

    def _noise_power(self, noise: Multigraph) -> Any:
        """The mean square of the noise, over its labellings. Both graphs count its symmetries."""
        power = fmpq(self.labellings(noise), noise.automorphisms)
        for (u, v), count in Counter(self.edges(noise)).items():
            variance = self.scale * (self._diagonal if u == v else 1)
            power *= math.factorial(count) * variance**count
        return power

    def _signal_products(self, noise: Multigraph, signals: list[_Signal]) -> Any:
        sides = self._vertex_sides(noise)
        free = [size - sides.count(side) for side, size in enumerate(self._sizes)]
        moments = [self._sides[side].moments for side in sides]
        products = fmpq_mat(len(signals), len(signals))
        for i, (on_noise, rest) in enumerate(signals):
            for j, (other_on_noise, other_rest) in enumerate(signals[: i + 1]):
                shared = zip(moments, on_noise, other_on_noise, strict=True)
                value = math.prod(values[a + b] for values, a, b in shared)
                for side, count in enumerate(free):
                    value *= self._placed(side, rest[side], other_rest[side], count)
                products[i, j] = products[j, i] = value
        return products

    def _place(self, side: int, left: _Degrees, right: _Degrees, free: int) -> Any:
        """E Π θ^degree, summed over the ways to give each list distinct labels among `free`."""
        moments = self._sides[side].moments
        if not left or not free:
            degrees = left + right
            return math.perm(free, len(degrees)) * math.prod(moments[degree] for degree in degrees)
        total = moments[left[0]] * self._placed(side, left[1:], right, free - 1)
        for k, degree in enumerate(right):
            others = right[:k] + right[k + 1 :]
            total += moments[left[0] + degree] * self._placed(side, left[1:], others, free - 1)
        return free * total
