"""The Gram matrix of a tile, in 12-bit integers with exact sums."""

from typing import Any

import numpy as np
from llvmlite import ir

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.numerics.types import Array
from cavity.operators.kernels.products import aligned
from cavity.operators.kernels.registers import DEPTH

TERMS = 512
"""The most lines of a tile. An int32 holds the sum of this many squares of `_REACH`."""

_REACH = 2047
_LANES = VECTOR_BYTES // 4
# The sums in registers are of `_HEIGHT` vectors with `_WIDTH` others.
_HEIGHT, _WIDTH = 4, DEPTH * _LANES


class Gram:
    """The sum of TᵀT over tiles T of `size` columns.

    Each column of a tile is rounded to 1/2,047 of its largest entry, which for normal entries adds
    2 × 10⁻⁷ to their variance.
    """

    def __init__(self, size: int) -> None:
        self.size, padded = size, -(-size // _WIDTH) * _WIDTH
        self._lower = aligned((padded, padded), np.float32)
        self._pairs = aligned((padded // _WIDTH * TERMS // 2, _WIDTH), np.int32)
        self._steps = np.zeros((2, padded), np.float32)
        self._column = np.zeros(TERMS, np.int16)

    def add(self, tile: Array, factors: Array) -> None:
        """Add the tile with its rows times `factors`. NaN counts as 0."""
        if tile.flags.c_contiguous:
            _round_rows(tile, factors, self._steps, self._pairs)
        else:
            _round_columns(tile.T, factors, self._steps[0], self._pairs, self._column)
        _accumulate(self._pairs, (len(tile) + 1) // 2, self._steps[0], self._lower)

    @property
    def lower(self) -> Array:
        """It is right on and below the diagonal."""
        return self._lower[: self.size, : self.size]


@inlined
def _larger(largest: Any, value: Any) -> Any:
    """NaN is not."""
    return abs(value) if abs(value) > largest else largest


@inlined
def _steps_in(largest: Any) -> Any:
    return np.float32(_REACH / largest if largest > 1e-30 else 0)


@inlined
def _whole(value: Any) -> Any:
    return np.int32(np.rint(value if value == value else np.float32(0)))


@lean_kernel
def _round_rows(tile: Array, factors: Array, steps: Array, pairs: Array) -> None:
    """Write two rows to each row of `pairs`, in one band for every `_WIDTH` columns."""
    (n, m), largest, inverse = tile.shape, steps[0], steps[1]
    largest[:] = 0
    for i in range(n):
        line, factor = tile[i], factors[i]
        for j in range(m):
            largest[j] = _larger(largest[j], np.float32(line[j] * factor))
    for j in range(m):
        inverse[j], largest[j] = _steps_in(largest[j]), largest[j] / _REACH
    for i in range(0, n, 2):
        after = min(i + 1, n - 1)
        own, other = factors[i], factors[after] if after > i else np.float32(0)
        for start in range(0, m, _WIDTH):
            at = slice(start, min(start + _WIDTH, m))
            out = pairs[start // _WIDTH * (TERMS // 2) + i // 2]
            first, second, scale = tile[i, at], tile[after, at], inverse[at]
            for j in range(len(first)):
                low = _whole(np.float32(first[j] * own) * scale[j])
                high = _whole(np.float32(second[j] * other) * scale[j])
                out[j] = (low & 0xFFFF) | (high << 16)


@lean_kernel
def _round_columns(columns: Array, factors: Array, steps: Array, pairs: Array, own: Array) -> None:
    """The same for a tile that is stored by columns."""
    (m, n), paired = columns.shape, own.view(np.int32)
    own[n:] = 0
    for j in range(m):
        line, bits = columns[j], np.int32(0)
        # The sizes of floats are in the order of their bits, and a maximum of integers vectorises.
        for i in range(n):
            size = _larger(np.float32(0), np.float32(line[i] * factors[i]))
            bits = max(bits, np.float32(size).view(np.int32))
        largest = np.int32(bits).view(np.float32)
        inverse, steps[j] = _steps_in(largest), largest / _REACH
        for i in range(n):
            own[i] = _whole(np.float32(line[i] * factors[i]) * inverse)
        for i in range((n + 1) // 2):
            pairs[j // _WIDTH * (TERMS // 2) + i, j % _WIDTH] = paired[i]


def _block(
    emit: Emitter, pairs: Buffer, count: Value, steps: Buffer, out: Buffer, row: Value, start: Value
) -> None:
    builder, whole = emit.builder, ir.IntType(32)
    halves: Any = ir.VectorType(ir.IntType(16), 2 * _LANES)
    width, depth = row.type(_WIDTH), row.type(TERMS // 2)
    bands = [builder.mul(builder.udiv(at, width), depth) for at in (row, start)]
    sums = [emit.sums(whole, _LANES, DEPTH) for _ in range(_HEIGHT)]
    with emit.loop(row.type(0), count) as pair:
        lines = [emit.add(band, pair) for band in bands]
        entries = [
            builder.bitcast(emit.load(pairs.at(j * _LANES, lines[1]), whole, _LANES), halves)
            for j in range(DEPTH)
        ]
        for i, own in enumerate(sums):
            one = builder.load(pairs.at(emit.add(builder.urem(row, width), i), lines[0]))
            factor = builder.bitcast(emit.splat(one, _LANES), halves)
            for total, entry in zip(own, entries, strict=True):
                emit.accumulate(total, entry, factor)
    for i, own in enumerate(sums):
        step = emit.splat(builder.load(steps.at(emit.add(row, i))), _LANES)
        for j, total in enumerate(own):
            at = emit.add(start, j * _LANES)
            both = emit.multiply(step, emit.load(steps.at(at), out.element, _LANES))
            term = emit.convert(builder.load(total), out.element)
            emit.accumulate(out.at(at, emit.add(row, i)), term, both)


_add_block = vector_code(_block, apart=True)


@lean_kernel
def _accumulate(pairs: Array, count: int, steps: Array, lower: Array) -> None:
    for start in range(0, len(lower), _WIDTH):
        for row in range(start, len(lower), _HEIGHT):
            _add_block((pairs, count, steps, lower, row, start))
