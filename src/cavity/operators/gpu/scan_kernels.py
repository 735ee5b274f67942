# Triton reads the annotations of a kernel itself, and they are not types.
# mypy: ignore-errors
"""Triton kernels that visit every entry once: its summary, its hash, its square, its byte.

`stored` is (pointer, step between rows, step between columns, rows, columns, share). Program (c, s)
takes the c-th few columns, and walks down the s-th span of `share` rows.
"""

import triton
import triton.language as tl

from cavity.operators.hashes import ODD

_ODD = tl.constexpr(int(ODD.view("int64")))
_INFINITY = tl.constexpr(float("inf"))


@triton.jit
def _walk(stored, COLUMNS: tl.constexpr):
    n, share = stored[3], stored[5]
    columns = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    return columns, tl.program_id(1) * share, tl.minimum((tl.program_id(1) + 1) * share, n)


@triton.jit
def _entries(stored, rows, columns, PACKED: tl.constexpr, TYPE: tl.constexpr):
    """A tile, where it lies inside the matrix, and where it is observed."""
    values, down, across, n, p, _ = stored
    inside = (rows[:, None] < n) & (columns[None, :] < p)
    places = (rows // 4 if PACKED else rows).to(tl.int64)[:, None] * down
    x = tl.load(values + places + columns[None, :] * across, inside, 0)
    if PACKED:
        codes = (x.to(tl.int32) >> (2 * (rows % 4))[:, None]) & 3
        y, seen = (2 - (codes + 1) // 2).to(TYPE), inside & (codes != 1)
    else:
        y = x.to(TYPE)
        seen = inside & (y == y)
    return y, inside, seen


@triton.jit
def _adjusted(stored, view, rows, columns, PACKED: tl.constexpr):
    """A tile of an `Adjusted` view, with 0 where an entry is missing or outside."""
    means, by_row, by_column, left, right, rank = view
    n, p = stored[3], stored[4]
    x, _, seen = _entries(stored, rows, columns, PACKED, means.dtype.element_ty)
    x -= tl.load(means + columns, columns < p, 0)[None, :]
    x *= tl.load(by_column + columns, columns < p, 0)[None, :]
    x *= tl.load(by_row + rows, rows < n, 0)[:, None]
    for a in range(rank):
        own = tl.load(left + rows.to(tl.int64) * rank + a, rows < n, 0)
        x -= own[:, None] * tl.load(right + columns * rank + a, columns < p, 0)[None, :]
    return tl.where(seen, x, 0.0)


@triton.jit
def tally(
    stored,
    shifts,
    missing_counts,
    out,
    PACKED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Add to each row's `missing_counts`, and put six figures for each column in out[s].

    They are its count, the sums of its distances from `shifts` and of their squares, its least and
    greatest entry, and how many of its entries are not whole.
    """
    columns, first, stop = _walk(stored, COLUMNS)
    p = stored[4]
    shift = tl.load(shifts + columns, columns < p, 0)[None, :]
    counts, broken = tl.zeros((ROWS, COLUMNS), tl.int32), tl.zeros((ROWS, COLUMNS), tl.int32)
    sums, squares = tl.zeros((ROWS, COLUMNS), tl.float64), tl.zeros((ROWS, COLUMNS), tl.float64)
    lows, highs = sums + _INFINITY, sums - _INFINITY
    for start in range(first, stop, ROWS):
        rows = start + tl.arange(0, ROWS)
        x, inside, seen = _entries(stored, rows, columns, PACKED, tl.float64)
        apart = tl.where(seen, x - shift, 0.0)
        counts += seen.to(tl.int32)
        broken += (tl.floor(x) < x).to(tl.int32)
        sums += apart
        squares += apart * apart
        lows, highs = tl.where(seen & (x < lows), x, lows), tl.where(seen & (x > highs), x, highs)
        missing = tl.sum((inside != seen).to(tl.int32), axis=1)
        tl.atomic_add(missing_counts + rows, missing, missing > 0, sem="relaxed")
    own, wanted = out + (tl.program_id(1).to(tl.int64) * p + columns) * 6, columns < p
    tl.store(own, tl.sum(counts, axis=0).to(tl.float64), wanted)
    tl.store(own + 1, tl.sum(sums, axis=0), wanted)
    tl.store(own + 2, tl.sum(squares, axis=0), wanted)
    tl.store(own + 3, tl.min(lows, axis=0), wanted)
    tl.store(own + 4, tl.max(highs, axis=0), wanted)
    tl.store(own + 5, tl.sum(broken, axis=0).to(tl.float64), wanted)


@triton.jit
def hash_rows(stored, keys, out, PACKED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """The sums of `operators.hashes`, in signed integers, which wrap the same way."""
    columns, first, stop = _walk(stored, COLUMNS)
    key = tl.load(keys + columns, columns < stored[4], 0)[None, :]
    for start in range(first, stop, ROWS):
        rows = start + tl.arange(0, ROWS)
        x, _, seen = _entries(stored, rows, columns, PACKED, tl.float64)
        bits = tl.where(seen, tl.where(x == 0, 0, x.to(tl.int64, bitcast=True)), _ODD)
        bits = (bits ^ ((bits >> 32) & 0xFFFFFFFF).to(tl.int64)) * _ODD
        terms = (bits ^ ((bits >> 32) & 0xFFFFFFFF).to(tl.int64)) * key
        tl.atomic_add(out + rows, tl.sum(terms, axis=1), rows < stop, sem="relaxed")


@triton.jit
def add_squares(
    stored, view, weights, sums, PACKED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Add to `sums` what `DataMatrix.squares` gives. It and `weights` are pairs, in float64."""
    columns, first, stop = _walk(stored, COLUMNS)
    by_column = tl.load(weights[1] + columns, columns < stored[4], 0)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(first, stop, ROWS):
        rows = start + tl.arange(0, ROWS)
        x = _adjusted(stored, view, rows, columns, PACKED).to(tl.float64)
        total += x * x * tl.load(weights[0] + rows, rows < stop, 0)[:, None]
        tl.atomic_add(sums[0] + rows, tl.sum(x * x * by_column, axis=1), rows < stop, sem="relaxed")
    tl.atomic_add(sums[1] + columns, tl.sum(total, axis=0), columns < stored[4], sem="relaxed")


@triton.jit
def round_to_bytes(
    stored, view, copy, outliers, PACKED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """Write the entries to `copy` in int8. One that is too large becomes 0, and joins `outliers`.

    `copy` is a pointer, its two steps and the dither. `outliers` has their count, the room for
    them, their places counted along rows, and their values.
    """
    columns, first, stop = _walk(stored, COLUMNS)
    count, room, places, values = outliers
    for start in range(first, stop, ROWS):
        rows = start + tl.arange(0, ROWS)
        x = _adjusted(stored, view, rows, columns, PACKED)
        i, j = rows.to(tl.int64)[:, None], columns[None, :]
        inside = (i < stop) & (j < stored[4])
        rounded = tl.floor(x + tl.load(copy[3] + i + j, inside, 0) + 0.5)
        large = tl.abs(rounded) > 127
        small = tl.where(large, 0.0, rounded).to(tl.int8)
        tl.store(copy[0] + i * copy[1] + j * copy[2], small, inside)
        slots = tl.atomic_add(count + tl.zeros((ROWS, COLUMNS), tl.int32), 1, large, sem="relaxed")
        tl.store(places + slots, i * stored[4] + j, large & (slots < room))
        tl.store(values + slots, x.to(tl.float64), large & (slots < room))
