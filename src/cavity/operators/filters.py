"""Taking from each column of a matrix a few multiples of earlier columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.threads import parallel_fold
from cavity.numerics.types import Array

# Entries of a tile: few enough for the second cache, and enough to hide the cost of asking for it.
_TILE = 2**18
_MIN_ROWS, _MIN_COLUMNS = 32, 128


@lean_kernel
def _subtract_parents(
    starts: Array, parents: Array, coefficients: Array, source: Array, out: Array
) -> None:
    for j in range(len(out)):
        for at in range(starts[j], starts[j + 1]):
            for c in range(out.shape[1]):
                out[j, c] -= coefficients[at] * source[parents[at], c]


@lean_kernel
def _subtract_children(
    starts: Array, parents: Array, coefficients: Array, source: Array, out: Array
) -> None:
    for j in range(len(out) - 1, -1, -1):
        for at in range(starts[j], starts[j + 1]):
            for c in range(out.shape[1]):
                out[parents[at], c] -= coefficients[at] * source[j, c]


@lean_kernel
def _add_squares(
    links: tuple[Array, ...], columns: Array, weights: tuple[Array, ...], sums: tuple[Array, ...]
) -> None:
    """`columns` lie along the first axis. The last of `sums` is scratch."""
    children, starts, parents, coefficients = links
    (row_weights, column_weights), (row_sums, column_sums, line) = weights, sums
    zero = line.dtype.type(0)
    for j in range(len(children)):
        own = columns[children[j]]
        for i in range(len(line)):
            line[i] = own[i] if own[i] == own[i] else zero
        for at in range(starts[j], starts[j + 1]):
            other, slope = columns[parents[at]], line.dtype.type(coefficients[at])
            for i in range(len(line)):
                line[i] -= slope * (other[i] if other[i] == other[i] else zero)
        total, weight = 0.0, column_weights[j]
        for i in range(len(line)):
            square = np.float64(line[i]) ** 2
            row_sums[i] += weight * square
            total += row_weights[i] * square
        column_sums[j] = total


@dataclass(frozen=True, eq=False)
class Filter:
    """The matrix I - B, where B is sparse and strictly lower triangular, in CSR form.

    It turns column j of a matrix into x_j - Σ B_jl x_l. The l are the parents of j.
    """

    starts: Array
    parents: Array
    coefficients: Array

    @staticmethod
    def of(children: Array, parents: Array, coefficients: Array, size: int) -> "Filter":
        """From the entries of B, in the order of their `children`."""
        starts = np.searchsorted(children, np.arange(size + 1))
        return Filter(starts, parents.astype(np.int64), coefficients.astype(float))

    @property
    def children(self) -> Array:
        """The row of each entry of B."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def times(self, block: Array, transposed: bool = False) -> Array:
        source, out = np.array(block, float, order="C"), np.array(block, float, order="C")
        subtract = _subtract_children if transposed else _subtract_parents
        subtract(self.starts, self.parents, self.coefficients, source, out)
        return out

    def solve(self, block: Array, transposed: bool = False) -> Array:
        """The inverse of `times`, by substitution."""
        out = np.array(block, float, order="C")
        subtract = _subtract_children if transposed else _subtract_parents
        subtract(self.starts, self.parents, -self.coefficients, out, out)
        return out

    def rescaled(self, factors: Array) -> "Filter":
        """The same filter for columns that were multiplied by `factors`."""
        ratios = factors[self.children] / factors[self.parents]
        return replace(self, coefficients=self.coefficients * ratios)

    def among(self, columns: Array) -> tuple["Filter", Array]:
        """The filter of some sorted columns alone, and which of them keep all their parents."""
        places = np.full(len(self.starts) - 1, -1)
        places[columns] = np.arange(len(columns))
        children, parents = places[self.children], places[self.parents]
        whole = np.ones(len(columns), bool)
        whole[children[(children >= 0) & (parents < 0)]] = False
        kept = (children >= 0) & (parents >= 0)
        return Filter.of(
            children[kept], parents[kept], self.coefficients[kept], len(columns)
        ), whole

    def with_parents(self, columns: Array) -> Array:
        """These columns and their parents, sorted."""
        return np.union1d(columns, self.parents[np.isin(self.children, columns)])

    def squares(
        self,
        read: Callable[[slice, slice | Array], Array],
        major: int,
        row_weights: Array,
        column_weights: Array,
    ) -> tuple[Array, Array]:
        """`DataMatrix.squares` of the filtered matrix, from tiles along its `major` axis."""
        n, p = len(row_weights), len(column_weights)
        height, width = max(_TILE // max(p, 1), _MIN_ROWS), max(p, 1)
        if major:
            height = min(n, _TILE // _MIN_ROWS)
            width = max(_TILE // max(height, 1), _MIN_COLUMNS)
        totals = np.zeros(n), np.zeros(p)

        def run(corner: tuple[int, int]) -> tuple[slice, slice, Array, Array]:
            rows = slice(corner[0], min(corner[0] + height, n))
            own = slice(corner[1], min(corner[1] + width, p))
            children, starts = np.arange(own.start, own.stop), self.starts[own.start : own.stop + 1]
            parents, coefficients = (
                each[starts[0] : starts[-1]] for each in (self.parents, self.coefficients)
            )
            if len(earlier := np.unique(parents[parents < own.start])):
                needed = np.r_[earlier, children]
                tile = read(rows, needed)
                children, parents = needed.searchsorted(children), needed.searchsorted(parents)
            else:
                tile, children, parents = read(rows, own), children - own.start, parents - own.start
            sums = np.zeros(len(tile)), np.zeros(len(children)), np.empty(len(tile), tile.dtype)
            links = children, starts - starts[0], parents, coefficients
            weights = row_weights[rows], column_weights[own]
            _add_squares(links, np.array(tile.T, order="C"), weights, sums)
            return rows, own, sums[0], sums[1]

        def absorb(part: tuple[slice, slice, Array, Array]) -> None:
            totals[0][part[0]] += part[2]
            totals[1][part[1]] += part[3]

        corners = [(i, j) for j in range(0, p, width) for i in range(0, n, max(height, 1))]
        parallel_fold(run, corners, absorb)
        return totals
