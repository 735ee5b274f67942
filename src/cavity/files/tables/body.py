"""Parsing the rows of a table, a block at a time."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

import numpy as np

from cavity.files.messages import counted, quoted
from cavity.files.sizes import check_bytes
from cavity.files.tables.cells import Numerals, not_a_number, refuse_thousands_points
from cavity.files.tables.coded import encoded
from cavity.files.tables.layout import TableLayout
from cavity.files.tables.plain import Block, PlainParser
from cavity.files.tables.rows import Delimited, Row, Sheet
from cavity.files.text import is_compressed, read_blocks
from cavity.numerics.types import Array

_BLOCK_CHARACTERS, _BLOCK_CELLS = 1 << 19, 1 << 17
_MAX_BLOCKS_IN_A_CELL = 8

Vetting: TypeAlias = Callable[[Iterable[Row]], Iterable[Row]]


class BadCellError(ValueError):
    def __init__(self, message: str, column: int = -1) -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True)
class Body:
    numeric: list[int]
    """The columns of the file that `numbers` holds."""
    numbers: Array
    texts: dict[int, Array]
    """The `encoded` cells of each column of text."""
    empty_rows: dict[int, int]
    """The lines among the data whose cells are all empty, each with the rows that precede it."""


def read_body(
    sheet: Sheet,
    layout: TableLayout,
    text: Collection[int],
    unused: Collection[int] = (),
    vet: Vetting | None = None,
) -> Body:
    """Read the columns in `text` as text, skip those in `unused`, and the others as numbers.

    `vet` can mend, drop or refuse rows. It sees all that may be comments or have an empty cell.
    """
    parser = _Parser(layout, text, unused, vet)
    numbers = np.empty((0, len(parser.numeric)))
    parts: dict[int, list[Array]] = {at: [] for at in text}
    for block in parser.blocks(sheet):
        rows = len(numbers) + len(block.numbers)
        # Coding the cells takes about three times their bytes.
        row_bytes = 8 * numbers.shape[1] + 3 * sum(c.itemsize for c in block.texts.values())
        check_bytes(rows * row_bytes, f"A table of over {rows:,} rows")
        # Growing in place keeps the peak at one copy of the matrix.
        numbers.resize((rows, numbers.shape[1]), refcheck=False)
        numbers[rows - len(block.numbers) :] = block.numbers
        for at in text:
            parts[at].append(block.texts[at])
    if layout.numerals.is_assumed:
        refuse_thousands_points(numbers)
    texts = {at: np.concatenate(parts.pop(at)) for at in text}
    empty_rows = {line: before for line, before in parser.empty_lines if before < len(numbers)}
    return Body(parser.numeric, numbers, texts, empty_rows)


def _text_blocks(sheet: Delimited, first_line: int) -> Iterator[str]:
    """The text from a line on, in blocks that do not end inside a quoted cell."""
    blocks, above = read_blocks(sheet.path, sheet.encoding, _BLOCK_CHARACTERS), first_line - 1
    for lines in blocks:
        if above:
            *skipped, lines = lines.split("\n", above)
            above -= len(skipped)
        if '"' in lines and lines.count('"') % 2:
            for more in islice(blocks, _MAX_BLOCKS_IN_A_CELL):
                lines += more
                if more.count('"') % 2:
                    break
        if lines:
            yield lines


def _is_complete(block: Block, lines: str) -> bool:
    """Whether no cell is missing, and no line could be a comment."""
    return not (
        any(mark in lines for mark in "#%")
        or np.isnan(block.numbers).any()
        or any((np.strings.isspace(cells) | (cells == b"")).any() for cells in block.texts.values())
    )


class _Parser:
    def __init__(
        self,
        layout: TableLayout,
        text: Collection[int],
        unused: Collection[int],
        vet: Vetting | None,
    ) -> None:
        self.layout, self.text, self.unused, self.vet = layout, text, unused, vet
        self.numeric = sorted(set(range(layout.width)).difference(text, unused))
        self.empty_lines: list[tuple[int, int]] = []
        self.rows_done = 0

    def blocks(self, sheet: Sheet) -> Iterator[Block]:
        line = self.layout.body[0][0]
        if not isinstance(sheet, Delimited):
            rows = (row for row in sheet.rows() if row[0] >= line)
            while some := list(islice(rows, max(1, _BLOCK_CELLS // self.layout.width))):
                yield self._from_cells(some)
            return
        plain = PlainParser(self.layout, sheet.delimiter, self.text, self.unused)
        for lines in _text_blocks(sheet, line):
            count = lines.count("\n")
            if not self.rows_done and not is_compressed(sheet.path):
                expected = int(sheet.path.stat().st_size / len(lines) * count * 0.8)
                check_bytes(8 * expected * self.layout.width, f"A table of about {expected:,} rows")
            block = plain.block(lines)
            if block and (self.vet is None or _is_complete(block, lines)):
                self.rows_done += len(block.numbers)
                yield block
            else:
                yield self._from_cells(sheet.split(io.StringIO(lines), line))
            line += count

    def _from_cells(self, rows: Iterable[Row]) -> Block:
        layout, before, parsed = self.layout, self.rows_done, list[float]()
        texts: dict[int, list[str]] = {at: [] for at in self.text}
        for line, cells in self.vet(rows) if self.vet else rows:
            whole = "".join(cells)
            is_odd = len(cells) != layout.width or not whole or whole.isspace()
            if is_odd and not self._is_data(line, cells):
                continue
            for at, column in texts.items():
                column.append(cells[at])
            spelt = [cells[at] for at in self.numeric]
            parsed += _quickly(spelt, layout.numerals) or self._one_by_one(line, cells)
            self.rows_done += 1
        numbers = np.array(parsed, float).reshape(self.rows_done - before, len(self.numeric))
        return Block(numbers, {at: encoded(cells) for at, cells in texts.items()})

    def _is_data(self, line: int, cells: list[str]) -> bool:
        """Whether a row of another width, or a blank one, holds data. A ragged one is an error."""
        width = self.layout.width
        if not "".join(cells).strip():
            if len(cells) >= width > 1:
                self.empty_lines.append((line, self.rows_done))
            return False
        if len(cells) > width and not "".join(cells[width:]).strip():
            return True
        if cells[0].startswith(("# ", "!")):
            return False
        cause = (
            "The file may be cut short, or hold text that is not part of the table."
            if len(cells) < width
            else "Put quotation marks around a cell that holds the delimiter."
        )
        raise ValueError(
            f"line {line:,}, which starts with {quoted(cells[0])}, has "
            f"{counted(len(cells), 'cell')}, but the table has {counted(width, 'column')}. {cause}"
        )

    def _one_by_one(self, line: int, cells: list[str]) -> list[float]:
        values = []
        for at in self.numeric:
            value = self.layout.numerals.value(cells[at])
            if value is None or value in (np.inf, -np.inf):
                raise BadCellError(self._complaint(line, at, cells), at)
            values.append(value)
        return values

    def _complaint(self, line: int, at: int, cells: list[str]) -> str:
        numerals = self.layout.numerals
        place = f"line {line:,} (row {self.rows_done + 1:,}), {self.layout.describe(at)}"
        if not numerals.is_text(cells[at]):
            return (
                f"{place}: {quoted(cells[at].strip())} is infinite, but entries must be finite. "
                "Leave the cell empty if it is missing."
            )
        words = [cells[j] for j in self.numeric if numerals.is_text(cells[j])]
        if len(words) == len(self.numeric) > 1 and not any(map(str.isdigit, words[0])):
            return (
                f"{place}: {quoted(cells[at])} is not a number, and nor is the rest of its line. "
                "Remove units and further headers: a table has one line of names."
            )
        names = " If the column holds names, give --row-names." if at == 0 else ""
        return f"{place}: {not_a_number(cells[at])}{names}"


def _quickly(cells: list[str], numerals: Numerals) -> list[float] | None:
    """`numerals.value` of each cell if all are finite or missing, without a call for each."""
    if "_" in (whole := "".join(cells)) or (numerals.decimal == "," and "." in whole):
        return None
    if numerals.decimal == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        values = list(map(float, map(numerals.substitutes.get, cells, cells)))
    except ValueError:
        return None
    return None if np.inf in values or -np.inf in values else values
