"""Parquet files, wide or long."""

from pathlib import Path
from typing import Any

import numpy as np

from cavity.files.assembly import Axis, assemble, refuse_empty
from cavity.files.dataset import Dataset, strings
from cavity.files.extras import require
from cavity.files.frames import column_values, frame_axis, frame_numbers
from cavity.files.messages import expecting, listed, quoted
from cavity.files.options import Options
from cavity.files.sizes import check_bytes
from cavity.files.tables.cells import Numerals, is_id_heading
from cavity.files.tables.coded import Coded
from cavity.files.tables.long import MAX_COLUMNS, from_entries, may_be_long, value_columns


def read_parquet(path: Path, options: Options) -> Dataset:
    parquet = require("pyarrow.parquet", "tables")
    require("pandas", "tables")
    with expecting("a Parquet file"):
        file = parquet.ParquetFile(path)
    shape = file.metadata.num_rows, file.metadata.num_columns
    check_bytes(2 * 8 * shape[0] * shape[1], f"A table of {shape[0]:,} × {shape[1]:,}")
    with expecting("a Parquet file"), file:
        frame = file.read(use_pandas_metadata=True).to_pandas()
    frame.columns = list(map(str, frame.columns))
    for name in (*options.apart, *(options.long or ())):
        if name not in frame:
            raise ValueError(f"There is no column {quoted(name)}. It has {listed(frame.columns)}.")
    return (may_be_long(options) and _long(frame, options)) or _wide(frame, options)


def _long(frame: Any, options: Options) -> Dataset | None:
    if options.long is not None:
        headings = list(options.long)
    else:
        if frame.shape[1] > MAX_COLUMNS or any(d.kind == "f" for d in frame.dtypes.iloc[:2]):
            return None
        numeric = [name for name in frame.columns[2:] if frame[name].dtype.kind in "iuf"]
        headings = [*frame.columns[:2], *(numeric[at] for at in value_columns(numeric))]
        if len(headings) < 3:
            return None
    keys = []
    for heading in headings[:2]:
        codes, levels = frame[heading].factorize()
        absent = [""] if (codes < 0).any() else []
        keys.append(Coded(np.where(codes < 0, len(levels), codes), [*map(str, levels), *absent]))
    values = frame_numbers(frame[[headings[2]]])[:, 0].astype(float)
    return from_entries((keys[0], keys[1]), values, headings, options)


def _wide(frame: Any, options: Options) -> Dataset:
    text = [
        name
        for at, (name, dtype) in enumerate(frame.dtypes.items())
        if name not in options.apart
        and (
            (dtype.kind not in "biuf" and not _holds_numbers(frame[name]))
            or (at == 0 and dtype.kind != "f" and is_id_heading(name) and options.row_names is None)
            or (at == 0 and options.row_names)
        )
    ]
    rows = frame_axis(frame[[*text, *options.apart]])
    if type(frame.index).__name__ == "RangeIndex" or options.row_names:
        named = text and options.row_names is not False
        rows = Axis(strings(frame[text.pop(0)]) if named else None, rows.annotations)
    features = frame.drop(columns=list(rows.annotations))
    values, columns = frame_numbers(features), Axis(strings(features.columns))
    if values.dtype.kind == "f" and not options.allow_empty:
        refuse_empty(values, rows, columns)
    dataset = assemble(values, rows, columns, options)
    return dataset.noting(f"Columns of text were set aside: {listed(text)}.") if text else dataset


def _holds_numbers(column: Any) -> bool:
    """Whether a column of strings or decimals is a feature, perhaps with some bad cells."""
    cells = column_values(column.iloc[:100]).tolist()
    numerals = Numerals()
    return not is_id_heading(column.name) and 2 * sum(map(numerals.is_number, cells)) > len(cells)
