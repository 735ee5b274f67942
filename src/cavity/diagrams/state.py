"""Asymptotic states: the law of an entry of an iterate on a large Wigner matrix."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import chain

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
from cavity.diagrams.gaussians import GaussianVariable, Polynomial
from cavity.diagrams.notation import MAX_SHOWN, Drawable, drawn, written
from cavity.diagrams.tree_algebra import Trees, from_trees, to_trees
from cavity.graphs.drawing import Label, Shape
from cavity.graphs.trees import Tree as Tree
from cavity.numerics.checks import fits_in_memory, generator, whole_number
from cavity.numerics.types import Array, Seed

_QUICK_TREE_PRODUCTS = 20_000
_LONG_SUM = 16


class State(Arithmetic, Drawable):
    """The limit of a vector on a Wigner matrix with entries of variance 1/n, as a sum of trees.

    `+`, `-`, `*` and `**` are entrywise. The trees are listed only when asked for: moments,
    covariances and equality do without them.

    Parameters
    ----------
    trees
        The coefficient of each tree, such as `{"()": 3, "((()))": 1}`, or one tree.

    Examples
    --------
    >>> from cavity.diagrams import State
    >>> x = State("(())") ** 3
    >>> x.variance(), x.onsager_part() == 3
    (15, True)
    """

    def __init__(
        self, trees: Mapping[Tree, Coefficient] | Mapping[str, Coefficient] | Tree | str = "()"
    ) -> None:
        given = trees.items() if isinstance(trees, Mapping) else [(trees, 1)]
        self._trees = dict(sorted(collect(_term(*item) for item in given).items()))
        self._polynomial = from_trees(self._trees)

    @staticmethod
    def _of(polynomial: Polynomial) -> "State":
        state = object.__new__(State)
        state._polynomial = polynomial
        return state

    @cached_property
    def _trees(self) -> Trees:
        return dict(sorted(to_trees(self._polynomial).items()))

    @property
    def terms(self) -> Trees:
        """The coefficient of each tree, small trees first."""
        return dict(self._trees)

    def coefficient(self, tree: Tree | str) -> Coefficient:
        """The coefficient of one tree T, which is E[X T] / |Aut T|."""
        parsed = _term(tree, 1)[0]
        return (self * State(parsed) / parsed.automorphisms).mean()

    def mean(self) -> Coefficient:
        """The limit of the average entry."""
        return gaussians.expectation(self._polynomial)

    def moment(self, k: int) -> Coefficient:
        """The limit of the average of the entries to the power k."""
        merged = State._of(gaussians.with_linear_part_merged(self._polynomial))
        return (merged ** whole_number("k", k, 0, MAX_EXPONENT)).mean()

    def variance(self) -> Coefficient:
        return (self - self.mean()).moment(2)

    def covariance(self, other: "State") -> Coefficient:
        """E XY - E X E Y, for two vectors made from the same matrix."""
        if not isinstance(other, State):
            raise ValueError(f"other is {other!r}, but must be an asymptotic state.")
        return ((self - self.mean()) * other).mean()

    def gaussian_part(self) -> "State":
        """X⁺, the part of A X that is a new Gaussian: every tree gets a new root."""
        return State._of({(GaussianVariable(self._polynomial),): 1})

    def onsager_part(self) -> "State":
        """X⁻, the rest of A X: the trees with one branch lose their root, and the others go."""
        slopes = gaussians.mean_gradient(self._polynomial).items()
        return State._of(collect((m, b * c) for g, b in slopes for m, c in g.source.items()))

    def times_matrix(self) -> "State":
        """A X = X⁺ + X⁻."""
        if len(self._polynomial) > _LONG_SUM and gaussians.is_linear(self._polynomial):
            # Paths are independent, where the variables of a long linear iteration all covary.
            paths = self._trees.items()
            return State(collect((t, c) for p, c in paths for t in (p.planted(), *p.children)))
        return self.gaussian_part()._plus(self.onsager_part())

    def sample(self, size: int, seed: Seed = 0) -> Array:
        """Independent draws from the limit law."""
        size, rng = whole_number("size", size, 1, 10**8), generator(seed)
        variables = sorted({variable for monomial in self._polynomial for variable in monomial})
        fits_in_memory("The sample", 16 * size * (len(variables) + 1), "Lower size.")
        covariance = [
            [gaussians.expectation({(min(g, h), max(g, h)): 1}) for g in variables]
            for h in variables
        ]
        if any(map(is_symbolic, chain(self._polynomial.values(), *covariance))):
            raise ValueError("The state has symbolic coefficients, but sampling needs numbers.")
        with refusing_overflow("The state"):
            draws = dict(zip(variables, _normals(covariance, size, rng), strict=True))
            total = np.zeros(size)
            for monomial, value in self._polynomial.items():
                total += math.prod(map(draws.__getitem__, monomial), start=float(value))
        return total

    def _constant(self, value: Coefficient) -> "State":
        return State._of(collect([((), value)]))

    def _plus(self, other: "State") -> "State":
        return State._of(collect([*self._polynomial.items(), *other._polynomial.items()]))

    def _times(self, other: "State") -> "State":
        return State._of(gaussians.product(self._polynomial, other._polynomial))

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
        return self._text(None)

    def __repr__(self) -> str:
        if "_trees" not in vars(self):
            try:
                to_trees(self._polynomial, _QUICK_TREE_PRODUCTS)
            except ValueError:
                count = len(gaussians.ancestors(self._polynomial))
                return f"State(many trees, in {count} Gaussian variables)"
        return f"State({self._text(MAX_SHOWN)})"

    def _text(self, most: int | None) -> str:
        terms = ((str(tree) if tree.size else "", value) for tree, value in self._trees.items())
        return written(terms, most)

    def _rows(self, most: int) -> list[list[Label | Shape]]:
        shown = [(Shape(t.size + 1, t.edges), c) for t, c in list(self._trees.items())[:most]]
        return [drawn(shown, len(self._trees))]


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
