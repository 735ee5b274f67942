"""The innermost loops of products, which keep a block of sums in vector registers.

Blocks and results hold one padded vector in each row. The type of the block sets the arithmetic:
float64, float32, or int16 with exact int32 sums.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.operators.kernels.registers import DEPTH, Tile

_INT32 = ir.IntType(32)


def _add_scaled(emit: Emitter, sums: Value, scale: Value, out: Buffer, address: Value) -> None:
    scale = emit.convert(emit.splat(emit.builder.load(scale), sums.type.count), out.element)
    emit.accumulate(address, emit.convert(sums, out.element), scale)


def _dots(
    count: int,
    emit: Emitter,
    vector: Value,
    fields: list[Any],
    product: list[Buffer],
    turn: Value,
    span: list[Value],
    ahead: list[Value],
    mirror: list[Buffer] | None = None,
) -> None:
    """out[c, i] += scales[c] Σ_j tile[i, j] block[c, j] for `count` vectors and `DEPTH` lines.

    `mirror` is a block of one vector, its scale and a result, for the product with the transpose.
    """
    block, scales, out = product
    tile, builder, paired = Tile(emit, fields, block.element), emit.builder, block.itemsize == 2
    lanes, numbers = tile.lanes(block.itemsize), tile.far_apart(turn)
    lines, vectors = [tile.line(i) for i in numbers], [emit.add(vector, c) for c in range(count)]
    sums = [emit.sums(_INT32 if paired else block.element, lanes >> paired, DEPTH) for _ in vectors]

    def step(positions: list[Value], ragged: bool) -> None:
        for position in positions:
            entries = [tile.entries([at], position, lanes, ragged)[0] for at in lines]
            for c, own in zip(vectors, sums, strict=True):
                factor = emit.load(block.at(position, c), block.element, lanes)
                factor = emit.shuffle(factor, factor, tile.order(lanes))
                for total, entry in zip(own, entries, strict=True):
                    emit.accumulate(total, entry, factor)
            if mirror and not paired:
                (weights, scale, back), total = mirror, emit.sums(block.element, lanes, 1)[0]
                for i, entry in zip(numbers, entries, strict=True):
                    emit.accumulate(total, entry, emit.splat(builder.load(weights.at(i)), lanes))
                _add_scaled(emit, builder.load(total), scale.at(0), back, back.at(position))

    tile.walk(lines, span, lanes, step, ahead, soon=count == 1)
    real = ir.FloatType() if paired else block.element
    totals = emit.totals([emit.convert(builder.load(total), real) for own in sums for total in own])
    for index, (c, i) in enumerate(itertools.product(vectors, numbers)):
        _add_scaled(emit, emit.shuffle(totals, totals, [index]), scales.at(c), out, out.at(i, c))


def _combinations(
    count: int,
    emit: Emitter,
    vector: Value,
    fields: list[Any],
    product: list[Buffer],
    position: Value,
    start: Value,
    stop: Value,
    ahead: Value,
) -> None:
    """out[c, j] += scales[c] Σ_i block[c, i] tile[i, j] on `count` × `DEPTH` registers."""
    block, scales, out = product
    tile, builder, paired = Tile(emit, fields, block.element), emit.builder, block.itemsize == 2
    element, lanes = _INT32 if paired else block.element, VECTOR_BYTES // max(block.itemsize, 4)
    vectors = [emit.add(vector, c) for c in range(count)]
    sums = [emit.sums(element, lanes, DEPTH) for _ in vectors]

    def run(ragged: bool) -> None:
        with emit.loop(start, stop, 1 + paired) as line:
            at = emit.add(tile.first_line, line)
            for i in range(1 + paired):
                for j in range(0, DEPTH * lanes, tile.per_cache_line):
                    emit.prefetch(tile.address(emit.add(at, i), emit.add(ahead, j)), count == 1)
            lines = [at, tile.line(emit.add(line, 1))] if paired else [at]
            entries = tile.entries(lines, position, lanes, ragged, DEPTH)
            for c, own in zip(vectors, sums, strict=True):
                one = emit.load(block.at(line, c), element, 1)
                factor = builder.bitcast(emit.shuffle(one, one, [0] * lanes), entries[0].type)
                for total, entry in zip(own, entries, strict=True):
                    emit.accumulate(total, entry, factor)

    inside = builder.icmp_signed("<=", emit.add(position, DEPTH * lanes), tile.width)
    with builder.if_else(inside, likely=True) as (whole, ragged):
        with whole:
            run(False)
        with ragged:
            run(True)
    order = tile.order(lanes, DEPTH)
    for c, own in zip(vectors, sums, strict=True):
        totals = emit.joined([builder.load(total) for total in own])
        for j in range(0, len(order), lanes):
            picked = emit.shuffle(totals, totals, [order.index(j + i) for i in range(lanes)])
            _add_scaled(emit, picked, scales.at(c), out, out.at(emit.add(position, j), c))


def _up_to_four(
    write: Callable[..., None], emit: Emitter, count: Value, vector: Value, *rest: Any
) -> None:
    """The next four of `count` vectors. Three are padded to four, and one or two go singly."""
    many = emit.builder.icmp_signed("<", emit.add(vector, 2), count)
    with emit.builder.if_else(many) as (together, singly):
        with together:
            emit.apart(partial(write, 4), vector, *rest)
        with singly, emit.loop(vector, count) as one:
            emit.apart(partial(write, 1), one, *rest)


dots, combine = (vector_code(partial(_up_to_four, write)) for write in (_dots, _combinations))
dots_of_one = vector_code(partial(_dots, 1), apart=True)
