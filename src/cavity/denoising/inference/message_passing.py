"""The method for a matrix that is mostly observed: whiten, start from the spectrum, run AMP."""

import operator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.denoising import locality
from cavity.denoising.diagnostics import Diagnostics, diagnose
from cavity.denoising.inference import iteration
from cavity.denoising.inference.beliefs import SidePosterior, grouped
from cavity.denoising.inference.solution import Solution, Uncertainty
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.outliers import RowNoise
from cavity.denoising.pca import pca_scores
from cavity.denoising.populations import Population, Populations
from cavity.denoising.projection import Projector
from cavity.denoising.side.hidden import Residual
from cavity.denoising.table import Pair, Table, reciprocal
from cavity.denoising.whitening import spectrum
from cavity.denoising.whitening.choice import whiten
from cavity.denoising.whitening.missing import row_inflations
from cavity.denoising.whitening.noise import Noise
from cavity.denoising.whitening.rank import identifiable
from cavity.denoising.whitening.rounds import Round, UnstableImputationError
from cavity.denoising.whitening.whitened import Whitened
from cavity.numerics.arrays import scaled_rows
from cavity.numerics.factors import row_squares
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank
from cavity.priors.learning.background import with_background
from cavity.priors.learning.noisy import joint_posterior

MAX_COMPONENTS = 100
"""The most that are counted when no rank is given."""

# Components past a forced rank still help: a few to tell groups apart, more to measure the noise.
_HELPING, _COUNTED = 12, 20
# Noise reaches the edge of its bulk, and not just this share of it.
_EXACT = 0.1
# A field holds noise of variance 1. With less than this its component has died out, and the
# loadings, which make up for the size of the scores, would be vast.
_DEAD = 0.25
# Past this, rows lack whole directions, and what is imputed for them is the fit's own guess.
_MAX_INFLATION = 1.5


class Residuals(NamedTuple):
    """What is needed of the noise that the last round left. Its fit is as large as the scores."""

    rows: RowNoise
    row_excess: Array
    sample: Array
    white: bool
    inflations: Array
    """See `missing.row_inflations`."""


Whitening = tuple[Round, Residuals]


def whitened(
    table: Table, rank: int | None, rng: np.random.Generator, progress: Progress | None
) -> Whitening:
    most = min(MAX_COMPONENTS if rank is None else rank + _COUNTED, table.largest_rank)
    most = min(most, max(identifiable(min(table.sizes)), rank or 0))
    found, left = whiten(table, spectrum.Request(most, rank or 0), rng, progress)
    inflations = row_inflations(table, found.spectrum.detected[1])
    if inflations[table.active[0]].mean() > _MAX_INFLATION:
        raise UnstableImputationError
    return found, Residuals(
        left.of_rows(), _row_excess(found, left), left.sample, left.looks_white(), inflations
    )


def loadings_error(start: Whitening) -> float:
    """The largest squared sine from a singular vector of the features to the truth."""
    ranking, bulk = start[0].spectrum.ranking, start[0].noise.bulk
    values = start[0].spectrum.values[: ranking.count] / ranking.level
    return float(1 - bulk.squared_cosines(values, 1).min(initial=1))


class SideInformation(NamedTuple):
    guide: Array
    """Columns of side information on the rows. Its noise must not be that of a row's own field."""
    hidden: LowRank
    """Fields and unit loadings of the components that it brought out."""


def solve(
    start: Whitening,
    rank: int | None,
    side: SideInformation,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Solution:
    (found, left), table = start, start[0].noise.table
    relevance, localised = found.noise.relevance[0], _local_directions(found)
    matrix = found.matrix.divided(np.sqrt(found.spectrum.ranking.level * relevance))
    # The rows' gains get a mean square of 1, and the columns' take up the rest.
    size = np.sqrt(np.mean(matrix.gains[0][table.active[0]] ** 2))
    gains = matrix.gains[0] / size, matrix.gains[1] * size
    innovations = found.noise.innovations
    marginal = table.coverage[1] * reciprocal(gains[1]) ** 2 / innovations
    # The floor under a copy's innovation would give it a vast variance. It has at most its own.
    marginal = marginal.clip(max=np.where(innovations < 1, 1, np.inf))
    variances = table.coverage[0] * reciprocal(gains[0]) ** 2, marginal
    gains = gains[0] * table.response, gains[1]
    to_signal, column_gains = reciprocal(gains[0]), np.sqrt(relevance)[:, None]

    infer = partial(_infer, found, left, matrix, gains[0], rng, progress)
    general, local = _followed(found.spectrum.ranking.count, localised, rank)
    result = infer(general, local, side)
    is_alive = row_squares(result.field.T) > _DEAD * table.sizes[0]
    if not is_alive.all() and is_alive.sum() >= (rank or 0):
        kept = np.split(is_alive, np.cumsum([len(general), len(local)]))
        hidden = side.hidden.left[:, kept[2]], side.hidden.right[:, kept[2]]
        result = infer(general[kept[0]], local[kept[1]], side._replace(hidden=LowRank(*hidden)))
    rows, active = result.rows, table.active[0]
    fields = scaled_rows(result.field, to_signal)
    field_gains = gains[0] / np.sqrt(left.inflations)
    if np.ptp(left.inflations) and rows.priors and not rows.guided:
        rows = _with_noise(rows, fields, field_gains)
    signal = matrix.signal_of(column_gains * result.columns.means @ result.core.T) / size
    if table.symmetric:
        signal *= gains[0][:, None]

    undetected, shrinkage = _undetected(found, (rank or 0) - side.hidden.left.shape[1])
    extra = LowRank(
        undetected.left * to_signal[:, None],
        matrix.signal_of(undetected.right / column_gains) / size,
    )
    weights = matrix.weights_of(np.hstack([result.source, undetected.right * column_gains])) * size
    directions = np.hstack([signal, extra.right])
    columns = (
        None
        if table.symmetric
        else Population.of(result.columns.priors, relevance[table.active[1]])
    )
    projector = _projector(found.noise, directions, weights, variances, rows, matrix)

    loadings = result.columns.means

    def residual() -> Residual:
        fit = LowRank(gains[0][:, None] * rows.means, relevance[:, None] * loadings)
        return Residual.of(found.matrix.operator, fit)

    return Solution(
        offsets=matrix.offsets,
        means=rows.means,
        fields=fields,
        precisions=field_gains**2,
        signal=signal,
        signal_fields=LoadingFields(
            matrix.signal_of(result.column_field @ result.core.T) / size,
            marginal * reciprocal(table.coverage[1]),
            result.core @ result.core.T,
        ),
        covariance=rows.covariance,
        uncertainty=partial(_uncertainty, rows, fields, field_gains, projector),
        noise=left.rows,
        local=localised,
        extra=extra,
        extra_shrinkage=shrinkage,
        projector=projector,
        forecaster=Populations(
            Population.of(rows.priors, field_gains[active] ** 2), columns, result.core
        ),
        pca=partial(_pca, found, rng),
        diagnostics=_diagnose(found, left, variances, result),
        residual=residual if _has_noise(found) else None,
    )


def _with_noise(rows: SidePosterior, fields: Array, gains: Array) -> SidePosterior:
    """The posterior of fields whose noise has the deviations 1 / `gains`."""
    active, means = gains > 0, np.zeros_like(fields)
    estimate = joint_posterior(rows.priors, fields[active], gains[active] ** 2)
    means[active] = estimate.means
    return replace(rows, means=means, covariance=estimate.covariance)


def _has_noise(found: Round) -> bool:
    """In exact data the noise is a floor, and what the components leave is rounding."""
    ranking = found.spectrum.ranking
    rest = found.spectrum.values[ranking.count :].max(initial=0)
    return bool(rest > _EXACT * ranking.level * found.noise.bulk.edge)


def _uncertainty(
    rows: SidePosterior, fields: Array, gains: Array, projector: Projector, onto: Array
) -> Uncertainty:
    active, k = gains > 0, fields.shape[1]
    seen, priors = slice(None) if active.all() else active, tuple(map(with_background, rows.priors))
    estimate = joint_posterior(priors, fields[seen], gains[seen] ** 2, onto[:k])
    means, variances = estimate.means, estimate.variances
    if not active.all():
        means, variances = np.zeros_like(fields), np.empty((len(fields), onto.shape[1]))
        means[active], variances[active] = estimate.means, estimate.variances
        # An empty row has only the prior to go by.
        spread = (estimate.means @ onto[:k]).var(axis=0)
        variances[~active] = spread + estimate.variances.mean(axis=0)
    if all(map(operator.is_, priors, rows.priors)) and not rows.guided:
        means, estimate = rows.means, estimate._replace(means=rows.means)
    np.sqrt(variances.clip(0, out=variances), out=variances)
    noise = projector.field_variances(onto) * projector.field_precision
    field_deviations = np.outer(reciprocal(gains), np.sqrt(noise))
    field_deviations[~active] = np.inf
    return Uncertainty(means, variances, field_deviations)


def _projector(
    noise: Noise,
    signal: Array,
    weights: Array,
    variances: Pair,
    rows: SidePosterior,
    matrix: Whitened,
) -> Projector:
    active = noise.table.active[0]
    row_logs = np.log(variances[0][active])
    typical = float(np.exp(-row_logs.mean()))
    projector = Projector(
        signal=signal @ np.linalg.pinv(weights.T @ signal),
        weights=weights,
        precisions=typical * reciprocal(variances[1]),
        row_spread=float(row_logs.var()),
        field_precision=typical / float(noise.table.coverage[1].mean()),
        priors=rows.priors,
        score=None if noise.law is None else noise.law.score,
        score_factors=np.sqrt(noise.robust[1] * np.median(noise.robust[0][active])),
        relevance=noise.relevance[0] if np.ptp(noise.relevance[0]) else None,
    )
    if matrix.filter is None:
        return projector
    # The noise is the filter's inverse times innovations, which are independent.
    deviations = np.sqrt(reciprocal(projector.precisions) * noise.innovations)
    spread = matrix.filter.rescaled(reciprocal(matrix.gains[1]))
    paths = spread.solve(projector.marginal_weights, transposed=True) * deviations[:, None]
    return replace(projector, marginal_noise=paths.T @ paths)


def _local_directions(found: Round) -> list[locality.LocalDirection]:
    """The singular vectors that a few lines carry."""
    bulk, ranking = found.noise.bulk, found.spectrum.ranking
    if bulk.symmetric or not ranking.count:
        return []
    values = found.spectrum.values[: ranking.count] / ranking.level
    purities = bulk.squared_cosines(values, 0), bulk.squared_cosines(values, 1)
    return locality.local_directions(found.spectrum.detected, purities)


def _followed(
    count: int, localised: list[locality.LocalDirection], rank: int | None
) -> tuple[Array, Array]:
    """The general and the local components on which to run AMP."""
    shares = sum((each.direction**2 for each in localised), start=np.zeros(count))
    general, local = np.flatnonzero(shares <= 0.5), np.flatnonzero(shares > 0.5)
    if rank is None or len(general) < rank:
        return general, local
    general = general[: rank + _HELPING if rank else 0]
    # Only the local ones that are mixed with a wanted component are needed, to be parted from it.
    return general, local[(shares[local] < 0.8) & (local < general.max(initial=-3) + 3)]


def _infer(
    found: Round,
    left: Residuals,
    matrix: Whitened,
    gains: Array,
    rng: np.random.Generator,
    progress: Progress | None,
    general: Array,
    local: Array,
    side: SideInformation,
) -> iteration.AmpResult:
    used = np.r_[general, local]
    more = side.hidden.left.shape[1]
    if not len(used) + more:
        (n, p), none = matrix.base.shape, np.zeros((0, 0))
        rows, columns = (
            SidePosterior((), (), none, none, np.zeros((size, 0)), none, none) for size in (n, p)
        )
        return iteration.AmpResult(
            rows, columns, none, rows.means, columns.means, Status.CONVERGED, 0, columns.means
        )
    triples, ranking = found.spectrum, found.spectrum.ranking
    values = triples.values / ranking.level
    # Left in the matrix, a component that is not followed would draw weaker ones towards itself.
    skipped = np.setdiff1d(np.arange(used.max(initial=0)), used)
    u, v = (vectors[:, skipped] for vectors in triples.vectors)
    relevance = found.noise.relevance[0]
    v = matrix.unfiltered(v / np.sqrt(relevance)[:, None])
    matrix = replace(matrix, term=matrix.term.plus(LowRank(-u * np.sqrt(values[skipped]), v)))
    # A slice makes no copy.
    at = slice(len(used)) if np.array_equal(used, np.arange(len(used))) else used
    start = iteration.Start(
        np.pad(values[used], (0, more), constant_values=ranking.threshold / ranking.level),
        (triples.vectors[0][:, at], triples.vectors[1][:, at]),
        np.pad(triples.signs[used], (0, more), constant_values=1),
        grouped(len(used) + more, 0) if more else grouped(len(general), len(local)),
        found.noise.bulk.without(max(ranking.count - 1, 0)),
        relevance,
        found.noise.rarity,
        left.row_excess,
        _inflation(found),
        left.white,
        matrix.basis_of(found.noise.table.design),
        *side,
    )
    return iteration.infer(matrix, gains, start, rng, progress)


def _row_excess(found: Round, left: Noise) -> Array:
    active = left.table.active[0]
    variances = left.row_variances * found.noise.precisions[0]
    return np.asarray((variances / max(variances[active].mean(), 1e-300) - 1) * active)


def _inflation(found: Round) -> float:
    """Of the columns' variance, were they as much fewer as the spread of the values implies."""
    bulk = found.noise.bulk
    return 1 + (found.spectrum.ranking.inflation - 1) * min(bulk.p / bulk.n, 1)


def _undetected(found: Round, rank: int) -> tuple[LowRank, Array]:
    """The singular triples that a forced rank adds, and the factors that best shrink them."""
    triples, bulk = found.spectrum, found.noise.bulk
    at = slice(triples.ranking.count, max(triples.ranking.count, rank))
    values = triples.values[at] / triples.ranking.level
    # Inside the bulk the best factor is 0, which would leave a column that spans nothing.
    least = np.maximum(values, bulk.edge + bulk.tracy_widom_scale)
    kept = bulk.strengths(least) * bulk.squared_cosines(least, 0) * bulk.squared_cosines(least, 1)
    left = triples.vectors[0][:, at] * np.sqrt(values) * triples.signs[at]
    return LowRank(left, triples.vectors[1][:, at]), np.sqrt(kept / least)


def _pca(found: Round, rng: np.random.Generator, errors: Array) -> Array:
    table, triples, gains = found.noise.table, found.spectrum, found.matrix.gains
    logs = [np.log(gains[axis][table.active[axis]]) for axis in (0, 1)]
    plain = found.noise.law is None and table.design.shape[1] <= 1 and not table.bias.left.size
    plain &= bool(table.active[0].all()) and found.noise.linkage is None
    plain &= len(errors) <= triples.vectors[0].shape[1]
    if plain and table.observed_share > 0.99 and logs[0].var() + logs[1].var() < 0.04**2:
        # The whitened matrix is the standardised one, but for a factor.
        at = slice(len(errors))
        lengths = np.sqrt(triples.values[at]) / np.exp(logs[0].mean() + logs[1].mean())
        scores = triples.vectors[0][:, at]
        return np.asarray(np.multiply(scores, lengths, None if table.symmetric else scores))
    known = triples.start * reciprocal(gains[spectrum.short_axis(table.data)])[:, None]
    return pca_scores(table, found.entries or table.data, known, errors, rng)


def _diagnose(
    found: Round, left: Residuals, variances: Pair, result: iteration.AmpResult
) -> Diagnostics:
    table, ranking, law = found.noise.table, found.spectrum.ranking, found.noise.law
    mixtures, linkage = result.rows.mixtures, found.noise.linkage
    edge = ranking.level * found.noise.bulk.edge
    return diagnose(
        table,
        variances,
        left.sample,
        spectrum=np.sqrt(found.spectrum.values / edge),
        threshold=np.sqrt(ranking.threshold / edge),
        edge_rule="measured" if ranking.inflation > 1.1 else "independent",
        linked_share=float(np.mean(linkage.innovations[table.active[1]] < 1)) if linkage else 0.0,
        status=result.status,
        steps=result.steps,
        score_gain=1.0 if law is None else law.gain,
        noise_inflation=float(np.diag(mixtures[0].noise).mean()) if mixtures else 1.0,
    )
