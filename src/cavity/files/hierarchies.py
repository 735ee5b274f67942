"""Matrices inside HDF5 files and Zarr stores, which share an interface."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cavity.files.arrays import check_numbers, checked_sparse
from cavity.files.extras import require
from cavity.files.messages import expecting
from cavity.files.missing_codes import numeric_codes
from cavity.files.sizes import check_size
from cavity.files.stored import OnDisk
from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_ENTRIES = "data", "indices"
_PIECE_BYTES = 2**22
# A chunk in which so many entries are expected is not empty by chance.
_NEVER_BLANK, _CHUNKS_READ = 20, 5


def is_zarr(path: Path) -> bool:
    return any((path / mark).is_file() for mark in _ZARR_MARKS)


@contextmanager
def open_root(path: Path) -> Iterator[Any]:
    if path.is_dir():
        zarr = require("zarr", "single-cell")
        with expecting("a Zarr store"):
            root = zarr.open(path.resolve(), mode="r")
        with expecting("a Zarr store", but=ValueError):
            yield root
    else:
        h5py = require("h5py", "single-cell")
        with expecting("an HDF5 file"):
            file = h5py.File(path, "r")
        with file, expecting("an HDF5 file", but=ValueError):
            yield file


def _node(root: Any, name: str) -> Any:
    return root[name.strip("/")] if name.strip("/") else root


def _refuse_lost_chunks(path: Path, array: Any, may_be_blank: bool) -> None:
    """Zarr writes no file for a chunk of zeros, so it reads a file that was lost as zeros too.

    Only the other chunks can tell whether so many zeros in one place are likely.
    """
    if not path.is_dir() or array.fill_value != array.fill_value:
        return
    sides, folder = array.shards or array.chunks, path / array.path
    grid = product(*(spans(*pair) for pair in zip(array.shape, sides, strict=True)))
    absent: list[tuple[tuple[slice, ...], Path]] = []
    present = absent.copy()
    for index in grid:
        place = tuple(span.start // side for span, side in zip(index, sides, strict=True))
        file = folder / array.metadata.encode_chunk_key(place)
        (present if file.exists() else absent).append((index, file))
    if not absent:
        return
    entries, file = max((math.prod(s.stop - s.start for s in at), file) for at, file in absent)
    some = [array[index] for index, _ in present[:: len(present) // _CHUNKS_READ + 1]]
    density = np.median([np.mean(chunk != array.fill_value) for chunk in some] or [1])
    if density * entries > _NEVER_BLANK:
        way_out = " If they hold only that value, give --missing none." if may_be_blank else ""
        raise ValueError(
            f"It lacks {len(absent):,} of the {len(absent) + len(present):,} chunks of its matrix, "
            f"such as {file.relative_to(path)}, which would be read as {array.fill_value or 0}. "
            f"Copy the store again.{way_out}"
        )


def dense_lines(path: Path, array: Any, missing: Sequence[str] = ()) -> OnDisk:
    """With `missing` codes, or "none", the user has said what absent chunks stand for."""
    check_numbers(array.dtype)
    check_size(array.shape, 0)
    if "none" not in missing and 0 not in numeric_codes(missing):
        _refuse_lost_chunks(path, array, may_be_blank=True)
    rows, columns = array.shape
    read = partial(_read_dense, path.resolve(), array.name)
    return OnDisk(
        read, (rows, columns), 0, columns * array.dtype.itemsize, (array.chunks or (1,))[0]
    )


def _in_pieces(array: Any, start: int, stop: int) -> Array:
    """`array[start:stop]`, a few chunks at a time.

    Ctrl-C cannot stop one read, and Zarr holds ten of its chunks unpacked at once.
    """
    start, stop, _ = slice(start, stop).indices(array.shape[0])
    out = np.empty((max(stop - start, 0), *array.shape[1:]), array.dtype)
    tall, wide = (*(array.chunks or (1,)), 1)[:2]
    width, entries = math.prod(array.shape[1:]), _PIECE_BYTES // out.itemsize
    across = max(entries // (tall * wide), 1) * wide
    down = max(entries // (tall * max(width, 1)), 1) * tall

    def read(corner: tuple[int, int]) -> None:
        first, last = max(corner[0], start), min(corner[0] + down, stop)
        columns = (slice(corner[1], corner[1] + across),)[: out.ndim - 1]
        out[first - start : last - start, *columns] = array[first:last, *columns]

    parallel_map(read, product(range(start - start % tall, stop, down), range(0, width, across)))
    return out


def _read_dense(path: Path, name: str, start: int, stop: int) -> Array:
    with open_root(path) as root, expecting("a whole matrix"):
        return _in_pieces(_node(root, name), start, stop)


def compressed_lines(path: Path, group: Any, shape: tuple[int, int], axis: int) -> OnDisk:
    """A CSR (`axis` 0) or CSC (`axis` 1) matrix from its `data`, `indices` and `indptr`."""
    check_size(shape, 0)
    with expecting("a whole sparse matrix"):
        data, indices, ends = group["data"], group["indices"], group["indptr"]
    check_numbers(data.dtype)
    # All the indices are 0 in a single line, and all the ends in an empty matrix.
    for part in (data, indices, ends) if min(shape) > 1 and data.shape[0] else ():
        _refuse_lost_chunks(path, part, may_be_blank=False)
    size = data.shape[0] * (data.dtype.itemsize + indices.dtype.itemsize)
    read = partial(_read_compressed, path.resolve(), group.name, shape[1 - axis])
    lines = OnDisk(read, (shape[axis], shape[1 - axis]), 0, size / max(shape[axis], 1))
    return lines.T if axis else lines


def _read_compressed(path: Path, name: str, width: int, start: int, stop: int) -> Any:
    import scipy.sparse

    with open_root(path) as root, expecting("a whole sparse matrix"):
        group = _node(root, name)
        ends = group["indptr"][start : stop + 1]
        data, indices = (_in_pieces(group[part], *map(int, ends[[0, -1]])) for part in _ENTRIES)
        parts = data, indices, ends - ends[0]
        return checked_sparse(scipy.sparse.csr_array(parts, shape=(stop - start, width)))
