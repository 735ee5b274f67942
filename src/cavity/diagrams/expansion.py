"""Diagrams and their sums, with an algebra that is exact for every symmetric matrix.

A `Diagram` is an `Expansion` of one term, and the terms of an `Expansion` are `Diagram`s.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from cavity.diagrams.arithmetic import Arithmetic
from cavity.diagrams.coefficients import Coefficient, bilinear, collect, total_of
from cavity.diagrams.gluing import gluing_count, moved_root
from cavity.diagrams.laws import matrix_law
from cavity.diagrams.matrices import square_size, symmetric_matrix
from cavity.diagrams.notation import MAX_SHOWN, Drawable, PolynomialInN, drawn, written
from cavity.diagrams.orders import cactus_cycles, leading_tree, order_in_n
from cavity.diagrams.parsing import as_multigraph
from cavity.diagrams.plan import MAX_SECONDS, Plan, check_cost, make_plan, run_plan
from cavity.diagrams.state import State
from cavity.diagrams.terms import (
    MAX_EDGES,
    Term,
    check_gluings,
    edge_text,
    normalised,
    term_product,
    term_text,
)
from cavity.diagrams.treelike import treelike_limit
from cavity.diagrams.variables import WIGNER
from cavity.graphs.drawing import Label, Shape
from cavity.graphs.edges import Edges
from cavity.graphs.multigraphs import LONE_ROOT, Multigraph, to_tree
from cavity.graphs.quotients import moebius
from cavity.graphs.trees import Tree
from cavity.numerics.checks import whole_number
from cavity.numerics.types import Array

_EDGES_OF_A_SMALL_DIAGRAM = 16


class Expansion(Arithmetic, Drawable):
    """A sum of diagrams whose coefficients may hold powers of n.

    It comes from `expand`, or from the algebra of `Diagram`s.
    `+`, `-`, `*` and `**` are entrywise. A `scalar` expansion is one number, and counts as a
    constant vector beside the others. One with `zero_diagonal` has dropped the diagrams with
    loops, and holds only for matrices whose diagonal is zero.

    Examples
    --------
    >>> from cavity.diagrams import Diagram
    >>> Diagram("edge") ** 2 == Diagram("cherry") + Diagram("double")
    True
    """

    def __init__(
        self,
        terms: Iterable[tuple[Term, Coefficient]] = (),
        scalar: bool = False,
        zero_diagonal: bool = False,
    ) -> None:
        self._terms = collect(normalised(terms, scalar, zero_diagonal))
        self.scalar, self.zero_diagonal = scalar, zero_diagonal
        self._plans: dict[tuple[int, bool], Plan] = {}

    @property
    def terms(self) -> dict["Diagram", Coefficient]:
        """The coefficient of each diagram, small ones first. It may be a function of n."""
        return {Diagram(graph): value for graph, value in self._grouped()}

    def _grouped(self) -> list[tuple[Multigraph, Coefficient]]:
        ordered = sorted(self._terms, key=lambda term: (len(term[0].edges), term[0], -term[1]))
        grouped = []
        for graph, terms in groupby(ordered, key=lambda term: term[0]):
            powers = tuple((term[1], self._terms[term]) for term in terms)
            is_constant = len(powers) == 1 and powers[0][0] == 0
            grouped.append((graph, powers[0][1] if is_constant else PolynomialInN(powers)))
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
        check_gluings(sum(graph.size + 1 for graph, _ in self._terms))
        for (graph, power), value in self._terms.items():
            for moved in moved_root(graph, edges, not self.zero_diagonal):
                yield (moved, power), value

    def without_loops(self) -> "Expansion":
        """The same vector for matrices whose diagonal is zero."""
        return Expansion(self._terms.items(), self.scalar, zero_diagonal=True)

    def limit(self, *, model: Any = None, cumulants: Sequence[Coefficient] | None = None) -> State:
        """The asymptotic state, by default on a Wigner matrix, where only the trees are left.

        `model` and `cumulants` are as in `expand`, for a symmetric matrix.
        """
        if (law := matrix_law(model, cumulants)) is not WIGNER:
            return sum(
                (value * treelike_limit(*term, law) for term, value in self._terms.items()),
                State._of({}, law),
            )
        trees = []
        for (graph, power), value in self._terms.items():
            order = order_in_n(graph) + power
            if order < 0:
                continue
            if (tree := leading_tree(graph)) is None or order > 0:
                raise ValueError(
                    f"The term {term_text(graph) or 1} has order n^{order} with its coefficient, "
                    "and does not tend to a tree, so the sum has no asymptotic state. Use averages "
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
        return self._with(other, bilinear(self._terms, other._terms, term_product).items())

    def _check_products(self, other: "Expansion", count: int) -> None:
        sizes = [Counter(graph.size for graph, _ in factor._terms) for factor in (self, other)]
        edges = sum(max((len(g.edges) for g, _ in f._terms), default=0) for f in (self, other))
        check_gluings(count * gluing_count(*sizes) * (1 + edges // _EDGES_OF_A_SMALL_DIAGRAM))

    def __eq__(self, other: object) -> bool:
        lifted = self._lifted(other)
        return NotImplemented if lifted is None else bool(self._terms == lifted._terms)

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def __str__(self) -> str:
        return written((term_text(graph), value) for graph, value in self._grouped())

    def __repr__(self) -> str:
        terms = ((term_text(graph), value) for graph, value in self._grouped())
        return f"Expansion({written(terms, MAX_SHOWN)})"

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        terms = self._grouped()
        return [drawn([(Shape(*graph), value) for graph, value in terms[:most]], len(terms))]


class Diagram(Expansion):
    """Z(A)_i = Σ Π A[φ(u), φ(v)] over the edges uv, summed over the injective φ with φ(0) = i.

    Nothing is divided by the number of automorphisms. Isomorphic diagrams are equal.

    The names are "root", "edge", "path", "cherry", "loop", "double", "triple", "triangle" and
    "square".

    Parameters
    ----------
    edges
        Pairs of vertices, each edge once per multiplicity. Vertex 0 is the root. Text also works:
        `"0-1 1-2"`, `"0-1-2-0"`, a tree such as `"(()())"`, or a name such as `"triangle"`.
    vertices
        Isolated vertices are added up to this count.
    scalar
        Whether the diagram has no root, so that every vertex is summed.

    Examples
    --------
    >>> from cavity.diagrams import Diagram
    >>> Diagram("triangle").evaluate([[0, 1, 2], [1, 0, 3], [2, 3, 0]]).tolist()
    [12, 12, 12]
    """

    def __init__(
        self,
        edges: "Iterable[Sequence[int]] | str | Tree | Multigraph | Diagram" = (),
        vertices: int | None = None,
        *,
        scalar: bool = False,
    ) -> None:
        if isinstance(edges, Diagram):
            edges = edges._graph if vertices is None and not edges.scalar else edges.edges
        if not isinstance(edges, Multigraph):
            edges = as_multigraph(edges, vertices, scalar)
        self._graph: Multigraph = edges
        graphs = list(moved_root(self._graph, 0, True)) if scalar else [self._graph]
        if scalar:
            self._graph = min(graphs[:-1])
        super().__init__([((graph, 0), 1) for graph in graphs], scalar)

    @property
    def edges(self) -> Edges:
        """The edges, in a numbering that isomorphic diagrams share."""
        return self._graph.edges

    @property
    def vertices(self) -> int:
        return self._graph.size

    @property
    def automorphisms(self) -> int:
        """The symmetries of the vertices. They fix the root, if there is one."""
        rootings = list(moved_root(self._graph, 0, True)).count(self._graph) if self.scalar else 1
        return rootings * self._graph.automorphisms

    @property
    def order(self) -> Fraction:
        """The p for which the value is O(n^p) on a Wigner matrix with entries of variance 1/n."""
        return order_in_n(self._graph, self.scalar)

    @property
    def survives(self) -> bool:
        """Whether the order is at least 0.

        For a connected vector diagram: whether it is a tree once its hanging double edges are cut.
        """
        return self.order >= 0

    @property
    def tree(self) -> Tree | None:
        """The diagram as a tree, if it is one."""
        return to_tree(self._graph) if self._graph.is_tree else None

    def moebius(self, zero_diagonal: bool = False) -> dict["Diagram", int]:
        """The coefficients that write this sum in sums over all labellings, injective or not."""
        quotients = moebius(self._graph, not zero_diagonal)[0]
        return collect(
            (Diagram(graph, scalar=self.scalar), quotients[graph])
            for graph in sorted(quotients)
            if not (zero_diagonal and graph.has_loop)
        )

    def cactus_value(self, cumulants: Sequence[Coefficient]) -> Coefficient:
        """The limit of the average entry on a rotationally invariant matrix.

        `cumulants` are the free cumulants κ₁, κ₂, … of its spectrum. The value is the product of
        κ_length over the cycles if every edge lies on exactly one, and otherwise 0.
        """
        if len(self._graph.components) > 1:
            raise ValueError(f"{self!r} is not connected, but a cactus value needs one component.")
        lengths = cactus_cycles(self._graph)
        if lengths is None:
            return 0
        longest = max(lengths, default=0)
        if np.ndim(cumulants) != 1 or longest > len(cumulants):
            raise ValueError(
                f"cumulants is {cumulants!r}, but the diagram has a cycle of length {longest}, so "
                "it needs a list of that many free cumulants."
            )
        return prod(cumulants[length - 1] for length in lengths)

    def _planned_terms(self) -> dict[Term, Coefficient]:
        return {(self._graph, 0): 1}

    def _as_number(self, values: Array) -> Coefficient:
        return float(values.sum()) if values.dtype == float else total_of(values.tolist())

    def __str__(self) -> str:
        return edge_text(self._graph) or "()"

    def __repr__(self) -> str:
        has_isolated = self.vertices > 1 + max((v for _, v in self.edges), default=0)
        options = f", vertices={self.vertices}" * has_isolated + ", scalar=True" * self.scalar
        return f"Diagram({list(self.edges)}{options})"

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        return [[Shape(*self._graph, rooted=not self.scalar)]]


def as_diagrams(given: Any) -> list[Diagram]:
    """One diagram or several, each in any form that `Diagram` takes."""
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [item if isinstance(item, Diagram) else Diagram(item) for item in listed]
