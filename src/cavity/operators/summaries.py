"""Building a `Summary` from running sums, and from the summaries of parts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.simd import Buffer, Emitter, Value, vector_code
from cavity.numerics.types import Array
from cavity.operators.kernels.registers import DEPTH, SPAN, Tile
from cavity.operators.protocol import Summary


class InfiniteEntry(ValueError):
    """An infinite value, whose position counts from zero."""

    def __init__(self, row: int, column: int) -> None:
        super().__init__(int(row), int(column))
        self.row, self.column = int(row), int(column)

    def __str__(self) -> str:
        return (
            f"row {self.row + 1:,}, column {self.column + 1:,} (counting from 1) is infinite. "
            "Entries must be finite: use NaN for one that is missing."
        )


class Tally:
    """Sums of each column's distances from its first entry, which keeps large offsets harmless."""

    def __init__(self, rows: int, columns: int) -> None:
        self.row_counts = np.zeros(rows)
        self.shifts = np.full(columns, np.nan)
        self.counts, self.sums, self.squares = np.zeros((3, columns))
        self.extent = np.array([np.inf, -np.inf, 0.0])
        """The least and the greatest entry, and 0 if all are whole."""

    def fields(self, rows: slice, columns: slice) -> tuple[Array, ...]:
        own = (self.shifts, self.counts, self.sums, self.squares)
        return self.row_counts[rows], *(field[columns] for field in own), self.extent

    @property
    def infinite(self) -> bool:
        return bool(self.extent[0] == -np.inf or self.extent[1] == np.inf)

    def summary(self) -> Summary:
        counts = np.maximum(self.counts, 1)
        offsets = self.sums / counts
        with np.errstate(over="ignore", invalid="ignore"):
            variances = np.maximum(self.squares / counts - offsets**2, 0)
        means = np.where(self.counts > 0, self.shifts + offsets, 0.0)
        low, high, broken = self.extent.tolist()
        return Summary(self.row_counts, self.counts, means, variances, low, high, not broken)


def _tally(rows: bool, emit: Emitter, fields: list[Any], tally: list[Buffer], turn: Value) -> None:
    """Add `DEPTH` lines of a tile, which are `rows` or else columns, to a tally."""
    row_counts, shifts, *by_column, extent = tally
    tile, builder, element = Tile(emit, fields, shifts.element, False), emit.builder, shifts.element
    lanes, numbers = tile.lanes(shifts.itemsize), tile.far_apart(turn)
    lines, kind = [tile.line(i) for i in numbers], ir.VectorType(element, lanes)
    # A line that repeats the last must not count.
    real = [builder.icmp_signed("<", i, tile.lines) for i in numbers]
    by_line, by_position = ([row_counts], by_column) if rows else (by_column, [row_counts])
    totals = [emit.sums(element, lanes, len(by_line)) for _ in lines]
    extremes = emit.sums(element, lanes, 3)
    for index, address in enumerate(extremes):
        builder.store(emit.splat(builder.load(extent.at(index)), lanes), address)

    def extend(index: int, candidate: Value) -> None:
        known = builder.load(extremes[index])
        beyond = builder.fcmp_ordered(">" if index else "<", candidate, known)
        builder.store(builder.select(beyond, candidate, known), extremes[index])

    def step(positions: list[Value], ragged: bool) -> None:
        for position in positions:
            mask = tile.inside(position, range(lanes)) if ragged else None
            place = emit.add(tile.first_position, position)
            across = emit.sums(element, lanes, len(by_position))
            for line, counted, along in zip(lines, real, totals, strict=True):
                x = tile.entries([line], position, lanes, ragged)[0]
                whole = emit.call(f"llvm.floor.v{lanes}f64", kind, x)
                for index, candidate in enumerate((x, x, builder.fsub(x, whole))):
                    extend(index, candidate)
                if rows:
                    shift = emit.load(shifts.at(place), element, lanes, mask)
                else:
                    shift = emit.splat(builder.load(shifts.at(line)), lanes)
                x = builder.fadd(
                    x, emit.splat(builder.select(counted, element(0), element(np.nan)), lanes)
                )
                deviation = emit.unless_nan(x, builder.fsub(x, shift))
                terms = (
                    emit.unless_nan(x, kind(1.0)),
                    deviation,
                    emit.multiply(deviation, deviation),
                )
                for sums in (along, across):
                    for address, term in zip(sums, terms, strict=False):
                        emit.add_to(address, term)
            for field, address in zip(by_position, across, strict=True):
                emit.add_to(field.at(place), builder.load(address), mask)

    tile.walk(lines, (turn.type(0), tile.width), lanes, step)
    for line, along in zip(lines, totals, strict=True):
        for field, address in zip(by_line, along, strict=True):
            emit.add_to(field.at(line), emit.totals([builder.load(address)]))
    for index, address in enumerate(extremes):
        for turned in (2**power for power in range(lanes.bit_length() - 1)):
            known = builder.load(address)
            extend(index, emit.shuffle(known, known, [(j + turned) % lanes for j in range(lanes)]))
        emit.store(emit.shuffle(builder.load(address), kind(None), [0]), extent.at(index))


_tally_rows, _tally_columns = (
    vector_code(partial(_tally, rows), apart=True) for rows in (True, False)
)


@lean_kernel
def tally_panel(panel: Any, lines_are_rows: bool, fields: Any) -> None:
    flat, stride, lines, width = panel
    rows, shifts = len(fields[0]), fields[1]
    down, aside = (stride, 1) if lines_are_rows else (1, stride)
    for column in range(len(shifts)):
        row = 0
        while shifts[column] != shifts[column] and row < rows:
            shifts[column] = flat[row * down + column * aside]
            row += 1
    for start in range(0, width, 4 * SPAN):
        tile = (flat, stride, None, None, 0, start, lines, min(4 * SPAN, width - start))
        for turn in range((lines + DEPTH - 1) // DEPTH):
            if lines_are_rows:
                _tally_rows((tile, fields, turn))
            else:
                _tally_columns((tile, fields, turn))


@lean_kernel
def tally_compressed(run: Any, lines_are_rows: bool, fields: Any) -> None:
    """Add the stored entries of some lines to a tally of those lines."""
    starts, indices, values, first, last = run
    row_counts, shifts, counts, sums, squares, extent = fields
    low, high, broken = extent[0], extent[1], extent[2]
    for i in range(first, last):
        seen = 0
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            x, j = np.float64(values[at]), np.uint64(indices[at])
            if x == x:
                column = j if lines_are_rows else np.uint64(i - first)
                shift = shifts[column] = shifts[column] if counts[column] else x
                counts[column] += 1
                sums[column] += x - shift
                squares[column] += (x - shift) ** 2
                seen += 1
                if not lines_are_rows:
                    row_counts[j] += 1
                low, high, broken = min(low, x), max(high, x), max(broken, x - np.floor(x))
        if lines_are_rows:
            row_counts[i - first] += seen
    extent[0], extent[1], extent[2] = low, high, broken


def joined(parts: Sequence[Summary], axis: int) -> Summary:
    """The summary of matrices that follow each other along `axis`."""
    if len(parts) == 1:
        return parts[0]
    low, high = min(part.minimum for part in parts), max(part.maximum for part in parts)
    whole = all(part.whole_numbers for part in parts)
    if axis == 1:
        counts = np.concatenate([part.column_counts for part in parts])
        means = np.concatenate([part.means for part in parts])
        variances = np.concatenate([part.variances for part in parts])
        rows = np.sum([part.row_counts for part in parts], axis=0)
        return Summary(rows, counts, means, variances, low, high, whole)
    counts, means, variances = parts[0].column_counts, parts[0].means, parts[0].variances
    for part in parts[1:]:
        counts = counts + part.column_counts
        share = part.column_counts / np.maximum(counts, 1)
        deviation = part.means - means
        means = means + share * deviation
        with np.errstate(over="ignore", invalid="ignore"):
            variances = (1 - share) * variances + share * part.variances
            variances += (share * deviation) * ((1 - share) * deviation)
    rows = np.concatenate([part.row_counts for part in parts])
    return Summary(rows, counts, means, variances, low, high, whole)
