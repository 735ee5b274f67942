"""Finding a file, and reading its text, which may be compressed."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

MAX_LINE = 1 << 28
_CHARACTERS_AT_ONCE = 1 << 14

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def suffix(path: Path) -> str:
    """The suffix that gives the format, in lower case: `.csv` for `data.CSV.gz`."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def opener(path: Path) -> Callable[..., Any]:
    return _OPENERS[path.suffix.lower()] if is_compressed(path) else open


def existing(path: str | os.PathLike[str]) -> Path:
    """The file that a user named. Readers look at a file twice, so it cannot be a pipe."""
    file = Path(path).expanduser()
    if file.is_file():
        return file
    if file.is_dir():
        raise ValueError(f"{file} is a folder. Give the name of a file.")
    if file.exists():
        raise ValueError(f"{file} is a pipe or a device. Save its content in a file.")
    raise ValueError(f"{file}: there is no such file or folder.")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, read_blocks(path, encoding)))


def read_blocks(
    path: Path, encoding: str | None = None, characters: int = _CHARACTERS_AT_ONCE
) -> Iterator[str]:
    """Whole lines, many at a time: a step of Python for each would take longer than parsing."""
    name, done = encoding or "utf-8", 0
    try:
        with opener(path)(path, "rt", encoding=encoding or "utf-8-sig") as file:
            while text := file.read(characters):
                done += text.count("\n")
                if len(rest := file.readline(MAX_LINE)) >= MAX_LINE:
                    raise ValueError(
                        f"Line {done + 1:,} is over the limit of {MAX_LINE:,} characters. "
                        "Save the matrix in a binary format, such as .npy."
                    )
                done += bool(rest)
                yield text + rest
    except LookupError as error:
        raise ValueError(f"{name!r} is not an encoding. Try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise ValueError(
            f"This is not {name} text. Save it as UTF-8, or name its encoding: "
            "--encoding cp1252 or --encoding utf-16 fit most files from Windows."
        ) from error
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        # gzip and bzip2 report damage as an OSError without a number.
        if getattr(error, "errno", None):
            raise
        raise ValueError(
            f"The compressed file is damaged or cut short after line {done:,} ({error}). "
            "Copy or export it again."
        ) from error
