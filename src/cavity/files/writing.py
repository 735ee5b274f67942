"""Writing results: whole or not at all, and with users' text kept as text."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from fractions import Fraction
from pathlib import Path
from typing import TextIO

import numpy as np

from cavity.files.folders import nearest_folder as nearest_folder
from cavity.files.folders import output_folder as output_folder
from cavity.numerics.types import Array

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n")
_NEEDS_CARE = re.compile(r'[,"\r\n]|^[-=+@\t]')
# Looking for these in a whole column is far faster than looking at each cell.
_SIGNS_OF_CARE = (*',"\r\n', *("\0" + start for start in _FORMULA_STARTS))
_CELLS_AT_ONCE = 1 << 18


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that replaces `path` if the block succeeds. It has the same suffix."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise ValueError(f"{path} cannot be written, because its folder does not exist.")
    scratch = target.with_name(f".cavity-{os.urandom(6).hex()}{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(target)
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def text_file(path: Path) -> Iterator[TextIO]:
    """A file to write, in UTF-8 and with the same line ends everywhere."""
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        # A failed write, as on a full disk, does not say which file it was.
        error.filename = error.filename or str(path)
        raise


def write_csv(path: Path, header: Sequence[str], columns: Sequence[Array]) -> None:
    """Write arrays side by side, one line for each row. A matrix gives several columns.

    Numbers get nine figures, and NaN is an empty cell.
    """
    parts = [np.atleast_2d(np.asarray(part).T).T for part in columns]
    step = max(1, _CELLS_AT_ONCE // sum(part.shape[1] for part in parts))
    with text_file(path) as file:
        file.write(",".join(map(_text_cell, header)) + "\n")
        for start in range(0, len(parts[0]), step):
            cells = [each for part in parts for each in _cells(part[start : start + step])]
            lines = map(",".join, zip(*cells, strict=True))
            file.write("\n".join([line or '""' for line in lines]) + "\n")


def _cells(block: Array) -> list[list[str]]:
    """The text of each column. Floats come as one, with their commas."""
    if block.dtype.kind == "f" and block.size:
        from cavity.files.numerals import number_lines

        return [number_lines(block, 9, ",")]
    columns = block.T.tolist()
    if block.dtype.kind in "TU":
        return [texts if _are_plain(texts) else [*map(_text_cell, texts)] for texts in columns]
    return [[_text_cell(v) if isinstance(v, str) else str(v) for v in each] for each in columns]


def _are_plain(texts: list[str]) -> bool:
    whole = "\0" + "\0".join(texts)
    return not any(each in whole for each in _SIGNS_OF_CARE)


def _text_cell(name: str) -> str:
    """Quoted where CSV needs it, and after an apostrophe if a spreadsheet would run it."""
    if not _NEEDS_CARE.search(name):
        return name
    name = name.replace("\r", "\n")
    is_number = name[0] in "+-" and name[1:].replace(".", "", 1).isdecimal()
    name = "'" + name if name.startswith(_FORMULA_STARTS) and not is_number else name
    return '"' + name.replace('"', '""') + '"' if set(name) & set(',"\n') else name


def json_text(result: object) -> str:
    """Strict JSON for dicts, sequences, dataclasses and NumPy values. NaN and infinity are null."""
    return json.dumps(_plain(result), indent=2, allow_nan=False)


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Path | Fraction):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
