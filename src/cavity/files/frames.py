"""pandas DataFrames."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.files.assembly import Axis, labelled
from cavity.files.categories import are_levels, categories_note
from cavity.files.dataset import FRAME_INDEX, Dataset, strings
from cavity.files.messages import listed, quoted
from cavity.files.tables.cells import Numerals, is_id_heading, names_an_id
from cavity.numerics.types import Array


def column_values(column: Any) -> Array:
    """A Series as numbers with NaN, as truth values, or as text that is empty where missing.

    The text of a categorical Series is in an array of objects: it stays text if it spells numbers.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return np.asarray(column)
    if column.dtype.kind in "biuf":
        return np.asarray(column.to_numpy(dtype=float, na_value=np.nan))
    text = strings(column.astype(object).where(column.notna(), ""))
    return text.astype(object) if column.dtype.name == "category" else text


def frame_axis(frame: Any) -> Axis:
    """The index of a table as names, and its columns as annotations."""
    return Axis(strings(frame.index), {str(key): column_values(c) for key, c in frame.items()})


def frame_numbers(frame: Any) -> Any:
    dtypes = set(frame.dtypes)
    if dtypes and all(type(d).__name__ == "SparseDtype" and d.fill_value == 0 for d in dtypes):
        return frame.sparse.to_coo()
    if len(dtypes) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
        return frame.to_numpy()
    if all(dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(dtype=float, na_value=np.nan)
    values, value = np.empty(frame.shape, order="F"), Numerals().value
    for at, (heading, column) in enumerate(frame.items()):
        cells = column_values(column)
        numbers = cells if cells.dtype.kind in "biuf" else list(map(value, cells.tolist()))
        if isinstance(numbers, list) and None in numbers:
            row = numbers.index(None)
            name = row + 1 if frame.index.dtype.kind in "iu" else frame.index[row]
            raise ValueError(
                f"row {quoted(name)}, column {quoted(heading)}: {quoted(cells[row])} "
                "is not a number. Use NaN for a missing value, and keep names in the index: "
                "frame.set_index(...) or frame.select_dtypes('number')."
            )
        values[:, at] = numbers
    return values


@dataclass(frozen=True)
class Split:
    """A DataFrame's features, and what its index and other columns say of the rows."""

    features: Any
    rows: Axis
    categories: tuple[str, ...]
    notes: tuple[str, ...]


def has_own_index(frame: Any) -> bool:
    """Whether the index is the user's, rather than the 0, 1, 2, ... that pandas gives."""
    index = frame.index
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return not is_default or index.name is not None


def split_frame(
    frame: Any, is_file: bool = False, apart: Collection[str] = (), row_names: bool | None = None
) -> Split:
    """Set apart identifiers and categories, and in a file any other text too."""
    keys, categories, text, aside = [], [], [], []
    for at, (label, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
        heading, is_number = str(label), dtype.kind in "biuf"
        if heading in apart:
            aside.append(at)
        elif at == 0 and (row_names or (row_names is False and is_number)):
            keys += [at] if row_names else []
        elif is_number and "none" in apart and (at or has_own_index(frame)):
            continue
        elif dtype.kind not in "bf" and _identifies(frame, at, heading):
            keys.append(at)
        elif is_number or (dtype.name != "category" and _holds_numbers(frame.iloc[:, at])):
            continue
        elif dtype.name == "category" or are_levels(column_values(frame.iloc[:, at])):
            categories.append(at)
        elif is_file:
            text.append(at)
    if len(categories) + len(keys) + len(aside) == frame.shape[1]:
        # Genotypes and ratings are often typed as categories throughout.
        categories = [at for at in categories if not _holds_numbers(frame.iloc[:, at])]
    others = sorted(keys + categories + text + aside)
    names = strings(frame.index) if has_own_index(frame) or not is_file else None
    if not others:
        return Split(frame, Axis(names), (), ())
    headings = {at: str(frame.columns[at]) for at in others}
    annotations = dict(frame_axis(frame.iloc[:, others]).annotations)
    # Whole numbers in an index without a name are what filtering or sorting leaves of 0, 1, 2, ...
    is_vestige = frame.index.dtype.kind in "iu" and frame.index.name is None
    choices = keys if has_own_index(frame) else keys + text
    distinct = [at for at in choices if at == 0 or frame.iloc[:, at].is_unique]
    named = distinct[:1] if row_names or (is_vestige and row_names is None) else []
    if named:
        annotations |= {} if is_file else {FRAME_INDEX: strings(frame.index)}
        names = strings(frame.iloc[:, named[0]])
    levels = tuple(headings[at] for at in categories)
    notes = [categories_note(levels)] if levels else []
    if unused := [headings[at] for at in keys + text if at not in named]:
        notes.append(f"Columns of text or identifiers were set aside: {listed(unused)}.")
    features = frame.iloc[:, np.delete(np.arange(frame.shape[1]), others)]
    return Split(features, Axis(names, annotations), levels, tuple(notes))


def _identifies(frame: Any, at: int, heading: str) -> bool:
    if not is_id_heading(heading):
        return False
    column = frame.iloc[:, at]
    return not at or names_an_id(heading) or (column.dtype.kind == "O" and column.is_unique)


def _holds_numbers(column: Any) -> bool:
    """Whether a column of strings or decimals is a feature, perhaps with some bad cells."""
    values = list(map(Numerals().value, column_values(column.dropna().iloc[:100]).tolist()))
    return 2 * values.count(None) < len(values) or not values


def from_frame(frame: Any) -> Dataset:
    split = split_frame(frame)
    columns = Axis(strings(split.features.columns))
    dataset = labelled(frame_numbers(split.features), split.rows, columns)
    return replace(dataset, categories=split.categories, notes=split.notes)
