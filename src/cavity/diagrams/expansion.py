"""Sums of diagrams, with an algebra that is exact for every symmetric matrix of every size."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias

from cavity.diagrams.arithmetic import MAX_EXPONENT, Arithmetic
from cavity.diagrams.coefficients import Coefficient, bilinear, collect
from cavity.diagrams.gluing import glued, gluing_count, moved_root, without_isolated
from cavity.diagrams.matrices import square_size, symmetric_matrix
from cavity.diagrams.notation import MAX_SHOWN, Drawable, InN, drawn, written
from cavity.diagrams.orders import leading_tree, order_in_n
from cavity.diagrams.plan import MAX_SECONDS, Plan, check_cost, make_plan, run_plan
from cavity.diagrams.state import State
from cavity.graphs.drawing import Label, Shape
from cavity.graphs.multigraphs import LONE_ROOT, Multigraph
from cavity.numerics.checks import whole_number
from cavity.numerics.types import Array

if TYPE_CHECKING:
    from cavity.diagrams.diagram import Diagram

Term: TypeAlias = tuple[Multigraph, int]
"""A diagram and the power of n that multiplies it."""

MAX_GLUINGS = 200_000
MAX_VERTICES = 64
MAX_EDGES = 1000
_EDGES_OF_A_SMALL_DIAGRAM = 16


class Expansion(Arithmetic, Drawable):
    """A sum of diagrams whose coefficients may hold powers of n.

    It comes from `expand`, or from the algebra of `Diagram`s.
    `+`, `-`, `*` and `**` are entrywise. A `scalar` expansion is one number, and counts as a
    constant vector beside the others. One with `zero_diagonal` has dropped the diagrams with
    loops, and holds only for matrices whose diagonal is zero.
    """

    def __init__(
        self,
        terms: Iterable[tuple[Term, Coefficient]] = (),
        scalar: bool = False,
        zero_diagonal: bool = False,
    ) -> None:
        self._terms = collect(_normalised(terms, scalar, zero_diagonal))
        self.scalar, self.zero_diagonal = scalar, zero_diagonal
        self._plans: dict[tuple[int, bool], Plan] = {}

    @property
    def terms(self) -> dict["Diagram", Coefficient]:
        """The coefficient of each diagram, small diagrams first. One that depends on n is `InN`."""
        from cavity.diagrams.diagram import Diagram

        return {Diagram(graph): value for graph, value in self._grouped()}

    def _grouped(self) -> list[tuple[Multigraph, Coefficient]]:
        ordered = sorted(self._terms, key=lambda term: (len(term[0].edges), term[0], -term[1]))
        grouped = []
        for graph, terms in groupby(ordered, key=lambda term: term[0]):
            powers = tuple((term[1], self._terms[term]) for term in terms)
            is_constant = len(powers) == 1 and powers[0][0] == 0
            grouped.append((graph, powers[0][1] if is_constant else InN(powers)))
        return grouped

    def times_matrix(self, power: int = 1) -> "Expansion":
        """The product with A, or with the matrix of the entries of A to `power`."""
        power = whole_number("power", power, 1, MAX_EDGES)
        return Expansion(self._with_moved_root(power), False, self.zero_diagonal)

    def sum(self) -> "Expansion":
        """The sum of the entries, as a scalar."""
        return Expansion(self._with_moved_root(0), True, self.zero_diagonal)

    def mean(self) -> "Expansion":
        """The average of the entries, as a scalar."""
        return self.sum()._times(Expansion([((LONE_ROOT, -1), 1)], scalar=True))

    def _with_moved_root(self, edges: int) -> Iterator[tuple[Term, Coefficient]]:
        _check_gluings(sum(graph.size + 1 for graph, _ in self._terms))
        for (graph, power), value in self._terms.items():
            for moved in moved_root(graph, edges, not self.zero_diagonal):
                yield (moved, power), value

    def without_loops(self) -> "Expansion":
        """The same vector for matrices whose diagonal is zero."""
        return Expansion(self._terms.items(), self.scalar, zero_diagonal=True)

    def limit(self) -> State:
        """The asymptotic state on a Wigner matrix: only the trees are left."""
        trees = []
        for (graph, power), value in self._terms.items():
            order = order_in_n(graph) + power
            if order < 0:
                continue
            if (tree := leading_tree(graph)) is None or order > 0:
                raise ValueError(
                    f"The term {_name(graph) or 1} has order n^{order} with its coefficient, and "
                    "does not tend to a tree, so the sum has no asymptotic state. Use averages "
                    "in place of sums."
                )
            trees.append((tree, value))
        return State(collect(trees))

    def plan(self, n: int, zero_diagonal: bool = False) -> Plan:
        """The cost of `evaluate` on an n × n matrix."""
        key = (whole_number("n", n, 1, 10**9), bool(zero_diagonal))
        if key not in self._plans:
            values = collect(
                (graph, value * Fraction(key[0]) ** power)
                for (graph, power), value in self._planned_terms().items()
                if not (zero_diagonal and graph.has_loop)
            )
            self._plans[key] = make_plan(values, key[0])
        return self._plans[key]

    def _planned_terms(self) -> dict[Term, Coefficient]:
        return self._terms

    def evaluate(self, matrix: Any, *, max_seconds: float = MAX_SECONDS) -> Any:
        """The vector, or for a scalar the number, on a symmetric matrix, which is not rescaled.

        Integers, Fractions and SymPy expressions are never rounded.
        """
        n = square_size(matrix)
        plan = self.plan(n)
        check_cost(plan, max_seconds)
        checked = symmetric_matrix(matrix)
        if self.zero_diagonal and checked.diagonal().any():
            raise ValueError(
                "The matrix has a non-zero diagonal entry, but this expansion was made for a zero "
                "diagonal. Set the diagonal to zero, or expand with the loops."
            )
        values = run_plan(plan, checked, max_seconds)
        return self._as_number(values) if self.scalar else values

    def _as_number(self, values: Array) -> Coefficient:
        return values[:1].tolist()[0]

    def _constant(self, value: Coefficient) -> "Expansion":
        return Expansion([((LONE_ROOT, 0), value)], True, self.zero_diagonal)

    def _with(self, other: "Expansion", terms: Iterable[tuple[Term, Coefficient]]) -> "Expansion":
        scalar = self.scalar and other.scalar
        return Expansion(terms, scalar, self.zero_diagonal or other.zero_diagonal)

    def _plus(self, other: "Expansion") -> "Expansion":
        return self._with(other, [*self._terms.items(), *other._terms.items()])

    def _times(self, other: "Expansion") -> "Expansion":
        self._check_products(other, 1)
        return self._with(other, bilinear(self._terms, other._terms, _product).items())

    def _check_products(self, other: "Expansion", count: int) -> None:
        sizes = [Counter(graph.size for graph, _ in factor._terms) for factor in (self, other)]
        edges = sum(max((len(g.edges) for g, _ in f._terms), default=0) for f in (self, other))
        _check_gluings(count * gluing_count(*sizes) * (1 + edges // _EDGES_OF_A_SMALL_DIAGRAM))

    def __eq__(self, other: object) -> bool:
        lifted = self._lifted(other)
        return NotImplemented if lifted is None else bool(self._terms == lifted._terms)

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def __str__(self) -> str:
        return written((_name(graph), value) for graph, value in self._grouped())

    def __repr__(self) -> str:
        terms = ((_name(graph), value) for graph, value in self._grouped())
        return f"Expansion({written(terms, MAX_SHOWN)})"

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        terms = self._grouped()
        return [drawn([(Shape(*graph), value) for graph, value in terms[:most]], len(terms))]


def edge_text(graph: Multigraph) -> str:
    return " ".join(f"{u}-{v}" for u, v in graph.edges)


def _name(graph: Multigraph) -> str:
    return f"[{edge_text(graph)}]" if graph.edges else ""


def _product(left: Term, right: Term) -> Iterator[tuple[Term, int]]:
    if not left[0].edges or not right[0].edges:
        yield (left[0] if left[0].edges else right[0], left[1] + right[1]), 1
        return
    for graph, count in Counter(glued(left[0], right[0])).items():
        yield (graph, left[1] + right[1]), count


def _normalised(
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


def _check_gluings(count: int) -> None:
    if count > MAX_GLUINGS:
        raise ValueError(
            f"The next step of the exact expansion would make the equal of {count:,} small "
            f"diagrams, but the limit is {MAX_GLUINGS:,}. Take fewer steps or a lower degree, "
            "or expand asymptotically."
        )
