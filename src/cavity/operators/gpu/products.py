"""Products with a matrix on a device, for blocks that are there or on the host."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from cavity.numerics.arrays import beside, is_on_host
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.products import writable
from cavity.operators.gpu.launches import PADDING, RANKS, Terms
from cavity.operators.gpu.sources import halves, store_of, tiles_of
from cavity.operators.gpu.stores import Store, Tensor, padded
from cavity.operators.sources import Source
from cavity.operators.views import Sided


class DeviceProducts(Sided):
    """diag(factors[0]) @ M @ diag(factors[1]) + outliers, where `multiply` applies M to tensors."""

    def __init__(
        self,
        store: Store,
        multiply: Callable[[Tensor, int], Tensor],
        factors: tuple[Array, Array] | None = None,
        outliers: Tensor = None,
    ) -> None:
        self.store, self.shape, self.multiply = store, store.shape, multiply
        self.factors = [store.upload(own)[:, None] for own in factors or (np.ones(1),) * 2]
        self.outliers = None
        if outliers is not None and len(outliers.coalesce().values()):
            self.outliers = outliers.T.coalesce(), outliers.coalesce()

    def _product(self, block: Tensor, side: int) -> Tensor:
        if not block.numel() or not self.shape[1 - side]:
            return block.new_zeros((self.shape[1 - side], block.shape[1]))
        image = self.factors[1 - side] * self.multiply(self.factors[side] * block, side)
        return image if self.outliers is None else image + self.outliers[side] @ block

    def hold(self, block: Array) -> Tensor:
        return self.store.upload(block) if is_on_host(block) else block

    def _held(self, block: Array, side: int) -> Tensor:
        return self.hold(writable(block, self.shape[side], 2)) if is_on_host(block) else block

    def product(self, block: Array, side: int) -> Array:
        return beside(block, self._product(self._held(block, side), side))

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        image = self._product(self._held(block, side), side)
        back = self._product(self.hold(weights)[:, None] * image, 1 - side)
        return beside(block, image), beside(block, back)


def by_kernel(
    store: Store, terms: Terms, factors: tuple[Array, Array] | None = None, outliers: Tensor = None
) -> DeviceProducts:
    return DeviceProducts(store, partial(store.multiply, terms), factors, outliers)


def of_view(view: Adjusted, triangular: bool, half: bool) -> DeviceProducts:
    """Products by the kernel with a float32 view of stored values, which has no score."""
    store = store_of(view)
    centres = padded(store.upload(view.means), [PADDING])
    if view.fit is None:
        triangular = triangular and not np.any(view.means != view.means[:1])
        terms = Terms("half" if half else "plain", centres, None, triangular)
        return by_kernel(store, terms, view.factors)
    # A fit does not apply to missing entries, so the kernel takes it from each tile.
    fit = (
        *(padded(store.upload(own), [PADDING]) for own in view.oriented(view.factors)),
        *(padded(store.upload(own), [PADDING, RANKS]) for own in view.oriented(halves(view.fit))),
    )
    return by_kernel(store, Terms("residuals", centres, fit))


def by_tiles(source: Source) -> DeviceProducts:
    """Products in float64 with any source, without a kernel."""
    store, tiles = store_of(source), tiles_of(source)

    def multiply(block: Tensor, side: int) -> Tensor:
        image = block.new_zeros((store.shape[1 - side], block.shape[1]))
        for at in store.tiles():
            tile = tiles(*at).double().nan_to_num(0.0, torch.inf, -torch.inf)
            image[at[1 - side]] += (tile if side else tile.T) @ block[at[side]]
        return image

    return DeviceProducts(store, multiply)
