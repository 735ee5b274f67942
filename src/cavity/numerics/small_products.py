"""Products of a few long rows, for use inside kernels. The arrays must be contiguous.

BLAS spends as long on copying so few rows as on multiplying them. Numba also takes it from SciPy,
whose import would be a fifth of a short job.
"""

from itertools import product
from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.numerics.types import Array

# Four times this many sums fill half of the registers.
_DEPTH = 4 if VECTOR_BYTES == 64 else 2
PADDING = _DEPTH * VECTOR_BYTES // 8
"""`multiply` goes on to the next multiple of this many columns."""


def _rows(emit: Emitter, first: Value, last: Value, count: int) -> list[Value]:
    """Rows past the last repeat it, so that no loop needs a remainder."""
    return [emit.least(emit.add(first, i), last) for i in range(count)]


def _dots(emit: Emitter, a: list[Any], b: list[Any], length: Value, out: Buffer) -> None:
    """Of `_DEPTH` rows of a with four of b. Each is an array, a first row and its last one."""
    builder, element, lanes = emit.builder, out.element, VECTOR_BYTES // out.itemsize
    own, others = _rows(emit, a[1], a[2], _DEPTH), _rows(emit, b[1], b[2], 4)
    sums = emit.sums(element, lanes, 4 * _DEPTH)

    def step(at: Value, mask: Value) -> None:
        left = [emit.load(a[0].at(at, row), element, lanes, mask) for row in own]
        right = [emit.load(b[0].at(at, row), element, lanes, mask) for row in others]
        for total, pair in zip(sums, product(left, right), strict=True):
            emit.accumulate(total, *pair)

    whole = builder.and_(length, length.type(-lanes))
    with emit.loop(0, whole, lanes) as at:
        step(at, None)
    with builder.if_then(builder.icmp_signed("<", whole, length)):
        step(whole, emit.below(builder.sub(length, whole), range(lanes)))
    totals = emit.totals([builder.load(total) for total in sums])
    for index, (i, j) in enumerate(product(own, others)):
        emit.store(emit.shuffle(totals, totals, [index]), out.at(j, i))


def _combinations(emit: Emitter, matrix: list[Any], source: Buffer, at: Value, out: Buffer) -> None:
    """Four rows of the product, at `PADDING` columns."""
    builder, element, lanes = emit.builder, out.element, VECTOR_BYTES // 8
    rows, places = _rows(emit, matrix[1], matrix[2], 4), range(0, PADDING, lanes)
    sums = emit.sums(element, lanes, 4 * _DEPTH)
    with emit.loop(0, matrix[0].row_length) as b:
        factors = [emit.splat(builder.load(matrix[0].at(b, row)), lanes) for row in rows]
        terms = [emit.load(source.at(emit.add(at, i), b), element, lanes) for i in places]
        for total, pair in zip(sums, product(factors, terms), strict=True):
            emit.accumulate(total, *pair)
    for total, (row, i) in zip(sums, product(rows, places), strict=True):
        emit.store(builder.load(total), out.at(emit.add(at, i), row))


_block_of_dots, _block_of_combinations = (
    vector_code(write, apart=True) for write in (_dots, _combinations)
)


@lean_kernel
def dots(a: Array, b: Array, length: int, out: Array, half: int | np.int64) -> None:
    """out = a[:, :length] @ b[:, :length].T, or with `half` set to 1, at least its lower half.

    From a kernel, give `half` as an `np.int64`: Numba compiles anew for each plain number.
    """
    for i in range(0, len(a), _DEPTH):
        for j in range(0, min(i + _DEPTH, len(b)) if half else len(b), 4):
            _block_of_dots(((a, i, len(a) - 1), (b, j, len(b) - 1), length, out))


@lean_kernel
def multiply(matrix: Array, source: Array, length: int, out: Array) -> None:
    """out[:, :length] = matrix @ source[:, :length], in float64. Both need room for `PADDING`."""
    for at in range(0, length, PADDING):
        for row in range(0, len(matrix), 4):
            _block_of_combinations(((matrix, row, len(matrix) - 1), source, at, out))
