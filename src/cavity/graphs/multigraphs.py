"""Rooted multigraphs up to isomorphism: loops, repeated edges and several components."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from cavity.graphs.canonical import canonical_form
from cavity.graphs.edges import Edges, components, neighbour_counts, renumbered
from cavity.graphs.trees import Tree


class Multigraph(NamedTuple):
    """Vertices 0 to `size - 1`, of which 0 is the root, and each edge once per multiplicity.

    Make one with `multigraph` or `spanned`, which number the vertices so that `==` means
    isomorphic.
    """

    size: int
    edges: Edges

    @property
    def automorphisms(self) -> int:
        """The permutations of the vertices that keep the root and every multiplicity."""
        return canonical_form(self.size, self.edges)[1]

    @property
    def multiplicities(self) -> dict[tuple[int, int], int]:
        """How often each pair `(u, v)`, with `u <= v`, is joined."""
        return Counter(self.edges)

    @property
    def degrees(self) -> tuple[int, ...]:
        """The degree of each vertex. A loop adds 2."""
        ends = Counter(vertex for edge in self.edges for vertex in edge)
        return tuple(ends[vertex] for vertex in range(self.size))

    @property
    def has_loop(self) -> bool:
        return any(u == v for u, v in self.edges)

    @property
    def components(self) -> list[list[int]]:
        """The vertices of each connected component, the root's first."""
        return components(neighbour_counts(*self), range(self.size))

    @property
    def is_tree(self) -> bool:
        """Connected, with no cycle, loop or repeated edge."""
        return len(self.edges) == self.size - 1 and len(self.components) == 1


LONE_ROOT = Multigraph(1, ())


def multigraph(edges: Iterable[tuple[int, int]], size: int) -> Multigraph:
    """The canonical graph with these edges on the vertices 0 to `size - 1`."""
    return _canonical(size, renumbered(edges, range(size)))


@lru_cache(maxsize=1 << 16)
def _canonical(size: int, edges: Edges) -> Multigraph:
    return Multigraph(size, canonical_form(size, edges)[0])


def spanned(edges: Iterable[tuple[int, int]]) -> Multigraph:
    """The canonical graph on the root and on the vertices that these edges touch."""
    pairs = list(edges)
    number = {v: k for k, v in enumerate(sorted({0}.union(*pairs)))}
    return _canonical(len(number), renumbered(pairs, number))


def to_tree(graph: Multigraph) -> Tree:
    if not graph.is_tree:
        raise ValueError(
            f"The graph {list(graph.edges)} is not a tree: a tree is connected, and has no cycle, "
            "loop or repeated edge."
        )
    # Vertices are numbered by distance from the root, so each edge is (parent, child).
    below: list[list[Tree]] = [[] for _ in range(graph.size)]
    for parent, child in reversed(graph.edges):
        below[parent].append(Tree(below[child]))
    return Tree(below[0])


def multigraphs_up_to(edges: int, loops: bool = True) -> list[Multigraph]:
    """Every rooted multigraph with at most `edges` edges and no isolated vertex but the root.

    They come in order of edges, then of vertices.
    """
    return [graph for count in range(edges + 1) for graph in _with_edges(count, loops)]


@cache
def _with_edges(count: int, loops: bool) -> tuple[Multigraph, ...]:
    if count == 0:
        return (LONE_ROOT,)
    smaller = _with_edges(count - 1, loops)
    return tuple(sorted({grown for graph in smaller for grown in _with_one_more(graph, loops)}))


def _with_one_more(graph: Multigraph, loops: bool) -> Iterator[Multigraph]:
    new = graph.size
    pairs = [(u, v) for v in range(new + 1) for u in range(v + 1 if loops else v)]
    for u, v in [*pairs, (new, new + 1)]:
        yield multigraph([*graph.edges, (u, v)], max(new, v + 1))


def count_matchings(left: int, right: int, pairs: int) -> int:
    """The ways to form so many pairs between two sets, as in a product of Hermite polynomials."""
    return math.comb(left, pairs) * math.perm(right, pairs)
