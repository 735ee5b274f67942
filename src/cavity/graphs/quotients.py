"""Sums over the set partitions of a graph's vertices."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from cavity.graphs.edges import Edges, renumbered
from cavity.graphs.multigraphs import Multigraph, multigraph
from cavity.graphs.trees import Tree

MAX_PARTITIONS = 50_000
_MIN_TO_EXTRAPOLATE = 2000

# The sizes of the blocks so far, the edges, and the pairs that must stay in different blocks.
_Partial = tuple[tuple[int, ...], Edges, frozenset[tuple[int, int]]]


@lru_cache(maxsize=4096)
def moebius(graph: Multigraph, loops: bool) -> tuple[dict[Multigraph, int], int]:
    """The injective sum of `graph` as a combination of unrestricted sums, and the work it took.

    Without `loops`, adjacent vertices never merge. That is exact if the edges read the matrix with
    its diagonal set to zero, and an injective sum cannot tell the difference.
    """
    apart = () if loops else [(u, v) for u, v in graph.edges if u != v]
    return _partition_sum(graph, apart, signed=True)


def non_reversing(tree: Tree) -> dict[Multigraph, int]:
    """The sum in which a vertex differs only from its parent and grandparent, in injective sums."""
    edges = tree.edges
    parent = {child: above for above, child in edges}
    apart = [*edges, *((parent[above], child) for above, child in edges if above)]
    return _partition_sum(Multigraph(tree.size + 1, edges), apart, signed=False)[0]


def _partition_sum(
    graph: Multigraph, apart: Iterable[tuple[int, int]], signed: bool
) -> tuple[dict[Multigraph, int], int]:
    """The quotients by the partitions that separate each pair `(u, v)`, u < v, of `apart`.

    With `signed` a block B has the weight (-1)^(|B|-1) (|B|-1)!. Vertices are placed in turn and
    equal partial results merge, so a star of k leaves takes 2^k steps where it has Bell(k+1)
    partitions. The number of steps is returned too.
    """
    layer: Counter[_Partial] = Counter({((1,), graph.edges, frozenset(apart)): 1})
    for vertex in range(1, graph.size):
        earlier, layer = layer, Counter()
        merges = [
            [*range(vertex), block, *range(vertex + 1, graph.size)] for block in range(vertex + 1)
        ]
        for (sizes, edges, pairs), weight in earlier.items():
            for block, size in enumerate((*sizes, 0)):
                if (block, vertex) in pairs:
                    continue
                grown = (*sizes[:block], size + 1 if signed else 1, *sizes[block + 1 :])
                waiting = frozenset(
                    (block if u == vertex else u, v) for u, v in pairs if v > vertex
                )
                partial = (grown, renumbered(edges, merges[block]), waiting)
                layer[partial] += -size * weight if signed and size else weight
            if len(layer) > MAX_PARTITIONS:
                raise _too_many(graph)
        # The rate of growth falls only a little over twins, so twice the limit is out of reach.
        extrapolated = len(layer) * (len(layer) / len(earlier)) ** min(graph.size - 1 - vertex, 4)
        if len(layer) > _MIN_TO_EXTRAPOLATE and extrapolated > 2 * MAX_PARTITIONS:
            raise _too_many(graph)
    quotients: Counter[Multigraph] = Counter()
    for (sizes, edges, _), weight in layer.items():
        quotients[multigraph(edges, len(sizes))] += weight
    return {quotient: weight for quotient, weight in quotients.items() if weight}, len(layer)


def _too_many(graph: Multigraph) -> ValueError:
    return ValueError(
        f"A diagram of {graph.size} vertices has too many different ways to merge them: the limit "
        f"is about {MAX_PARTITIONS:,}. Any diagram of up to 9 vertices is within it."
    )
