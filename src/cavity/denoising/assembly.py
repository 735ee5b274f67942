"""Turning a `Solution` into the `Fit` that users see."""

from dataclasses import dataclass, replace

import numpy as np

from cavity.denoising import components, locality
from cavity.denoising.calibration import Calibration
from cavity.denoising.fit import Fit
from cavity.denoising.inference.solution import Solution
from cavity.denoising.outliers import OutlierRule, RowNoise
from cavity.denoising.preparation import Prepared
from cavity.denoising.projection import Evidence
from cavity.denoising.samples import Projection, gathered
from cavity.denoising.table import Table, orthonormal_design
from cavity.numerics.arrays import add_product, crossed, times
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY, LowRank


@dataclass(frozen=True)
class _Axes:
    """The components, as directions among the features and among the rows' coordinates."""

    loadings: Array
    onto: Array
    """The scores are the coordinates, less their regression on the design, times this."""
    detected: int
    local: tuple[locality.Locality, ...]
    mixing: Array
    """See `components.mixing_past_the_cut`."""


def assemble(prepared: Prepared, solution: Solution, rank: int | None) -> Fit:
    """The principal components of the estimated signal, in standardised units."""
    dataset, table, k = prepared.dataset, prepared.table, solution.means.shape[1]
    design, active, categories = table.design, table.active[0], None
    if solution.strata is not None and solution.shifts is not None:
        categories = solution.strata.columns
        numbers = np.delete(prepared.known.values[prepared.cells], categories, axis=1)
        design = orthonormal_design(numbers, active)
    explained = np.hstack([crossed(design, solution.means), design.T @ solution.extra.left])
    axes = _axes(
        table, solution, add_product(solution.means.copy(), design, -explained[:, :k]), rank
    )
    repeated = np.flatnonzero(prepared.repeats.left_out)
    twins_fields = _own_fields(solution, prepared.repeats.twins[repeated])
    is_detected = np.arange(axes.onto.shape[1]) < axes.detected
    rows, rule, expected = _fitted_rows(prepared, solution, design, axes)

    calibration = Calibration(
        centres=table.mean,
        depth=prepared.depth,
        covariates=prepared.known.covariates,
        offsets=solution.offsets @ prepared.to_design(table.design).T,
        onto=axes.onto,
        shift=prepared.to_design(design, categories) @ explained @ axes.onto,
        row_hashes=prepared.hashes,
        projector=solution.projector,
        forecaster=solution.forecaster,
        bounds=prepared.bounds,
        outlier_rule=rule,
        undetected_sd=rows.scores_sd[0, axes.detected :],
        batch_names=prepared.known.batches,
        strata=solution.strata,
        loading_fields=solution.signal_fields.times(
            np.linalg.lstsq(solution.signal, axes.loadings[:, : axes.detected])[0]
        ),
    )
    sure, covariance = axes.onto[:k, is_detected], solution.covariance
    if len(repeated):
        rows = _with_repeats(prepared, twins_fields, calibration, rows, repeated)
        expected[repeated] = rows.scores[repeated][:, is_detected]
        covariance = covariance * (1 + len(repeated) / table.sizes[0])

    def errors(vectors: Array) -> Array:
        sines = components.squared_sines(vectors, expected, sure.T @ covariance @ sure)
        return np.asarray(sines + (1 - sines) * axes.mixing)

    error = np.where(is_detected, errors(rows.scores), 1.0)
    pca = solution.pca(error) if len(error) else rows.scores
    pca *= np.where(np.einsum("ij,ij->j", pca, rows.scores) < 0, -1, 1)
    pca_error = errors(pca)
    if len(empty := np.setdiff1d(np.arange(dataset.shape[0]), prepared.cells, assume_unique=True)):
        rows, more = _with_near_empty_rows(prepared, calibration, rows, empty)
        pca, expected = (
            _spread_out(each, prepared.cells, len(rows.scores)) for each in (pca, expected)
        )
        # A few such rows are shallow samples. If they are most, nobody wants their scores.
        if len(empty) < len(prepared.cells):
            expected[empty], covariance = (
                rows.scores[empty][:, is_detected],
                covariance + more[:k, :k],
            )
            error, pca_error = np.where(is_detected, errors(rows.scores), 1.0), errors(pca)

    offsets = solution.offsets @ table.design[active].mean(axis=0)
    offsets += solution.signal @ (design[active].mean(axis=0) @ explained[:, :k])
    diagnostics = replace(
        solution.diagnostics,
        empty_rows=np.union1d(
            empty, prepared.cells[np.setdiff1d(solution.diagnostics.empty_rows, repeated)]
        ),
        repeated_rows=prepared.cells[repeated],
    )
    local = _renumbered(axes.local, prepared.cells)
    if rank is not None:
        passed_over = locality.passed_over(solution.local, axes.local, rank)
        diagnostics = replace(diagnostics, passed_over=_renumbered(passed_over, prepared.cells))
    return Fit(
        **vars(rows),
        loadings=axes.loadings,
        error=error,
        pca_scores=pca,
        pca_error=pca_error,
        detected=is_detected,
        local=local,
        mean=table.mean + table.scale * offsets,
        scale=table.scale,
        symmetric=table.symmetric,
        diagnostics=diagnostics,
        notes=(),
        sample_names=dataset.sample_names,
        families=dataset.families,
        feature_names=dataset.feature_names,
        alleles=dataset.alleles,
        calibration=calibration,
        chromosomes=dataset.chromosomes,
        positions=dataset.positions,
    )


def _scores(coordinates: Array, solution: Solution, design: Array, onto: Array) -> Array:
    """They overwrite the coordinates where they fit."""
    k = coordinates.shape[1]
    scores = times(coordinates, onto[:k], coordinates if onto.shape[1] == k else None)
    if solution.extra.left.size:
        add_product(scores, solution.extra.left, onto[k:])
    return add_product(scores, design, -crossed(design, scores))


def _fitted_rows(
    prepared: Prepared, solution: Solution, design: Array, axes: _Axes
) -> tuple[Projection, OutlierRule, Array]:
    """The rows, what is usual among them, and the scores that the prior alone leads to expect.

    Errors are judged by those: the background is a precaution, and not a belief.
    """
    table, found = prepared.table, solution.uncertainty(axes.onto)
    scores, fields = (
        _scores(m, solution, design, axes.onto) for m in (found.means, solution.fields)
    )
    deviations, unknown = found.deviations, slice(axes.detected, None)
    deviations[:, unknown] = scores[:, unknown].std(axis=0) / solution.extra_shrinkage.clip(1e-3)
    noise, totals = solution.noise, prepared.totals[prepared.cells]
    rule = OutlierRule.of(scores, deviations, noise, totals)
    outliers = rule.find(scores, deviations, noise, totals)
    if noise.innovations is not None:
        # A stranger's markers go together in other ways, which shows far sooner than their sizes.
        # So does a missing call, which leaves its neighbours unpredicted.
        filtered, sizes = RowNoise(noise.innovations, noise.freedom), table.counts[0]
        given = scores, deviations, filtered, sizes
        more = OutlierRule.of(*given).find(*given)
        outliers = np.union1d(outliers, more)
    rows = Projection(
        scores=scores,
        scores_sd=deviations,
        field_scores=fields,
        field_sd=found.field_deviations,
        noise=np.sqrt(noise.variances),
        observed=table.counts[0].astype(int),
        outliers=outliers,
    )
    if found.means is not solution.means:
        scores = _scores(solution.means, solution, design, axes.onto)
    return rows, rule, scores[:, : axes.detected]


def _axes(table: Table, solution: Solution, means: Array, rank: int | None) -> _Axes:
    """`means` is overwritten."""
    k, extra = means.shape[1], solution.extra
    gram = crossed(means, means) if rank is not None and rank < k else None
    every, directions = components.principal_loadings(
        means, solution.signal, table, sorted({each.axis for each in solution.local})
    )
    general = every.shape[1] - len(directions)
    loadings = components.extended(every[:, :rank], extra.right, table.scale > 0)
    loadings *= components.fixed_signs(loadings)
    count, detected = loadings.shape[1], every[:, :rank].shape[1]
    onto = np.zeros((k + extra.left.shape[1], count))
    onto[:k, :detected] = solution.signal.T @ loadings[:, :detected]
    along = np.einsum("ij,ij->j", extra.right, loadings[:, detected:])
    onto[k:, detected:] = np.diag(solution.extra_shrinkage * along)
    mixing = np.zeros(count)
    if gram is not None and detected < general:
        turn = solution.signal.T @ every[:, :general]
        lengths = np.sqrt(np.einsum("aj,ab,bj->j", turn, gram, turn).clip(0))
        mixing = components.mixing_past_the_cut(every[:, :general], lengths, detected)
    local = tuple(map(locality.LocalDirection.as_component, directions, range(general, detected)))
    return _Axes(loadings, onto, detected, local, mixing)


def _own_fields(solution: Solution, rows: Array) -> Array:
    """Of some rows, without what their batches were given back."""
    own = solution.fields[rows] - (0 if solution.shifts is None else solution.shifts[rows])
    return np.hstack([own, solution.extra.left[rows]])


def _with_repeats(
    prepared: Prepared,
    twins_fields: Array,
    calibration: Calibration,
    rows: Projection,
    repeated: Array,
) -> Projection:
    """A relative is scored as a new row, and a duplicate takes the scores of its original."""
    table, twins, projector = (
        prepared.table,
        prepared.repeats.twins[repeated],
        calibration.projector,
    )
    known, hashes, totals = (
        each[prepared.cells] for each in (prepared.known.values, prepared.hashes, prepared.totals)
    )

    def evidence(at: Array, more: LowRank | None = None) -> tuple[Evidence, Array]:
        data = table.data.rows(at)
        counts = np.rint(data.mask().matmat(table.ones[1][:, None])[:, 0])
        offsets = (
            LowRank(known[at], calibration.offsets).plus(table.bias.select(at, EVERY)).plus(more)
        )
        response = np.broadcast_to(table.response, len(known))[at]
        return projector.evidence(data, counts, offsets, response), counts

    # With its twin's noise, a relative shares what the Onsager term took from the twin.
    onsager = (evidence(twins)[0].fields - twins_fields) * prepared.repeats.shares[repeated, None]
    found = evidence(repeated, LowRank(onsager, projector.signal))
    new = calibration.scored(*found, totals[repeated], known[repeated], adapt=False)[0]
    is_copy = hashes[repeated] == hashes[twins]
    count = len(rows.scores)
    copies = repeated[is_copy], rows, twins[is_copy]
    return gathered(count, (np.arange(count), rows, EVERY), (repeated, new, EVERY), copies)


def _with_near_empty_rows(
    prepared: Prepared, calibration: Calibration, rows: Projection, empty: Array
) -> tuple[Projection, Array]:
    """All rows, and the summed posterior covariance of the near-empty ones, which are outliers."""
    matrix, cells = prepared.dataset.matrix.rows(empty), prepared.cells
    given = (
        matrix.summary(),
        prepared.totals[empty],
        prepared.known.values[empty],
        prepared.table.scale,
    )
    new, covariance = calibration.project(matrix, *given, adapt=False)
    new = replace(new, outliers=np.arange(len(empty)))
    return gathered(len(prepared.totals), (cells, rows, EVERY), (empty, new, EVERY)), covariance


def _spread_out(values: Array, places: Array, count: int) -> Array:
    spread = np.zeros((count, values.shape[1]))
    spread[places] = values
    return spread


def _renumbered(
    found: tuple[locality.Locality, ...], cells: Array
) -> tuple[locality.Locality, ...]:
    return tuple(
        replace(each, members=cells[each.members]) if each.axis == "samples" else each
        for each in found
    )
