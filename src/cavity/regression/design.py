"""The design as the sampler sees it: standardised, and orthogonal to what is not shrunk."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from cavity.algorithms.glm.sampling.residuals import JITTER, StoredPanel, Weighting, absorb_products
from cavity.numerics.factors import row_squares
from cavity.numerics.spans import spans
from cavity.numerics.threads import parallel_map, serial_blas
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY, DataMatrix, Index, LowRank, Operator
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
    thin: sparse.csr_array | None = None
    """If it is mostly zeros, `standard` before centring, with a row for each column."""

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

    @cached_property
    def predictable(self) -> Array:
        """False for a sample that alone sets a covariate's coefficient: no other can predict it."""
        return row_squares(self.free) < 1 - 1e-9

    def stored(self, rows: slice = EVERY, columns: Index = EVERY) -> Array:
        """Some entries as an array, with the mean in the place of a missing one."""
        if isinstance(self.standard, DataMatrix):
            block = self.standard.entries(rows, columns)  # type: ignore[arg-type]
        else:
            view = self.view(np.arange(self.shape[1])[columns], False)
            block = view.matmat(np.eye(view.shape[1]))[rows]
        if not self.is_complete:
            np.copyto(block, 0, where=np.isnan(block))
        if self.free.shape[1] > 1:
            block -= self.free[rows] @ self.overlap[:, columns]
        return block

    def view(self, columns: Array, projected: bool = True) -> Operator:
        """Some columns, in order, without a copy."""
        if isinstance(self.standard, DataMatrix):
            is_span = columns[-1] - columns[0] == len(columns) - 1
            view: Operator = self.standard.select(
                columns=slice(columns[0], columns[-1] + 1) if is_span else columns
            )
        else:
            view = _Columns(self.standard, columns)
        if not projected or self.free.shape[1] == 1:
            return view
        return PlusLowRank(view, LowRank(-self.free, self.overlap.T[columns]))

    def grams(self, weighting: Weighting | None) -> Array:
        """XᵀX, or XᵀWX for each chain, from one pass and without a copy of X."""
        n, p = self.shape
        blocks = spans(n, max(_BLOCK_ENTRIES // p, 2 * p))
        if not isinstance(self.standard, DataMatrix):
            units, weights = np.eye(p), weighting.weights if weighting else np.ones((1, n))
            products = (self.operator.gram(1, w) for w in weights)
            grams = [np.hstack([gram(units[:, at]) for at in spans(p, 16)]) for gram in products]
            return np.asarray(np.array(grams) * (1 + JITTER * units))

        def share(part: list[slice]) -> Array:
            total = np.zeros((1 if weighting is None else len(weighting.weights), p, p))
            for rows in part:
                block = self.stored(rows).T
                total += weighting.grams(block, EVERY, rows) if weighting else block @ block.T
            np.einsum("kjj->kj", total)[:] *= 1 + JITTER
            return total

        if p > _MAX_IN_PARALLEL:
            return share(blocks)
        with serial_blas():
            sums = parallel_map(share, [blocks[first::4] for first in range(min(4, len(blocks)))])
        return np.asarray(np.sum(sums, axis=0))

    def largest_entries(self) -> Array:
        """Of each column, in size."""
        blocks = spans(self.shape[0], _BLOCK_ENTRIES // self.shape[1] + 1)
        return np.asarray(
            reduce(np.maximum, (np.abs(self.stored(rows)).max(axis=0) for rows in blocks))
        )


class _Columns(Operator):
    def __init__(self, operator: Operator, columns: Array) -> None:
        self.operator, self.columns = operator, columns
        self.shape = operator.shape[0], len(columns)

    def matmat(self, block: Array) -> Array:
        padded = np.zeros((self.operator.shape[1], block.shape[1]))
        padded[self.columns] = block
        return self.operator.matmat(padded)

    def rmatmat(self, block: Array) -> Array:
        return np.asarray(self.operator.rmatmat(block)[self.columns])


class ViewedPanel:
    """Columns that stay in the design's own storage: packed, on disk, or an operator."""

    def __init__(self, design: Design, columns: Array) -> None:
        self.design, self.columns, self.view = design, columns, design.view(columns)

    def copied(self) -> StoredPanel:
        return StoredPanel(self.design.stored(EVERY, self.columns).T.astype(np.float32, order="C"))

    def grams(self, weighting: Weighting | None, chains: slice) -> Array:
        return self.copied().grams(weighting, chains)

    def project(self, vectors: Array) -> Array:
        return np.ascontiguousarray(self.view.rmatmat(np.ascontiguousarray(vectors.T)).T, float)

    def absorb(self, changes: Array, residuals: Array, spread: Array) -> None:
        coef = np.ascontiguousarray(changes.reshape(-1, len(self.columns)).T)
        absorb_products(self.view.matmat(coef).T, residuals, spread)
