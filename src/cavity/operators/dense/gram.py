"""Forming the Gram matrix of a dense view, where one long pass costs less than many short ones."""

from functools import partial
from itertools import count
from typing import TypeAlias

import numpy as np

from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_fold
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.walking import Task
from cavity.operators.filters import Filter
from cavity.operators.kernels.gram import TERMS, Gram
from cavity.operators.protocol import Index, Product
from cavity.operators.sources import Derived

# A spectral search either ends after the first few products, or takes the second number and more.
_SHORT_SEARCH, _LONG_SEARCH = 3, 11
# Each task ends by adding up a whole Gram matrix: this many lines outweigh that.
_TASK_LINES, _MAX_TASKS = 8192, 32


class FilteredView(Derived):
    """Runs of a view's columns after a filter, to which a missing entry is 0."""

    def __init__(self, view: Adjusted, filter: Filter) -> None:
        super().__init__(view)
        self.view, self.filter = view, filter

    @property
    def typical(self) -> float:
        return self.view.typical

    def read(self, rows: Index, columns: Index) -> Array:
        assert isinstance(columns, slice)
        return self.filter.tile(partial(self.view.read, rows), columns)


View: TypeAlias = Adjusted | FilteredView


def formed(view: View, side: int, weights: Array) -> Array:
    """The matrix of `Operator.gram`. The weights must not be negative."""
    size, length = view.shape[side], view.shape[1 - side]
    # The squares must stay within the range of float32.
    unit = float(weights.max()) or 1.0
    factors = (np.sqrt(weights / unit) / (view.typical or 1)).astype(np.float32)

    def run(task: Task) -> Array:
        gram = Gram(size)
        for span in spans(task.span, TERMS):
            tile = view.read(*task.ranges(span))
            gram.add(tile if side else tile.T, factors[span])
        if task.axis == view.major:
            view.release(task.span)
        return gram.lower

    lines = max(min(_TASK_LINES, length // 4), length // _MAX_TASKS)
    work = [Task(view, 1 - side, span) for span in spans(length, (lines // TERMS + 1) * TERMS)]
    total = np.zeros((size, size))
    parallel_fold(run, work, total.__iadd__)
    total *= unit * (view.typical or 1) ** 2
    return np.where(np.tri(size, dtype=bool), total, total.T)


class Grams:
    """`Operator.gram` by passes, for as long as those cost less. The last matrix formed is kept."""

    def __init__(self) -> None:
        self._last: tuple[View, int, Array, Array] | None = None

    def _known(self, view: View, side: int, weights: Array) -> Array | None:
        last = self._last
        is_same = last and last[0] is view and last[1] == side and np.array_equal(last[2], weights)
        return last[3] if last and is_same else None

    def product(
        self, by_passes: Product, itemsize: int, view: View, side: int, weights: Array
    ) -> Product:
        """`itemsize` is that of the numbers in which passes are made."""
        size, calls, matrix = view.shape[side], count(), self._known(view, side, weights)
        # Nanoseconds for an entry, as measured with AVX-512: to form it, over a pass of 8 vectors.
        price = (0.5 + size / 450) / (0.075 * itemsize + 50 / size)
        if price > _LONG_SEARCH or view.shape[1 - side] < 2 * size or weights.min() < 0:
            return by_passes

        def product(block: Array) -> Array:
            nonlocal matrix
            if matrix is None and (price <= _SHORT_SEARCH or next(calls) == _SHORT_SEARCH):
                matrix = formed(view, side, weights)
                self._last = view, side, weights, matrix
            return by_passes(block) if matrix is None else np.dot(matrix, block)

        return product
