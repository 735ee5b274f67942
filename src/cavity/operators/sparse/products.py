"""Products with a sparse matrix plus a matrix of low rank."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import Buffer, Emitter, Value, vector_code
from cavity.numerics.threads import parallel_fold
from cavity.numerics.types import Array
from cavity.operators.dense.products import Sweeping
from cavity.operators.kernels.products import aligned
from cavity.operators.protocol import LowRank
from cavity.operators.sources import FLOATS
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.strips import BAND, STRIP, Strips


def _piece(
    lanes: int,
    gather: bool,
    emit: Emitter,
    stored: list[Any],
    block: Buffer,
    own: Value,
    column: Value,
) -> None:
    """On `lanes` columns: own += Σ value · block[index], or else block[index] += value · own."""
    indices, values, mask, start, stop = stored
    builder = emit.builder
    # One sum alone would wait for each addition to finish.
    totals = emit.sums(block.element, lanes, 4)
    given = emit.load(own, block.element, lanes)

    def step(at: Value, total: Value) -> None:
        index = builder.and_(builder.zext(builder.load(indices.at(at)), at.type), mask)
        value = emit.convert(emit.load(values.at(at), values.element, 1), block.element)
        value, row = emit.shuffle(value, value, [0] * lanes), block.at(column, index)
        if gather:
            emit.accumulate(total, value, emit.load(row, block.element, lanes))
        else:
            emit.accumulate(row, value, given)

    whole = builder.sub(stop, builder.and_(builder.sub(stop, start), stop.type(3)))
    with emit.loop(start, whole, 4) as at:
        emit.prefetch(indices.at(emit.add(at, 512)))
        emit.prefetch(values.at(emit.add(at, 512)))
        for offset, total in enumerate(totals):
            step(emit.add(at, offset), total)
    with emit.loop(whole, stop) as at:
        step(at, totals[0])
    if gather:
        emit.add_to(own, reduce(emit.add, map(builder.load, totals)))


def _strip(
    gather: bool, emit: Emitter, run: list[Any], lines: Value, block: Buffer, own: Buffer
) -> None:
    """The pieces of some `lines` in one strip, each with its row of `own`."""
    builder, width = emit.builder, block.row_length
    starts, *entries = run

    def pieces(lanes: int, block: Buffer, column: Value) -> None:
        with emit.loop(0, lines) as i:
            ends = [builder.load(starts.at(at)) for at in (i, emit.add(i, 1))]
            _piece(lanes, gather, emit, entries + ends, block, own.at(column, i), column)

    for lanes in (1, 4, 8, 16):
        with builder.if_then(builder.icmp_signed("==", width, width.type(lanes))):
            pieces(lanes, replace(block, row_length=width.type(lanes)), 0)
    with emit.loop(0, builder.and_(width, width.type(-32)), 32) as column:
        pieces(32, block, column)


_gather, _scatter = (vector_code(partial(_strip, gather)) for gather in (True, False))


def _padded(count: int) -> int:
    return next((lanes for lanes in (1, 4, 8, 16) if count <= lanes), (count + 31) // 32 * 32)


@lean_kernel
def _sweep_lines(run: Any, outward: Any, inward: Any, own: Array) -> None:
    starts, indices, values, first, last, count, mask = run
    block, factors, image = outward
    source, weights, back = inward
    for top in range(first, last, BAND):
        lines, pieces = min(BAND, last - top), starts[(top - first) * count :]
        if len(image):
            own[:] = 0
            for strip in range(count):
                stored = pieces[strip * lines :], indices, values, mask
                _gather((stored, lines, block[strip * STRIP :], own))
            for i in range(lines):
                for c in range(image.shape[1]):
                    image[top + i, c] += factors[top + i] * own[i, c]
        if len(source):
            for i in range(lines):
                for c in range(source.shape[1]):
                    own[i, c] = weights[top + i] * source[top + i, c]
            for strip in range(count):
                stored = pieces[strip * lines :], indices, values, mask
                _scatter((stored, lines, back[strip * STRIP :], own))


@lean_kernel
def _add_squares(
    run: Any, line_weights: Array, weights: Array, line_sums: Array, sums: Array
) -> None:
    starts, indices, values, first, last, count, mask = run
    piece = 0
    for top in range(first, last, BAND):
        for strip in range(count):
            for i in range(top, min(top + BAND, last)):
                total, weight = 0.0, line_weights[i]
                for at in range(np.uint64(starts[piece]), np.uint64(starts[piece + 1])):
                    j, square = (
                        np.uint64(strip * STRIP + (indices[at] & mask)),
                        np.float64(values[at]) ** 2,
                    )
                    total += weights[j] * square
                    sums[j] += weight * square
                line_sums[i], piece = line_sums[i] + total, piece + 1


class SparseProducts(Sweeping):
    """A matrix of finite stored entries, scaled on both sides, plus `low_rank`."""

    def __init__(
        self,
        stored: Compressed,
        factors: tuple[Array, Array] | None = None,
        low_rank: LowRank | None = None,
        arithmetic: np.dtype[Any] = FLOATS[1],
        runs: list[Strips] | None = None,
    ) -> None:
        self.stored, self.shape, self.low_rank = stored, stored.shape, low_rank
        self.factors = factors or (np.ones(self.shape[0]), np.ones(self.shape[1]))
        self.arithmetic, self.runs = arithmetic, runs or [*map(Strips.whole, stored.runs())]

    def columns(self, span: slice) -> "SparseProducts":
        rows = slice(0, self.shape[0])
        factors = self.factors[0], self.factors[1][span]
        low_rank = self.low_rank and self.low_rank.select(rows, span)
        return SparseProducts(self.stored.select(rows, span), factors, low_rank, self.arithmetic)

    def squares(self, low_rank: LowRank, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        """What the stored entries add to the weighted squares of `low_rank`, by row and column.

        That is s² + 2 s b for a scaled entry s, and the second part needs only products.
        """
        major, oriented = self.stored.major, self.stored.oriented
        fit, scales = (low_rank.left, low_rank.right), [each**2 for each in self.factors]
        sums = np.zeros(self.shape[0]), np.zeros(self.shape[1])
        given = oriented((weights[0] * scales[0], weights[1] * scales[1]))

        def run(lines: Strips) -> Array:
            across = np.zeros(self.shape[1 - major])
            _add_squares(tuple(lines), *given, sums[major], across)
            return across

        parallel_fold(run, self.runs, sums[1 - major].__iadd__)
        stored = SparseProducts(self.stored, self.factors, None, self.arithmetic, self.runs)
        for axis in (0, 1):
            image = stored.product(fit[1 - axis] * weights[1 - axis][:, None], 1 - axis)
            sums[axis][:] = scales[axis] * sums[axis] + 2 * np.einsum("ic,ic->i", image, fit[axis])
        return sums

    def _axis(self) -> int:
        return self.stored.major

    def _other_terms(self, block: Array, side: int) -> Array:
        if self.low_rank is None:
            return np.zeros((self.shape[1 - side], block.shape[1]))
        return self.low_rank.product(block, side)

    def _sweep(self, axis: int, block: Array, image: Array, source: Array, weights: Array) -> Array:
        count, width = block.shape[1], _padded(block.shape[1])
        packed, scale, back_scale = aligned((len(block), width), self.arithmetic), 1.0, 1.0
        if self.arithmetic == np.float32:
            scale = np.abs(block).max(initial=0) or 1.0
            reach = scale if len(image) else np.abs(source).max(initial=0)
            back_scale = reach * np.abs(weights).max(initial=0) or 1.0
        if len(block):
            packed[:, :count] = block * (self.factors[1 - axis] / scale)[:, None]
        outward, weights = (packed, self.factors[axis] * scale, image), weights / back_scale
        length = self.shape[1 - axis] if len(source) or not len(image) else 0

        def run(lines: Strips) -> Array:
            back, own = (aligned((size, width), self.arithmetic) for size in (length, BAND))
            _sweep_lines(tuple(lines), outward, (source, weights, back), own)
            return back[:, :count]

        total = np.zeros((length, count))
        parallel_fold(run, self.runs, total.__iadd__)
        return total * back_scale


def pattern(ones: Compressed, complement: bool) -> SparseProducts:
    """The matrix of stored `ones`, or 1 everywhere but there."""
    if not complement:
        return SparseProducts(ones)
    rows, columns = np.ones(ones.shape[0]), np.ones(ones.shape[1])
    return SparseProducts(ones, (-rows, columns), LowRank(rows[:, None], columns[:, None]))
