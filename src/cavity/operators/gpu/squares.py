"""Sums of squares that no kernel makes, by tiles on the device."""

from collections.abc import Iterable

import numpy as np
import torch

from cavity.numerics.arrays import on_host
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.filters import Filter
from cavity.operators.gpu import stores
from cavity.operators.gpu.sources import store_of, tiles_of
from cavity.operators.gpu.stores import Tensor
from cavity.operators.indexing import positions
from cavity.operators.sources import Source

Pair = tuple[Array, Array]


def _summed(source: Source, tiles: Iterable[tuple[slice, slice, Tensor]], weights: Pair) -> Pair:
    by_row, by_column = map(store_of(source).upload, weights)
    row_sums, column_sums = torch.zeros_like(by_row), torch.zeros_like(by_column)
    for rows, columns, tile in tiles:
        squares = tile.double().square().nan_to_num_(0.0, torch.inf)
        row_sums[rows] += squares @ by_column[columns]
        column_sums[columns] += by_row[rows] @ squares
    return on_host(row_sums), on_host(column_sums)


def tiled_squares(source: Source, weights: Pair) -> Pair:
    read = tiles_of(source)
    return _summed(source, ((*at, read(*at)) for at in store_of(source).tiles()), weights)


def filtered_squares(source: Source, filter: Filter, weights: Pair) -> Pair:
    (n, p), store, read = source.shape, store_of(source), tiles_of(source)
    rows, children = slice(0, n), filter.children

    def filtered(columns: slice) -> Tensor:
        links, own = slice(*filter.starts[[columns.start, columns.stop]]), positions(columns)
        needed, at = np.unique(np.r_[own, filter.parents[links]], return_inverse=True)
        places = np.array([np.r_[own, children[links]] - columns.start, at])
        slopes = store.upload(np.r_[np.ones(len(own)), -filter.coefficients[links]])
        shape = len(own), len(needed)
        matrix = torch.sparse_coo_tensor(
            store.at(places), slopes, shape, device=slopes.device, check_invariants=False
        )
        return (matrix @ read(rows, needed).T.double().nan_to_num(0.0, torch.inf, -torch.inf)).T

    # A tile comes with its columns' parents.
    width = max(stores.TILE * p // max(n * (p + len(children)), 1), 1)
    return _summed(source, ((rows, own, filtered(own)) for own in spans(p, width)), weights)
