"""Products with a sparse matrix plus a matrix of low rank."""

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
from cavity.operators.sparse.compressed import Compressed, Run


def _line(
    lanes: int,
    gather: bool,
    emit: Emitter,
    stored: list[Any],
    block: Buffer,
    own: Buffer,
    column: Value,
) -> None:
    """On `lanes` columns: own = Σ value · block[index], or else block[index] += value · own."""
    indices, values, start, stop = stored
    builder = emit.builder
    # One sum alone would wait for each addition to finish.
    totals = emit.sums(block.element, lanes, 4)
    given = emit.load(own.at(column), block.element, lanes)

    def step(at: Value, total: Value) -> None:
        index = builder.sext(builder.load(indices.at(at)), at.type)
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
        emit.store(reduce(emit.add, map(builder.load, totals)), own.at(column))


def _any_width(gather: bool, emit: Emitter, stored: list[Any], block: Buffer, own: Buffer) -> None:
    builder, width = emit.builder, block.row_length
    for lanes in (1, 4, 8, 16):
        with builder.if_then(builder.icmp_signed("==", width, width.type(lanes))):
            _line(lanes, gather, emit, stored, block, own, 0)
    with emit.loop(0, builder.and_(width, width.type(-32)), 32) as column:
        _line(32, gather, emit, stored, block, own, column)


_gather, _scatter = (vector_code(partial(_any_width, gather)) for gather in (True, False))


def _padded(count: int) -> int:
    return next((lanes for lanes in (1, 4, 8, 16) if count <= lanes), (count + 31) // 32 * 32)


@lean_kernel
def _sweep_lines(run: Any, outward: Any, inward: Any, own: Array) -> None:
    starts, indices, values, first, last = run
    block, factors, image = outward
    source, weights, back = inward
    for i in range(first, last):
        stored = (indices, values, starts[i], starts[i + 1])
        if len(image):
            _gather((stored, block, own))
            for c in range(image.shape[1]):
                image[i, c] += factors[i] * own[c]
        if len(source):
            for c in range(source.shape[1]):
                own[c] = weights[i] * source[i, c]
            _scatter((stored, back, own))


class SparseProducts(Sweeping):
    """A matrix of finite stored entries, scaled on both sides, plus `low_rank`."""

    def __init__(
        self,
        stored: Compressed,
        factors: tuple[Array, Array] | None = None,
        low_rank: LowRank | None = None,
        arithmetic: np.dtype[Any] = FLOATS[1],
    ) -> None:
        self.stored, self.shape, self.low_rank = stored, stored.shape, low_rank
        self.factors = factors or (np.ones(self.shape[0]), np.ones(self.shape[1]))
        self.arithmetic, self.runs = arithmetic, stored.runs()

    def columns(self, span: slice) -> "SparseProducts":
        rows = slice(0, self.shape[0])
        factors = self.factors[0], self.factors[1][span]
        low_rank = self.low_rank and self.low_rank.select(rows, span)
        return SparseProducts(self.stored.select(rows, span), factors, low_rank, self.arithmetic)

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

        def run(lines: Run) -> Array:
            back = aligned((length, width), self.arithmetic)
            _sweep_lines(lines, outward, (source, weights, back), np.zeros(width, self.arithmetic))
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
