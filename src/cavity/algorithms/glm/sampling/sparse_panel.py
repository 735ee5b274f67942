"""Columns that are mostly zeros, whose products cost only their entries.

Centring would fill them in. So their Gram matrix is kept as XᵀWX - LRᵀ, with X as it is stored and
a few columns in L and R, and a block's visit never touches a sample in which it has no entry.
"""

import numpy as np
from scipy import sparse

from cavity.algorithms.glm.sampling.chains import Block, Likelihood, mean_diagonal
from cavity.algorithms.glm.sampling.residuals import JITTER, Weighting, sums_of
from cavity.numerics.compiled import lean_kernel
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY


class SparsePanel:
    """The columns that are the `rows` of a CSR matrix, less their parts along `free`.

    The rows of `free` are orthonormal.
    """

    def __init__(self, rows: sparse.csr_array, free: Array) -> None:
        self.rows, self.free, self.overlap = rows, free, rows @ free.T
        # Signed indices cost a test for each entry.
        self.entries = rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32), rows.data

    def low_rank(self, weighting: Weighting | None, chains: slice) -> tuple[Array, Array]:
        """L and R, for each chain or for all."""
        if weighting is None:
            return self.overlap[None], self.overlap[None]
        lefts, rights = [], []
        for weights, taken in zip(weighting.weights[chains], weighting.taken[chains], strict=True):
            weighted = self.free * weights
            cross = self.rows @ weighted.T - self.overlap @ (weighted @ self.free.T) / 2
            lost = self.project(taken).T
            lefts.append(np.hstack([cross, self.overlap, lost]))
            rights.append(np.hstack([self.overlap, cross, lost]))
        return np.array(lefts), np.array(rights)

    def grams(self, weighting: Weighting | None, chains: slice) -> Array:
        rows, (left, right) = self.rows, self.low_rank(weighting, chains)
        scaled = [rows] if weighting is None else map(rows.multiply, weighting.weights[chains])
        grams = np.array([(each @ rows.T).toarray() for each in scaled])
        np.einsum("kjj->kj", grams)[:] *= 1 + JITTER
        return np.asarray(grams - left @ right.swapaxes(1, 2))

    def project(self, vectors: Array) -> Array:
        return np.asarray((self.rows @ vectors.T - self.overlap @ (self.free @ vectors.T)).T)

    def products(self, columns: Array) -> Array:
        """Those rows of XᵀX."""
        plain = (self.rows[columns] @ self.rows.T).toarray()
        return np.asarray(plain - self.overlap[columns] @ self.overlap.T)


class SparseResiduals(Likelihood):
    """`whole` has all the columns, and `panels` those of each block."""

    def __init__(
        self,
        y: Array,
        coef: Array,
        weighting: Weighting | None,
        blocks: list[Block],
        panels: list[SparsePanel],
        whole: SparsePanel,
    ) -> None:
        self.y, self.weighting, self._free = y, weighting, whole.free
        self._weights = np.ones((len(y), 0)) if weighting is None else weighting.weights
        self._xty = np.ascontiguousarray(whole.project(weighting.apply(y) if weighting else y))
        self._left, self._right = (
            np.ascontiguousarray(np.broadcast_to(each, (len(y), *each.shape[1:])))
            for each in whole.low_rank(weighting, EVERY)
        )
        # Xβ and then Rᵀβ; and the same of the background, which is summed afresh in each round.
        along = (coef[:, None] @ self._right)[:, 0]
        self._fitted = np.ascontiguousarray(np.hstack([coef @ whole.rows, along]))
        self._spread = np.zeros_like(self._fitted)
        self.blocks, self._panels = list(blocks), list(panels)
        self.information = mean_diagonal(blocks, len(y))

    def add(self, block: Block, panel: SparsePanel) -> None:
        self.blocks.append(block)
        self._panels.append(panel)

    def fields(self, number: int) -> Array:
        columns, _, chains, *_ = self.blocks[number]
        fields, entries = self._xty[chains].take(columns, axis=1), self._panels[number].entries
        known = self._left[chains], self._weights[chains], self._fitted[chains]
        _less_fitted(fields, columns, *entries, *known)
        return fields

    def absorb(self, number: int, changes: Array) -> None:
        columns, _, chains, _, spreads = self.blocks[number]
        sums = self._right[chains], self._fitted[chains], self._spread[chains]
        _add(changes, spreads, columns, *self._panels[number].entries, *sums)

    def sums(self, states: Array) -> Array:
        n, free = self.y.shape[1], self._free
        fitted, spread = (
            each[:, :n] - np.dot(each[:, :n] @ free.T, free)
            for each in (self._fitted, self._spread)
        )
        return sums_of(self.y - fitted, fitted, spread, self.weighting)

    def stretch(self, factors: Array) -> None:
        self._fitted += (factors[:, None] - 1) * self._spread
        self._spread[:] = 0


@lean_kernel
def _less_fitted(
    fields: Array,
    columns: Array,
    starts: Array,
    samples: Array,
    values: Array,
    left: Array,
    weights: Array,
    fitted: Array,
) -> None:
    for chain in range(len(fields)):
        own, weight, n = fitted[chain], weights[chain], fitted.shape[1] - left.shape[2]
        for j in range(len(columns)):
            total = 0.0
            if len(weight):
                for at in range(starts[j], starts[j + 1]):
                    total += values[at] * own[samples[at]] * weight[samples[at]]
            else:
                for at in range(starts[j], starts[j + 1]):
                    total += values[at] * own[samples[at]]
            for k in range(left.shape[2]):
                total -= left[chain, columns[j], k] * own[n + k]
            fields[chain, j] -= total


@lean_kernel
def _add(
    changes: Array,
    spreads: bool,
    columns: Array,
    starts: Array,
    samples: Array,
    values: Array,
    right: Array,
    fitted: Array,
    spread: Array,
) -> None:
    for chain in range(len(fitted)):
        first, second, n = fitted[chain], spread[chain], fitted.shape[1] - right.shape[2]
        for j in range(len(columns)):
            change, background = changes[0, chain, j], changes[1, chain, j] * spreads
            for at in range(starts[j], starts[j + 1]):
                value, sample = values[at], samples[at]
                first[sample] += value * change
                second[sample] += value * background
            for k in range(right.shape[2]):
                first[n + k] += right[chain, columns[j], k] * change
                second[n + k] += right[chain, columns[j], k] * background
