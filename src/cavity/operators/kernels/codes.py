"""Turning 2-bit codes into numbers, in vector registers.

A byte holds four codes, lowest bits first. Each line has a table of the four numbers that they
stand for: floats, or int16 in the range of int8.
"""

from collections.abc import Sequence

from llvmlite import ir

from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value

_BYTE = ir.IntType(8)


def decode(
    emit: Emitter, runs: Sequence[Value], places: Sequence[int], tables: Buffer, line: Value
) -> Value:
    """The numbers at `places` of one or two vectors of bytes, from `line` and the next.

    The numbers of two lines alternate.
    """
    size, length = tables.itemsize, runs[0].type.count
    unit = min(size, length)
    # Each lane takes the bytes around its code.
    picks = [
        run * length + place // (4 * unit) * unit + byte % unit
        for place in places
        for run in range(len(runs))
        for byte in range(size)
    ]
    kind = ir.VectorType(ir.IntType(8 * size), len(picks) // size)
    lanes = emit.builder.bitcast(emit.shuffle(runs[0], runs[-1], picks), kind)
    shifts = [2 * (place % (4 * unit)) for place in places for _ in runs]
    table = emit.load(tables.at(0, line), tables.element, 4 * len(runs))
    return _look_up(emit, table, lanes, shifts)


def _look_up(emit: Emitter, table: Value, lanes: Value, shifts: list[int]) -> Value:
    """The numbers of the codes at `shifts`. Lanes take turns among the table's sets of four."""
    builder, kind, count, length = emit.builder, lanes.type, lanes.type.count, table.type.count
    result, firsts = (
        ir.VectorType(table.type.element, count),
        [4 * j % length for j in range(count)],
    )
    repeated = emit.shuffle(table, table, [j % length for j in range(count)])
    codes = builder.lshr(lanes, kind(shifts))
    match kind.element.width, VECTOR_BYTES:
        case 32, 32 | 64:
            family = "avx512" if VECTOR_BYTES == 64 else "avx"
            name = f"llvm.x86.{family}.vpermilvar.ps.{8 * VECTOR_BYTES}"
            return emit.call(name, result, repeated, codes)
        case 16, 64:
            if length > 4:
                codes = builder.or_(builder.and_(codes, kind(3)), kind(firsts))
            return emit.call("llvm.x86.avx512.permvar.hi.512", result, repeated, codes)
        case 16, 32:
            # AVX2 looks up bytes. The high one of each lane is used, and then extended.
            codes = builder.lshr(
                builder.shl(lanes, kind([14 - shift for shift in shifts])), kind(6)
            )
            codes = builder.or_(codes, kind([first << 8 for first in firsts]))
            small = builder.trunc(table, ir.VectorType(_BYTE, length))
            small = emit.shuffle(small, small, [j % length for j in range(32)])
            codes = builder.bitcast(codes, small.type)
            found = emit.call("llvm.x86.avx2.pshuf.b", small.type, small, codes)
            return builder.ashr(builder.bitcast(found, result), kind(8))
    numbers = [emit.shuffle(table, table, [first + code for first in firsts]) for code in range(4)]
    masks = (kind([bit << shift for shift in shifts]) for bit in (1, 2))
    low, high = (builder.icmp_unsigned("==", builder.and_(lanes, mask), mask) for mask in masks)
    below, above = (builder.select(low, numbers[code + 1], numbers[code]) for code in (0, 2))
    return builder.select(high, above, below)
