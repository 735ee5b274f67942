"""The method for a table that is mostly missing, such as ratings.

With a handful of entries in a line, its field is far from isotropic and the spectrum is no guide.
So each row and column gets its own precision matrix, under Gaussian priors whose variances are
learnt. The components that the data do not support fade away, which sets the rank.
"""

from dataclasses import replace

import numpy as np

from cavity.algorithms.loop import Outcome, Progress, Schedule, iterate
from cavity.denoising import table as tables
from cavity.denoising.diagnostics import diagnose
from cavity.denoising.inference.censored_sweeps import CensoredSweeper
from cavity.denoising.inference.solution import Solution, Uncertainty
from cavity.denoising.inference.sweeps import MIN_SHARE, LinePosteriors, Sweeper, SweepState
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.outliers import RowNoise
from cavity.denoising.pca import pca_scores
from cavity.denoising.populations import Population, Populations
from cavity.denoising.projection import Projector
from cavity.denoising.table import Pair, Table
from cavity.denoising.whitening.missing import observed_offsets
from cavity.denoising.whitening.sinkhorn import moderated
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix, LowRank, Summary
from cavity.priors.learning.noisy import NoisyMixture

_FIRST_RANK, _MAX_RANK = 12, 48
_TOLERANCE = 2e-3


def suits(table: Table) -> bool:
    """Whether a typical row or column has few entries, or whole quarters of the table are empty."""
    if table.missing_pattern > 0.08:
        return True
    fewest = min(np.median(table.counts[axis][table.active[axis]]) for axis in (0, 1))
    return bool(table.observed_share < 0.1 or (table.observed_share < 0.7 and fewest < 50))


def pooled_table(matrix: DataMatrix, summary: Summary, known: Array, censored: bool) -> Table:
    """A table whose centres and scales do not rest on a column's own few entries."""
    counts, varies = summary.column_counts, summary.variances > 0
    freedom = counts[varies] - 1
    logs = moderated(np.log(summary.variances[varies] * (freedom + 1) / freedom), freedom)
    scale = np.full(len(counts), np.exp(np.median(logs) / 2))
    grand = np.average(summary.means, weights=counts)
    apart = np.sqrt(np.average((summary.means - grand) ** 2, weights=counts))
    mean = np.full(len(counts), grand)
    # What is left of a feature that is mostly under the limit has too small a spread.
    whole = counts[varies] >= np.median(counts[varies])
    if logs[whole].std() > 1 if censored else (logs.std() > 1 or apart > 5 * scale[0]):
        # The columns are in different units, so they have nothing to learn from each other's.
        mean, scale[varies] = summary.means, np.exp(logs / 2)
        # A column with one value borrows a scale, which must not magnify its rounding.
        scale[~varies] = np.maximum(scale, 1e-6 * np.abs(mean))[~varies]
    data = matrix.standardized(mean, 1 / scale)
    design = tables.orthonormal_design(known, summary.row_counts > 0)
    return Table(data, mean, scale, (summary.row_counts, counts), design, False)


def _run(
    sweeper: Sweeper, rank: int | None, rng: np.random.Generator, progress: Progress | None
) -> tuple[Outcome[SweepState, None], Array]:
    """Sweep from PCA's scores, which are returned too, and with more if none of them fades."""
    table, p = sweeper.table, sweeper.table.sizes[1]
    # Components nearly as many as the columns can stand in for their noise, and then never fade.
    most = min(_MAX_RANK, max(p // 2, 1), table.largest_rank)
    tried = max(min(_FIRST_RANK, max(p // 5, 1), most), rank or 0)
    if isinstance(sweeper, CensoredSweeper):
        tried = most = max(min(sweeper.most, most), rank or 0)
    probe = rng.standard_normal((table.data.shape[1], 4))
    # The table is centred as a whole, so the columns' own means would make components of the gaps.
    entries = table.data.residual(LowRank(table.design, observed_offsets(table)), *table.ones, None)
    variances = table.ones[0]
    # Only in a wide table can one row carry a component. A short row's spread is mostly its signal.
    if table.sizes[0] < p:
        variances = entries.squares(None, *table.ones)[0] / table.counts[0].clip(1)
    while True:
        pca = pca_scores(table, entries, None, np.full(tried, 0.3), rng)
        outcome = iterate(
            sweeper.step,
            sweeper.first(pca, variances),
            lambda state: sweeper.watched(state, probe),
            Schedule(sweeper.max_sweeps, _TOLERANCE),
            progress,
            "Passing messages",
        )
        faded = outcome.state.rows.means.shape[1] - sweeper.c < tried
        if faded or rank is not None or tried == most:
            return outcome, pca
        tried = min(tried + min(tried, max(p // 12, 1)), most)


def solve(
    table: Table,
    rank: int | None,
    censored: int | None,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Solution:
    """If low values are missing, `censored` is the rank of a fit that did not allow for it."""
    sweeper = Sweeper(table) if censored is None else CensoredSweeper(table, max(censored, 1))
    c = table.design.shape[1]
    outcome, pca = _run(sweeper, rank, rng, progress)
    k = outcome.state.rows.means.shape[1] - c
    rows, columns = outcome.state.rows, outcome.state.columns
    means, signal = rows.means[:, c:], columns.means[:, c:]
    # For the rows' error, the columns' doubt counts as no evidence.
    certain = replace(columns, covariances=np.zeros_like(columns.covariances))
    sure = sweeper.sums(0, rows, certain).grams[:, c:, c:] * rows.precisions[:, None, None]
    covariances = np.linalg.inv(sure + np.eye(k))

    fields, field_covariances = _fields(means, covariances)

    def uncertainty(onto: Array) -> Uncertainty:
        own, fields = (
            np.einsum("aj,iaj->ij", onto[:k], each @ onto[:k]).clip(0)
            for each in (covariances, field_covariances)
        )
        return Uncertainty(means, np.sqrt(own), np.sqrt(fields + (onto[k:] ** 2).sum(axis=0)))

    left = np.linalg.qr(np.hstack([table.design, means, pca]))[0][:, c + k : c + max(k, rank or 0)]
    right = table.data.rmatmat(left)
    lengths = np.linalg.norm(right, axis=0).clip(1e-150)
    extra = LowRank(left * lengths, right / lengths)
    typical = float(np.median(rows.precisions))
    projector = Projector(
        signal=np.hstack([signal, extra.right]),
        weights=np.hstack([signal, extra.right]) * columns.precisions[:, None] * typical,
        precisions=columns.precisions * typical,
        ridge=1.0,
        detection=sweeper.curve if isinstance(sweeper, CensoredSweeper) else None,
    )
    variances: Pair = 1 / rows.precisions, 1 / columns.precisions
    residuals = table.sample_residuals(
        LowRank(rows.means[table.patches[0]], columns.means),
        tables.roots((rows.precisions, columns.precisions)),
    )
    return Solution(
        offsets=columns.means[:, :c] * table.sizes[0] ** 0.5,
        means=means,
        fields=fields,
        precisions=table.counts[0]
        * rows.precisions
        / np.median((table.counts[0] * rows.precisions)[table.active[0]]),
        signal=signal,
        signal_fields=_signal_fields(columns, c, table.active[1]),
        covariance=covariances[table.active[0]].sum(axis=0),
        uncertainty=uncertainty,
        noise=RowNoise(
            typical / rows.precisions * table.active[0],
            table.counts[0].clip(1),
            optimism=(k + c + 3) / np.median(table.counts[1][table.active[1]]),
        ),
        local=[],
        extra=extra,
        extra_shrinkage=np.full(left.shape[1], MIN_SHARE),
        projector=projector,
        forecaster=Populations(
            _population(rows, c, table.active[0]),
            _population(columns, c, table.active[1]),
            np.eye(k),
        ),
        pca=lambda errors: pca[:, : len(errors)],
        diagnostics=diagnose(
            table,
            variances,
            residuals,
            spectrum=np.zeros(0),
            threshold=1.0,
            edge_rule="sparse",
            status=outcome.status,
            steps=len(outcome.history),
        ),
    )


def _signal_fields(columns: LinePosteriors, c: int, active: Array) -> LoadingFields:
    """The columns' posteriors with their prior divided out, for entries that lie at random."""
    means, doubts = columns.means[:, c:], columns.variances[:, c:]
    spreads = np.mean(means[active] ** 2 + doubts[active], axis=0)
    known = (1 - doubts / spreads).clip(MIN_SHARE)
    typical = np.median((doubts / known)[active], axis=0)
    variances = (doubts / known / typical).max(axis=1, initial=0)
    return LoadingFields(means / known, variances * active, np.diag(typical))


def _fields(means: Array, covariances: Array) -> tuple[Array, Array]:
    """Posteriors with their prior N(0, I) divided out again. An unseen direction stays at 0."""
    doubts, axes = np.linalg.eigh(covariances)
    known = (1 - doubts).clip(1e-9)
    along = np.einsum("iab,ia->ib", axes, means) / known.clip(MIN_SHARE)
    return np.einsum("iab,ib->ia", axes, along), axes * (doubts / known)[:, None] @ axes.swapaxes(
        1, 2
    )


def _population(lines: LinePosteriors, c: int, active: Array) -> Population:
    """Independent Gaussian coordinates, seen as precisely as these lines' posteriors say."""
    means, doubts = lines.means[active, c:], lines.variances[active, c:]
    if not means.size:
        return Population.of((), np.ones(1))
    variances = means.var(axis=0) + doubts.mean(axis=0)
    gains = (variances / doubts - 1).clip(1e-3)
    typical = gains.mean(axis=0)
    frames = np.diag(np.sqrt(typical / variances))[None]
    prior = NoisyMixture(
        np.ones(1), means.mean(axis=0)[None], frames, typical[None], np.array([len(means)])
    )
    return Population.of((prior,), (gains / typical).mean(axis=1))
