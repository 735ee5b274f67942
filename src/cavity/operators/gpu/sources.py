"""The sources of a matrix in main memory, read on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cavity.numerics.arrays import on_host
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.gpu.stores import Store, Tensor
from cavity.operators.protocol import Index, LowRank
from cavity.operators.sources import FLOATS, Logarithms, Presence, Source

Tiles = Callable[[Index, Index], Tensor]


class DeviceSource(Source):
    """A store as the source of the same views that describe a matrix in main memory."""

    def __init__(self, store: Store) -> None:
        self.store, self.shape, self.major = store, store.shape, store.major
        self.dtype, self.nbytes = FLOATS[store.is_wide], store.lines.nbytes

    def read(self, rows: Index, columns: Index) -> Array:
        return on_host(tiles_of(self)(rows, columns))

    def select(self, rows: Index, columns: Index) -> Source:
        return DeviceSource(self.store.select(rows, columns))


def store_of(source: Any) -> Store:
    return source.store if isinstance(source, DeviceSource) else store_of(source.base)


def halves(fit: LowRank) -> tuple[Array, Array]:
    """Its factors, rescaled for a kernel: either alone may lie outside the range of float32."""
    sizes = np.abs(fit.right).max(axis=0).clip(1e-300)
    return fit.left * sizes, fit.right / sizes


def tiles_of(source: Source) -> Tiles:
    """What `source.read` does, done on the device."""
    store, dtype = store_of(source), getattr(torch, source.dtype.name)
    if isinstance(source, DeviceSource):
        return lambda rows, columns: store.read(rows, columns, dtype)
    assert isinstance(source, Adjusted | Logarithms | Presence)
    base = tiles_of(source.base)
    if isinstance(source, Presence):
        return lambda rows, columns: (~base(rows, columns).isnan()).to(dtype)
    if isinstance(source, Logarithms):
        depths = store.upload(source.row_factors, dtype)
        return lambda rows, columns: (base(rows, columns) * depths[store.at(rows), None]).log1p_()
    fit, score = source.fit, source.score
    means, by_row, by_column = (store.upload(v, dtype) for v in (source.means, *source.factors))
    left, right = (store.upload(v) for v in ((fit.left, fit.right) if fit else ([], [])))
    table = store.upload(score.values if score else [], dtype)

    def adjusted(rows: Index, columns: Index) -> Tensor:
        i, j = store.at(rows), store.at(columns)
        tile = (base(rows, columns) - means[j]).mul_(by_column[j]).mul_(by_row[i, None])
        if fit is not None:
            # In float64, which torch's settings cannot lower to TensorFloat-32.
            tile -= left[i] @ right[j].T
        if score is None:
            return tile
        last = len(table) - 1
        place = ((tile + score.reach) * (last / (2 * score.reach))).clamp_(0, last)
        below = place.nan_to_num().long().clamp_(max=last - 1)
        return torch.lerp(table[below], table[below + 1], place - below)

    return adjusted
