"""Asymptotic states: the law of an entry of an iterate on a large random matrix."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import chain
from typing import Any

import numpy as np

from cavity.diagrams import gaussians
from cavity.diagrams.arithmetic import MAX_EXPONENT, Arithmetic
from cavity.diagrams.coefficients import (
    Coefficient,
    as_coefficient,
    collect,
    is_symbolic,
    refusing_overflow,
    total_of,
)
from cavity.diagrams.laws import matrix_law
from cavity.diagrams.notation import MAX_SHOWN, Drawable, drawn, written
from cavity.diagrams.tree_algebra import Trees, from_trees, to_trees
from cavity.diagrams.variables import WIGNER, Field, MatrixLaw, Monomial, Polynomial, is_linear
from cavity.graphs.drawing import Label, Shape
from cavity.graphs.trees import Tree as Tree
from cavity.numerics.checks import fits_in_memory, generator, whole_number
from cavity.numerics.types import Array, Seed

_QUICK_TREE_PRODUCTS = 20_000
_LONG_SUM = 16


class State(Arithmetic, Drawable):
    """The limit of a vector, by default on a Wigner matrix, as a sum of trees.

    `+`, `-`, `*` and `**` are entrywise. The trees are listed only when asked for: moments,
    covariances and equality do without them.

    With float coefficients, `==` allows a relative difference of about 10⁻⁶.

    Parameters
    ----------
    trees
        The coefficient of each tree, such as `{"()": 3, "((()))": 1}`, or one tree.
    model, cumulants
        Another matrix, as in `expand`. On a rectangular one the root is a row.

    Examples
    --------
    >>> from cavity.diagrams import State
    >>> x = State("(())") ** 3
    >>> x.variance(), x.onsager_part() == 3
    (15, True)
    """

    def __init__(
        self,
        trees: Mapping[Tree, Coefficient] | Mapping[str, Coefficient] | Tree | str = "()",
        *,
        model: Any = None,
        cumulants: Sequence[Coefficient] | None = None,
    ) -> None:
        given = trees.items() if isinstance(trees, Mapping) else [(trees, 1)]
        self._trees = dict(sorted(collect(_term(*item) for item in given).items()))
        self._law, self._side = matrix_law(model, cumulants), 0
        self._polynomial = from_trees(self._trees, self._law, 0)

    @staticmethod
    def _of(polynomial: Polynomial, law: MatrixLaw = WIGNER, side: int = 0) -> "State":
        state = object.__new__(State)
        state._polynomial, state._law, state._side = polynomial, law, side
        return state

    def _like(self, polynomial: Polynomial, other: "State | None" = None) -> "State":
        """A state of the same matrix and side. A constant goes with any."""
        if other is None or (other._law, other._side) == (self._law, self._side):
            return State._of(polynomial, self._law, self._side)
        if any(self._polynomial) and any(other._polynomial):
            raise ValueError(
                "The states are of different matrices or sides, and have no joint law."
            )
        keeps = any(self._polynomial) or (other._law is WIGNER and not any(other._polynomial))
        return (self if keeps else other)._like(polynomial)

    @cached_property
    def _trees(self) -> Trees:
        return dict(sorted(to_trees(self._polynomial).items()))

    @property
    def terms(self) -> Trees:
        """The coefficient of each tree, small trees first."""
        return dict(self._trees)

    def coefficient(self, tree: Tree | str) -> Coefficient:
        """The coefficient of one tree T, which on a Wigner matrix is E[X T] / |Aut T|."""
        parsed = _term(tree, 1)[0]
        if self._law is not WIGNER:
            return self._trees.get(parsed, 0)
        return (self * State(parsed) / parsed.automorphisms).mean()

    def mean(self) -> Coefficient:
        """The limit of the average entry."""
        return gaussians.expectation(self._polynomial)

    def overlap(self) -> Coefficient:
        """E ΘX, for the signal Θ on the state's side."""
        if not self._law.signals:
            raise ValueError("The state is of a matrix without a spike. Expand with model=.")
        return (self * self._like({(self._law.signals[self._side],): 1})).mean()

    def moment(self, k: int) -> Coefficient:
        """The limit of the average of the entries to the power k."""
        merged = self._like(gaussians.with_linear_part_merged(self._polynomial))
        return (merged ** whole_number("k", k, 0, MAX_EXPONENT)).mean()

    def variance(self) -> Coefficient:
        return (self - self.mean()).moment(2)

    def covariance(self, other: "State") -> Coefficient:
        """E XY - E X E Y, for two vectors made from the same matrix."""
        if not isinstance(other, State):
            raise ValueError(f"other is {other!r}, but must be an asymptotic state.")
        return ((self - self.mean()) * other).mean()

    def gaussian_part(self) -> "State":
        """X⁺, the part of A X that is new: every tree gets a new root.

        With a spike it has a mean along the signal. A vector over the rows is multiplied by Aᵀ.
        """
        field = gaussians.new_field(self._polynomial, self._law, self._side)
        return State._of({(field,): 1}, self._law, field.side)

    def onsager_part(self) -> "State":
        """X⁻, the rest of A X. On a Wigner matrix, the trees with one branch lose their root."""
        term = gaussians.onsager_term(self._polynomial, self._law, self._side)
        return State._of(term, self._law, self._law.other(self._side))

    def times_matrix(self) -> "State":
        """A X = X⁺ + X⁻."""
        if len(self._polynomial) > _LONG_SUM and is_linear(self._polynomial):
            # Paths are independent, where the fields of a long linear iteration all covary.
            paths = self._trees.items()
            return State(collect((t, c) for p, c in paths for t in (p.planted(), *p.children)))
        return self.gaussian_part()._plus(self.onsager_part())

    def formula(self) -> str:
        """The state as a polynomial in the named vectors and in centred Gaussians."""
        fields = sorted({each for monomial in self._polynomial for each in monomial if each > 0})
        centred: Polynomial = {}
        for monomial, value in self._polynomial.items():
            factors = (_split(each) for each in monomial)
            centred = collect(
                [*centred.items(), *reduce(gaussians.product, factors, {(): value}).items()]
            )
        names = {field: f"g{at}" for at, field in enumerate(fields, start=1)}
        laws = [f"Var {names[g]} = {written([('', gaussians.covariance(g, g))])}" for g in fields]
        return ";  ".join([polynomial_text(centred, names), *laws])

    def sample(self, size: int, seed: Seed = 0) -> Array:
        """Independent draws from the limit law."""
        size, rng = whole_number("size", size, 1, 10**8), generator(seed)
        variables = {each for monomial in self._polynomial for each in monomial}
        fields = sorted(each for each in variables if each > 0)
        inputs = sorted(variables.difference(fields).union(self._law.signals[self._side :][:1]))
        fits_in_memory("The sample", 16 * size * (len(variables) + 2), "Lower size.")
        covariance = [[gaussians.covariance(g, h) for g in fields] for h in fields]
        if any(map(is_symbolic, chain(self._polynomial.values(), *covariance))):
            raise ValueError("The state has symbolic coefficients, but sampling needs numbers.")
        with refusing_overflow("The state"):
            draws = dict(zip(fields, _normals(covariance, size, rng), strict=True))
            draws |= {each: each.prior.sample(size, rng) for each in inputs}
            for field in fields:
                if field.mean != 0:
                    draws[field] += float(field.mean) * draws[self._law.signals[self._side]]
            total = np.zeros(size)
            for monomial, value in self._polynomial.items():
                total += math.prod(map(draws.__getitem__, monomial), start=float(value))
        return total

    def _constant(self, value: Coefficient) -> "State":
        return self._like(collect([((), value)]))

    def _plus(self, other: "State") -> "State":
        return self._like(collect([*self._polynomial.items(), *other._polynomial.items()]), other)

    def _times(self, other: "State") -> "State":
        return self._like(gaussians.product(self._polynomial, other._polynomial), other)

    def _check_products(self, other: "State", count: int) -> None:
        gaussians.check_products(self._polynomial, other._polynomial, count)

    def __eq__(self, other: object) -> bool:
        lifted = self._lifted(other)
        if lifted is None:
            return NotImplemented
        # E (X - Y)² in this form lets floats that cancel count as zero.
        squares = [self.moment(2), lifted.moment(2), -2 * (self * lifted).mean()]
        return bool(total_of(squares) == 0)

    def __str__(self) -> str:
        return self._text(None) if self._is_shown_in_trees else self.formula()

    def __repr__(self) -> str:
        if not self._is_shown_in_trees:
            return f"State({self.formula()})"
        if "_trees" not in vars(self):
            try:
                to_trees(self._polynomial, _QUICK_TREE_PRODUCTS)
            except ValueError:
                count = len(gaussians.ancestors(self._polynomial))
                return f"State(many trees, in {count} Gaussian variables)"
        return f"State({self._text(MAX_SHOWN)})"

    @property
    def _is_shown_in_trees(self) -> bool:
        sources = (
            self._polynomial,
            *(each.source for each in gaussians.ancestors(self._polynomial)),
        )
        return not (self._law.signals or any(m and m[0] < 0 for each in sources for m in each))

    def _text(self, most: int | None) -> str:
        terms = ((str(tree) if tree.size else "", value) for tree, value in self._trees.items())
        return written(terms, most)

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        shown = [(Shape(t.size + 1, t.edges), c) for t, c in list(self._trees.items())[:most]]
        return [drawn(shown, len(self._trees))]


def _split(variable: Any) -> Polynomial:
    """A field as its mean plus itself, which then stands for its Gaussian part."""
    if not isinstance(variable, Field) or variable.mean == 0:
        return {(variable,): 1}
    return {(variable.law.signals[variable.side],): variable.mean, (variable,): 1}


def polynomial_text(terms: Polynomial, names: Mapping[Field, str]) -> str:
    """The highest degrees come first. An input vector has its own name."""

    def text(monomial: Monomial) -> str:
        powers = Counter(monomial).items()
        return " ".join((names[x] if x > 0 else x.name) + f"^{k}" * (k > 1) for x, k in powers)

    ordered = sorted(terms.items(), key=lambda term: (-len(term[0]), term[0]))
    return written(((text(monomial), value) for monomial, value in ordered), MAX_SHOWN)


def _term(tree: object, value: object) -> tuple[Tree, Coefficient]:
    coefficient = as_coefficient(value)
    if not isinstance(tree, Tree | str) or coefficient is None:
        raise ValueError(
            f"The term is {tree!r}: {value!r}, but must be a tree and a number, such as "
            "'(()())': 2. For the state of a diagram, call its `limit()`."
        )
    return (Tree.parse(tree) if isinstance(tree, str) else tree), coefficient


def _normals(covariances: list[list[Coefficient]], size: int, rng: np.random.Generator) -> Array:
    covariance = np.array(covariances, dtype=float).reshape((len(covariances),) * 2)
    # Variances can differ by many orders, so it is the correlations that are factored.
    scale = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    factor = scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return np.asarray(factor @ rng.standard_normal((len(scale), size)))
