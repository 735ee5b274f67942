"""Rows of numbers that may be headers, which only the whole table shows."""

import numpy as np

from cavity.files.messages import listed, quoted
from cavity.files.tables.layout import TableLayout
from cavity.numerics.types import Array

_MIN_ROWS, _ROWS_TO_COMPARE = 8, 200
# Fewer numbers than this count, rise or are whole too often by chance.
_TELLING, _TELLING_ORDER = 5, 10


def refuse_further_header(
    layout: TableLayout, values: Array, numeric: list[int], names: Array | None
) -> None:
    """Refuse a first row that is unlike the rest, and a row that repeats a header of numbers."""
    first, below = values[0], values[1:_ROWS_TO_COMPARE]
    if len(first) > 1 and len(below) >= _MIN_ROWS:
        if layout.header is None and (_counts(first) or _towers(first, below)):
            line, cells = layout.body[0]
            raise ValueError(
                f"line {line:,} ({listed(cells)}) holds numbers that may be a header or data. "
                "Give --header or --no-header."
            )
        if layout.header is not None and _is_second_header(first, below):
            numbers = listed([f"{value:g}" for value in first])
            raise ValueError(
                f"The first row below the header ({numbers}) is unlike the others, and may be a "
                "second header. Remove it, or give --header if it is data."
            )
    if layout.header is None or (names is None and len(numeric) < _TELLING_ORDER):
        return
    if None not in (header := [layout.numerals.value(layout.header[at]) for at in numeric]):
        for row in np.flatnonzero(values[:, 0] == header[0]):
            is_corner = names is None or names[row] in ("", layout.header[0])
            if is_corner and (values[row] == header).all():
                raise ValueError(
                    f"row {row + 1:,} repeats the header ({quoted(layout.header[numeric[0]])}, "
                    "...), as if tables had been joined. Remove it, or give --header if it is data."
                )


def _counts(row: Array) -> bool:
    return row[0] in (0, 1) and bool((np.diff(row) == 1).all())


def _towers(row: Array, below: Array) -> bool:
    """Whether distinct numbers dwarf those below them, as IDs and positions do."""
    is_distinct = (row > 0).all() and len(np.unique(row)) == len(row) > 2
    return bool(is_distinct and np.mean(row / 5 > np.fmax.reduce(abs(below))) > 0.5)


def _is_second_header(row: Array, below: Array) -> bool:
    """Whether the row alone counts, rises or is whole, as times, positions and batches do."""
    if len(row) < _TELLING or not np.isfinite(row).all():
        return False
    is_whole = (row == np.rint(row)).all()
    rises = (row[1:] > row[:-1]).all() and np.mean(below[:, 1:] <= below[:, :-1]) > 0.3
    filled = below[np.isfinite(below) & (below != 0)]
    fractions = filled.size and np.mean(filled != np.rint(filled)) > 0.95
    return bool(
        (rises and (len(row) >= _TELLING_ORDER or _counts(row)))
        or (is_whole and fractions and len(set(row.tolist()) - {0}) > 1)
        or (is_whole and _towers(row, below) and len(below) >= 50)
    )
