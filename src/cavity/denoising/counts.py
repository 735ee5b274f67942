"""Raw counts with uneven depth."""

from dataclasses import dataclass, replace

import numpy as np

from cavity.denoising.table import reciprocal
from cavity.files.dataset import Dataset
from cavity.files.saving import savable
from cavity.numerics.spans import scattered
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix, LowRank, Summary

# The bias is smooth in log depth. This many points pin it down, or more over a wider range.
_KNOTS, _MAX_KNOTS = 6, 12
# No column counts for more than this share of a total, or in a small panel twice an even share.
_MAX_SHARE = 0.01
# Up to this mean, a column's noise is that of sampling, and belongs in the total.
_SAMPLED_COUNTS = 3
# A row with this many counts says as much about its noise as other rows of its depth do.
FEW_COUNTS = 20
# A barcode is near-empty with under 100 counts (as in Lun et al. 2019) and a tenth of a cell's.
_EMPTY_COUNTS, _EMPTY_SHARE = 100, 0.1
_MAX_LOGARITHM = 15
_MEASURED_ROWS, _MEASURED_COLUMNS = 500, 100


@savable
@dataclass(frozen=True)
class Depth:
    """Each row is scaled to the total `target`, and then x becomes log(1 + x).

    That alone leaves a false component: the logarithm of a noisy count is too low on average, and
    the more so the shallower the row. `bias` is that effect for negative binomial counts. Unlike
    regressing on depth, taking it out keeps what differs between large and small cells.
    """

    target: float
    shares: Array
    """Each column's part of a row's total."""
    knots: Array
    """Totals that span those of the fitted rows."""
    centre: Array
    """The fitted rows' mean weight on each knot."""
    whole_names: Array | None = None
    whole_shares: Array | None = None
    """The names and shares of all the features in the total, if only some were chosen."""
    dispersion: float = 0.0
    """φ in the variance μ + φμ² of a count."""
    largest: float = _MAX_SHARE
    """The most that one column counts for in a total."""

    @staticmethod
    def of(dataset: Dataset, summary: Summary) -> tuple["Depth", Array]:
        """The model of these counts, and their rows' totals."""
        if summary.minimum >= 0 and not summary.means.any():
            raise ValueError("Every count is 0, so there is nothing to denoise.")
        whole = dataset.whole or dataset
        of_whole = summary if whole is dataset else whole.matrix.summary()
        mean_total = max(of_whole.means.sum(), 1e-300)
        shares, largest = of_whole.means / mean_total, max(_MAX_SHARE, _SAMPLED_COUNTS / mean_total)
        totals = _row_totals(whole.matrix, of_whole, shares, largest, 0.0)
        cells = np.flatnonzero(~near_empty(totals))
        target = float(np.median(totals[cells]))
        if dispersion := _dispersion(whole.matrix, totals, cells, shares):
            totals = _row_totals(whole.matrix, of_whole, shares, largest, dispersion * target)
        seen = totals[~near_empty(totals)]
        knots = np.geomspace(0.99 * seen.min(), 1.01 * seen.max(), _KNOTS)
        depth = Depth(
            target,
            summary.means / mean_total,
            knots,
            np.zeros(_KNOTS),
            dispersion=dispersion,
            largest=largest,
        )
        if whole is not dataset:
            depth = replace(depth, whole_names=whole.feature_names, whole_shares=shares)
        return replace(depth, centre=_weights(knots, seen).mean(axis=0)), totals

    def totals(self, dataset: Dataset, summary: Summary) -> Array:
        """Of new rows, from as many of the features in the total as they have."""
        weighing = self.largest, self.dispersion * self.target
        if dataset.whole is None or self.whole_names is None or self.whole_shares is None:
            return _row_totals(dataset.matrix, summary, self.shares, *weighing)
        from cavity.files.matching import align

        matrix = align(dataset.whole, self.whole_names).matrix
        return _row_totals(matrix, matrix.summary(), self.whole_shares, *weighing)

    def normalized(self, matrix: DataMatrix, totals: Array) -> DataMatrix:
        return matrix.log_counts(self.target * reciprocal(totals))

    def bias(self, totals: Array, factors: Array) -> LowRank:
        """The mean of each entry if depth were all that differed, less the mean of its column.

        Column j is multiplied by `factors[j]`.
        """
        knots = self._spanning(totals)
        means = self._mean_columns(knots) * factors[:, None]
        if knots is self.knots:
            return LowRank(_weights(knots, totals) - self.centre, means)
        centres = self._mean_columns(self.knots) @ self.centre * factors
        constant = LowRank(-np.ones((len(totals), 1)), centres[:, None])
        return LowRank(_weights(knots, totals), means).plus(constant)

    def response(self, totals: Array, factors: Array) -> Array:
        """How much a change in expression moves each row, against a row of the median depth.

        A shallow row is mostly zeros whatever it expresses. Allowing for that puts a shallow cell
        with its kind, and gives it the larger uncertainty that it has.
        """
        knots = self._spanning(totals)
        slopes = [
            (self._means(total, 1.05) - self._means(total, 0.95)) * factors
            for total in (*knots, self.target)
        ]
        at_knots = np.log(np.array(slopes[:-1]) @ slopes[-1] / (slopes[-1] @ slopes[-1]))
        return np.asarray(np.exp(_weights(knots, totals) @ at_knots))

    def _spanning(self, totals: Array) -> Array:
        """The fitted knots, or others if these totals lie beyond them."""
        seen = np.r_[totals[totals > 0], self.knots]
        if (seen.min(), seen.max()) == (self.knots[0], self.knots[-1]):
            return self.knots
        count = np.clip(2 + 1.3 * np.log(seen.max() / seen.min()), _KNOTS, _MAX_KNOTS)
        return np.geomspace(seen.min(), seen.max(), int(count))

    def _mean_columns(self, knots: Array) -> Array:
        return np.column_stack([self._means(total, 1) for total in knots])

    def _means(self, total: float, change: float) -> Array:
        """Of each column in a row with that total, were its rate multiplied by `change`."""
        grid = np.geomspace(self.shares[self.shares > 0].min(), 1.01 * self.shares.max(), 200)
        means = _mean_log(total * change * grid, self.target / total, self.dispersion)
        logs = np.interp(np.log(self.shares.clip(grid[0])), np.log(grid), np.log(means))
        return np.asarray(np.exp(logs))


def _weights(knots: Array, totals: Array) -> Array:
    """Of the knots, for polynomial interpolation in log depth; none for an empty row."""
    low, high = np.log(knots[[0, -1]])
    places = 2 * (np.log(totals.clip(knots[0], knots[-1])) - low) / (high - low) - 1
    powers = np.vander(places, len(knots)) * (totals > 0)[:, None]
    return np.asarray(powers @ np.linalg.inv(np.vander(np.linspace(-1, 1, len(knots)))))


def near_empty(totals: Array) -> Array:
    """The rows that hold next to nothing, as most barcodes of an unfiltered matrix do.

    However many they are, the upper quartile of the counts lies in a cell.
    """
    ordered = np.sort(totals)
    cell = ordered[np.searchsorted(np.cumsum(ordered), 0.75 * totals.sum())]
    empty = totals < min(_EMPTY_COUNTS, _EMPTY_SHARE * cell)
    return np.asarray(empty if np.count_nonzero(~empty) > 2 else totals <= 0)


def _row_totals(
    matrix: DataMatrix, summary: Summary, shares: Array, largest: float, excess: float
) -> Array:
    """An estimate of each row's total count, allowing for the `shares` of columns that it lacks.

    `excess` is the dispersion times a typical total. Columns are weighed by their precision, since
    any avoidable error in a total moves all of a row's entries together, as a component does.
    """
    if summary.minimum < 0:
        raise ValueError(
            f"The smallest entry is {summary.minimum:g}, but counts cannot be negative. If the "
            "values are already normalised, pass counts=False (--no-counts)."
        )
    if not summary.whole_numbers and summary.maximum < _MAX_LOGARITHM:
        raise ValueError(
            f"The entries are fractions of at most {summary.maximum:.3g}, like logarithms or "
            "shares and unlike counts. Give the raw counts, name their layer (layer= or "
            "--layer), or pass counts=False (--no-counts)."
        )
    # A few abundant columns would set the total, and their own noise would then move all others.
    largest = max(largest, 2 * shares.sum() / max(np.count_nonzero(shares), 1))
    weights = np.minimum(1 / (1 + excess * shares), largest / shares.clip(1e-300))
    totals = matrix.matmat(weights[:, None])[:, 0]
    if (summary.row_counts < matrix.shape[1]).any():
        return np.asarray(
            totals * reciprocal(matrix.mask().matmat((weights * shares)[:, None])[:, 0])
        )
    return np.asarray(totals / max(weights @ shares, 1e-300))


def _dispersion(matrix: DataMatrix, totals: Array, cells: Array, shares: Array) -> float:
    """That of a typical abundant column, once what the columns share is taken out."""
    rows = cells[scattered(len(cells), _MEASURED_ROWS)]
    columns = np.sort(np.argsort(-shares)[: min(_MEASURED_COLUMNS, np.count_nonzero(shares))])
    counts, totals = matrix.entries(rows, columns), totals[rows, None]
    depths = totals * np.isfinite(counts)
    counts, weights = np.nan_to_num(counts), depths / (totals + np.median(totals))
    means = depths * counts.sum(axis=0) * reciprocal(depths.sum(axis=0))
    apart = weights * (counts - means) * reciprocal(means)
    lengths = np.linalg.norm(apart, axis=0)
    _, values, axes = np.linalg.svd(apart * reciprocal(lengths), full_matrices=False)
    edge = 1 + np.sqrt(len(columns) / len(rows))
    shared = int(np.count_nonzero(values > edge))
    left = lengths**2 * (values[shared:] ** 2 @ axes[shared:] ** 2)
    left /= (1 - shared / len(rows)) * (1 - shared / len(columns))
    excess = left - (weights**2 * reciprocal(means)).sum(axis=0)
    return max(float(np.median(excess * reciprocal((weights**2).sum(axis=0)))), 0.0)


def drawn_to_depth(logs: Array, totals: Array) -> Array:
    """The log variances of rows, drawn towards those of rows with as many counts.

    A row whose few counts fall on common features only seems quiet. Weighed by that, such rows
    would make a component of each of those features.
    """
    places = np.log(totals) - np.log(totals).mean()
    powers = np.vander(places, min(3, len(logs) // FEW_COUNTS + 1))
    trend = powers @ np.linalg.lstsq(powers, logs)[0]
    trend += np.log(np.exp((logs - trend).clip(max=2)).mean())
    own = totals / (totals + FEW_COUNTS)
    return np.asarray(np.logaddexp(np.log(own) + logs, np.log(FEW_COUNTS * own / totals) + trend))


def look_raw(summary: Summary) -> bool:
    """Whether the entries are whole numbers whose columns range from rare to common."""
    means = summary.means[summary.means > 0]
    if not summary.whole_numbers or summary.minimum < 0 or summary.maximum < 10 or not means.size:
        return False
    return bool(
        np.quantile(means, 0.95) > 3 * np.median(means)
        or (summary.minimum == 0 and np.median(means) < 10)
    )


def _mean_log(rates: Array, factor: float, dispersion: float) -> Array:
    """E log(1 + factor X) for negative binomial X.

    log(1 + y) = ∫ (1 - exp(-s y)) exp(-s) ds / s, and the mean of exp(-s y) has a closed form.
    """
    step = 0.5
    s = np.exp(np.arange(-20 - np.log1p(factor * rates.max()), 4, step))
    poisson, dispersion = np.outer(rates, -np.expm1(-factor * s)), max(dispersion, 1e-12)
    return np.asarray(-np.expm1(-np.log1p(dispersion * poisson) / dispersion) @ np.exp(-s) * step)
