"""The graph of a diagram, from a list of edges, a tree or text."""

import re
from itertools import pairwise
from numbers import Integral
from typing import Any

from cavity.diagrams.terms import check_size
from cavity.graphs.edges import renumbered
from cavity.graphs.multigraphs import Multigraph, multigraph
from cavity.graphs.trees import Tree
from cavity.numerics.checks import whole_number

NAMED = {
    "root": "()",
    "edge": "0-1",
    "path": "0-1 1-2",
    "cherry": "0-1 0-2",
    "loop": "0-0",
    "double": "0-1 0-1",
    "triple": "0-1 0-1 0-1",
    "triangle": "0-1 1-2 2-0",
    "square": "0-1 1-2 2-3 3-0",
}
_EDGE_LIST = re.compile(r"[0-9]{1,9}(-[0-9]{1,9})+([\s,]+[0-9]{1,9}(-[0-9]{1,9})+)*")


def as_multigraph(edges: Any, vertices: int | None, scalar: bool) -> Multigraph:
    pairs = _parsed(edges) if isinstance(edges, str) else _pairs(edges)
    touched = {vertex for pair in pairs for vertex in pair}
    number = {v: k for k, v in enumerate(sorted(touched if scalar and pairs else touched | {0}))}
    size = len(number) if vertices is None else whole_number("vertices", vertices, len(number))
    check_size(size, len(pairs))
    return multigraph(renumbered(pairs, number), size)


def _pairs(edges: Any) -> list[tuple[int, int]]:
    try:
        pairs = [(u, v) for u, v in (edges.edges if isinstance(edges, Tree) else edges)]
    except (TypeError, ValueError):
        pairs = None
    if pairs is None or not all(
        isinstance(v, Integral) and int(v) >= 0 for pair in pairs for v in pair
    ):
        raise ValueError(
            f"edges is {edges!r}, but must list pairs of whole numbers, 0 or more, such as "
            "[(0, 1), (1, 2)]."
        )
    return [(int(u), int(v)) for u, v in pairs]


def is_diagram_text(text: str) -> bool:
    text = text.strip()
    return text in NAMED or bool(
        _EDGE_LIST.fullmatch(text.strip("[]")) or re.fullmatch(r"[()\s]+", text)
    )


def _parsed(text: str) -> list[tuple[int, int]]:
    if not is_diagram_text(text):
        raise ValueError(
            f"{text!r} is not a diagram. Give edges such as '0-1 1-2', a tree such as '(()())', "
            f"or one of the names {', '.join(NAMED)}."
        )
    text = NAMED.get(text.strip(), text.strip())
    if text[0] in "()":
        return list(Tree.parse(text).edges)
    walks = [[int(v) for v in walk.split("-")] for walk in re.findall(r"[0-9-]+", text)]
    return [pair for walk in walks for pair in pairwise(walk)]
