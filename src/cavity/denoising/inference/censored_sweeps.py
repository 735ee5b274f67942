"""Telling whether low entries are missing, and the sweeps that allow for it."""

from dataclasses import replace

import numpy as np

from cavity.denoising.inference.censoring import DetectionCurve, products, row_blocks
from cavity.denoising.inference.solution import Solution
from cavity.denoising.inference.sweeps import LinePosteriors, Sums, Sweeper, SweepState
from cavity.denoising.table import Table
from cavity.numerics.types import Array
from cavity.priors.posterior import normalise

_MIN_MISSING = 0.01
_EARLY, _SETTLED = 5, 0.005
_STANDARD_ERRORS = 5
_SAMPLED_ROWS, _SAMPLED_ENTRIES = 200, 30_000
_SCALES, _SCALE_SWEEPS = np.array([0.01, 0.2, 1, 4, 16]), 10
# Features of low abundance lack more entries, with a rank correlation of at least this.
_MIN_CORRELATION = 0.3
# The share of the gaps' variance that one pattern holds, beyond chance.
_IN_BLOCKS = 0.15
# The share of the rows, those with fewest gaps, that stand for subjects who never dropped out.
_FULLEST = 0.05


def could_be_censored(table: Table) -> bool:
    return not table.symmetric and table.observed_share < 1 - _MIN_MISSING and table.is_continuous


def lacks_low_values(table: Table, solution: Solution) -> bool:
    """Whether entries go missing where they are expected to be low, within features or between.

    What a sample lacks in all features alike, as when it drops out, is no sign of that.
    """
    rows, columns = _sample(table, 16 * _SAMPLED_ENTRIES)
    missing = np.isnan(table.data.entries(rows, columns)) * 1.0
    fullest = missing[np.argsort(missing.sum(axis=1))[: int(_FULLEST * len(rows)) + 1]].mean(axis=0)
    levels = table.mean[columns] + table.scale[columns] * (
        solution.offsets[columns] @ table.design.mean(axis=0)
    )
    expected = solution.means[rows] @ solution.signal[columns].T * table.scale[columns]
    expected -= expected.mean(axis=0)
    expected -= expected.mean(axis=1, keepdims=True)
    missing -= missing.mean(axis=0)
    missing -= missing.mean(axis=1, keepdims=True)
    # Batches make blocks of gaps too. But a limit touches every sample, and some subjects finish.
    if not _fall_with(levels, fullest, 3) and _go_together(missing, solution.means[rows]):
        return False
    terms, size = -missing * expected, np.sum(expected**2) + 1e-300
    within = terms.sum() / size
    doubt = (
        max(
            np.linalg.norm(terms.sum(axis=axis) - within * (expected**2).sum(axis=axis))
            for axis in (0, 1)
        )
        / size
    )
    if within > _STANDARD_ERRORS * doubt:
        return True
    rates = 1 - table.counts[1][columns] / table.sizes[0]
    if not _fall_with(levels, rates, _STANDARD_ERRORS, _MIN_CORRELATION):
        return False
    between = -np.polyfit(levels, rates, 1)[0]
    return bool(not expected.any() or within + 3 * doubt > between / 5)


def _fall_with(levels: Array, rates: Array, errors: float, least: float = 0) -> bool:
    """Whether their rank correlation is below 0 by so many standard `errors`, and by `least`."""
    if not (np.ptp(rates) and np.ptp(levels)):
        return False
    ranks = [np.searchsorted(np.sort(each), each) for each in (rates, levels)]
    return bool(np.corrcoef(ranks[0], ranks[1])[0, 1] <= -max(least, errors / len(rates) ** 0.5))


def _go_together(missing: Array, scores: Array) -> bool:
    """Whether entries go missing in blocks that the scores do not explain, as whole visits do.

    The selection model takes each gap for evidence by itself, and would make components of these.
    """
    basis = np.linalg.qr(scores - scores.mean(axis=0))[0]
    rest = missing - basis @ (basis.T @ missing)
    values = np.linalg.eigvalsh(rest.T @ rest if len(rest) > rest.shape[1] else rest @ rest.T)
    by_chance = (max(len(rest) - basis.shape[1] - 1, 1) ** -0.5 + rest.shape[1] ** -0.5) ** 2
    return bool(values[-1] > (by_chance + _IN_BLOCKS) * values.sum())


def _sample(table: Table, entries: int) -> tuple[Array, Array]:
    rows, columns = (np.flatnonzero(active) for active in table.active)
    rows = rows[:: -(-len(rows) // max(_SAMPLED_ROWS, entries // len(columns)))]
    return rows, columns[:: -(-len(columns) * len(rows) // entries)]


class CensoredSweeper(Sweeper):
    """It learns the detection curve along the way, until its slope has settled."""

    # Under a sharp limit the noise of barely seen features keeps moving, to no effect.
    max_sweeps = 40

    def __init__(self, table: Table, most: int) -> None:
        """More than `most` components would fit the missing entries with values of their own."""
        super().__init__(table)
        self.most = most
        # How often a feature is seen is evidence now, and must not count in its prior as well.
        self.predictors = self.predictors[:, :1]
        self.sampled = _sample(table, _SAMPLED_ENTRIES)
        self.sample = table.data.entries(*self.sampled)
        self.curve: DetectionCurve | None = None
        self.is_settled, self.lost = False, np.zeros(table.data.shape[0])

    def step(self, state: SweepState, damping: float) -> tuple[SweepState, None]:
        if state.sweeps >= 2 and not self.is_settled:
            self._learn_curve(state)
        return super().step(state, damping)

    def _learn_curve(self, state: SweepState) -> None:
        rows, columns, sweeps = state.rows, state.columns, state.sweeps
        levels = columns.means @ rows.means[self.table.active[0]].mean(axis=0)
        if self.curve is None:
            self.curve = DetectionCurve(
                0.0, 1 / levels.std().clip(1), 0.0, levels, 0.02, 0 * levels
            )
        some, chosen = self.sampled
        means, doubts, noises = _expected(rows, columns, some, chosen)
        curve = replace(self.curve, levels=levels)
        curve = curve.learnt(self.sample, means, doubts + noises, chosen, sweeps <= _EARLY)
        if sweeps <= _EARLY:
            self.curve, self.lost = curve, np.full(len(rows.means), curve.lost)
            return
        terms = np.zeros((2, len(levels)))
        for at, block in row_blocks(self.table.data):
            means, doubts, noises = _expected(rows, columns, at, slice(None))
            used = np.outer(self.table.active[0][at], self.table.active[1])
            terms += curve.limit_terms(block, means, (doubts + noises) * used, self.lost[at])
        self.is_settled = sweeps > _EARLY + 2 and abs(curve.slope / self.curve.slope - 1) < _SETTLED
        self.curve = curve.with_own_limits(*terms)

    def watched(self, state: SweepState, probe: Array) -> tuple[Array, ...]:
        return (*super().watched(state, probe), np.ones(1 if self.is_settled else state.sweeps + 2))

    def prior_precision(
        self, axis: int, fields: Array, precisions: Array, centres: Array, spread: Array
    ) -> Array:
        """Each loading gets the variance that a mixture of scales leads it to expect.

        A feature that is missing in a whole group shows only that its loading is large. Where few
        are, a Gaussian prior would leave it at the least that the limit allows.
        """
        prior = super().prior_precision(axis, fields, precisions, centres, spread)
        if not axis or self.curve is None:
            return prior
        covariances = np.linalg.inv(precisions + prior)
        means = np.einsum("jab,jb->ja", covariances, fields + centres @ prior) - centres
        shares = (np.einsum("jaa->ja", covariances) / np.diag(spread)).clip(1e-9, 1 - 1e-9)
        # Each loading's own estimate, squared, and its noise, over the prior's variance.
        squares, noises = (means / (1 - shares)) ** 2 / np.diag(spread), shares / (1 - shares)
        totals = _SCALES[:, None, None] + noises
        likelihoods = normalise(-(squares / totals + np.log(totals)) / 2)[0]
        chances = likelihoods
        for _ in range(_SCALE_SWEEPS):
            chances = likelihoods * chances.mean(axis=1, keepdims=True) + 1e-100
            chances /= chances.sum(axis=0)
        roots = np.sqrt(np.tensordot(_SCALES, chances, 1))
        roots[:, : self.c] = 1
        return np.asarray(prior / (roots[:, :, None] * roots[:, None]))

    def sums(self, axis: int, own: LinePosteriors, other: LinePosteriors) -> Sums:
        if self.curve is None:
            return super().sums(axis, own, other)
        rows, columns = (other, own) if axis else (own, other)
        size, active = own.means.shape[1], self.table.active
        terms = np.hstack(
            [other.means, products(other.means) + other.covariances.reshape(-1, size**2)]
        )
        terms *= other.precisions[:, None]
        totals = np.zeros((len(own.means), size + size**2 + 1))
        for at, block in row_blocks(self.table.data):
            means, doubts, noises = _expected(rows, columns, at, slice(None))
            noises *= np.outer(active[0][at], active[1])
            sites = self.curve.sites(block, means, doubts, noises, self.lost[at])
            self.lost[at] = self.curve.lost_by_row(sites.lost.sum(axis=1), self.table.sizes[1])
            weights, values, squares = (each.T if axis else each for each in sites[:3])
            across, lines = (at, slice(None)) if axis else (slice(None), at)
            parts = values @ terms[across, :size], weights @ terms[across, size:]
            totals[lines] += np.column_stack([*parts, squares @ other.precisions[across]])
        grams = totals[:, size:-1].reshape(-1, size, size)
        # The sites hold only near the old means, so the noise is measured there.
        variances = totals[:, -1] / self.table.sizes[1 - axis]
        return Sums(totals[:, :size], grams, lambda *_: variances)


def _expected(
    rows: LinePosteriors, columns: LinePosteriors, at: Array | slice, chosen: Array | slice
) -> tuple[Array, Array, Array]:
    """The means of some entries, the variances of those, and the variances of the noise."""
    u, v = rows.means[at], columns.means[chosen]
    doubts = products(u) @ columns.covariances[chosen].reshape(len(v), -1).T
    doubts += rows.covariances[at].reshape(len(u), -1) @ products(v).T
    return u @ v.T, doubts, np.outer(1 / rows.precisions[at], 1 / columns.precisions[chosen])
