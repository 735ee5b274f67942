"""Tables with one sample a line: which columns are names, notes and features."""

import re
from dataclasses import replace

import numpy as np

from cavity.files.assembly import Axis, assemble, refuse_empty
from cavity.files.categories import are_levels, categories_note
from cavity.files.dataset import Dataset, strings
from cavity.files.messages import counted, listed, quoted
from cavity.files.options import Options
from cavity.files.tables.body import BadCellError, Body, read_body
from cavity.files.tables.cells import (
    describes_features,
    is_dressed_number,
    names_an_id,
    not_a_number,
)
from cavity.files.tables.coded import Coded
from cavity.files.tables.exports import find_export, with_alleles
from cavity.files.tables.layout import TableLayout
from cavity.files.tables.odd_lines import refuse_odd_rows, refuse_odd_samples
from cavity.files.tables.row_names import is_measured, key_columns, name_column
from cavity.files.tables.rows import Sheet
from cavity.numerics.types import Array

_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
_UNASSIGNED_READS = re.compile(
    "__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    "|N_(unmapped|multimapping|noFeature|ambiguous)|!series_matrix_table_end"
)
_ROWS_AT_THE_ENDS = 5
_UNTURNED = (
    "The headings suggest features in rows, but rows were taken as samples. See --transpose."
)


def read_wide(sheet: Sheet, layout: TableLayout, options: Options) -> Dataset:
    asked = [name for name in options.apart if name not in ("none", *layout.facts)]
    apart, trusts_all = set(map(layout.find, asked)), "none" in options.apart
    export, described = find_export(layout) or (None, set[int]())
    if export:
        keys, notes = [export.names], list[str]()
        apart |= described - set(keys)
        if options.transpose is None and export.has_features_in_rows:
            options = replace(options, transpose=export.is_certain)
            notes += [] if options.transpose else [_UNTURNED]
    else:
        keys, notes = key_columns(layout, apart, options.row_names)
        if trusts_all:
            keys = keys[:1] + [at for at in keys[1:] if layout.heading(at).upper() == "IID"]
    free = sorted(set(range(layout.width)).difference(apart, keys))
    start = layout.width if trusts_all else int(options.row_names is False)
    is_turned = bool(options.transpose or (export and export.has_features_in_rows))
    labels = [at for at in free if at >= start and _labels(layout, at, is_turned)]
    words = [at for at in free if _worded(layout, at)]
    worded = sorted(set(words).difference(labels))
    names = name_column(layout, sorted({*keys, *words}), labels)
    if export or options.row_names is not None:
        names = keys[0] if keys and options.row_names is not False else None
    body, late = _read(sheet, layout, {*apart, *keys, *labels, *worded})
    coded = {at: Coded.of(cells) for at, cells in body.texts.items()}
    for at in (worded := sorted(worded + late)):
        if not at == names == 0:
            _refuse_numbers(layout, coded[at], at)
    texts = {at: column.text() for at, column in coded.items()}
    has_levels = layout.header is not None and not options.transpose and not export
    levels = [at for at in worded if has_levels and layout.heading(at) and _are_levels(texts[at])]
    names = name_column(layout, [], labels) if names in levels else names
    categories = tuple(map(layout.heading, levels))
    notes += [categories_note(categories)] if categories else []
    unused = sorted({*keys, *labels, *worded} - {names, *levels})
    if aside := [layout.heading(at) or at + 1 for at in unused]:
        notes.append(f"Columns of text or identifiers were set aside: {listed(aside)}.")
    if layout.height not in (None, len(body.numbers)):
        raise ValueError(
            f"It has {counted(len(body.numbers), 'row')} of data, but its first lines state "
            f"{layout.height:,}. It is cut short, or rows were changed: correct that number."
        )

    values, numeric = _without_margins(layout, body)
    if not numeric:
        raise ValueError(
            f"No column holds numbers: line {layout.body[0][0]} starts with "
            f"{quoted(layout.body[0][1][0])}. If its cells were not told apart, give --delimiter, "
            "or look for a quotation mark that is never closed."
        )
    _refuse_shifted_header(layout, names, numeric)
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
    if options.header is None and len(values) and not layout.described:
        refuse_odd_rows(layout, values, numeric, rows.names)
    facts = {key: strings(cells)[numeric] for key, cells in layout.facts.items()}
    columns = Axis(strings(layout.header[at] for at in numeric) if layout.header else None, facts)
    if not options.allow_empty:
        refuse_empty(values, rows, columns)
    is_declared = layout.described or (export and (export.values or export.kind == "genotypes"))
    if is_turned and not (trusts_all or is_declared):
        refuse_odd_samples(values, columns.names)
    dataset = assemble(values, rows, columns, options, export.kind if export else "values")
    if export and export.has_features_in_rows == bool(options.transpose):
        dataset = with_alleles(dataset, export)
    return replace(dataset, categories=categories).noting(*layout.notes, *notes)


def _read(sheet: Sheet, layout: TableLayout, text: set[int]) -> tuple[Body, list[int]]:
    """The body, and the columns that start empty and hold text further down."""
    try:
        return read_body(sheet, layout, sorted(text)), []
    except BadCellError as error:
        numerals, others = layout.numerals, set(range(layout.width)) - text
        blank = [at for at in others if all(map(numerals.is_missing, layout.column(at)))]
        if error.column not in blank:
            raise
        texts = read_body(sheet, layout, blank, set(range(layout.width)).difference(blank)).texts
        cells = {at: Coded.of(texts[at]).levels for at in blank}
        late = [at for at in blank if any(map(numerals.is_text, cells[at]))]
        # Numbers with units or another decimal mark are a fault, and not text to set aside.
        late = [at for at in late if not any(map(is_dressed_number, cells[at]))]
        if error.column not in late:
            raise
    return read_body(sheet, layout, sorted(text.union(late))), late


def _labels(layout: TableLayout, at: int, has_features_in_rows: bool) -> bool:
    """Whether its heading says that a column is no feature, although it may hold numbers."""
    heading = layout.heading(at)
    if has_features_in_rows and describes_features(heading):
        return True
    return names_an_id(heading) and not is_measured(layout, at)


def _are_levels(cells: Array) -> bool:
    return are_levels(cells[:-1] if _TOTAL.fullmatch(cells[-1]) else cells)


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
