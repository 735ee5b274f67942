"""The order in which to sum out the vertices of a graph."""

from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

Pairs: TypeAlias = frozenset[tuple[int, int]]

_MAX_SEARCHED = 12


def neighbours(pairs: Pairs, vertex: int) -> list[int]:
    return sorted(u + v - vertex for u, v in pairs if vertex in (u, v))


def without(pairs: Pairs, vertex: int) -> Pairs:
    return frozenset(pair for pair in pairs if vertex not in pair)


def eliminated(pairs: Pairs, vertex: int) -> Pairs:
    """Summing out a vertex leaves one factor that joins all its neighbours."""
    return without(pairs, vertex).union(combinations(neighbours(pairs, vertex), 2))


@lru_cache(maxsize=1 << 15)
def best_elimination(pairs: Pairs) -> tuple[int, int]:
    """The least width of an order that keeps the root for last, and its first vertex.

    The width is the most neighbours that a vertex has when its turn comes, and a sum of width w
    costs n^(w+1). The least is the treewidth. Past 12 vertices the choice is greedy.
    """
    vertices = {vertex for pair in pairs for vertex in pair} - {0}
    if not vertices:
        return 0, 0
    ranked = sorted((len(neighbours(pairs, vertex)), vertex) for vertex in vertices)
    # Taking a vertex of at most two neighbours first never raises the width.
    if ranked[0][0] <= 2 or len(ranked) > _MAX_SEARCHED:
        del ranked[1:]
    best = (len(vertices) + 1, 0)
    for degree, vertex in ranked:
        if degree < best[0]:
            best = min(best, (max(degree, best_elimination(eliminated(pairs, vertex))[0]), vertex))
    return best


def vertex_to_slice(pairs: Pairs) -> int | None:
    """A vertex to loop over, so that arrays lose a dimension and the cost keeps its order."""
    width = best_elimination(pairs)[0]
    if width <= 2:
        return None
    vertices = sorted({vertex for pair in pairs for vertex in pair})
    return next((v for v in vertices if best_elimination(without(pairs, v))[0] < width), None)
