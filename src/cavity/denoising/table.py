"""The matrix to be denoised: its standardised entries, where they are missing, and its design."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cavity.denoising.bulk import Bulk
from cavity.numerics.spans import scattered, spans
from cavity.numerics.types import Array
from cavity.operators.indexing import positions
from cavity.operators.protocol import DataMatrix, LowRank, Summary

Pair = tuple[Array, Array]
"""One array for the rows and one for the columns."""

_PATCH = 64
# A feature whose usual value is missed in this many rows is not rare.
_FREQUENCY_ROWS = 24
# Fewer could be the items of a questionnaire.
_MIN_MARKERS = 100


@dataclass(frozen=True)
class Table:
    """`data` has entries (x_ij - mean[j]) / scale[j], which are 0 in a constant column."""

    data: DataMatrix
    mean: Array
    scale: Array
    counts: Pair
    """Observed entries of each row and column, not counting constant columns."""
    design: Array
    """n × c known effects with orthonormal columns, the constant first; none if symmetric."""
    symmetric: bool
    missing_pattern: float = 0.0
    """How strongly the missing entries form a pattern: see `missing.pattern_share`."""
    known_bias: LowRank | None = None
    """A part of the entries that is neither signal nor noise."""
    response: Array | float = 1.0
    """The factor with which each row shows its signal."""
    closed: bool = False
    """Whether each row of counts was scaled to one total."""
    totals: Array | None = None
    """Of each row, if the entries are counts."""

    @property
    def are_counts(self) -> bool:
        """Whether the noise is that of sampling molecules, which features do not share."""
        return self.totals is not None

    @cached_property
    def bias(self) -> LowRank:
        n, p = self.data.shape
        return self.known_bias or LowRank(np.zeros((n, 0)), np.zeros((p, 0)))

    @cached_property
    def ones(self) -> Pair:
        """1 for each row and column that holds anything, and 0 for the others."""
        return self.active[0].astype(float), self.active[1].astype(float)

    @cached_property
    def active(self) -> Pair:
        return self.counts[0] > 0, self.counts[1] > 0

    @cached_property
    def sizes(self) -> tuple[int, int]:
        return int(self.active[0].sum()), int(self.active[1].sum())

    @cached_property
    def observed_share(self) -> float:
        return float(self.counts[1].sum()) / max(self.sizes[0] * self.sizes[1], 1)

    @cached_property
    def coverage(self) -> Pair:
        """Factors whose product is the chance that an entry is observed; 1 where none is."""
        root = np.sqrt(self.observed_share)
        rows, columns = (
            np.where(self.active[axis], self.counts[axis] / self.sizes[1 - axis] / root, 1)
            for axis in (0, 1)
        )
        return rows, columns

    @property
    def bulk(self) -> Bulk:
        # A fixed total leaves one direction without noise. Evening out the columns then raises
        # some of the others, by as much again at most.
        p = self.sizes[1] - 2 * (self.closed and self.sizes[1] > 4)
        return Bulk(max(self.sizes[0] - self.design.shape[1], 1), p, self.symmetric)

    @property
    def largest_rank(self) -> int:
        return max(min(self.sizes[0] - self.design.shape[1], self.sizes[1]), 0)

    @cached_property
    def mean_squares(self) -> Pair:
        """Of the observed entries in each row and column. It costs a pass."""
        rows, columns = self.data.squares(None, *self.ones)
        return rows / self.counts[0].clip(1), columns / self.counts[1].clip(1)

    @cached_property
    def is_continuous(self) -> bool:
        """Whether the entries have a density. Genotypes and sparse counts pile up on a few."""
        values = np.sort(np.ascontiguousarray(self.sample.T)).T
        counts = np.isfinite(values).sum(axis=0)
        middles = values[counts // 2, np.arange(len(counts))]
        ties = np.maximum((values == middles).sum(axis=0), (values == values[0]).sum(axis=0)) - 1
        return bool(ties.sum() < 0.1 * counts.sum())

    @cached_property
    def are_markers(self) -> bool:
        """Whether there are many columns of three values, as in genotypes, in whatever units."""
        if self.sizes[1] < _MIN_MARKERS or self.is_continuous:
            return False
        # A missing call may have been filled with the mean, and rounding differs between entries.
        values = np.sort(np.where(np.abs(self.sample) < 1e-3, np.nan, self.sample), axis=0)
        steps = (np.diff(values, axis=0) > 1e-4).sum(axis=0)
        return bool(steps.max() == 2)

    @cached_property
    def frequencies(self) -> Array:
        """The share of rows in which each feature is off its usual value, where that is small.

        A standardised feature that is seen in the share f of rows is -√f in the others, whatever
        its units. For Poisson counts f is the rate. It is at most 1, and 0 for a constant column.
        """
        if self.symmetric or self.is_continuous:
            return self.ones[1]
        squares = (self.mean * reciprocal(self.scale)) ** 2 if self.are_counts else self._ends()
        return np.asarray(np.nan_to_num(squares, nan=1).clip(1 / self.sizes[0], 1) * self.ones[1])

    def _ends(self) -> Array:
        """The squared distance from each column's mean to the nearer end of its sampled range."""
        rows, found = np.flatnonzero(self.active[0]), []
        rows = rows[scattered(len(rows), _FREQUENCY_ROWS)]
        for at in spans(self.data.shape[1], 2**16):
            block = self.data.entries(rows, positions(at))
            found.append(np.minimum(np.fmin.reduce(block) ** 2, np.fmax.reduce(block) ** 2))
        return np.concatenate(found)

    @cached_property
    def patches(self) -> Pair:
        """A few runs of neighbouring rows and of neighbouring columns, spread over the matrix."""
        return _runs(np.flatnonzero(self.active[0]), 4), _runs(np.flatnonzero(self.active[1]), 6)

    @cached_property
    def sample(self) -> Array:
        """The entries at `patches`."""
        entries = self.data.entries(*self.patches)
        if self.symmetric:
            entries[self.patches[0][:, None] == self.patches[1]] = np.nan
        return entries

    def sample_residuals(self, fit: LowRank, factors: Pair) -> Array:
        """`fit` is that of the rows in `patches` alone."""
        rows, columns = self.patches
        residuals = self.sample - np.dot(fit.left, fit.right[columns].T)
        return np.asarray(residuals * factors[0][rows, None] * factors[1][columns])


def rectangular(matrix: DataMatrix, summary: Summary, known: Array) -> Table:
    """`known` has a column of ones and the covariates."""
    varies, scale = summary.variances > 0, np.sqrt(summary.variances)
    data = matrix.standardized(summary.means, reciprocal(scale))
    counts = observed_in_rows(matrix, summary, varies), summary.column_counts * varies
    return Table(
        data, summary.means, scale, counts, orthonormal_design(known, counts[0] > 0), False
    )


def without_rows(table: Table, left_out: Array, known: Array) -> Table:
    """The table in which the rows marked in `left_out` count as empty."""
    taken = np.rint(table.data.mask().rmatmat(left_out[:, None].astype(float))[:, 0])
    counts = table.counts[0] * ~left_out, (table.counts[1] - taken).clip(1) * table.active[1]
    return replace(table, counts=counts, design=orthonormal_design(known, counts[0] > 0))


def observed_in_rows(matrix: DataMatrix, summary: Summary, columns: Array) -> Array:
    """How many of the chosen columns each row has an entry in."""
    others = summary.column_counts[~columns]
    if (others % matrix.shape[0]).any():
        return np.rint(matrix.mask().matmat(columns[:, None].astype(float))[:, 0])
    return np.asarray(summary.row_counts - np.count_nonzero(others))


def orthonormal_design(known: Array, active: Array) -> Array:
    constant: Array = active[:, None] / np.sqrt(max(active.sum(), 1))
    if known.shape[1] == 1:
        return constant
    covariates = known[:, 1:] * active[:, None]
    covariates *= reciprocal(np.abs(covariates).max(axis=0))
    basis, lengths, _ = np.linalg.svd(covariates - constant @ (constant.T @ covariates), False)
    return np.hstack([constant, basis[:, lengths > 1e-9] * active[:, None]])


def symmetric(matrix: DataMatrix, summary: Summary) -> Table:
    """No column is centred or scaled on its own, since that would break the symmetry."""
    n = matrix.shape[0]
    size = max(abs(summary.minimum), abs(summary.maximum))
    squares = summary.variances / size**2 + (summary.means / size) ** 2
    scale = np.full(n, size * np.sqrt(squares.mean()))
    data = matrix.standardized(np.zeros(n), 1 / scale).symmetric()
    # The diagonal is never used, so a gap in it is not missing data.
    counts = (summary.column_counts + np.isnan(matrix.diagonal())) * (squares > 0)
    counts = np.minimum(counts, (squares > 0).sum())
    return Table(data, np.zeros(n), scale, (counts, counts), np.zeros((n, 0)), True)


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 where they are 0."""
    return np.asarray(np.divide(1, values, out=np.zeros(np.shape(values)), where=values != 0))


def roots(pair: Pair) -> Pair:
    return np.sqrt(pair[0]), np.sqrt(pair[1])


def _runs(indices: Array, count: int) -> Array:
    if len(indices) <= count * _PATCH:
        return indices
    starts = np.linspace(0, len(indices) - _PATCH, count).astype(int)
    return np.asarray(indices[(starts[:, None] + np.arange(_PATCH)).ravel()])
