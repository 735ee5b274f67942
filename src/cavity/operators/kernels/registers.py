"""Loading a tile of stored entries into vector registers, for the innermost loops of a pass.

A tile is `lines` runs of `width` entries, `stride` apart in a flat array, with a centre for each
line or position. Where each line has a table of four numbers in place of a centre, the entries are
2-bit codes for those.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from cavity.numerics.simd import VECTOR_BYTES, Buffer, Emitter, Value, vector_code
from cavity.operators.kernels.codes import decode

# With four vectors of a block this fills half of the registers with sums.
DEPTH = 4 if VECTOR_BYTES == 64 else 2
# Entrywise loops take this many entries of a line at a time, which stay in the first cache.
SPAN = 1024
# A loop that waits on memory asks for cache lines this far ahead.
LEAD = 32


class Tile:
    """Its entries come centred, as `element`s. Missing ones are 0, or else stay NaN."""

    def __init__(self, emit: Emitter, fields: list[Any], element: Any, zeroed: bool = True) -> None:
        self.emit, self.element, self.zeroed = emit, element, zeroed
        self.flat, self.stride, self.line_centres, self.centres = fields[:4]
        self.first_line, self.first_position, self.lines, self.width = fields[4:]
        self.coded = self.line_centres is not None and self.line_centres.ndim == 2
        self.per_cache_line = 256 if self.coded else 64 // self.flat.itemsize

    def lanes(self, itemsize: int) -> int:
        """The entries in a vector. A byte of codes is not split."""
        return max(VECTOR_BYTES // itemsize, 4 if self.coded else 1)

    def line(self, line: Value) -> Value:
        """Lines past the end repeat the last, so that no loop needs a remainder."""
        return self.emit.add(self.first_line, self.emit.least(line, self.emit.add(self.lines, -1)))

    def far_apart(self, turn: Value) -> list[Value]:
        """A line from each of `DEPTH` equal parts, so that memory is read in long streams."""
        emit = self.emit
        spacing = emit.builder.sdiv(emit.add(self.lines, DEPTH - 1), turn.type(DEPTH))
        return [emit.add(turn, emit.builder.mul(spacing, spacing.type(i))) for i in range(DEPTH)]

    def address(self, line: Value, position: Value) -> Value:
        emit, builder = self.emit, self.emit.builder
        position = emit.add(self.first_position, position)
        offset = builder.ashr(position, position.type(2)) if self.coded else position
        return self.flat.at(emit.add(builder.mul(line, self.stride), offset))

    def inside(self, position: Value, offsets: Sequence[int]) -> Value:
        """The mask of the `offsets` from `position` that lie within the width."""
        return self.emit.below(self.emit.builder.sub(self.width, position), offsets)

    def walk(
        self,
        lines: Sequence[Value],
        span: Sequence[Value],
        lanes: int,
        step: Callable[[list[Value], bool], None],
        ahead: Sequence[Value] = (),
        soon: bool = True,
    ) -> None:
        """Call `step(positions, ragged)` along a span, on two vectors at a time until the last.

        Fetching runs from the position `ahead[0]`, at 2^-ahead[1] of the pace. By default it runs
        a little way ahead. Past the width it goes on in the next line.
        """
        emit, builder, (start, stop) = self.emit, self.emit.builder, span
        near = emit.add(start, emit.least(start.type(LEAD * self.per_cache_line), self.width))
        coming, slower = ahead or (near, start.type(0))
        turn = builder.sub(builder.shl(self.stride, stop.type(2 * self.coded)), self.width)
        whole = builder.sub(stop, builder.and_(builder.sub(stop, start), stop.type(2 * lanes - 1)))
        with emit.loop(start, whole, 2 * lanes) as position:
            fetched = emit.add(coming, builder.lshr(builder.sub(position, start), slower))
            past = builder.icmp_signed(">=", fetched, self.width)
            fetched = builder.select(past, emit.add(fetched, turn), fetched)
            for line in lines:
                for offset in range(0, 2 * lanes, self.per_cache_line):
                    emit.prefetch(self.address(line, emit.add(fetched, offset)), soon)
            step([position, emit.add(position, lanes)], False)
        with emit.loop(whole, stop, lanes) as position:
            step([position], True)

    def order(self, lanes: int, count: int = 1) -> list[int]:
        """The offsets that `count` vectors come in: for codes, that of a broadcast and shifts."""
        entries = codes = count * lanes
        # One vector's order is undone on each step, which only AVX-512 does cheaply.
        if self.coded and (count > 1 or VECTOR_BYTES == 64):
            codes = min(4 * self.line_centres.itemsize, entries)
        words = entries // codes
        return [j % words * codes + j // words for j in range(entries)]

    def entries(
        self, lines: Sequence[Value], position: Value, lanes: int, ragged: bool, count: int = 1
    ) -> list[Value]:
        """`count` vectors, each with `lanes` entries of a line, or of two lines side by side.

        If they are `ragged`, those beyond the width are missing, and their memory is not read.
        """
        emit, order, vectors = self.emit, self.order(lanes, count), []
        if self.coded:
            runs = self._load(lines, position, range(0, len(order), 4), ragged)
        for first in range(0, len(order), lanes):
            offsets = order[first : first + lanes]
            if self.coded:
                own = decode(emit, runs, offsets, self.line_centres, lines[0])
            else:
                own = self._centred(lines, emit.add(position, first), lanes, ragged)
            if ragged:
                seen = self.inside(position, [offset for offset in offsets for _ in lines])
                own = emit.builder.select(
                    seen, own, own.type(None if self.zeroed else float("nan"))
                )
            vectors.append(own)
        return vectors

    def _load(
        self, lines: Sequence[Value], position: Value, offsets: range, ragged: bool
    ) -> list[Value]:
        mask = self.inside(position, offsets) if ragged else None
        addresses = (self.address(line, position) for line in lines)
        return [self.emit.load(at, self.flat.element, len(offsets), mask) for at in addresses]

    def _centred(self, lines: Sequence[Value], position: Value, lanes: int, ragged: bool) -> Value:
        emit, builder = self.emit, self.emit.builder
        x, *other = self._load(lines, position, range(lanes), ragged)
        if other:
            x = emit.shuffle(x, other[0], [j // 2 + lanes * (j % 2) for j in range(2 * lanes)])
        x = emit.convert(x, self.element, self.flat.signed)
        if self.centres is not None:
            address = self.centres.at(emit.add(self.first_position, position))
            mask = self.inside(position, range(lanes)) if ragged else None
            y = builder.fsub(x, emit.load(address, self.element, lanes, mask))
        elif self.line_centres is not None:
            y = builder.fsub(x, emit.splat(builder.load(self.line_centres.at(lines[0])), lanes))
        else:
            return x
        whole = isinstance(self.flat.element, ir.IntType)
        return emit.unless_nan(x, y) if self.zeroed and not whole else y


@vector_code
def prefetch(emit: Emitter, flat: Buffer, start: Value, count: Value) -> None:
    """Ask for entries ahead of their use. Addresses past the end are harmless."""
    with emit.loop(start, emit.add(start, count), 64 // flat.itemsize) as position:
        emit.prefetch(flat.at(position))
