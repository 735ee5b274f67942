"""The limits on input, checked from a file's header before its content takes memory."""

import os

from cavity.numerics import checks

MAX_ON_AN_AXIS = 100_000_000
LIMIT_VARIABLE = "CAVITY_MAX_GB"
_SMALLER_MATRIX = "Use a part of the data, or a format that is read from disk (.bed, .npy)"

_SHARE_OF_MEMORY = 0.8
# A name, a few statistics and a few components for each sample and feature.
_BYTES_FOR_EACH_NAME = 200


def memory_limit() -> float:
    """The most bytes that a reader may hold: `CAVITY_MAX_GB`, or four fifths of the memory."""
    if asked := os.environ.get(LIMIT_VARIABLE):
        if not asked.replace(".", "", 1).isdecimal():
            raise ValueError(f"{LIMIT_VARIABLE} is {asked!r}, but must be a number of gigabytes.")
        return float(asked) * 1e9
    return _SHARE_OF_MEMORY * checks.memory_limit()


def check_bytes(needed: float, what: str, way_out: str = "Use a part of the data") -> None:
    """Refuse to hold `needed` bytes if they are over the limit. `what` starts the message."""
    limit = memory_limit()
    if needed > limit:
        raise ValueError(
            f"{what} needs {needed / 1e9:,.3g} GB of memory, and the limit is {limit / 1e9:,.3g} "
            f"GB. {way_out}, or set {LIMIT_VARIABLE} to a higher limit."
        )


def check_size(shape: tuple[int, ...], held_bytes: float) -> None:
    """Refuse a matrix that is too large. `held_bytes` is what its entries would take in memory."""
    if len(shape) != 2:
        raise ValueError(
            f"The array has shape {tuple(shape)}, but a matrix has two axes: samples and features."
        )
    what = f"A matrix of {shape[0]:,} × {shape[1]:,}"
    if max(shape) > MAX_ON_AN_AXIS:
        raise ValueError(
            f"{what} is over the limit of {MAX_ON_AN_AXIS:,} samples or features. "
            "Use a part of the data."
        )
    check_bytes(held_bytes + _BYTES_FOR_EACH_NAME * sum(shape), what, _SMALLER_MATRIX)
