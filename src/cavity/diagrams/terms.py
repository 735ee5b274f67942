"""The terms of an expansion: their products, their normal form and the limits on their size."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from cavity.diagrams.arithmetic import MAX_EXPONENT
from cavity.diagrams.coefficients import Coefficient
from cavity.diagrams.gluing import glued, without_isolated
from cavity.graphs.multigraphs import Multigraph

Term: TypeAlias = tuple[Multigraph, int]
"""A diagram and the power of n that multiplies it."""

MAX_GLUINGS = 200_000
MAX_VERTICES = 64
MAX_EDGES = 1000


def edge_text(graph: Multigraph) -> str:
    return " ".join(f"{u}-{v}" for u, v in graph.edges)


def term_text(graph: Multigraph) -> str:
    return f"[{edge_text(graph)}]" if graph.edges else ""


def term_product(left: Term, right: Term) -> Iterator[tuple[Term, int]]:
    if not left[0].edges or not right[0].edges:
        yield (left[0] if left[0].edges else right[0], left[1] + right[1]), 1
        return
    for graph, count in Counter(glued(left[0], right[0])).items():
        yield (graph, left[1] + right[1]), count


def normalised(
    terms: Iterable[tuple[Term, Coefficient]], scalar: bool, zero_diagonal: bool
) -> Iterator[tuple[Term, Coefficient]]:
    for (graph, power), value in terms:
        if abs(power) > MAX_EXPONENT:
            raise ValueError(
                f"A coefficient holds n^{power}, but the limit is the power ±{MAX_EXPONENT:,}. "
                "Take fewer steps, or use averages in place of sums."
            )
        if not (zero_diagonal and graph.has_loop):
            core, factor = without_isolated(graph)
            # A scalar is written with a root that may stand apart from it.
            check_size(core.size - scalar, len(core.edges))
            for degree, count in enumerate(factor):
                yield (core, power + degree), value * count


def check_size(vertices: int, edges: int) -> None:
    if vertices > MAX_VERTICES or edges > MAX_EDGES:
        raise ValueError(
            f"A diagram has {vertices:,} vertices and {edges:,} edges, but the limits are "
            f"{MAX_VERTICES} and {MAX_EDGES:,}. Asymptotic states can hold larger trees."
        )


def check_gluings(count: int) -> None:
    if count > MAX_GLUINGS:
        raise ValueError(
            f"The next step of the exact expansion would make the equal of {count:,} small "
            f"diagrams, but the limit is {MAX_GLUINGS:,}. Take fewer steps or a lower degree, "
            "or expand asymptotically."
        )
