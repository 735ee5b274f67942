"""A matrix in main memory."""

from copy import copy as shallow_copy
from typing import Self

from cavity.numerics.types import Array
from cavity.operators.dense.gram import FilteredView, Grams, View
from cavity.operators.dense.products import Products
from cavity.operators.filters import Filter
from cavity.operators.indexing import checked, positions
from cavity.operators.out_of_core.partitioned import InMemory, PartitionedOperator
from cavity.operators.protocol import EVERY, DataMatrix, Product
from cavity.operators.source_matrix import SourceMatrix

# The copy of fewer entries is small beside the interpreter itself.
_MIN_LARGE = 3e7


class TiledMatrix(SourceMatrix):
    """The matrix of a `Source` in main memory, visited one cache-sized tile at a time."""

    _grams: Grams | None = None
    """None unless products may round."""

    def compact(self, least: float = 3e7, copy: bool = True) -> Self:
        other = shallow_copy(super().compact(least, copy))
        other._grams = Grams() if self.shape[0] * self.shape[1] >= max(least, 1) else None
        return other

    def compact_beside(self, others: float, least: float) -> Self:
        entries, size = self.shape[0] * self.shape[1], getattr(self.stored(), "nbytes", 0)
        share = (0.3 * size - others) / (0.52 * entries if self.triangular else entries)
        if share >= 1 or entries < _MIN_LARGE or size < 4 * entries:
            return self.compact(least)
        # So little room means a narrow matrix, which is served by its Gram matrix.
        if share < 0.5 or self.triangular:
            return self.compact(least, copy=False)
        axis = int(self.shape[1] > self.shape[0])
        cut = int(share * self.shape[axis])
        spans = slice(0, cut), slice(cut, self.shape[axis])
        first, rest = (self.select(EVERY, at) if axis else self.select(at, EVERY) for at in spans)
        parts = InMemory([first.compact(0), rest])
        return self._with_products(
            PartitionedOperator(parts, [*map(positions, spans)], self.shape, axis)
        )

    def gram(self, side: int, weights: Array) -> Product:
        return self._cheapest(super().gram(side, weights), self.view, side, weights)

    def filtered_gram(self, filter: Filter, weights: Array, by_passes: Product) -> Product:
        return self._cheapest(by_passes, FilteredView(self.view, filter), 0, weights)

    def _cheapest(self, by_passes: Product, view: View, side: int, weights: Array) -> Product:
        if not (self._grams and isinstance(products := self.products, Products)):
            return by_passes
        return self._grams.product(by_passes, products.arithmetic.itemsize, view, side, weights)

    def rough_entries(self, rows: Array, columns: Array) -> Array:
        return self.view.read(checked(rows, self.shape[0]), checked(columns, self.shape[1]))

    def on_device(self, device: str) -> DataMatrix:
        from cavity.operators.gpu.placement import upload

        return upload(self.source, device)
