"""Stacks of long vectors that grow one at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from cavity.numerics import checks
from cavity.numerics.spans import CACHED_LENGTH, spans
from cavity.numerics.threads import parallel_map, serial_blas
from cavity.numerics.types import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROUNDING = 1e-12
_ROWS_A_TASK = 4
# Between these norms, no sum of squares overflows or loses digits.
_MIN_NORM, _MAX_NORM = 1e-100, 1e100


class Rows:
    """Vectors of one length, kept in slabs so that growth copies nothing."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.count = 0
        self._height = min(max(2**25 // length, 8), 32)
        self._slabs: list[Array] = []
        self._last, self._last_weights = np.zeros(length), np.zeros(0)

    def spare(self) -> Array:
        """The memory of the next row. A vector that is made there is appended without a copy."""
        if self.count == len(self._slabs) * self._height:
            # Every user holds a second stack beside this one, of 8 bytes an entry too.
            checks.fits_in_memory(
                f"Remembering {self.count + 1} products of length {self.length:,}",
                16 * (self.count + self._height) * self.length,
                "Take fewer steps, or lower n.",
            )
            self._slabs.append(np.empty((self._height, self.length)))
        row: Array = self._slabs[-1][self.count % self._height]
        return row

    def append(self, vector: Array) -> None:
        self.spare()[:] = vector
        self.count += 1

    def dot(self, vector: Array) -> Array:
        """The inner product of each row with `vector`."""
        groups = [
            slab[group] for _, slab in self._filled() for group in spans(len(slab), _ROWS_A_TASK)
        ]
        # Unlike `@` with so few results, `np.dot` lets other threads run.
        return np.concatenate([np.zeros(0), *self._map(lambda rows: np.dot(rows, vector), groups)])

    def combine(self, weights: Array, onto: Array | None = None) -> Array:
        """The sum of the first rows, each times its weight, added in place to `onto` if given."""
        total = np.empty(self.length) if onto is None else onto
        terms = [
            (weights[first : first + len(slab)], slab[: len(weights) - first])
            for first, slab in self._filled()
            if first < len(weights)
        ]

        def add(span: slice) -> None:
            if onto is None:
                total[span] = 0
            for part, rows in terms:
                # NumPy's product does not use BLAS for a single row.
                total[span] += part @ rows[:, span] if len(part) > 1 else part[0] * rows[0, span]

        self._map(add, spans(self.length))
        return total

    def expand(self, vector: Array) -> tuple[Array, Array | None]:
        """The coordinates of a finite vector in these rows, which must be orthonormal.

        If it reaches beyond them, a unit vector comes too, in the `spare` row, which the caller
        must append. Its coordinate is last.
        """
        with np.errstate(over="ignore"):
            size = float(np.linalg.norm(vector))
        if not _MIN_NORM < size < _MAX_NORM:
            if not (scale := np.abs(vector).max()):
                return np.zeros(self.count), None
            weights, unit = self.expand(vector / scale)
            return scale * weights, unit
        # An iterate is mostly the one before, whose coordinates are known. With that taken out
        # little cancels, and one pass is enough.
        rest, last, known = self.spare(), self._last, self._last_weights
        share = np.dot(last, vector) / (known @ known) if len(known) else 0.0
        weights = share * np.append(known, np.zeros(self.count - len(known)))

        def begin(span: slice) -> None:
            np.subtract(vector[span], share * last[span], out=rest[span])
            last[span] = vector[span]

        self._map(begin, spans(self.length))
        for _ in range(2):
            along = self.dot(rest)
            self.combine(-along, onto=rest)
            weights += along
            left = np.linalg.norm(rest)
            # Rounding spoils orthogonality only where most of the vector was removed.
            if np.linalg.norm(along) < left:
                break
        if left <= _ROUNDING * size:
            self._last_weights = np.zeros(0)
            return weights, None
        rest *= 1 / left
        self._last_weights = np.append(weights, left)
        return self._last_weights.copy(), rest

    def _map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if self.length <= 2 * CACHED_LENGTH:
            return [function(item) for item in items]
        with serial_blas():
            return parallel_map(function, items)

    def _filled(self) -> list[tuple[int, Array]]:
        starts = range(0, self.count, self._height)
        return [(at, self._slabs[at // self._height][: self.count - at]) for at in starts]
