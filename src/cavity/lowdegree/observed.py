"""The matrix that an estimator is given, and its products without the diagonal."""

import math
from typing import Any

import numpy as np

from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix
from cavity.lowdegree.problem import Model
from cavity.models.layout import Layout
from cavity.numerics.types import Array

OVERFLOW = (
    "The polynomial overflows on this matrix. Check that data is Y, with noise of variance 1 and "
    "the model's snr, or lower the degree."
)


class ObservedMatrix:
    """X = `scale` · Y. Side 0 has an entry for each row and side 1, if any, for each column."""

    def __init__(self, data: Any, model: Model) -> None:
        self._matrix = matrix = ScaledMatrix.of(data, Layout.of(model))
        self.lengths = [matrix.size(axis) for axis in matrix.layout.axes]
        self._root_snr, self.scale = math.sqrt(model.snr), math.sqrt(model.snr / matrix.size(0))
        stored = data if matrix.entries is None else matrix.entries
        self._diagonal: Any = 0.0
        if len(self.lengths) == 1 and hasattr(stored, "diagonal"):
            self._diagonal = self.scale * np.asarray(stored.diagonal(), dtype=float)[:, None]

    def product(self, side: int, block: Array) -> Array:
        """X @ block for side 0, and Xᵀ @ block for side 1."""
        image = self._root_snr * self._matrix.product(side, block)
        return image - self._diagonal * block if len(self.lengths) == 1 else image

    def entries(self) -> list[Array]:
        """Y with the rows of each side."""
        if (array := self._matrix.entries) is None:
            raise ValueError(
                "data is known only through its products, but messages need its entries. Give a "
                "dense array, or use the default method."
            )
        return [array, array.T][: len(self.lengths)]
