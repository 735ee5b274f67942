"""Sparse storage by rows or by columns."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.operators.indexing import size
from cavity.operators.kernels.registers import prefetch
from cavity.operators.protocol import Index
from cavity.operators.sources import FLOATS, Source
from cavity.operators.sparse.strips import Run, Strips, packed_runs


@lean_kernel
def _bounds(run: Any, start: int, stop: int, firsts: Array, lasts: Array) -> None:
    """Where the entries of each line at positions `start` to `stop` are stored."""
    starts, indices, _, first, last = run
    before, seen = 0, 1
    for i in range(first, last):
        low, high = starts[i], starts[i + 1]
        # Lines tend to resemble each other, and a good guess saves the cache misses of a search.
        share, coming = before / seen, min(i + 8, last - 1)
        guess = low + int((high - low) * share)
        later = starts[coming] + int((starts[coming + 1] - starts[coming]) * share)
        prefetch((indices, later - 16, 64))
        if guess - 16 > low and indices[guess - 16] < start:
            low = guess - 16
        if guess + 16 < high and indices[guess + 16] >= start:
            high = guess + 16
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if indices[middle] < start else (low, middle)
        while high < starts[i + 1] and indices[high] < stop:
            high += 1
        firsts[i], lasts[i] = low, high
        if i < first + 64:
            before, seen = before + low - starts[i], seen + starts[i + 1] - starts[i]


@lean_kernel
def _copy(run: Any, firsts: Array, shift: int, new: Any) -> None:
    """Fill the lines of `new` with the entries stored from `firsts` on."""
    _, indices, values, first, last = run
    starts, new_indices, new_values = new
    for i in range(first, last):
        coming = firsts[min(i + 8, last - 1)]
        prefetch((indices, coming, 32))
        prefetch((values, coming, 32))
        for at in range(starts[i + 1] - starts[i]):
            source, target = np.uint64(firsts[i] + at), np.uint64(starts[i] + at)
            new_indices[target], new_values[target] = indices[source] - shift, values[source]


def index_type(width: int) -> Any:
    return np.int32 if width < 2**31 else np.int64


def _frozen(array: Array, dtype: Any) -> Array:
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


class Compressed(Source):
    """The arrays of a CSR (major 0) or CSC matrix, sorted and free of repeats.

    An entry that is not stored has the value `absent`: 0, or NaN for missing.
    """

    def __init__(
        self,
        starts: Array,
        indices: Array,
        values: Array,
        shape: tuple[int, int],
        major: int,
        absent: float = 0.0,
    ) -> None:
        self.shape, self.major, self.absent = (int(shape[0]), int(shape[1])), major, absent
        small = values.dtype.kind in "iu" and np.abs(values).max(initial=0) <= 2**24
        self.dtype = FLOATS[not (small or np.can_cast(values.dtype, np.float32))]
        self.starts, self.values = _frozen(starts, np.int64), _frozen(values, self.dtype)
        self.indices = _frozen(indices, np.int64 if indices.itemsize > 4 else np.int32)
        self.nbytes = self.values.nbytes + self.indices.nbytes

    @staticmethod
    def from_scipy(matrix: Any, absent: float = 0.0) -> "Compressed":
        major = int(matrix.format == "csc")
        matrix = matrix if major else matrix.tocsr()
        stored = int(matrix.indptr[-1])
        indices, values = matrix.indices[:stored], matrix.data[:stored]
        width = matrix.shape[1 - major]
        # SciPy does not check these, and the kernels would read and write where they point.
        if stored and not 0 <= indices.min() <= indices.max() < width:
            raise ValueError(f"The sparse matrix is damaged: an index is outside 0 to {width - 1}.")
        if matrix.indptr[0] or np.any(np.diff(matrix.indptr) < 0) or len(values) < stored:
            raise ValueError("The sparse matrix is damaged: its index pointer is out of order.")
        if not matrix.has_canonical_format:
            matrix = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=True)
            matrix.sum_duplicates()
            indices, values = matrix.indices, matrix.data
        return Compressed(matrix.indptr, indices, values, matrix.shape, major, absent)

    @staticmethod
    def from_places(
        places: Array, values: Array, shape: tuple[int, int], major: int, absent: float = 0.0
    ) -> "Compressed":
        """From increasing values of line · width + position."""
        width = shape[1 - major]
        starts = np.searchsorted(places, np.arange(shape[major] + 1) * width)
        indices = (places % max(width, 1)).astype(index_type(width))
        return Compressed(starts, indices, values, shape, major, absent)

    def holding(self, values: Array, absent: float) -> "Compressed":
        return Compressed(self.starts, self.indices, values, self.shape, self.major, absent)

    def stored(self) -> Any:
        import scipy.sparse

        kind = scipy.sparse.csc_array if self.major else scipy.sparse.csr_array
        starts = self.starts.astype(self.indices.dtype) if len(self.values) < 2**31 else self.starts
        return kind((self.values, self.indices, starts), shape=self.shape)

    def runs(self) -> list[Run]:
        """Tasks of equal work, each worth more than a sum as long as a line."""
        stored, (lines, width) = len(self.values), self.oriented(self.shape)
        count = max(min(stored // max(2**16, 16 * width), 32), 1)
        count = max(1 << (count.bit_length() - 1), stored >> 24)
        inner = np.searchsorted(self.starts, np.arange(1, count) * (stored / count)).tolist()
        return self._runs([slice(*edge) for edge in pairwise([0, *inner, lines])])

    @cached_property
    def is_complete(self) -> bool:
        """Whether no stored value is NaN."""
        return not np.isnan(self.values.min(initial=0))

    @cached_property
    def strips(self) -> list[Strips] | None:
        """A copy of float32 values for fast products, if it pays and no entry is missing."""
        if self.dtype != np.float32 or self.absent != 0 or not self.is_complete:
            return None
        return packed_runs(self.runs(), self.shape[1 - self.major])

    def _runs(self, parts: list[slice]) -> list[Run]:
        return [(self.starts, self.indices, self.values, at.start, at.stop) for at in parts]

    def span(self, run: Run) -> slice:
        return slice(self.starts[run[3]], self.starts[run[4]])

    def per_entry(self, run: Run, axis: int, values: Array) -> Array:
        """For each stored entry of a run, the one of `values` that belongs to its row or column."""
        if axis == self.major:
            return np.repeat(values[run[3] : run[4]], np.diff(self.starts[run[3] : run[4] + 1]))
        return values.take(self.indices[self.span(run)])

    def coordinates(self, at: Array) -> tuple[Array, Array]:
        """The rows and columns of the entries stored at `at`."""
        return self.oriented((np.searchsorted(self.starts, at, "right") - 1, self.indices[at]))

    def where(self, test: Any) -> Iterator[Array]:
        """Where the stored values pass a vectorised test, a run at a time."""
        for run in self.runs():
            yield np.flatnonzero(test(self.values[self.span(run)])) + self.starts[run[3]]

    def _gathered(self, firsts: Array, lasts: Array, places: slice) -> "Compressed":
        starts = np.concatenate([[0], np.cumsum(lasts - firsts)])
        new = starts, np.empty(starts[-1], self.indices.dtype), np.empty(starts[-1], self.dtype)
        shape = self.oriented((len(firsts), size(places)))
        runs = self._runs(spans(len(firsts), 8192))
        parallel_map(lambda run: _copy(run, firsts, int(places.start), new), runs)
        return Compressed(*new, shape, self.major, self.absent)

    def _with_lines(self, lines: Index) -> "Compressed":
        width = self.shape[1 - self.major]
        if not isinstance(lines, slice):
            return self._gathered(self.starts[lines], self.starts[lines + 1], slice(0, width))
        starts = self.starts[lines.start : lines.stop + 1]
        own, shape = slice(starts[0], starts[-1]), self.oriented((size(lines), width))
        arrays = starts - starts[0], self.indices[own], self.values[own]
        return Compressed(*arrays, shape, self.major, self.absent)

    def _with_places(self, places: Index) -> "Compressed":
        lines, width = self.oriented(self.shape)
        if not isinstance(places, slice):
            chosen = self.stored()[self.oriented((slice(None), places))]
            return Compressed.from_scipy(chosen, self.absent)
        if size(places) == width:
            return self
        firsts, lasts = np.empty((2, lines), dtype=np.int64)
        ends, runs = (int(places.start), int(places.stop)), spans(lines, 8192)
        parallel_map(lambda run: _bounds(run, *ends, firsts, lasts), self._runs(runs))
        return self._gathered(firsts, lasts, places)

    def select(self, rows: Index, columns: Index) -> "Compressed":
        lines, places = self.oriented((rows, columns))
        return self._with_lines(lines)._with_places(places)

    def read(self, rows: Index, columns: Index) -> Array:
        part = self.select(rows, columns)
        lines, width = self.oriented(part.shape)
        tile = np.full(lines * width, self.absent, dtype=self.dtype)
        tile[np.repeat(np.arange(lines) * width, np.diff(part.starts)) + part.indices] = part.values
        return self.lines(tile.reshape(lines, width))

    def logarithms(self, row_factors: Array) -> "Compressed":
        values, factors = np.empty_like(self.values), row_factors.astype(self.dtype)

        def fill(run: Run) -> None:
            own = self.span(run)
            np.multiply(self.values[own], self.per_entry(run, 0, factors), out=values[own])
            np.log1p(values[own], out=values[own])

        parallel_map(fill, self.runs())
        return self.holding(values, self.absent)
