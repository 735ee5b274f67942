"""A canonical numbering of a rooted multigraph, by colour refinement and search."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cavity.graphs.edges import (
    Edges,
    Neighbours,
    components,
    distances,
    neighbour_counts,
    renumbered,
)


class _Numbering(NamedTuple):
    numbers: list[int]
    automorphisms: int


def canonical_form(size: int, edges: Sequence[tuple[int, int]]) -> tuple[Edges, int]:
    """The edges in a numbering that isomorphic graphs share, and the number of automorphisms.

    Vertex 0 is the root and keeps its number; the others are numbered by distance from it.
    Automorphisms are permutations of the vertices: parallel edges are not told apart.
    """
    if size <= 2:
        return renumbered(edges, range(size)), 1
    neighbours = neighbour_counts(size, edges)
    distance = distances(neighbours, 0)
    keys = [
        (distance.get(v, size), -len(around), -sum(around.values()), around.get(v, 0))
        for v, around in enumerate(neighbours)
    ]
    numbers, automorphisms = _search(neighbours, _refined(neighbours, keys))
    return renumbered(edges, numbers), automorphisms


def _ranks(keys: Sequence[tuple[int, ...]]) -> list[int]:
    rank = {key: index for index, key in enumerate(sorted(set(keys)))}
    return [rank[key] for key in keys]


def _refined(neighbours: Neighbours, keys: Sequence[tuple[int, ...]]) -> list[int]:
    """Colours in the order of the keys, split until equal colours see equal surroundings."""
    size, colours = len(keys), _ranks(keys)
    while (most := max(colours)) < size - 1:
        colours = _ranks(
            [
                (colour, *sorted([count * size + colours[v] for v, count in around.items()]))
                for colour, around in zip(colours, neighbours, strict=True)
            ]
        )
        if max(colours) == most:
            break
    return colours


def _search(neighbours: Neighbours, colours: list[int], greedy: bool = False) -> _Numbering:
    """The canonical numbering that refines `colours`. With `greedy`, only the first one found."""
    if max(colours) == len(colours) - 1:
        return _Numbering(colours, 1)
    tied = [v for v, colour in enumerate(colours) if colours.count(colour) > 1]
    if len(parts := components(neighbours, tied)) > 1:
        return _by_parts(neighbours, colours, parts, greedy)
    lowest = min(colours[v] for v in tied)
    first, *others = [v for v in tied if colours[v] == lowest]

    def branch(vertex: int, greedy: bool) -> tuple[Edges, _Numbering]:
        keys = [(colour, int(v != vertex)) for v, colour in enumerate(colours)]
        numbering = _search(neighbours, _refined(neighbours, keys), greedy)
        return _form(neighbours, numbering.numbers), numbering

    found = [branch(first, greedy)]
    for vertex in () if greedy else others:
        # Two branches that share one form are images under an automorphism, so they share all.
        # Without this test the search would visit every automorphism.
        greedy_form = (
            found[0][0] if _are_twins(neighbours, first, vertex) else branch(vertex, True)[0]
        )
        found.append(
            next((each for each in found if each[0] == greedy_form), None) or branch(vertex, False)
        )
    least, (numbers, _) = min(found)
    return _Numbering(numbers, sum(each.automorphisms for form, each in found if form == least))


def _by_parts(
    neighbours: Neighbours, colours: list[int], parts: list[list[int]], greedy: bool
) -> _Numbering:
    """Parts that only untied vertices join are numbered one by one, and equal ones may swap."""
    solved = []
    for part in parts:
        name = {v: index for index, v in enumerate(part)}
        inner = [{name[w]: count for w, count in neighbours[v].items() if w in name} for v in part]
        numbering = _search(inner, _ranks([(colours[v],) for v in part]), greedy)
        form = (*sorted(colours[v] for v in part),), _form(inner, numbering.numbers)
        solved.append((form, part, numbering))
    keys = [(colour, 0, 0) for colour in colours]
    for rank, (_, part, numbering) in enumerate(sorted(solved)):
        for v, number in zip(part, numbering.numbers, strict=True):
            keys[v] = colours[v], rank, number
    swaps = math.prod(map(math.factorial, Counter(form for form, _, _ in solved).values()))
    return _Numbering(_ranks(keys), swaps * math.prod(each.automorphisms for _, _, each in solved))


def _form(neighbours: Neighbours, numbers: list[int]) -> Edges:
    arcs = [(u, v) for u, around in enumerate(neighbours) for v in around for _ in range(around[v])]
    return renumbered(arcs, numbers)


def _are_twins(neighbours: Neighbours, u: int, v: int) -> bool:
    swap = {u: v, v: u}
    return {swap.get(w, w): count for w, count in neighbours[u].items()} == neighbours[v]
