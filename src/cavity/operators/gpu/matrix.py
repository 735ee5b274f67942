"""A data matrix whose passes run on a torch device."""

from typing import Any, Self

import numpy as np

from cavity.numerics.arrays import on_host
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.dense import compaction
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.filters import Filter
from cavity.operators.gpu.launches import Terms
from cavity.operators.gpu.products import by_kernel, by_tiles, of_view
from cavity.operators.gpu.sources import DeviceSource, store_of, tiles_of
from cavity.operators.gpu.squares import filtered_squares, tiled_squares
from cavity.operators.gpu.stores import Store, Tensor, free_memory
from cavity.operators.hashes import column_keys
from cavity.operators.indexing import checked
from cavity.operators.probing import is_symmetric_by_probes
from cavity.operators.protocol import DataMatrix, Operator, Summary
from cavity.operators.source_matrix import SourceMatrix
from cavity.operators.sources import Presence


class DeviceMatrix(SourceMatrix):
    """Its views are those of any `SourceMatrix`. Without Triton, so are its summary and hashes."""

    def __init__(self, store: Store) -> None:
        super().__init__(DeviceSource(store))

    @property
    def store(self) -> Store:
        return store_of(self.source)

    @property
    def _scans(self) -> Any:
        if not self.store.has_runtime or 0 in self.shape:
            return None
        from cavity.operators.gpu import scans

        return scans

    def hold(self, block: Array) -> Tensor:
        return self.store.upload(block)

    def _by_kernel(self, half: bool) -> Operator | None:
        view, store = self.view, self.store
        plain = isinstance(view.base, DeviceSource) and view.score is None
        if not (plain and store.has_runtime and view.dtype == np.float32):
            return None
        return of_view(view, self.triangular, half)

    def _make_products(self) -> Operator:
        return self._by_kernel(False) or by_tiles(self.view)

    def mask(self) -> Operator:
        plain = isinstance(self.source, DeviceSource) and not self.store.is_wide
        if not (plain and self.store.has_runtime):
            return by_tiles(Presence(self.source))
        return by_kernel(self.store, Terms("presence"))

    def compact(self, least: float = 3e7, copy: bool = True) -> Self:
        store, entries = self.store, self.shape[0] * self.shape[1]
        if entries < max(least, 1) or not store.has_runtime:
            return self
        if store.lines.element_size() == 1:
            return self._with_products(self._by_kernel(True))
        if not copy or entries > min(self.nbytes / 4, free_memory(store.lines.device) / 2):
            return self
        steps = compaction.byte_steps(self, self.triangular)
        if steps is None or (found := self._scans.rounded(self.view, steps)) is None:
            return self
        terms = Terms("half", triangular=self.triangular)
        return self._with_products(by_kernel(found[0], terms, steps, found[1]))

    def entries(self, rows: Array, columns: Array) -> Array:
        at = checked(rows, self.shape[0]), checked(columns, self.shape[1])
        return on_host(tiles_of(self.view)(*at).double())

    def diagonal(self) -> Array:
        tiles, parts = tiles_of(self.view), spans(min(self.shape), 1024)
        return np.concatenate([[], *(on_host(tiles(at, at).diagonal().clone()) for at in parts)])

    def _squares(self, view: Adjusted, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        sums: tuple[Array, Array]
        sums = self._scans.squares(view, weights) if self._scans else tiled_squares(view, weights)
        return sums

    def filtered_squares(
        self, filter: Filter, row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        return filtered_squares(self.view, filter, (row_weights, column_weights))

    def summary(self) -> Summary:
        summary: Summary = self._scans.summarize(self.source) if self._scans else super().summary()
        return summary

    def row_hashes(self, places: Array | None = None) -> Array:
        if not self._scans:
            return super().row_hashes(places)
        hashes: Array = self._scans.row_hashes(self.source, column_keys(self.shape[1], places))
        return hashes

    def is_symmetric(self) -> bool:
        return is_symmetric_by_probes(self)

    def on_device(self, device: str) -> DataMatrix:
        if not isinstance(self.source, DeviceSource):
            raise ValueError("Move the counts to the device before taking their logarithms.")
        return DeviceMatrix(self.store.moved(device))
