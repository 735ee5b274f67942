"""What a matrix in main memory and one on a GPU share: the views and scans of a `Source`."""

from copy import copy as shallow_copy
from typing import Any, Self

import numpy as np

from cavity.numerics.memory import budget
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.dense import compaction, scans
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.products import Products, writable
from cavity.operators.filters import Filter
from cavity.operators.hashes import column_keys
from cavity.operators.indexing import checked, size
from cavity.operators.protocol import (
    EVERY,
    DataMatrix,
    Index,
    LowRank,
    Operator,
    ScoreTable,
    Summary,
)
from cavity.operators.sources import Source
from cavity.operators.sparse.products import pattern
from cavity.operators.views import Sided, Transposed


def _is_symmetric(fit: LowRank | None) -> bool:
    if fit is None:
        return True
    probe = np.random.default_rng(0).standard_normal((len(fit.left), 1))
    there, back = fit.product(probe, 1), fit.product(probe, 0)
    return bool(np.abs(there - back).max() <= 1e-13 * np.abs(there).max())


class SourceMatrix(Sided, DataMatrix):
    """A `view` of the stored values in `source`, visited one tile at a time."""

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.nbytes = source, source.shape, source.nbytes
        self.view, self.triangular = Adjusted(source), False
        self._products: Operator | None = None
        self._plain_squares: tuple[Array, Array] | None = None

    def _with(self, view: Adjusted, source: Source | None = None) -> Self:
        other = shallow_copy(self)
        other.source, other.view, other.shape = source or self.source, view, view.shape
        other.triangular, other._products, other._plain_squares = False, None, None
        return other

    def _with_products(self, products: Operator | None) -> Self:
        if products is None:
            return self
        other = shallow_copy(self)
        other._products = products
        return other

    def _make_products(self) -> Operator:
        return self.view.products(self.triangular)

    @property
    def products(self) -> Operator:
        if self._products is None:
            self._products = self._make_products()
        return self._products

    def product(self, block: Array, side: int) -> Array:
        return self.products.product(block, side)

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        return self.products.round_trip(block, weights, side)

    def standardized(self, means: Array, factors: Array) -> Self:
        means, factors = (writable(given, self.shape[1], 1).copy() for given in (means, factors))
        return self._with(Adjusted(self.source, means, (np.ones(self.shape[0]), factors)))

    def residual(
        self,
        fit: LowRank | None,
        row_factors: Array,
        column_factors: Array,
        score: ScoreTable | None,
    ) -> Self:
        return self._with(self.view.less(fit).scaled(row_factors, column_factors, score))

    def log_counts(self, row_factors: Array) -> Self:
        source = self.source.logarithms(writable(row_factors, self.shape[0], 1).copy())
        return self._with(Adjusted(source), source)

    def select(self, rows: Index = EVERY, columns: Index = EVERY) -> Self:
        rows, columns = checked(rows, self.shape[0]), checked(columns, self.shape[1])
        view = self.view.select(rows, columns)
        other, fast = self._with(view, view.origin), self._products
        all_rows = isinstance(rows, slice) and size(rows) == self.shape[0]
        if not (all_rows and isinstance(columns, slice) and isinstance(fast, Products)):
            return other
        if fast.triangular:
            # The mirror image of a range of columns lies in one piece of memory.
            return other._with_products(Transposed(self.view.select(columns, rows).products(False)))
        return other._with_products(fast.columns(columns))

    def symmetric(self) -> Self:
        other = self._with(self.view)
        other.triangular = self.shape[0] == self.shape[1]
        return other

    def compact(self, least: float = 3e7, copy: bool = True) -> Self:
        entries = self.shape[0] * self.shape[1]
        if entries < max(least, 1):
            return self
        products = compaction.in_place(self.view, self.triangular, copy)
        if products is None and copy and entries < budget():
            products = self.rounded_copy()
        return self._with_products(products)

    def rounded_copy(self, seed: int = 0) -> Products | None:
        """Products that need only an 8-bit copy, if that is a quarter of the input or less."""
        if not 0 < 4 * self.shape[0] * self.shape[1] <= self.nbytes:
            return None
        steps = compaction.byte_steps(self, self.triangular)
        return steps and compaction.rounded(self.view, steps, self.triangular, seed)

    def entries(self, rows: Array, columns: Array) -> Array:
        at = checked(rows, self.shape[0]), checked(columns, self.shape[1])
        return self.view.read(*at).astype(float)

    def diagonal(self) -> Array:
        parts = spans(min(self.shape), 128)
        return np.concatenate([[], *(self.view.read(at, at).diagonal().copy() for at in parts)])

    def squares(
        self, fit: LowRank | None, row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        weights = (
            writable(row_weights, self.shape[0], 1),
            writable(column_weights, self.shape[1], 1),
        )
        if fit is not None or not all(len(own) and np.ptp(own) == 0 for own in weights):
            return self._squares(self.view.less(fit), weights)
        # Whitening and the 8-bit copy both start from these sums.
        if self._plain_squares is None:
            ones = np.ones(self.shape[0]), np.ones(self.shape[1])
            self._plain_squares = self._squares(self.view, ones)
        return self._plain_squares[0] * weights[1][0], self._plain_squares[1] * weights[0][0]

    def _squares(self, view: Adjusted, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        if not (self.triangular and np.array_equal(*weights) and _is_symmetric(view.fit)):
            return view.unscored().squares(weights)
        sums = view.unscored().symmetric_squares(weights[0])
        return sums, sums.copy()

    def filtered_squares(
        self, filter: Filter, row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        weights = map(writable, (row_weights, column_weights), self.shape, (1, 1))
        return filter.squares(self.view.read, self.view.major, *weights)

    def summary(self) -> Summary:
        return scans.summarize(self.source)

    def row_hashes(self, places: Array | None = None) -> Array:
        return scans.row_hashes(self.source, column_keys(self.shape[1], places))

    def is_symmetric(self) -> bool:
        return scans.is_symmetric(self.source)

    def mask(self) -> Operator:
        presence = self.source.presence()
        rare = scans.rarer_entries(presence, max(self.nbytes / 1000, 2**17))
        return Adjusted(presence).products(False) if rare is None else pattern(*rare)

    def stored(self) -> Any:
        return self.source.stored()
