"""The limit as least squares over rooted trees.

H_T sums the product of the entries of X = √(snr/n) Y along the tree T, over the labellings with
distinct labels and the root at 1. As n grows, the H_T do as well as all polynomials of their degree
(Montanari and Wein, 2022). In a product H_S H_T each edge gives signal or noise, and noise edges
must coincide in pairs, which only common subtrees at the root do often enough. So each child of one
root is either matched with a child of the other, or stands alone and gives its signal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import fmpq

from cavity.graphs.trees import Tree, removals, rooted_trees
from cavity.lowdegree import max_degrees
from cavity.lowdegree.exact_projection import check_length
from cavity.lowdegree.problem import SideMoments
from cavity.lowdegree.rationals import as_result, as_result_array
from cavity.lowdegree.solvers import PrecisionLost, least_squares
from cavity.numerics.types import Array


@dataclass(frozen=True, repr=False, eq=False)
class TreeSystem:
    """The limit of the normal equations `gram @ coefficients = correlations`, one for each tree.

    `basis` is "injective" for the H_T and "non-reversing" for the F_T. Printing it lists the
    coefficients. The arrays hold floats, or Fractions where they are exact.
    """

    trees: tuple[Tree, ...]
    basis: str
    gram: Array
    correlations: Array
    coefficients: Array
    mmse: Any

    @property
    def means(self) -> Array:
        return self.gram[0, :]

    def centred(self) -> tuple[Array, Array]:
        """(c, M): the system for the constant 1 and the other polynomials less their means."""
        correlations = self.correlations - self.correlations[0] * self.means
        gram = self.gram - np.outer(self.means, self.means)
        correlations[0], gram[0, 0] = self.correlations[0], self.gram[0, 0]
        return correlations, gram

    def __repr__(self) -> str:
        return f"TreeSystem({len(self.trees)} {self.basis} trees, mmse={float(self.mmse):.10g})"

    def __str__(self) -> str:
        width = 2 * self.trees[-1].size + 4
        pairs = zip(self.trees, self.coefficients, strict=True)
        lines = [f"{tree!s:<{width}}{float(value):>17.10g}" for tree, value in pairs]
        return "\n".join([f"{'tree':<{width}}{'coefficient':>17}", *lines])


class TreeMoments:
    """E[Θ H_T] and E[H_S H_T] in the limit, for the trees rooted on each side."""

    def __init__(self, sides: Sequence[SideMoments], degree: int, number: Any = fmpq) -> None:
        self.trees = rooted_trees(degree)
        self.position = {tree: index for index, tree in enumerate(self.trees)}
        self.sides = sides
        self._moments = [[number(value) for value in side.moments] for side in sides]
        self._gains = [number(side.gain) for side in sides]
        self._children = [len(tree.children) for tree in self.trees]
        self._removals = [removals(tree, self.position) for tree in self.trees]
        # For each side: the signal of a tree as a branch, and the noise covariance of two branches.
        self._signals: list[list[Any]] = [[] for _ in sides]
        self.covariances: list[list[list[Any]]] = [[] for _ in sides]
        # The sums over the matchings of g pairs of children, at [side][S][T][g].
        self._matchings: list[list[list[list[Any]]]] = [[] for _ in sides]
        self.grams: list[list[list[Any]]] = [[] for _ in sides]
        for index in range(len(self.trees)):
            for side in range(len(sides)):
                self._add_tree(side, index, number(1))
            self._add_branch(index)
        self.correlations = [
            [
                number(side.correlation(count)) * matchings[0][0]
                for count, matchings in zip(self._children, by_tree, strict=True)
            ]
            for side, by_tree in zip(sides, self._matchings, strict=True)
        ]

    def _add_tree(self, side: int, index: int, one: Any) -> None:
        matchings, moments = self._matchings[side], self._moments[side]
        row: list[list[Any]] = [[one]]
        if index:
            child, _, rest = self._removals[index][0]
            alone, shared = self._signals[side][child], self.covariances[side][child]
            without = matchings[rest]
            row = [[alone * without[0][0]]]
            for other in range(1, index + 1):
                # The last product needs one of this row: the rest of the tree with the tree itself.
                unmatched = without[other] if other < index else row[rest]
                sums = [alone * value for value in unmatched]
                sums += [0] * (min(self._children[index], self._children[other]) + 1 - len(sums))
                for partner, count, left in self._removals[other]:
                    weight = count * shared[partner]
                    for pairs, value in enumerate(without[left], start=1):
                        sums[pairs] += weight * value
                row.append(sums)
        orders = [self._children[index] + count for count in self._children[: index + 1]]
        products = [
            sum(value * moments[order - 2 * pairs] for pairs, value in enumerate(sums))
            for order, sums in zip(orders, row, strict=True)
        ]
        _border(matchings, row)
        _border(self.grams[side], products)

    def _add_branch(self, index: int) -> None:
        if self.trees[index].size == self.trees[-1].size:
            return
        for side, gain in enumerate(self._gains):
            source = self.sides[side].source
            moment = self._moments[source][self._children[index] + 1]
            self._signals[side].append(gain * moment * self._matchings[source][index][0][0])
            _border(self.covariances[side], [gain * value for value in self.grams[source][index]])


def _border(symmetric: list[list[Any]], row: list[Any]) -> None:
    for earlier, value in zip(symmetric, row, strict=False):
        earlier.append(value)
    symmetric.append(row)


def solve_trees(sides: Sequence[SideMoments], degree: int, exact: bool) -> list[TreeSystem]:
    """The system of each side in the injective basis, as users get it."""
    if exact:
        check_length(sides, degree, trees=True)
    else:
        try:
            return _solved(TreeMoments(sides, degree, float), exact)
        except (PrecisionLost, OverflowError):
            if degree > max_degrees.EXACT_TREES:
                raise PrecisionLost(
                    f"degree is {degree}, where for this model a solve over trees keeps fewer than "
                    f"ten right digits. Lower it to {max_degrees.EXACT_TREES}, or use the default "
                    "method."
                ) from None
    return _solved(TreeMoments(sides, degree), exact)


def _solved(moments: TreeMoments, exact: bool) -> list[TreeSystem]:
    systems = []
    for side, rows, values in zip(moments.sides, moments.grams, moments.correlations, strict=True):
        gram, correlations = np.array(rows), np.array(values)
        # Without a signal, X is zero and so is every tree but the root.
        size = len(gram) if side.gain and side.target_variance else 1
        solution, error = least_squares(
            gram[:size, :size], correlations[:size], side.target_power, exact
        )
        padded = [*solution, *[0] * (len(gram) - size)]
        arrays = gram, correlations, padded
        gram, correlations, coefficients = (as_result_array(array, exact) for array in arrays)
        mmse = as_result(error, exact)
        systems.append(
            TreeSystem(moments.trees, "injective", gram, correlations, coefficients, mmse)
        )
    return systems
