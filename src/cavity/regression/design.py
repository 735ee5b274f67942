"""The design as the iterations see it: standardised, and orthogonal to what is not shrunk."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_map, serial_blas
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY, DataMatrix, LowRank, Operator
from cavity.operators.views import PlusLowRank

_BLOCK_ENTRIES = 2**17
# BLAS shares out the product of a narrow block badly, and that of a wide one well.
_MAX_IN_PARALLEL = 700


@dataclass(frozen=True)
class Design:
    """The matrix `standard - free @ overlap`, where `standard` has centred and scaled columns.

    `free` is an orthonormal basis of the intercept, which comes first, and the covariates.
    """

    standard: Operator
    free: Array
    is_complete: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.standard.shape

    @cached_property
    def overlap(self) -> Array:
        """Between the free columns and the standardised ones."""
        overlap = np.zeros((self.free.shape[1], self.shape[1]))
        if len(overlap) > 1:
            overlap[1:] = self.standard.rmatmat(np.ascontiguousarray(self.free[:, 1:])).T
        return overlap

    @cached_property
    def operator(self) -> Operator:
        if self.free.shape[1] == 1:
            return self.standard
        return PlusLowRank(self.standard, LowRank(-self.free, self.overlap.T))

    @property
    def has_entries(self) -> bool:
        return isinstance(self.standard, DataMatrix)

    def stored(self, rows: slice = EVERY) -> Array:
        """These rows as an array, with the mean in the place of a missing entry."""
        assert isinstance(self.standard, DataMatrix)
        block = self.standard.entries(rows, EVERY)  # type: ignore[arg-type]
        if not self.is_complete:
            np.copyto(block, 0, where=np.isnan(block))
        if self.free.shape[1] > 1:
            block -= self.free[rows] @ self.overlap
        return block

    def cross_products(self, y: Array) -> tuple[Array, Array]:
        """XᵀX and Xᵀy, from one pass and without a copy of X."""
        n, p = self.shape
        blocks = spans(n, max(_BLOCK_ENTRIES // p, 2 * p))

        def share(part: list[slice]) -> tuple[Array, Array]:
            gram, xty = np.zeros((p, p)), np.zeros((p, y.shape[1]))
            for rows in part:
                block = self.stored(rows)
                gram += block.T @ block
                xty += block.T @ y[rows]
            return gram, xty

        if p > _MAX_IN_PARALLEL:
            return share(blocks)
        with serial_blas():
            parts = parallel_map(share, [blocks[first::8] for first in range(min(8, len(blocks)))])
        return np.sum([part[0] for part in parts], 0), np.sum([part[1] for part in parts], 0)

    def largest_entries(self) -> Array:
        """Of each column, in size."""
        blocks = spans(self.shape[0], _BLOCK_ENTRIES // self.shape[1] + 1)
        return np.asarray(
            reduce(np.maximum, (np.abs(self.stored(rows)).max(axis=0) for rows in blocks))
        )
