"""Tables with one sample a line: which columns are names, notes and features."""

import re

import numpy as np

from cavity.files.assembly import Axis, assemble, refuse_empty
from cavity.files.dataset import Dataset, strings
from cavity.files.messages import listed, quoted
from cavity.files.options import Options
from cavity.files.tables.body import Body, read_body
from cavity.files.tables.cells import is_dressed_number, not_a_number
from cavity.files.tables.coded import Coded
from cavity.files.tables.exports import find_export
from cavity.files.tables.headers import refuse_further_header
from cavity.files.tables.layout import TableLayout
from cavity.files.tables.row_names import key_columns, name_column
from cavity.files.tables.rows import Sheet
from cavity.numerics.types import Array

_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
_UNASSIGNED_READS = re.compile(
    "__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    "|N_(unmapped|multimapping|noFeature|ambiguous)"
)
_ROWS_AT_THE_ENDS = 5


def read_wide(sheet: Sheet, layout: TableLayout, options: Options) -> Dataset:
    apart = {layout.find(name) for name in options.apart}
    if export := find_export(layout.header):
        keys, notes = [export.names], list[str]()
        apart |= set(range(len(export.opening))) - set(keys)
        if export.has_features_in_rows and not options.transpose:
            notes.append(
                f"{export.program} has features in rows, but rows were taken as samples. "
                "See --transpose."
            )
    else:
        keys, notes = key_columns(layout, apart, options.row_names)
    worded = [at for at in range(layout.width) if at not in {*apart, *keys} and _worded(layout, at)]
    names = name_column(layout, keys + worded) if options.row_names is None else None
    names = keys[0] if options.row_names else names
    body = read_body(sheet, layout, sorted({*apart, *keys, *worded}))
    coded = {at: Coded.of(cells) for at, cells in body.texts.items()}
    for at in worded:
        if not at == names == 0:
            _refuse_numbers(layout, coded[at], at)
    if aside := [layout.heading(at) or at + 1 for at in keys + worded if at != names]:
        notes.append(f"Columns of text were set aside: {listed(aside)}.")

    values, numeric = _without_margins(layout, body)
    if not numeric:
        raise ValueError(
            f"No column holds numbers: line {layout.body[0][0]} starts with "
            f"{quoted(layout.body[0][1][0])}. If its cells were not told apart, give --delimiter, "
            "or look for a quotation mark that is never closed."
        )
    _refuse_shifted_header(layout, names, numeric)
    texts = {at: column.text() for at, column in coded.items()}
    if body.empty_rows and names is None:
        # Rows without names are known by their places, so none may be skipped.
        places = list(body.empty_rows.values())
        values = np.insert(values, places, np.nan, axis=0)
        texts = {at: np.insert(text, places, "") for at, text in texts.items()}
    elif body.empty_rows:
        notes.append(f"Empty rows were skipped, on these lines: {listed(list(body.empty_rows))}.")
    if layout.numerals.decimal == ",":
        texts |= {at: strings(map(layout.numerals.with_point, texts[at].tolist())) for at in apart}
    annotations = {layout.heading(at) or str(at + 1): text for at, text in texts.items()}
    rows = Axis(None if names is None else texts[names], annotations)
    if rows.names is not None and _TOTAL.fullmatch(rows.names[-1]):
        notes.append(f"The last row, {quoted(rows.names[-1])}, was left out as a row of totals.")
        values, rows = values[:-1], rows.select(slice(-1))
    if rows.names is not None and (tallies := _tallies(rows.names)):
        notes.append(f"Rows of unassigned reads were left out: {listed(rows.names[tallies])}.")
        kept = np.delete(np.arange(len(values)), tallies)
        values, rows = values[kept], rows.select(kept)
    if options.header is None and len(values):
        refuse_further_header(layout, values, numeric, rows.names)
    columns = Axis(strings(layout.header[at] for at in numeric) if layout.header else None)
    if not options.allow_empty:
        refuse_empty(values, rows, columns)
    dataset = assemble(values, rows, columns, options, export.kind if export else "values")
    return dataset.noting(*layout.notes, *notes)


def _worded(layout: TableLayout, at: int) -> bool:
    """Whether the first rows of a column hold words rather than numbers."""
    words = 0
    for _, cells in layout.body:
        value = layout.numerals.value(cells[at])
        if value is None and not is_dressed_number(cells[at]):
            words += 1
        elif value == value:
            words -= 1
        if words < -2 and at > 0:
            break
    return words > 0


def _tallies(names: Array) -> list[int]:
    """The rows in which STAR (at the top) and HTSeq (at the foot) count reads of no gene."""
    places = range(len(names))
    ends = sorted({*places[:_ROWS_AT_THE_ENDS], *places[-_ROWS_AT_THE_ENDS:]})
    return [at for at in ends if _UNASSIGNED_READS.fullmatch(names[at])]


def _refuse_numbers(layout: TableLayout, coded: Coded, at: int) -> None:
    """A column that mixes words and numbers is a feature with bad cells, and is not set aside."""
    numerals = layout.numerals
    if not any(map(numerals.is_number, coded.levels)):
        return
    code = next(code for code, level in enumerate(coded.levels) if numerals.is_text(level))
    row = int(np.argmax(coded.codes == code)) + 1
    raise ValueError(f"row {row:,}, {layout.describe(at)}: {not_a_number(coded.levels[code])}")


def _without_margins(layout: TableLayout, body: Body) -> tuple[Array, list[int]]:
    """The numbers without the blank columns that spreadsheets leave beside a table."""
    blank = [
        index
        for index, at in enumerate(body.numeric)
        if not layout.heading(at)
        and (layout.header is not None or at == index == 0)
        and not any(layout.column(at))
        and np.isnan(body.numbers[:, index]).all()
    ]
    numeric = [at for index, at in enumerate(body.numeric) if index not in blank]
    return np.delete(body.numbers, blank, axis=1) if blank else body.numbers, numeric


def _refuse_shifted_header(layout: TableLayout, names: int | None, numeric: list[int]) -> None:
    if layout.header and names == 0 and layout.heading(0) and not layout.heading(numeric[-1]):
        raise ValueError(
            f"The last column has no name, so the header may lie one cell too far left, with "
            f"{quoted(layout.heading(0))} above the names of the rows. Move it, or name the column."
        )
