"""What is known about samples beside the matrix: labels, targets and covariates."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TypeVar

import numpy as np

from cavity.files.dataset import Dataset, spelling, spellings, strings
from cavity.files.genotypes.pedigree import FAM, SAMPLE_FILES, without_plink_codes
from cavity.files.messages import counted, listed, quoted, within
from cavity.files.options import Options
from cavity.files.tables.cells import (
    MISSING,
    Numerals,
    is_id_heading,
    names_an_id,
    refuse_thousands_points,
)
from cavity.files.tables.layout import find_layout
from cavity.files.tables.rows import filled_rows, open_sheet
from cavity.files.text import existing, suffix
from cavity.numerics.types import Array

Column = TypeVar("Column")

_FILE_NAME = re.compile(r".+\.(csv|tsv|txt|xlsx|covar|cov|pheno|fam|psam|gz)(:.*)?", re.IGNORECASE)
_DISTINCT = 0.9


def split_source(source: str | os.PathLike[str]) -> tuple[Path | None, list[str]]:
    """The file and the columns that `FILE`, `FILE:COLUMN,COLUMN` or `COLUMN,COLUMN` names."""
    text = os.fspath(source)
    file, _, columns = text.rpartition(":")
    for name, chosen in ((text, []), (file, columns.split(","))):
        # Path's own tests raise on a name that is too long for a file.
        path = os.path.expanduser(name)  # noqa: PTH111
        if os.path.exists(path) and not os.path.isdir(path):  # noqa: PTH110, PTH112
            return existing(path), chosen
    if _FILE_NAME.fullmatch(text):
        raise ValueError(f"{text}: there is no such file.")
    return None, text.split(",")


def sample_columns(source: str | os.PathLike[str], dataset: Dataset) -> dict[str, Array]:
    """Columns with one value for each sample, from the data itself or from a table beside it.

    A table's cells come back as text, which is empty if a cell is missing or a sample unlisted.
    """
    path, names = split_source(source)
    known = dataset.sample_annotations if path is None else _read_columns(path, dataset)
    if not known:
        raise ValueError(
            f"{quoted(os.fspath(source))} is neither a file nor a column set apart from the "
            "features. Give a table of the samples, or in Python the values themselves."
        )
    by_case = {key.casefold(): key for key in known}
    if path is not None and suffix(path) in SAMPLE_FILES:
        by_case |= {str(at): key for at, key in enumerate(FAM, 1) if key in known}
    for name in names:
        if name not in known and name.casefold() not in by_case:
            what = "neither a file nor a column of the data" if path is None else f"not in {path}"
            raise ValueError(f"{quoted(name)} is {what}. The columns are: {listed(list(known))}.")
    keys = [name if name in known else by_case[name.casefold()] for name in names]
    return {key: known[key] for key in keys or known}


def sample_labels(source: str, dataset: Dataset) -> tuple[str, Array]:
    """The heading and the values of the first column that `source` stands for."""
    return next(iter(sample_columns(source, dataset).items()))


def positions_by_name(names: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    """Where each name stands, last first. An unknown name has no positions."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    for at in reversed(range(len(names))):
        places[names[at]].append(at)
    return places


def match_names(wanted: Sequence[Hashable], present: Sequence[Hashable]) -> Array:
    """The position of each wanted name among those present, or -1. Repeats match in order."""
    places = positions_by_name(present)
    return np.array([places[name].pop() if places[name] else -1 for name in wanted], np.intp)


def _read_columns(path: Path, dataset: Dataset) -> dict[str, Array]:
    """The columns of a table about the samples, matched by name, or else line by line."""
    with within(path):
        header, columns = _text_columns(path, Options(encoding=dataset.encoding))
        is_plink = suffix(path) in SAMPLE_FILES
        header = header or (FAM[: len(columns)] if is_plink and len(columns) <= len(FAM) else None)
        columns = _with_joined_ids(columns, header, dataset)
        key = _key_column(columns, header, dataset)
        if key is None:
            columns, header = _line_by_line(columns, header, dataset)
            index, used = np.arange(dataset.shape[0]), list(range(len(columns)))
        else:
            assert dataset.sample_names is not None
            names = spellings(dataset.sample_names)
            if header is not None and header[key] in set(names):
                columns, header = [[h, *c] for h, c in zip(header, columns, strict=True)], None
            elif is_id_heading(columns[key][0]) and columns[key][0] not in set(names):
                columns, header = [c[1:] for c in columns], [c[0] for c in columns]
            index = _rows_of_samples(columns, key, dataset)
            used = _beside(key, header, len(columns))
        if not used:
            raise ValueError("It lists the samples, but has no other column.")
    headings = header or [str(at + 1) for at in range(len(columns))]
    # The last cell, which is empty, serves the samples that are not listed.
    cells = (strings([*("" if c in MISSING else c for c in columns[at]), ""]) for at in used)
    found = by_heading(
        (headings[at] or str(at + 1), column[index]) for at, column in zip(used, cells, strict=True)
    )
    return without_plink_codes(found) if is_plink else found


def _beside(key: int | None, header: list[str] | None, width: int) -> list[int]:
    """The columns of values. What stands before the names is a family ID or a row number."""
    is_prefix = key == 1 and (not header or not header[0] or is_id_heading(header[0]))
    return [at for at in range(int(is_prefix), width) if at != key]


def by_heading(columns: Iterable[tuple[str, Column]]) -> dict[str, Column]:
    """All the columns. A heading that repeats gets a number, so that none replaces another."""
    found: dict[str, Column] = {}
    for heading, column in columns:
        choices = chain([heading], (f"{heading} ({number})" for number in count(2)))
        found[next(choice for choice in choices if choice not in found)] = column
    return found


def _refuse_thousands(columns: list[list[str]]) -> None:
    value, dotted = Numerals().value, [column for column in columns if "." in "".join(column)]
    if dotted:
        numbers = np.array([list(map(value, column)) for column in dotted], float).T
        refuse_thousands_points(numbers, "add 0.0001 to one of them")


def _text_columns(path: Path, options: Options) -> tuple[list[str] | None, list[list[str]]]:
    sheet = open_sheet(path, options)
    rows = list(filled_rows(sheet))
    if getattr(sheet, "delimiter", "") == " " and _is_one_column([cells for _, cells in rows]):
        _refuse_thousands(columns := [[" ".join(cells) for _, cells in rows]])
        return None, columns
    layout = find_layout(sheet, options)
    rows = [row for row in rows if row[0] >= layout.body[0][0]]
    for line, cells in rows:
        if len(cells) < layout.width or any(cells[layout.width :]):
            raise ValueError(
                f"line {line:,} has {counted(len(cells), 'cell')}, but the table has "
                f"{counted(layout.width, 'column')}. Write NA for a missing value."
            )
    with_point = layout.numerals.with_point
    columns = [[with_point(spelling(cells[at])) for _, cells in rows] for at in range(layout.width)]
    if layout.numerals.is_assumed:
        _refuse_thousands(columns)
    return layout.header, columns


def _is_one_column(rows: list[list[str]]) -> bool:
    """Whether the spaces lie within labels: the words form no column of names or of numbers."""
    if not rows or any(len(words) == 1 and not words[0].startswith("#") for words in rows):
        return bool(rows)
    # In a pedigree, neither FID nor IID tells the samples apart, but the pair does.
    pairs = [(words[0], words[1]) for words in rows if len(words) > 1]
    leading = [*zip(*pairs, strict=True), [tuple(words[:2]) for words in rows if len(words) > 2]]
    has_names = any(2 * len(set(column)) > len(column) + 1 for column in leading)
    return not has_names and Numerals().is_text(rows[-1][0])


def _with_joined_ids(
    columns: list[list[str]], header: list[str] | None, dataset: Dataset
) -> list[list[str]]:
    """PLINK names the samples of a VCF as FID_IID, and its tables keep the two apart."""
    if dataset.sample_names is None or len(columns) < 3:
        return columns
    headings, names = _plink_headings(columns, header), set(spellings(dataset.sample_names))
    family, own = map(headings.index, FAM[:2]) if set(FAM[:2]) <= set(headings) else (0, 1)
    joined = list(map("_".join, zip(columns[family], columns[own], strict=True)))
    best = max([columns[family], columns[own], joined], key=lambda c: len(names.intersection(c)))
    return [*columns[:own], joined, *columns[own + 1 :]] if best is joined else columns


def _plink_headings(columns: list[list[str]], header: list[str] | None) -> list[str]:
    return [cell.lstrip("#").upper() for cell in header or [column[0] for column in columns]]


def _key_column(columns: list[list[str]], header: list[str] | None, dataset: Dataset) -> int | None:
    if dataset.sample_names is None or len(columns) == 1:
        return None
    names = set(spellings(dataset.sample_names))
    matches = [len(names.intersection(column)) for column in columns]
    # Batch numbers match a few samples of a matrix whose rows are named 0, 1, 2, ...
    keys = [
        at
        for at, column in enumerate(columns)
        if matches[at] and (2 * len(set(column)) > len(column) or 2 * matches[at] > len(names))
    ]
    if not keys:
        return None
    iid = header.index("IID") if header and "IID" in header else None
    return max(keys, key=lambda at: (at == iid, matches[at], at == 1))


def _rows_of_samples(columns: list[list[str]], key: int, dataset: Dataset) -> Array:
    assert dataset.sample_names is not None
    names, listed_names = spellings(dataset.sample_names), columns[key]
    if key == 1 and dataset.families is not None and len(set(listed_names)) < len(listed_names):
        index = match_names(
            list(zip(dataset.families.tolist(), names, strict=True)),
            list(zip(columns[0], listed_names, strict=True)),
        )
        if (index >= 0).any():
            return index
    index = match_names(names, listed_names)
    first = dict(zip(names[::-1], index[::-1].tolist(), strict=True))
    used = set(index.tolist())
    for row, name in enumerate(listed_names):
        if name in first and row not in used and any(c[row] != c[first[name]] for c in columns):
            raise ValueError(f"{quoted(name)} is listed twice, with different values. Keep one.")
    # A name that the matrix repeats and the table gives once describes each repeat.
    return np.where(index < 0, [first[name] for name in names], index)


def _own_names(columns: list[list[str]], header: list[str] | None) -> int | None:
    """The column in which a table names its rows, if it has one."""
    if len(columns) == 1:
        return None
    if "IID" in (headings := _plink_headings(columns, header)):
        return headings.index("IID")
    for at, column in enumerate(columns):
        is_text = all(map(Numerals().is_text, column))
        if header is None:
            is_name = is_text and (at == 0 or at == 1 < len(columns) - 1)
        elif at == 0:
            is_name = is_text or not header[0] or is_id_heading(header[0])
        else:
            is_name = names_an_id(header[at])
        # A few barcodes come twice in a table of several runs.
        if is_name and len(set(column)) > _DISTINCT * len(column):
            return at
    return None


def _line_by_line(
    columns: list[list[str]], header: list[str] | None, dataset: Dataset
) -> tuple[list[list[str]], list[str] | None]:
    n, first, key = dataset.shape[0], columns[0], _own_names(columns, header)
    if key is not None and dataset.sample_names is not None:
        raise ValueError(
            f"None of its names ({listed(columns[key])}) is in the data, which has "
            f"{listed(dataset.sample_names)}. Use the same names."
        )
    if header is not None and len(first) == n - 1 and all(map(Numerals().is_text, first)):
        columns, header = [[h, *c] for h, c in zip(header, columns, strict=True)], None
    elif header is None and len(first) == n + 1:
        columns, header = [c[1:] for c in columns], [c[0] for c in columns]
    if len(columns[0]) != n:
        raise ValueError(
            f"It has {counted(len(first), 'row')} for {counted(n, 'sample')}, and no names to "
            "match them by. Give one line for each sample, in order."
        )
    used = _beside(key, header, len(columns))
    return [columns[at] for at in used], header and [header[at] for at in used]
