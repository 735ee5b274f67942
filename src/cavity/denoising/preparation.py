"""From a dataset to the table that is denoised: checks, counts, covariates, the choice of model."""

from dataclasses import dataclass, replace

import numpy as np

from cavity.denoising import refusals, relatives
from cavity.denoising import table as tables
from cavity.denoising.counts import FEW_COUNTS, Depth, look_raw, near_empty
from cavity.denoising.inference import completion
from cavity.denoising.side.known import Known
from cavity.denoising.whitening import missing
from cavity.files.dataset import Dataset
from cavity.files.missing_codes import refuse_unseen_code
from cavity.numerics.types import Array
from cavity.operators.protocol import Summary

_MIN_SPREAD = 1.5e-154


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    table: tables.Table
    known: Known
    hashes: Array
    repeats: relatives.Repeats
    depth: Depth | None
    cells: Array
    """The positions of the rows in `table`: all but the near-empty ones of counts."""
    totals: Array
    """Of every row's counts, or ones."""
    bounds: tuple[float, float] | None
    mostly_missing: bool = False

    def to_design(self, design: Array, without: Array | None = None) -> Array:
        """The matrix that takes the known effects, but for the columns `without`, to `design`."""
        active = self.table.active[0]
        known = self.known.values[self.cells][active]
        if without is not None:
            known[:, without] = 0
        return np.linalg.lstsq(known, design[active])[0]


def prepare(
    dataset: Dataset,
    counts: bool | None,
    effects: Known,
    rng: np.random.Generator,
    *,
    mostly_missing: bool = False,
    censored: bool = False,
) -> Prepared:
    """`mostly_missing` asks for the table of that method, however many entries are missing."""
    n, p = dataset.shape
    if min(n, p) < 2:
        raise ValueError(
            f"The matrix has {n} sample(s) and {p} feature(s), but needs at least 2 of each. "
            "Samples are rows."
        )
    known = effects.values
    dataset, summary = _checked(dataset, counts)
    matrix, depth, totals, cells = dataset.matrix, None, np.ones(n), np.arange(n)
    if dataset.kind == "counts":
        depth, totals = Depth.of(dataset, summary)
        cells = np.flatnonzero(~near_empty(totals))
        matrix = depth.normalized(matrix if len(cells) == n else matrix.rows(cells), totals[cells])
        summary = matrix.summary()
    if not summary.variances.any():
        found = (
            "Every column is constant" if summary.column_counts.any() else "Every entry is missing"
        )
        raise ValueError(f"{found}, so there is nothing to denoise. Check how the file was read.")

    if known.shape[1] == 1 and depth is None and not mostly_missing and matrix.is_symmetric():
        refusals.check_symmetric_noise(matrix)
        table = tables.symmetric(matrix, summary)
    else:
        table = tables.rectangular(matrix, summary, known[cells])
    table = replace(table, missing_pattern=missing.pattern_share(table, rng))
    hashes, repeats = dataset.matrix.row_hashes(), relatives.Repeats.none(len(cells))
    if mostly_missing := mostly_missing or (not table.symmetric and completion.suits(table)):
        table = completion.pooled_table(matrix, summary, known[cells], censored)
    elif not table.symmetric:
        table = replace(
            table,
            totals=None if depth is None else totals[cells],
            closed=depth is not None and dataset.whole is None,
        )
        # Rows of a few counts are alike by chance.
        apart = (depth is not None) * (totals[cells] < FEW_COUNTS) * cells.astype(np.uint64)
        repeats = relatives.find(table, hashes[cells] + apart, rng)
        if repeats.left_out.any():
            table = tables.without_rows(table, repeats.left_out, known[cells])
        if depth is not None:
            factors = tables.reciprocal(table.scale)
            response = depth.response(totals[cells], factors)
            table = replace(table, known_bias=depth.bias(totals[cells], factors), response=response)
    if not table.largest_rank:
        raise ValueError(
            f"The covariates and batches take up all {table.sizes[0]:,} samples, so nothing is "
            "left to denoise. Leave out any that differs for every sample, such as an identifier."
        )
    bounds = (summary.minimum, summary.maximum) if summary.whole_numbers else None
    return Prepared(
        dataset, table, effects, hashes, repeats, depth, cells, totals, bounds, mostly_missing
    )


def _checked(dataset: Dataset, counts: bool | None) -> tuple[Dataset, Summary]:
    """The dataset with notes on values that may be of another kind, and its summary."""
    summary = dataset.matrix.summary()
    refuse_unseen_code(dataset, summary.minimum)
    if not np.isfinite(summary.variances).all():
        raise ValueError(
            f"The entries reach {max(summary.maximum, -summary.minimum):.3g}, and their squares "
            "are too large for floating point. Divide the matrix by a constant."
        )
    spreads = np.r_[np.sqrt(summary.variances), summary.maximum - summary.minimum]
    if (least := spreads[spreads > 0].min(initial=1)) < _MIN_SPREAD:
        raise ValueError(
            f"Some entries vary by only {least:.3g}, and their squares are too small for floating "
            "point. Multiply the matrix by a constant."
        )
    if dataset.kind == "counts":
        if not summary.whole_numbers:
            dataset = dataset.noting(
                "The counts are not whole numbers. If they are already normalised, pass "
                "counts=False (--no-counts)."
            )
        return dataset, summary
    if counts is None and look_raw(summary):
        dataset = dataset.noting(
            "The values look like raw counts, but were taken as given. If rows differ in depth, "
            "pass counts=True (--counts)."
        )
    return dataset, summary
