"""Sparse matrices, at a cost that grows with their stored entries alone."""

from dataclasses import replace
from typing import Self

import numpy as np

from cavity.numerics.threads import parallel_fold, parallel_map
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.scans import symmetry_tolerances
from cavity.operators.hashes import blank_hash, column_keys, hash_compressed
from cavity.operators.protocol import EVERY, Operator, Summary
from cavity.operators.sources import FLOATS, Source
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.products import SparseProducts, pattern
from cavity.operators.sparse.stored_entries import StoredEntries
from cavity.operators.sparse.strips import Run
from cavity.operators.summaries import InfiniteEntry, Tally, joined, tally_compressed
from cavity.operators.tiled import TiledMatrix

# From this many stored entries on, sums of squares come from the rounded copy.
_MIN_ROUNDED = 5e5


class SparseMatrix(TiledMatrix):
    """A `Compressed` source. Only a score on absent zeros makes it fall back on dense tiles."""

    source: Compressed

    def __init__(self, source: Compressed) -> None:
        super().__init__(source)
        self.is_sparse = source.absent == 0

    def _stays_sparse(self, view: Adjusted) -> bool:
        return not self.is_sparse or (view.score is None and not isinstance(view.base, Adjusted))

    def _make_products(self) -> Operator:
        if not self._stays_sparse(self.view):
            return super()._make_products()
        entries, source = StoredEntries(self.view), self.source
        centred = self.view.means.any() or self.view.fit is not None
        background = entries.background if self.is_sparse and centred else None
        if self.is_sparse and source.is_complete:
            return SparseProducts(source, self.view.factors, background)
        values = np.nan_to_num(entries.as_source().values)
        return SparseProducts(source.holding(values, 0.0), None, background)

    def _squares(self, view: Adjusted, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        if not self._stays_sparse(view):
            return super()._squares(view, weights)
        entries, source = StoredEntries(view), self.source
        if len(source.values) >= _MIN_ROUNDED and self._may_be_single(view) and source.strips:
            fast = SparseProducts(source, view.factors, None, FLOATS[0], source.strips)
            if sums := entries.squares_by_products(fast, weights):
                return sums
        return entries.squares(weights)

    @staticmethod
    def _may_be_single(view: Adjusted) -> bool:
        offset = np.abs(view.means * view.factors[1]).max() * np.abs(view.factors[0]).mean()
        return bool(view.dtype == np.float32 and offset <= 30 * view.typical)

    def compact(self, least: float = 3e7, copy: bool = True) -> Self:
        exact = self.products
        # A stored entry costs a product about as much as ten dense ones.
        if not isinstance(exact, SparseProducts) or 10 * len(self.source.values) < max(least, 1):
            return self
        if not self._may_be_single(self.view):
            return self
        runs = self.source.strips if copy else None
        single = SparseProducts(exact.stored, exact.factors, exact.low_rank, FLOATS[0], runs)
        return self._with_products(single)

    def _missing(self) -> tuple[Array, Array]:
        return self.source.coordinates(np.concatenate(list(self.source.where(np.isnan))))

    def summary(self) -> Summary:
        source = self.source

        def run(lines: Run) -> Tally:
            tally = Tally(*source.oriented((lines[4] - lines[3], self.shape[1 - source.major])))
            tally_compressed(lines, not source.major, tally.fields(EVERY, EVERY))
            return tally

        tallies = parallel_map(run, source.runs())
        if any(tally.infinite for tally in tallies):
            rows, columns = source.coordinates(np.concatenate(list(source.where(np.isinf))))
            raise InfiniteEntry(rows[0], columns[0])
        stored = joined([tally.summary() for tally in tallies], source.major)
        if not self.is_sparse:
            return stored
        (n, p), complete = self.shape, stored.row_counts.sum() == len(source.values)
        rows, columns = (np.zeros(0, dtype=int),) * 2 if complete else self._missing()
        counts = n - np.bincount(columns, minlength=p) - stored.column_counts
        extent = (0.0, 0.0) if counts.any() else (np.inf, -np.inf)
        zeros = Summary(np.zeros(0), counts, np.zeros(p), np.zeros(p), *extent, True)
        row_counts = p - np.bincount(rows, minlength=n).astype(float)
        return replace(joined([stored, zeros], 0), row_counts=row_counts)

    def row_hashes(self, places: Array | None = None) -> Array:
        source, keys = self.source, column_keys(self.shape[1], places)
        total = np.full(self.shape[0], blank_hash(source.absent, keys), dtype=np.uint64)

        def run(lines: Run) -> Array:
            hashes = np.zeros_like(total)
            hash_compressed(lines, not source.major, source.absent, keys, hashes)
            return hashes

        parallel_fold(run, source.runs(), total.__iadd__)
        return total

    def mask(self) -> Operator:
        source: Source = self.source
        if not self.is_sparse:
            return pattern(self.source.holding(~np.isnan(self.source.values), 0.0), False)
        lines, positions = source.oriented(self._missing())
        places = lines * self.shape[1 - source.major] + positions
        ones = np.ones(len(places), dtype=np.float32)
        return pattern(Compressed.from_places(places, ones, self.shape, source.major), True)

    def diagonal(self) -> Array:
        if not self.is_sparse or not self._stays_sparse(self.view):
            return super().diagonal()
        view, own = self.view, slice(0, min(self.shape))
        background = StoredEntries(view).background.select(own, own)
        stored = self.source.stored().diagonal() * view.factors[0][own] * view.factors[1][own]
        diagonal: Array = stored + np.einsum("ic,ic->i", background.left, background.right)
        return diagonal

    def is_symmetric(self) -> bool:
        if self.shape[0] != self.shape[1]:
            return False
        source = self.source
        relative, absolute = symmetry_tolerances(source.values[:4096], source.dtype)

        def agree(a: Array, b: Array) -> bool:
            return bool(np.allclose(a, b, relative, absolute, equal_nan=True))

        few, every = slice(0, min(self.shape[0], 4)), slice(0, self.shape[0])
        if not agree(source.read(few, every), source.read(every, few).T):
            return False
        missing = np.isnan(source.values)
        kinds = source.holding(missing if self.is_sparse else ~missing, 0.0).stored()
        values = source.holding(np.nan_to_num(source.values), 0.0).stored()
        excess = abs(values - values.T) - relative * abs(values)
        return not (kinds != kinds.T).nnz and bool(excess.data.max(initial=0) <= absolute)
