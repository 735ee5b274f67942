"""NumPy's fast parser, for the blocks of a table that hold nothing unusual."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from cavity.files.tables.coded import WIDEST_CELL
from cavity.files.tables.layout import TableLayout
from cavity.numerics.types import Array

# NumPy reads these as NaN, and in a column of text they can be changed back.
_STAND_INS = {"": "+nAn", "NA": "-nAn"}
_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")


@dataclass(frozen=True)
class Block:
    """The numbers of some rows, and their `encoded` cells in each column of text."""

    numbers: Array
    texts: dict[int, Array]


class PlainParser:
    def __init__(
        self, layout: TableLayout, delimiter: str, text: Collection[int], unused: Collection[int]
    ) -> None:
        self.delimiter, self.width, self.text = delimiter, layout.width, text
        self.has_commas = layout.numerals.decimal == ","
        self.spaced_quote = re.compile(rf' "(?<![^\n{re.escape(delimiter)} ] ")')
        self.sizes = dict.fromkeys(unused, 1)
        for at in text:
            longest = max(len(cell.encode()) for cell in layout.column(at))
            self.sizes[at] = longest // 8 * 8 + 8

    def block(self, lines: str) -> Block | None:
        """The rows in some text, or None if they need a closer look."""
        if self._is_unusual(lines):
            return None
        if self.has_commas or not lines.isascii():
            # As Latin-1, the bytes of UTF-8 pass through the parser unchanged.
            lines = self._swapped(lines.encode()).decode("latin-1")
        records = self._records(lines)
        has_stand_ins = records is None
        if has_stand_ins and (marked := _with_nan(lines, self.delimiter)):
            records = self._records(marked)
        if records is None:
            return None
        runs = [records[name] for name in records.dtype.names or () if not name.isdecimal()]
        numbers = np.hstack([np.empty((len(records), 0)), *runs])
        texts = {at: self._restored(records[str(at)], has_stand_ins) for at in self.text}
        is_blank = np.isnan(numbers).all(axis=1)
        for cells in texts.values() if is_blank.any() else ():
            is_blank[is_blank] = np.strings.strip(cells[is_blank]) == b""
        return None if is_blank.any() or np.isinf(numbers).any() else Block(numbers, texts)

    def _is_unusual(self, lines: str) -> bool:
        return (
            lines.isspace()
            or ('"' in lines and self.spaced_quote.search(lines) is not None)
            or (self.has_commas and self.delimiter in ",.")
            # Some bytes of UTF-8 are spaces in Latin-1.
            or not (lines.isascii() or self.delimiter in ",;|\t")
        )

    def _records(self, lines: str) -> Array | None:
        between = None if self.delimiter == " " else self.delimiter
        while max(self.sizes.values(), default=0) <= WIDEST_CELL:
            try:
                rows = io.StringIO(lines) if '"' in lines else lines.split("\n")
                records = np.loadtxt(rows, self._fields(), None, between, quotechar='"', ndmin=1)
            except ValueError:
                return None
            # The parser cuts a long cell short, which leaves no padding.
            full = [at for at in self.text if _bytes(records[str(at)])[:, -1].any()]
            if not full:
                return records
            self.sizes |= {at: self.sizes[at] + 8 for at in full}
        return None

    def _fields(self) -> list[Any]:
        fields: list[Any] = []
        for is_text, run in groupby(range(self.width), self.sizes.__contains__):
            columns = list(run)
            if is_text:
                fields += [(str(at), f"S{self.sizes[at]}") for at in columns]
            else:
                fields.append((f"from {columns[0]}", float, (len(columns),)))
        return fields

    def _swapped(self, raw: bytes) -> bytes:
        return raw.translate(_SWAPPED_MARKS) if self.has_commas else raw

    def _restored(self, cells: Array, has_stand_ins: bool) -> Array:
        cells = np.frombuffer(bytearray(self._swapped(cells.tobytes())), cells.dtype)
        for cell, stand_in in _STAND_INS.items() if has_stand_ins else ():
            cells[cells == stand_in.encode()] = cell
        return cells


def _bytes(cells: Array) -> Array:
    return cells[:, None].view(np.uint8)


def _with_nan(lines: str, delimiter: str) -> str | None:
    """With stand-ins for empty and NA cells but the first, unless quotes are in the way."""
    inside = "".join(lines.split('"')[1::2])
    if delimiter in inside or "\n" in inside:
        return None
    lines += "\n"
    for cell in ("NA",) if delimiter == " " else _STAND_INS:
        # Neighbours share a delimiter, so one pass replaces only every other one.
        for end in (delimiter, delimiter, "\n"):
            lines = lines.replace(delimiter + cell + end, delimiter + _STAND_INS[cell] + end)
    return lines
