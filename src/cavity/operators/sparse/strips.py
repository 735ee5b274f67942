"""Stored entries in the order in which products read them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.memory import budget
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array

Run: TypeAlias = tuple[Array, Array, Array, int, int]
"""Lines as kernels take them: starts, indices, values, the first line and one past the last."""

STRIP = 1024
"""Positions whose rows of a thin block stay in the first cache."""
BAND = 128
"""Lines that go through a strip together."""
# Shorter pieces of a line cost more to start than the cache saves.
_MIN_PIECE = 12


class Strips(NamedTuple):
    """A run's lines, in bands, each cut into `strips`. Piece number k begins at `starts[k]`.

    An entry's place in its strip is `indices & mask`.
    """

    starts: Array
    indices: Array
    values: Array
    first: int
    last: int
    strips: int
    mask: int

    @staticmethod
    def whole(run: Run) -> "Strips":
        """The lines as they are stored."""
        starts, indices, values, first, last = run
        return Strips(starts[first:], indices, values, first, last, 1, -1)

    @staticmethod
    def packed(run: Run, count: int) -> "Strips":
        """A copy with one float32 for each entry, whose last ten bits are its place in a strip.

        That changes a value by at most 6e-5 of itself, and halves the bytes that a product reads.
        """
        starts, _, _, first, last = run
        pieces = np.zeros((last - first) * count + 1, np.int64)
        words = np.empty(starts[last] - starts[first], np.int32)
        bits = run[2].view(np.int32)
        _pack(run, bits, count, np.empty(BAND, np.int64), pieces, words)
        pieces.flags.writeable = words.flags.writeable = False
        return Strips(pieces, words, words.view(np.float32), first, last, count, STRIP - 1)


def packed_runs(runs: list[Run], width: int) -> list[Strips] | None:
    """None unless the lines are full enough to gain, and there is room for a copy."""
    values, lines, count = runs[0][2], runs[-1][4], -(-width // STRIP)
    if not _MIN_PIECE * lines * count <= len(values) < budget() / 8:
        return None
    return parallel_map(lambda run: Strips.packed(run, count), runs)


@lean_kernel
def _pack(run: Any, bits: Array, count: int, cursors: Array, pieces: Array, words: Array) -> None:
    starts, indices, _, first, last = run
    piece, done = 1, np.uint64(0)
    for top in range(first, last, BAND):
        lines = min(BAND, last - top)
        for i in range(lines):
            cursors[i] = starts[top + i]
        for strip in range(count):
            for i in range(lines):
                at, stop = np.uint64(cursors[i]), np.uint64(starts[top + i + 1])
                while at < stop and indices[at] < (strip + 1) * STRIP:
                    place = indices[at] & (STRIP - 1)
                    size = max((bits[at] & 0x7FFFFFFF) - place + STRIP // 2, 0) & -STRIP
                    words[done] = (bits[at] & -0x80000000) | size | place
                    at, done = at + np.uint64(1), done + np.uint64(1)
                cursors[i], pieces[piece], piece = at, done, piece + 1
