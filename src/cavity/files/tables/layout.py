"""Where a table starts, and whether its first row names its columns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from cavity.files.messages import counted, listed, quoted
from cavity.files.options import Options
from cavity.files.tables.cells import Numerals, decimal_mark, is_id_heading
from cavity.files.tables.rows import Delimited, Row, Sheet, filled_rows

_MIN_ROWS, _MAX_ROWS, _ENOUGH_CELLS = 14, 200, 5000
# Ten values fall in strict order by chance once in 10! / 2 times.
_ORDER_IS_NO_CHANCE = 10
_COMMENTS = ("#", "!")
_YEARS = range(1800, 2200)


@dataclass(frozen=True)
class TableLayout:
    """What the first rows of a table say about all of it."""

    width: int
    header: list[str] | None
    body: list[Row]
    """The first rows of data, each cut or padded to `width`."""
    numerals: Numerals
    notes: tuple[str, ...]
    facts: Mapping[str, list[str]] = field(default_factory=dict)
    """What lines above the data say of each column."""
    described: int = 0
    """How many leading columns describe the rows, in a format that declares features in rows."""
    height: int | None = None
    """The number of rows, where the file states it."""

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.body]

    def heading(self, index: int) -> str:
        return self.header[index] if self.header else ""

    def describe(self, index: int) -> str:
        return f"column {quoted(self.heading(index)) if self.heading(index) else index + 1}"

    def find(self, name: str) -> int:
        """The index of the column with this heading, or else with this number."""
        header = self.header or []
        for fold in (str, str.casefold):
            matches = [index for index, cell in enumerate(header) if fold(cell) == fold(name)]
            if len(matches) > 1:
                raise ValueError(f"Several columns are named {quoted(name)}. Give its number.")
            if matches:
                return matches[0]
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        has = f"Its columns are {listed(header)}" if header else "It has no header; give a number"
        raise ValueError(f"There is no column {quoted(name)}. {has}.")


def find_layout(sheet: Sheet, options: Options) -> TableLayout:
    return layout_of(filled_rows(sheet), sheet, options)


def layout_of(filled: Iterable[Row], sheet: Sheet, options: Options) -> TableLayout:
    rows = _first_rows(filled)
    if not rows:
        raise ValueError("The file is empty. Export it again.")
    lengths = Counter(len(cells) for _, cells in rows if not cells[0].startswith("# "))
    length = max(lengths, key=lambda size: (lengths[size], size), default=1)
    width = max((_extent(cells) for _, cells in rows if len(cells) == length), default=1)
    comma_is_free = isinstance(sheet, Delimited) and sheet.delimiter != ","
    decimal = options.decimal or (decimal_mark(rows) if comma_is_free else None)
    numerals = Numerals(decimal, options.missing)
    rows, notes = _without_preamble(rows, width, numerals)

    line, first = rows[0]
    is_short = len(first) < length and _extent(first) == width - 1
    is_short = is_short and _may_lack_corner(first, rows[1:], numerals, options)
    header = _fitted(["", *first] if is_short else first, width)
    body = [(number, _fitted(cells, width)) for number, cells in rows[1:]]
    has_header = options.header
    if has_header is None:
        has_header = _is_worded(header, body, numerals) or (is_short and len(body) > 1)
        if not has_header and _is_numbered(header, body, numerals):
            has_header = True
            if header[0] or not is_counter(header[1:]):
                notes.append(
                    f"Line {line} was taken as the header. Give --no-header if it is data."
                )
    if not has_header:
        return TableLayout(
            width, None, [(line, _fitted(first, width)), *body], numerals, tuple(notes)
        )
    if not body:
        raise ValueError("There is a header, but no data below it. Export the table again.")
    if not is_short and (len(first) < width or _extent(first) > width):
        raise ValueError(
            f"line {line}: the header has {counted(len(first), 'cell')}, but the rows below it "
            f"have {width:,}. Give each column one name."
        )
    return TableLayout(width, header, body, numerals, tuple(notes))


def _may_lack_corner(
    first: list[str], body: list[Row], numerals: Numerals, options: Options
) -> bool:
    """Whether a header that is one cell short is R's, rather than one that lost a name."""
    side = [cells[0] for _, cells in body]
    is_measured = all(numerals.is_number(cell) for cell in side) and not all(map(is_whole, side))
    return bool(options.row_names) or not (is_measured or (any(side) and not first[0]))


def _first_rows(filled: Iterable[Row]) -> list[Row]:
    rows: list[Row] = []
    cells = data_rows = 0
    for row in filled:
        rows.append(row)
        cells += len(row[1])
        data_rows += not row[1][0].startswith(_COMMENTS)
        if data_rows >= _MIN_ROWS and (cells > _ENOUGH_CELLS or data_rows >= _MAX_ROWS):
            break
        if len(rows) > _MAX_ROWS**2:
            break
    return rows


def _extent(cells: list[str]) -> int:
    return next((len(cells) - at for at, cell in enumerate(reversed(cells)) if cell), 0)


def _fitted(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _is_wordy(cells: list[str], numerals: Numerals) -> bool:
    return sum(map(numerals.is_text, cells)) > sum(map(numerals.is_number, cells))


def _without_preamble(
    rows: list[Row], width: int, numerals: Numerals
) -> tuple[list[Row], list[str]]:
    """The rows from the header on, without the comments and titles above it."""

    def is_comment(cells: list[str]) -> bool:
        is_data = len(cells) >= width and not any(map(numerals.is_text, cells[1:]))
        return cells[0].startswith(_COMMENTS) and not is_data

    def is_full_header(cells: list[str]) -> bool:
        return sum(map(bool, cells)) >= width - 1 and _is_wordy(cells[1:], numerals)

    start = next((at for at, (_, cells) in enumerate(rows) if not is_comment(cells)), len(rows) - 1)
    if start and not is_full_header(rows[start][1]):
        # NumPy, PLINK and QIIME write their headers as the last comment.
        line, (first, *others) = rows[start - 1]
        first = first.removeprefix("#").strip()
        cells = [first, *others] if first or len(others) < width else others
        if _extent(cells) == width:
            return [(line, cells), *rows[start:]], []
    rows = rows[start:]
    for at, (line, cells) in enumerate(rows):
        has_numbers = len(cells) >= width and sum(map(numerals.is_number, cells)) > 1
        if has_numbers or sum(map(bool, cells)) >= max(width - 1, 2):
            only_titles = width > 2 and all(sum(map(bool, row)) == 1 for _, row in rows[:at])
            if at and (only_titles or is_full_header(cells)):
                return rows[at:], [f"The text above line {line} was skipped as a title."]
            break
    return rows, []


def _numeric_columns(body: list[Row], numerals: Numerals) -> list[int]:
    columns = zip(*(cells for _, cells in body[:_MIN_ROWS]), strict=True)
    return [at for at, cells in enumerate(columns) if any(map(numerals.is_number, cells))]


def _is_worded(first: list[str], body: list[Row], numerals: Numerals) -> bool:
    """Whether words stand above the columns of numbers, or the corner is a heading for names."""
    numeric = _numeric_columns(body, numerals)
    if not numeric:
        return _is_wordy(first, numerals)
    if is_id_heading(first[0]) and not any(is_id_heading(cells[0]) for _, cells in body):
        return True
    return _is_wordy([first[at] for at in numeric], numerals)


def _is_numbered(first: list[str], body: list[Row], numerals: Numerals) -> bool:
    """Whether a first row of numbers labels the columns: positions, years, wavelengths or IDs."""
    if not body:
        return False
    side = [cells[0] for _, cells in body]
    has_names = all(side) and (_is_wordy(side, numerals) or are_identifiers(side))
    if has_names and not first[0] and all(first[1:]):
        return True
    skip = int(not numerals.is_number(first[0]))
    labels, below = first[skip:], body[0][1][skip:]
    fractions_below = 2 * sum(not is_whole(cell) for cell in below if cell) > len(below)
    if is_counter(labels) and is_no_chance(labels, fractions_below):
        return not is_counter(below)
    if is_ordered(below, numerals, 3) and is_ordered(body[-1][1][skip:], numerals, 3):
        return False
    are_years = has_names and are_identifiers(labels) and all(int(c) in _YEARS for c in labels)
    return is_ordered(labels, numerals, 3 if are_years else _ORDER_IS_NO_CHANCE)


def is_whole(cell: str) -> bool:
    return cell.removeprefix("-").removesuffix(".0").isdecimal()


def are_identifiers(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def is_counter(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def is_no_chance(counter: list[str], among_fractions: bool) -> bool:
    """Whether a run such as 0, 1, 2, 3 is too long to be data."""
    return len(counter) >= (3 if among_fractions else 5) - (counter[:1] == ["0"])


def is_ordered(cells: list[str], numerals: Numerals, least: int = _ORDER_IS_NO_CHANCE) -> bool:
    values = [numerals.value(cell) or 0.0 for cell in cells]
    rises, falls = (all(sign * (b - a) > 0 for a, b in pairwise(values)) for sign in (1, -1))
    return len(values) >= least and (rises or falls)
