"""Fingerprints of rows: Σ_j scramble(x_ij) · key_j modulo 2⁶⁴.

Zero scrambles to zero, so a sparse row costs only its stored entries.
"""

from typing import Any

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.types import Array
from cavity.operators.kernels.registers import SPAN, prefetch

ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def column_keys(count: int, places: Array | None) -> Array:
    keys = ((np.arange(count) if places is None else places) + 1).astype(np.uint64)
    for _ in range(3):
        keys *= ODD
        keys ^= keys >> _HALF
    return keys | np.uint64(1)


@inlined
def _scramble(value: Any) -> Any:
    bits = np.float64(value).view(np.uint64)
    # Both zeros are one value, and so are all NaNs.
    bits = bits if value != 0 else np.uint64(0)
    bits = bits if value == value else ODD
    bits = (bits ^ (bits >> _HALF)) * ODD
    return bits ^ (bits >> _HALF)


@lean_kernel
def hash_panel(panel: Any, lines_are_rows: bool, keys: Array, hashes: Array) -> None:
    flat, stride, lines, width = panel
    for i in range(lines):
        for start in range(0, width, SPAN):
            line, size = flat[i * stride + start :], min(SPAN, width - start)
            prefetch((flat, (i + 1) * stride + start, size))
            if lines_are_rows:
                total, own = np.uint64(0), keys[start:]
                for j in range(size):
                    total += _scramble(line[j]) * own[j]
                hashes[i] += total
            else:
                key, own = keys[i], hashes[start:]
                for j in range(size):
                    own[j] += _scramble(line[j]) * key


@lean_kernel
def hash_compressed(
    run: Any, lines_are_rows: bool, absent: float, keys: Array, hashes: Array
) -> None:
    """The terms of the stored entries of some lines, less those that absent entries would give."""
    starts, indices, values, first, last = run
    blank = _scramble(absent)
    for i in range(first, last):
        for at in range(starts[i], starts[i + 1]):
            j = np.int64(indices[at])
            row, column = (i, j) if lines_are_rows else (j, i)
            hashes[row] += (_scramble(values[at]) - blank) * keys[column]


def blank_hash(absent: float, keys: Array) -> Any:
    """The hash of a row with no stored entry."""
    hashes = np.zeros(1, dtype=np.uint64)
    if absent != 0:
        line = np.full(len(keys), absent)
        line.flags.writeable = False
        hash_panel((line, 0, 1, len(keys)), True, keys, hashes)
    return hashes[0]
