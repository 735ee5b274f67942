"""Matrices that lie on disk, and the choice between loading, streaming and distributing them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cavity.files.options import Options
from cavity.files.sizes import check_size, memory_limit
from cavity.numerics.types import Array


@dataclass(frozen=True)
class OnDisk:
    """`read(start, stop)` gives those rows (`axis` 0) or columns (`axis` 1), and can be pickled."""

    read: Callable[[int, int], Any]
    shape: tuple[int, int]
    axis: int
    line_bytes: float
    chunk: int = 1
    """How many lines the store unpacks together."""

    def then(self, change: Callable[[Any], Any]) -> "OnDisk":
        return replace(self, read=partial(_read_and_change, self.read, change))

    @property
    def T(self) -> "OnDisk":
        return replace(self.then(_transposed), shape=self.shape[::-1], axis=1 - self.axis)

    def open(self, options: Options) -> Any:
        """The whole matrix if it fits in memory, or else one that reads it as it is needed."""
        from cavity.operators import streaming

        check_size(self.shape, 0)
        where = self.read, self.shape, self.axis, self.line_bytes
        memory = None if options.memory is None else options.memory * 1e9
        if options.scheduler is not None:
            from cavity.operators.out_of_core.cluster import distribute

            return distribute(*where, scheduler=options.scheduler, memory=memory, chunk=self.chunk)
        lines = self.shape[self.axis]
        size = int(lines * self.line_bytes)
        if size < memory_limit() and streaming.fits(size, memory):
            return self.read(0, lines)
        return streaming.stream(*where, memory, chunk=self.chunk)


def _read_and_change(
    read: Callable[[int, int], Any], change: Callable[[Any], Any], start: int, stop: int
) -> Any:
    return change(read(start, stop))


def _transposed(block: Any) -> Any:
    return block.T


def raw_lines(path: Path, offset: int, dtype: np.dtype[Any], shape: tuple[int, int]) -> OnDisk:
    """The rows of an array that is stored without compression from byte `offset` on."""
    read = partial(_read_raw, path.resolve(), offset, dtype, shape)
    return OnDisk(read, shape, 0, shape[1] * dtype.itemsize)


def _read_raw(
    path: Path, offset: int, dtype: np.dtype[Any], shape: tuple[int, int], start: int, stop: int
) -> Array:
    if stop - start == shape[0] and min(shape) > 0:
        return np.asarray(np.memmap(path, dtype, "r", offset, shape))
    skipped = offset + start * shape[1] * dtype.itemsize
    values = np.fromfile(path, dtype, (stop - start) * shape[1], offset=skipped)
    return values.reshape(stop - start, shape[1])
