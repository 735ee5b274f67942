"""Taking from each column of a matrix a few multiples of earlier columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_fold
from cavity.numerics.types import Array

# Entries of a tile: few enough for the second cache, and enough to hide the cost of asking for it.
_TILE = 2**18
_MIN_ROWS, _MIN_COLUMNS = 64, 512
_TILES_IN_A_TASK, _VECTORS = 8, 4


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
    for j in range(len(source) - 1, -1, -1):
        for at in range(starts[j], starts[j + 1]):
            for c in range(out.shape[1]):
                out[parents[at], c] -= coefficients[at] * source[j, c]


def _filter_line(
    emit: Emitter, columns: Buffer, j: Value, links: list[Any], use: Callable[..., None]
) -> None:
    """Call `use(vector, place, mask)` along the filtered column j. The columns lie along axis 0."""
    builder, element, lanes = emit.builder, columns.element, VECTOR_BYTES // columns.itemsize
    (children, starts, parents, coefficients), length = links, columns.row_length
    own, first, last = map(builder.load, (children.at(j), starts.at(j), starts.at(emit.add(j, 1))))

    def step(start: Value, count: int, mask: Value) -> None:
        places = [emit.add(start, i * lanes) for i in range(count)]
        values = emit.sums(element, lanes, count)

        def add(column: Value, factor: Value) -> None:
            for value, place in zip(values, places, strict=True):
                x = emit.load(columns.at(place, column), element, lanes, mask)
                emit.accumulate(value, emit.unless_nan(x, x), emit.splat(factor, lanes))

        add(own, element(1))
        with emit.loop(first, last) as at:
            add(builder.load(parents.at(at)), builder.fneg(builder.load(coefficients.at(at))))
        for value, place in zip(values, places, strict=True):
            use(builder.load(value), place, mask)

    whole = builder.and_(length, length.type(-_VECTORS * lanes))
    with emit.loop(0, whole, _VECTORS * lanes) as start:
        step(start, _VECTORS, None)
    with emit.loop(whole, length, lanes) as start:
        step(start, 1, emit.below(builder.sub(length, start), range(lanes)))


def _stored(emit: Emitter, columns: Buffer, j: Value, links: list[Any], out: Buffer) -> None:
    _filter_line(emit, columns, j, links, lambda x, at, mask: emit.store(x, out.at(at, j), mask))


def _squared(
    emit: Emitter, columns: Buffer, j: Value, links: list[Any], weights: list[Any], sums: list[Any]
) -> None:
    """Add the weighted squares of the filtered column j to the sums of its rows, and to its own."""
    builder, element, lanes = emit.builder, columns.element, VECTOR_BYTES // columns.itemsize
    weight, total = emit.splat(builder.load(weights[1].at(j)), lanes), emit.sums(element, lanes, 1)

    def add(x: Value, at: Value, mask: Value) -> None:
        square = emit.multiply(x, x)
        emit.accumulate(total[0], square, emit.load(weights[0].at(at), element, lanes, mask))
        emit.add_to(sums[0].at(at), emit.multiply(square, weight), mask)

    _filter_line(emit, columns, j, links, add)
    column_sum = emit.totals([builder.load(total[0])])
    emit.add_to(sums[1].at(j), emit.convert(column_sum, sums[1].element))


_store_line, _square_line = (vector_code(write, apart=True) for write in (_stored, _squared))


@lean_kernel
def _store(columns: Array, links: Any, out: Array) -> None:
    for j in range(len(out)):
        _store_line((columns, j, links, out))


@lean_kernel
def _add_squares(columns: Array, links: Any, weights: Any, sums: Any) -> None:
    for j in range(len(links[0])):
        _square_line((columns, j, links, weights, sums))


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
        source, out = np.require(block, float, ["C", "W"]), np.array(block, float, order="C")
        subtract = _subtract_children if transposed else _subtract_parents
        subtract(self.starts, self.parents, self.coefficients, source, out)
        return out

    def share_of(self, block: Array, span: slice) -> tuple[int, Array]:
        """The first row that the rows in `span` add to in `times(block, True)`, and their terms."""
        starts = self.starts[span.start : span.stop + 1]
        first = int(self.parents[starts[0] : starts[-1]].min(initial=span.start))
        source, out = np.array(block[span], float, order="C"), np.zeros((span.stop, block.shape[1]))
        out[span] = source
        _subtract_children(starts, self.parents, self.coefficients, source, out)
        return first, out[first:]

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

    def tile(self, read: Callable[[slice | Array], Array], own: slice) -> Array:
        """The filtered columns `own` of a matrix whose columns `read` gives. NaN counts as 0."""
        needed, links = self._local(own)
        source = np.require(read(needed).T, requirements=["C", "W"])
        out = np.empty((own.stop - own.start, source.shape[1]), source.dtype)
        _store(source, (*links[:3], links[3].astype(out.dtype)), out)
        return np.asarray(out.T)

    def squares(
        self,
        read: Callable[[slice, slice | Array], Array],
        major: int,
        row_weights: Array,
        column_weights: Array,
    ) -> tuple[Array, Array]:
        """`DataMatrix.squares` of the filtered matrix, from tiles along its `major` axis."""
        n, p = len(row_weights), len(column_weights)
        width = max(_TILE // max(n, 1), _MIN_COLUMNS) if major else max(p, 1)
        height = max(_TILE // width // _MIN_ROWS, 1) * _MIN_ROWS
        # In these units the weights fit in float32.
        units = [np.abs(each).max(initial=0) or 1.0 for each in (row_weights, column_weights)]
        weights, totals = (
            (row_weights / units[0], column_weights / units[1]),
            (np.zeros(n), np.zeros(p)),
        )

        def run(task: tuple[slice, slice]) -> tuple[tuple[slice, slice], Array, Array]:
            (rows, own), row_sums = task, []
            needed, links = self._local(own)
            column_sums = np.zeros(own.stop - own.start)
            for some in spans(rows, height):
                tile = np.require(read(some, needed).T, requirements=["C", "W"])
                slopes, *pair = (
                    each.astype(tile.dtype)
                    for each in (links[3], weights[0][some], weights[1][own])
                )
                row_sums.append(np.zeros(tile.shape[1], tile.dtype))
                _add_squares(tile, (*links[:3], slopes), tuple(pair), (row_sums[-1], column_sums))
            return task, np.concatenate(row_sums), column_sums

        def absorb(part: tuple[tuple[slice, slice], Array, Array]) -> None:
            totals[0][part[0][0]] += part[1]
            totals[1][part[0][1]] += part[2]

        bands = spans(n, _TILES_IN_A_TASK * height)
        parallel_fold(run, [(rows, own) for own in spans(p, width) for rows in bands], absorb)
        return totals[0] * units[1], totals[1] * units[0]

    def _local(self, own: slice) -> tuple[slice | Array, tuple[Array, ...]]:
        """The columns that those in `own` need, and their part of B in terms of those."""
        children, starts = np.arange(own.start, own.stop), self.starts[own.start : own.stop + 1]
        at = slice(starts[0], starts[-1])
        parents, first = self.parents[at], int(self.parents[at].min(initial=own.start))
        needed: slice | Array = slice(first, own.stop)
        # A run of columns is far quicker to read than a choice of them.
        if own.start - first <= len(children):
            children, parents = children - first, parents - first
        else:
            needed = np.union1d(parents, children)
            children, parents = needed.searchsorted(children), needed.searchsorted(parents)
        return needed, (children, starts - starts[0], parents, self.coefficients[at])
