"""Saying where in a file a fault lies."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

_MAX_LISTED = 5
_MAX_QUOTE = 40


@contextmanager
def within(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name before the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith(str(path)):
            raise
        raise ValueError(f"{path}: {error}") from error


@contextmanager
def expecting(what: str, but: type[Exception] = MemoryError) -> Iterator[None]:
    """Report the failure of another library's reader, whatever it raises, as a fault of a file.

    An error of the type `but` passes as it is.
    """
    try:
        yield
    except (but, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise ValueError(
            f"This is not {what}, or it is damaged or cut short ({cause}). Copy or export it again."
        ) from error


def quoted(text: object) -> str:
    if isinstance(text, Integral):
        return f"{text:,}"
    whole = str(text)
    return repr(whole if len(whole) <= _MAX_QUOTE else whole[:_MAX_QUOTE] + "…")


def listed(names: Sequence[Any] | Any) -> str:
    """The first few of `names`, and how many more there are."""
    shown = ", ".join(map(quoted, names[:_MAX_LISTED])) or "none"
    return shown + (f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
