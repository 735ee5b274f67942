"""Cutting a pass over a source into tasks for threads, and those into tiles.

The cuts depend on the shape alone, so the order of every sum is the same at any thread count.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cavity.numerics.spans import spans
from cavity.operators.sources import Panel, Source

# A task is worth waking a thread for, and short enough to let Ctrl-C through.
_MIN_TASK, _MAX_TASK = 2**19, 2**26
_TILE_BYTES = 2**20

# glibc returns freed tiles to the system, to be faulted in again, until it has once freed a larger
# block. This one is never touched, so it costs nothing.
np.empty(20 * _TILE_BYTES, dtype=np.uint8)


def pass_axis(source: Source) -> int:
    """The axis to walk along: that of the lines, unless sums across them would be long."""
    lines, width = source.oriented(source.shape)
    return 1 - source.major if width > max(8 * lines, 2**15) else source.major


class Task(NamedTuple):
    """A span of one axis of a source, with all of the other."""

    source: Source
    axis: int
    span: slice

    def ranges(self, span: slice) -> tuple[slice, slice]:
        across = slice(0, self.source.shape[1 - self.axis])
        return (across, span) if self.axis else (span, across)

    def tiles(self, operands: bool = False, least: int = 16, itemsize: int = 4) -> Iterator[slice]:
        """Spans whose panels or `operands` fit in the cache, or the whole if they are free."""
        of_lines = self.axis == self.source.major
        if self.source.is_direct(operands):
            yield self.span
        else:
            unit = least if of_lines else 512 // itemsize
            across = max(self.source.shape[1 - self.axis], 1)
            step = max(_TILE_BYTES // (itemsize * across * unit), 1) * unit
            yield from spans(self.span, step)
        if of_lines:
            self.source.release(self.span)

    def panels(self) -> Iterator[tuple[slice, slice, Panel]]:
        for span in self.tiles():
            rows, columns = self.ranges(span)
            yield rows, columns, self.source.panel(rows, columns)


def tasks(source: Source, axis: int | None = None) -> list[Task]:
    axis = pass_axis(source) if axis is None else axis
    length, entries = source.shape[axis], source.shape[0] * source.shape[1]
    if not entries:
        return []
    # Each task ends by adding up a vector as long as the other axis: 256 lines outweigh that.
    unit = 128 if axis == source.major else 512
    count = max(min(entries // _MIN_TASK, length // (2 * unit), 32), 1)
    count = max(1 << (count.bit_length() - 1), entries // _MAX_TASK)
    step = -(-length // (count * unit)) * unit
    return [Task(source, axis, span) for span in spans(length, step)]
