"""Where the entries of a tiled matrix come from."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cavity.numerics.types import Array
from cavity.operators.indexing import compose, size
from cavity.operators.protocol import Index

Panel: TypeAlias = tuple[Array, int, int, int]
"""A tile as kernels take it: a flat array, the stride of its lines, their number and width."""

Operand: TypeAlias = tuple[Panel, tuple[Array | None, Array | None], int]
"""A panel, the centres of its lines and of its positions, and its entries in a cache line."""

Types: TypeAlias = tuple[np.dtype[Any], ...]
FLOATS: Types = (np.dtype(np.float32), np.dtype(np.float64))
BYTES: Types = (np.dtype(np.int8), np.dtype(np.uint8))
_OPERANDS: Types = (*FLOATS, *BYTES, np.dtype(np.int16))


def _is_readable(lines: Array, types: Types) -> bool:
    adjacent = lines.strides[1] == lines.itemsize or lines.shape[1] <= 1
    return lines.dtype in types and adjacent and lines.strides[0] >= 0 and lines.flags.aligned


def as_panel(lines: Array) -> Panel:
    """Being flat and read-only, all panels of one type share one compiled kernel."""
    (count, width), stride = lines.shape, lines.strides[0] // lines.itemsize
    if lines.flags.c_contiguous:
        flat, stride = lines.reshape(-1), width
    else:
        flat = as_strided(lines, ((count - 1) * stride + width,), (lines.itemsize,))
    flat.flags.writeable = False
    return flat, stride, count, width


class Source(ABC):
    """A matrix that hands out small dense tiles."""

    shape: tuple[int, int]
    major = 0
    """The axis that numbers its contiguous lines: 0 for rows, 1 for columns."""
    dtype: np.dtype[Any] = FLOATS[1]
    """The floating type that holds its values."""
    nbytes = 0
    """Of the input behind it."""
    coded = False
    """Whether its operands are 2-bit codes."""

    @abstractmethod
    def read(self, rows: Index, columns: Index) -> Array:
        """The values, with NaN where one is missing. The result must not be changed."""

    def lines(self, tile: Array) -> Array:
        """A tile with its contiguous axis last, or the reverse."""
        return tile.T if self.major else tile

    def oriented(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        """What is given for rows and columns, for lines and positions in them, or the reverse."""
        return pair[::-1] if self.major else pair

    def panel(self, rows: Index, columns: Index, types: Types = FLOATS) -> Panel:
        """A tile in one of `types`."""
        lines = self.lines(self.read(rows, columns))
        if not _is_readable(lines, types):
            lines = np.array(lines, lines.dtype if lines.dtype in types else self.dtype, order="C")
        return as_panel(lines)

    def operand(
        self, rows: slice, columns: slice, centres: Array | None, missing: float = 0.0
    ) -> Operand:
        """A tile less its columns' `centres`, for a loop that reads NaN as `missing`."""
        panel = self.panel(rows, columns, _OPERANDS)
        return panel, self.oriented((None, centres)), 64 // panel[0].itemsize

    def is_direct(self, operands: bool = False) -> bool:
        """Whether panels, or else operands, of any size are free."""
        return False

    def release(self, lines: slice) -> None:
        """A pass has finished with these lines."""
        return

    def sample(self) -> tuple[Array, Array]:
        """A few evenly spaced rows and columns, enough to judge the size of entries."""
        counts = self.oriented((8, 2048))
        rows, columns = (
            np.arange(0, length, -(-max(length, 1) // count))
            for length, count in zip(self.shape, counts, strict=True)
        )
        return rows, columns

    def select(self, rows: Index, columns: Index) -> "Source":
        return Selection(self, rows, columns)

    def presence(self) -> "Source":
        """1 where an entry is observed, and 0 where it is missing."""
        return Presence(self)

    def logarithms(self, row_factors: Array) -> "Source":
        return Logarithms(self, row_factors)

    def integers(self, means: Array) -> "tuple[Source, float, Array] | None":
        """Bytes q that need no copy, a step and offsets, with x - means = step · q + offsets."""
        return None

    def stored(self) -> Any:
        return None


class Derived(Source):
    """A source that computes its tiles from those of another."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.shape, self.major = base.shape, base.major
        self.dtype, self.nbytes = base.dtype, base.nbytes

    def release(self, lines: slice) -> None:
        if self.shape == self.base.shape:
            self.base.release(lines)


class Selection(Derived):
    def __init__(self, base: Source, rows: Index, columns: Index) -> None:
        super().__init__(base)
        self.rows, self.columns = rows, columns
        self.shape = (size(rows), size(columns))

    def read(self, rows: Index, columns: Index) -> Array:
        return self.base.read(compose(self.rows, rows), compose(self.columns, columns))

    def select(self, rows: Index, columns: Index) -> Source:
        return self.base.select(compose(self.rows, rows), compose(self.columns, columns))


class Logarithms(Derived):
    def __init__(self, base: Source, row_factors: Array) -> None:
        super().__init__(base)
        self.row_factors = row_factors

    def read(self, rows: Index, columns: Index) -> Array:
        factors = self.row_factors[rows, None].astype(self.dtype)
        scaled: Array = np.multiply(self.base.read(rows, columns), factors, dtype=self.dtype)
        return np.log1p(scaled, out=scaled)

    def select(self, rows: Index, columns: Index) -> Source:
        return Logarithms(self.base.select(rows, columns), self.row_factors[rows])

    def presence(self) -> Source:
        return self.base.presence()


class Presence(Derived):
    def read(self, rows: Index, columns: Index) -> Array:
        tile = self.base.read(rows, columns)
        present: Array = np.equal(tile, tile).view(np.int8)
        return present


class Dense(Source):
    """An array of any real type and any strides."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape, self.nbytes = array.shape, array.nbytes
        self.major = int(abs(array.strides[0]) < abs(array.strides[1]))
        self.dtype = FLOATS[not np.can_cast(array.dtype, np.float32)]
        self._numbers = array.view(np.int8) if array.dtype == bool else array

    def read(self, rows: Index, columns: Index) -> Array:
        lines, places = self.oriented((rows, columns))
        stored = self.lines(self._numbers)
        if isinstance(places, slice):
            return self.lines(stored[lines, places])
        # Copying whole lines first is quicker than picking on both axes, unless few places count.
        if isinstance(lines, slice) or stored.shape[1] <= 8 * len(places):
            return self.lines(stored[lines].take(places, axis=1))
        return self.lines(stored[np.ix_(lines, places)])

    def is_direct(self, operands: bool = False) -> bool:
        return _is_readable(self.lines(self._numbers), _OPERANDS if operands else FLOATS)

    def select(self, rows: Index, columns: Index) -> Source:
        if isinstance(rows, slice) and isinstance(columns, slice):
            return Dense(self.array[rows, columns])
        return super().select(rows, columns)

    def integers(self, means: Array) -> tuple[Source, float, Array] | None:
        return (self, 1.0, -means) if self.array.itemsize == 1 else None

    def stored(self) -> Array:
        return self.array
