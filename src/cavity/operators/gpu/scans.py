"""Passes over the entries of a source on a device, each in one reading of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from cavity.numerics.arrays import on_host
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.compaction import MAX_OUTLIERS, dither
from cavity.operators.gpu import scan_kernels
from cavity.operators.gpu.launches import Scan
from cavity.operators.gpu.sources import DeviceSource, halves, store_of, tiles_of
from cavity.operators.gpu.stores import Store, Tensor
from cavity.operators.protocol import Summary
from cavity.operators.sources import Source
from cavity.operators.summaries import InfiniteEntry, Tally, joined


def _pieces(source: Source) -> Iterator[tuple[slice, slice, Store]]:
    """Stored values are read in place. Others are worked out a tile at a time."""
    store = store_of(source)
    if isinstance(source, DeviceSource):
        yield slice(0, store.shape[0]), slice(0, store.shape[1]), store
        return
    read = tiles_of(source)
    for rows, columns in store.tiles():
        yield rows, columns, Store.of(read(rows, columns))


def _launch(kernel: Any, store: Store, *arguments: Any) -> None:
    with store.as_current():
        Scan(store).launch(kernel, *arguments)


def summarize(source: Source) -> Summary:
    parts = []
    for rows, columns, store in _pieces(source):
        shifts = store.read(slice(0, 1), slice(0, store.shape[1]), torch.float64)[0]
        tally, highs = _tally(store, shifts.nan_to_num())
        if tally.infinite:
            row, column = _first_infinite(store)
            raise InfiniteEntry(rows.start + row, columns.start + column)
        if tally.counts[on_host(shifts.isnan())].any():
            tally = _tally(store, highs.nan_to_num(neginf=0))[0]
        parts.append(tally.summary())
    return joined(parts, source.major)


def _tally(store: Store, shifts: Tensor) -> tuple[Tally, Tensor]:
    """The tally, and each column's greatest entry."""
    (n, p), tally = store.shape, Tally(*store.shape)
    missing_counts = shifts.new_zeros(n, dtype=torch.int32)
    out = shifts.new_empty((Scan(store).grid[1], p, 6))
    _launch(scan_kernels.tally, store, shifts.contiguous(), missing_counts, out)
    tally.counts, tally.sums, tally.squares = on_host(out[..., :3].sum(0).T.contiguous())
    tally.row_counts, tally.shifts = float(p) - on_host(missing_counts), on_host(shifts)
    tally.extent[:] = float(out[..., 3].min()), float(out[..., 4].max()), float(out[..., 5].max())
    return tally, out[..., 4].amax(0)


def _first_infinite(store: Store) -> tuple[int, int]:
    found = (
        (rows.start + row, columns.start + column)
        for rows, columns in store.tiles()
        for row, column in store.read(rows, columns, torch.float64).isinf().nonzero()[:1].tolist()
    )
    return next(found)


def row_hashes(source: Source, keys: Array) -> Array:
    own = store_of(source).upload(keys.view(np.int64), torch.int64)
    total = own.new_zeros(source.shape[0])
    for rows, columns, store in _pieces(source):
        _launch(scan_kernels.hash_rows, store, own[columns], total[rows])
    return on_host(total).view(np.uint64)


def _views(view: Adjusted) -> Iterator[tuple[slice, slice, Store, tuple[Any, ...]]]:
    """The pieces under a view with no score, each with its part of the view for a kernel."""
    whole, dtype = store_of(view), getattr(torch, view.dtype.name)
    # Where there is no fit, the kernels still need something to point at.
    left, right = halves(view.fit) if view.fit else (np.ones((1, 1)),) * 2
    rank = left.shape[1] if view.fit else 0
    terms = view.means, *view.factors, left, right
    means, by_row, by_column, left, right = (whole.upload(term, dtype) for term in terms)
    for rows, columns, store in _pieces(view.base):
        fit = (left[rows], right[columns]) if rank else (left, right)
        yield rows, columns, store, (means[columns], by_row[rows], by_column[columns], *fit, rank)


def squares(view: Adjusted, weights: tuple[Array, Array]) -> tuple[Array, Array]:
    by_row, by_column = map(store_of(view).upload, weights)
    row_sums, column_sums = torch.zeros_like(by_row), torch.zeros_like(by_column)
    for i, j, store, terms in _views(view.unscored()):
        own = (by_row[i], by_column[j]), (row_sums[i], column_sums[j])
        _launch(scan_kernels.add_squares, store, terms, *own)
    return on_host(row_sums), on_host(column_sums)


def rounded(view: Adjusted, steps: tuple[Array, Array]) -> tuple[Store, Tensor] | None:
    """The entries in int8, in units of `steps`, and a sparse tensor of the few that do not fit."""
    whole, places, values = store_of(view), [], []
    copy = Store.blank(view.shape, view.major, torch.int8, whole.lines.device)
    nudges = whole.upload(dither(view.shape), torch.float32)
    for i, j, store, terms in _views(view.scaled(1 / steps[0], 1 / steps[1], None).unscored()):
        (n, p), count = store.shape, store.upload([0], torch.int64)
        room = int(MAX_OUTLIERS * n * p) + p
        found = count.new_empty(room), count.new_empty(room, dtype=torch.float64)
        target = copy.entries[i, j], *copy.entries.stride(), nudges[i.start + j.start :]
        _launch(scan_kernels.round_to_bytes, store, terms, target, (count, room, *found))
        if (size := int(count)) > room:
            return None
        places.append(torch.stack([i.start + found[0][:size] // p, j.start + found[0][:size] % p]))
        values.append(found[1][:size].clone())
    at = torch.cat(places, 1)
    sizes = torch.cat(values) * whole.upload(steps[0])[at[0]] * whole.upload(steps[1])[at[1]]
    return copy, torch.sparse_coo_tensor(
        at, sizes, view.shape, device=at.device, check_invariants=False
    )
