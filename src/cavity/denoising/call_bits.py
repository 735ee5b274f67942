"""Genotypes as planes of bits, in which two people are compared on 64 markers at a time."""

from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

_SEEN, _HOMOZYGOUS, _HIGH = range(3)
_WORD, _LANES = 64, VECTOR_BYTES // 8


class CallBits:
    """Whatever the units of the calls. A marker with no middle level counts as missing."""

    def __init__(self, data: DataMatrix, rows: Array, columns: Array) -> None:
        words = -(-len(columns) // _WORD)
        # An odd number of cache lines keeps the planes out of each other's cache sets.
        self._planes = np.zeros((words, 3, 8 * (-(-len(rows) // 8) | 1)), np.uint64)
        self.markers, self._count = 0, len(rows)
        # By columns, since that is how genotypes lie in a file.
        for at in spans(words, max(2**20 // (_WORD * len(rows)), 2)):
            block = data.rough_entries(rows, columns[at.start * _WORD : at.stop * _WORD])
            lines = np.require(block.T, np.float32, ["C", "W"])
            ends = np.fmin.reduce(lines, axis=1), np.fmax.reduce(lines, axis=1)
            self.markers += _enter(lines, *ends, self._planes[at])

    @property
    def heterozygosity(self) -> Array:
        seen, homozygous = np.bitwise_count(self._planes[:, :_HIGH, : self._count]).sum(
            axis=0, dtype=float
        )
        return np.asarray((seen - homozygous) / seen.clip(1), np.float32)

    def compared(self, rows: Array) -> tuple[Array, Array]:
        """For these rows with all: the markers that both have, and the sum of calls' products.

        The calls count as -1, 0 and 1.
        """
        shared, products = np.empty((2, len(rows), self._planes.shape[2]), np.float32)
        _compare(self._planes, rows, (shared, products))
        return shared[:, : self._count], products[:, : self._count]


@lean_kernel
def _enter(columns: Array, lows: Array, highs: Array, planes: Array) -> int:
    """Return the number of columns that have a middle level."""
    entered = 0
    for j in range(len(columns)):
        line, middle, step, middles = columns[j], (lows[j] + highs[j]) / 2, highs[j] - lows[j], 0
        for i in range(len(line)):
            middles += abs(line[i] - middle) < step / 200
        if middles:
            entered, own, bit = entered + 1, planes[j // _WORD], np.uint64(j % _WORD)
            for i in range(len(line)):
                own[_SEEN, i] |= np.uint64(line[i] == line[i]) << bit
                own[_HOMOZYGOUS, i] |= np.uint64(abs(line[i] - middle) > step / 4) << bit
                own[_HIGH, i] |= np.uint64(line[i] > middle) << bit
    return entered


def _block(
    emit: Emitter, planes: Buffer, words: Value, rows: list[Any], at: Value, out: list[Buffer]
) -> None:
    """Compare some `rows` with a vector of others. Each is a row and its place in `out`."""
    builder, element = emit.builder, planes.element
    sums = [emit.sums(element, _LANES, 3) for _ in rows]
    with emit.loop(0, builder.mul(words, words.type(3)), 3) as word:
        lines = [emit.add(word, plane) for plane in range(3)]
        others = [emit.load(planes.at(at, line), element, _LANES) for line in lines]
        for (row, _), totals in zip(rows, sums, strict=True):
            own = [emit.splat(builder.load(planes.at(row, line)), _LANES) for line in lines]
            seen, both = (builder.and_(own[i], others[i]) for i in (_SEEN, _HOMOZYGOUS))
            opposite = builder.and_(both, builder.xor(own[_HIGH], others[_HIGH]))
            for total, bits in zip(totals, (seen, both, opposite), strict=True):
                emit.add_to(total, emit.call(f"llvm.ctpop.v{_LANES}i64", bits.type, bits))
    for (_, place), totals in zip(rows, sums, strict=True):
        seen, both, opposite = map(builder.load, totals)
        products = builder.sub(both, builder.add(opposite, opposite))
        for values, target in zip((seen, products), out, strict=True):
            emit.store(emit.convert(values, target.element), target.at(at, place))


_compare_block = vector_code(_block, apart=True)


@lean_kernel
def _compare(planes: Array, rows: Array, out: Any) -> None:
    for at in range(0, planes.shape[2], _LANES):
        for a in range(0, len(rows), 4):
            last = len(rows) - 1
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            some = (rows[a], a), (rows[b], b), (rows[c], c), (rows[d], d)
            _compare_block((planes, len(planes), some, at, out))
