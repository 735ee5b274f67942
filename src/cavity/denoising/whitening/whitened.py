"""The matrix that AMP sees: the signal times a gain for each row and column, plus white noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from cavity.denoising.table import Pair, Table, reciprocal
from cavity.denoising.whitening.noise import Noise
from cavity.numerics.types import Array
from cavity.operators.filters import Filter
from cavity.operators.protocol import EVERY, DataMatrix, LowRank, Operator
from cavity.operators.views import Filtered, LessDiagonal, PlusLowRank, Scaled

# Below this share of noise in a column, the rounding in fast products is no longer far below it.
_MIN_PLAIN_NOISE = 0.05
# From this many entries on, rounding the matrix saves more in products than it costs.
_COMPACT_FROM = 5e5
# What a job of rank 10 holds for each row and column, beside the matrix.
_BYTES_A_LINE = 1300


@dataclass(frozen=True)
class Whitened:
    """diag(factors[0]) @ base @ diag(factors[1]) + term, less `diagonal` on its diagonal.

    Its columns then go through `filter`, if there is one.
    """

    base: DataMatrix
    factors: Pair
    term: LowRank
    diagonal: Array | None
    gains: Pair
    """Before the filter, an entry's mean is gains[0][i] * gains[1][j] times its signal."""
    offsets: Array
    """The coefficients of the design that have been taken out, in standardised units."""

    filter: Filter | None = None

    @cached_property
    def operator(self) -> Operator:
        if self.filter is None:
            return self._unfiltered
        # Next to the entries, the filter can go into a Gram matrix that is formed of them.
        base = Filtered(self.base, self.filter.rescaled(reciprocal(self.factors[1])))
        return self._around(base, LowRank(self.term.left, self.filter.times(self.term.right)))

    @cached_property
    def _unfiltered(self) -> Operator:
        return self._around(self.base, self.term)

    def _around(self, base: Operator, term: LowRank) -> Operator:
        operator: Operator = Scaled(base, *self.factors)
        if self.diagonal is not None:
            operator = LessDiagonal(operator, self.diagonal)
        return PlusLowRank(operator, term) if term.left.shape[1] else operator

    def unfiltered(self, loadings: Array) -> Array:
        """The loadings that the filter turns into these."""
        return self.filter.solve(loadings) if self.filter else loadings

    def signal_of(self, loadings: Array) -> Array:
        """Loadings of this matrix in the features' own, standardised terms."""
        return np.asarray(self.unfiltered(loadings) * reciprocal(self.gains[1])[:, None])

    def weights_of(self, block: Array) -> Array:
        """What a standardised row is multiplied by, for its product with `block` here."""
        block = self.filter.times(block, transposed=True) if self.filter else block
        return np.asarray(block * self.gains[1][:, None])

    def basis_of(self, design: Array) -> Array:
        """Orthonormal columns that span the design as it appears in this matrix."""
        return np.linalg.qr(design * self.gains[0][:, None])[0]

    def block_products(self, block: Array, edges: Array) -> Iterator[Array]:
        """The parts of `operator.matmat(block)` from the columns between each two edges."""
        if self.filter is not None:
            yield from self._filtered_block_products(self.filter, block, edges)
            return
        images = self.base.block_products(self.factors[1][:, None] * block, edges)
        for (start, stop), image in zip(pairwise(edges), images, strict=True):
            at = slice(start, stop)
            image = image * self.factors[0][:, None]
            if self.term.left.shape[1]:
                image += np.dot(self.term.left, self.term.right[at].T @ block[at])
            if self.diagonal is not None:
                image[at] -= self.diagonal[at, None] * block[at]
            yield image

    def _filtered_block_products(
        self, filter: Filter, block: Array, edges: Array
    ) -> Iterator[Array]:
        for start, stop in pairwise(edges):
            first, part = filter.share_of(block, slice(start, stop))
            at = slice(first, stop)
            image = self.base.columns(first, stop).matmat(self.factors[1][at, None] * part)
            term = np.dot(self.term.left, self.term.right[at].T @ part)
            yield image * self.factors[0][:, None] + term

    def rows(self, at: Array) -> "Whitened":
        """Some rows of a matrix that has no `diagonal`."""
        return replace(
            self,
            base=self.base.rows(at),
            factors=(self.factors[0][at], self.factors[1]),
            term=self.term.select(at, EVERY),
            gains=(self.gains[0][at], self.gains[1]),
        )

    def divided(self, deviations: Array) -> "Whitened":
        """The same matrix with each column divided by a number: the same for all, if symmetric."""
        root = float(deviations.mean()) ** 0.5
        return replace(
            self,
            factors=(self.factors[0] / root, self.factors[1] * root / deviations),
            term=self.term.scaled(1.0, 1 / deviations),
            diagonal=None if self.diagonal is None else self.diagonal / deviations,
            gains=(self.gains[0] / root, self.gains[1] * root / deviations),
            filter=self.filter and self.filter.rescaled(1 / deviations),
        )

    def less_design(self, design: Array) -> "Whitened":
        """The matrix less its regression on the design.

        Plain column means will not do once rows are weighted: their error, scaled up in the quiet
        rows, would stand out of the spectrum as a false component.
        """
        weighted = self.gains[0][:, None] * design
        inverse = np.linalg.pinv(weighted.T @ weighted, hermitian=True, rcond=1e-12)
        coefficients = np.dot(self._unfiltered.rmatmat(weighted), inverse)
        return replace(
            self,
            term=self.term.plus(LowRank(weighted, -coefficients)),
            offsets=self.offsets + coefficients * reciprocal(self.gains[1])[:, None],
        )


def needs_residuals(noise: Noise) -> bool:
    """Whether the matrix must be held as its fit plus its residuals, and not as its entries."""
    table = noise.table
    if noise.law is not None:
        return True
    rows = noise.precisions[0][table.active[0]]
    columns = (noise.precisions[1] * noise.innovations)[table.active[1]]
    shares = noise.level / np.median(rows) / columns
    least_coverage = min(table.coverage[0].min(), table.coverage[1].min())
    # A missing entry that counts as its column's mean turns its signal into noise.
    missing = max(1 - table.observed_share, (1 - least_coverage) / 4)
    lost = max(missing, table.missing_pattern * table.bulk.edge**0.5) * (1 / shares.mean() - 1)
    return bool(
        shares.min() < _MIN_PLAIN_NOISE
        or lost > 0.002
        or missing > 0.05
        or table.missing_pattern > 0.001
    )


def from_residuals(noise: Noise) -> Whitened:
    """The fit plus the scaled residuals or their scores, which are 0 where an entry is missing."""
    table, view = noise.table, noise.residuals()
    factors, term = noise.factors, noise.components.scaled(*noise.gains)
    if table.symmetric:
        diagonal = factors[0] * factors[1] * np.nan_to_num(view.diagonal())
        base = view.symmetric().compact(_COMPACT_FROM)
        return Whitened(base, factors, term, diagonal, noise.gains, noise.offsets)
    base = view.compact(_COMPACT_FROM)
    matrix = Whitened(base, factors, term, None, noise.gains, noise.offsets, _filter(noise))
    return matrix.less_design(table.design)


def _filter(noise: Noise) -> Filter | None:
    return noise.linkage.filter.rescaled(noise.factors[1]) if noise.linkage else None


def fast_entries(table: Table) -> DataMatrix:
    """The table's data in the fastest form that keeps the job within 1.3 times the input."""
    return table.data.compact_beside(_BYTES_A_LINE * sum(table.data.shape), _COMPACT_FROM)


def from_entries(noise: Noise, entries: DataMatrix) -> Whitened:
    """The scaled entries. `entries` is the table's data in its fastest form."""
    table, factors, offsets = noise.table, noise.factors, np.zeros_like(noise.offsets)
    term = table.bias.scaled(-noise.gains[0], noise.gains[1])
    matrix = Whitened(entries, factors, term, None, noise.gains, offsets, _filter(noise))
    if table.symmetric:
        # The diagonal follows other rules (zeros, ones, degrees), so the fit takes its place.
        fit = noise.components.scaled(*noise.gains)
        given = factors[0] * factors[1] * np.nan_to_num(table.data.diagonal())
        return replace(matrix, diagonal=given - np.einsum("ij,ij->i", fit.left, fit.right))
    is_centred = table.design.shape[1] == 1 and np.ptp(factors[0]) == np.ptp(noise.gains[0]) == 0
    return matrix if is_centred else matrix.less_design(table.design)
