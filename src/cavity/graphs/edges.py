"""Lists of edges: their renumbering, and searches along them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Edges: TypeAlias = tuple[tuple[int, int], ...]
Neighbours: TypeAlias = list[dict[int, int]]
"""For each vertex, the number of edges to each of its neighbours."""


def renumbered(
    edges: Iterable[tuple[int, int]], number: Sequence[int] | Mapping[int, int]
) -> Edges:
    """The edges with vertex v renamed `number[v]`, sorted, and each with its lower end first."""
    pairs = [(number[u], number[v]) for u, v in edges]
    return tuple(sorted([(u, v) if u <= v else (v, u) for u, v in pairs]))


def neighbour_counts(size: int, edges: Iterable[tuple[int, int]]) -> Neighbours:
    neighbours: Neighbours = [{} for _ in range(size)]
    for u, v in edges:
        neighbours[u][v] = neighbours[v][u] = neighbours[u].get(v, 0) + 1
    return neighbours


def distances(neighbours: Neighbours, start: int) -> dict[int, int]:
    """The distance of each vertex that `start` reaches, nearest first."""
    distance, queue = {start: 0}, [start]
    for u in queue:
        for v in neighbours[u]:
            if v not in distance:
                distance[v] = distance[u] + 1
                queue.append(v)
    return distance


def components(neighbours: Neighbours, vertices: Iterable[int]) -> list[list[int]]:
    """The connected parts of the graph on these vertices alone, each from its lowest vertex."""
    left, parts = set(vertices), []
    while left:
        part = [min(left)]
        left.remove(part[0])
        for u in part:
            part += (reached := [v for v in neighbours[u] if v in left])
            left.difference_update(reached)
        parts.append(part)
    return parts
