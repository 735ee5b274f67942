"""Genotypes as planes of bits, in which two people are compared on 64 markers at a time."""

from typing import Any

import numpy as np
from numba import int64
from numba.extending import intrinsic

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

_SEEN, _HOMOZYGOUS, _HIGH = range(3)
_WORD = 64
# The planes of this many rows stay in the cache while every other row is compared with them.
_STRIP = 128


class CallBits:
    """Whatever the units of the calls. A marker with no middle level counts as missing."""

    def __init__(self, data: DataMatrix, rows: Array, columns: Array) -> None:
        words = -(-len(columns) // _WORD)
        self._planes = np.zeros((words, 3, len(rows)), np.uint64)
        self.markers = 0
        # By columns, since that is how genotypes lie in a file.
        for at in spans(words, max(2**20 // (_WORD * len(rows)), 2)):
            block = data.rough_entries(rows, columns[at.start * _WORD : at.stop * _WORD])
            lines = np.require(block.T, np.float32, ["C", "W"])
            ends = np.fmin.reduce(lines, axis=1), np.fmax.reduce(lines, axis=1)
            self.markers += _enter(lines, *ends, self._planes[at])

    @property
    def heterozygosity(self) -> Array:
        seen, homozygous = np.bitwise_count(self._planes[:, :_HIGH]).sum(axis=0, dtype=float)
        return np.asarray((seen - homozygous) / seen.clip(1), np.float32)

    def compared(self, rows: Array) -> tuple[Array, Array]:
        """For these rows with all: the markers that both have, and the sum of calls' products.

        The calls count as -1, 0 and 1.
        """
        shared, products = np.empty((2, len(rows), self._planes.shape[2]), np.float32)
        _compare(self._planes, rows, np.empty(_STRIP, np.int64), shared, products)
        return shared, products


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


def _typed_count(_: Any, word: Any) -> Any:
    return int64(word), lambda _, builder, __, values: builder.ctpop(values[0])


_count = intrinsic(_typed_count)


@lean_kernel
def _compare(planes: Array, rows: Array, sums: Array, shared: Array, products: Array) -> None:
    for start in range(0, planes.shape[2], _STRIP):
        size = min(_STRIP, planes.shape[2] - start)
        for at in range(len(rows)):
            for i in range(size):
                sums[i] = 0
            for w in range(len(planes)):
                word, row = planes[w], rows[at]
                seen, homozygous = word[_SEEN][start:], word[_HOMOZYGOUS][start:]
                high, own = word[_HIGH][start:], (word[0, row], word[1, row], word[2, row])
                for i in range(size):
                    both = homozygous[i] & own[1]
                    product = _count(both) - 2 * _count(both & (high[i] ^ own[2]))
                    # One sum holds the two.
                    sums[i] += (product << 32) + _count(seen[i] & own[0])
            for i in range(size):
                shared[at, start + i], products[at, start + i] = sums[i] & 0xFFFFFFFF, sums[i] >> 32
