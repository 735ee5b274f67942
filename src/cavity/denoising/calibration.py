"""What a fit keeps in order to score new rows and to forecast."""

from dataclasses import dataclass, replace

import numpy as np

from cavity.denoising.counts import Depth
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.outliers import OutlierRule
from cavity.denoising.populations import Populations
from cavity.denoising.projection import Evidence, Projector
from cavity.denoising.samples import Projection
from cavity.denoising.side.alignment import Effects
from cavity.denoising.side.batches import Rows, adopt
from cavity.denoising.side.known import Strata
from cavity.denoising.table import observed_in_rows, reciprocal
from cavity.files.saving import savable
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix, LowRank, Summary


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    centres: Array
    """The column means that the data were standardised with."""
    depth: Depth | None
    covariates: tuple[str, ...]
    offsets: Array
    """p × (1 + c): the effects of the constant and of the covariates, which are `known`."""
    onto: Array
    shift: Array
    """The scores of a row with coordinates m are `m @ onto - known @ shift`."""
    row_hashes: Array
    projector: Projector
    forecaster: Populations
    bounds: tuple[float, float] | None
    """The range of the entries, if they are whole numbers."""
    outlier_rule: OutlierRule | None = None
    undetected_sd: Array | None = None
    """The deviation of the scores of each forced component that cannot be told from noise."""
    batch_names: tuple[str, ...] = ()
    """The batches, whose columns are the last of `known`."""
    strata: Strata | None = None
    loading_fields: LoadingFields | None = None
    """Of the detected components. Formats 1 and 2 did not keep them."""

    def fitted_rows(self, matrix: DataMatrix) -> Array:
        """For each row, the fitted row that it equals, or -1."""
        order, hashes = np.argsort(self.row_hashes, kind="stable"), matrix.row_hashes()
        twins = order[np.searchsorted(self.row_hashes[order], hashes).clip(max=len(order) - 1)]
        return np.where(self.row_hashes[twins] == hashes, twins, -1)

    def project(
        self,
        matrix: DataMatrix,
        summary: Summary,
        totals: Array,
        known: Array,
        scale: Array,
        adapt: bool = True,
    ) -> tuple[Projection, Array]:
        """Rows that played no part in the fit, and the summed posterior covariance of their m.

        `totals` are those of their counts, if they are counts. Columns of `known` past the fitted
        ones mark new batches.
        """
        factors, (n, p) = reciprocal(scale), matrix.shape
        counts = observed_in_rows(matrix, summary, self.projector.precisions > 0)
        bias = LowRank(np.zeros((n, 0)), np.zeros((p, 0)))
        response: Array | float = 1.0
        if self.depth is not None:
            matrix, counts = self.depth.normalized(matrix, totals), counts * (totals > 0)
            bias, response = self.depth.bias(totals, factors), self.depth.response(totals, factors)
        data, fitted = matrix.standardized(self.centres, factors), self
        if known.shape[1] > len(self.shift):
            fitted, known = self._with_new_batches(data, bias, known)
        offsets = LowRank(known, fitted.offsets).plus(bias)
        evidence = self.projector.evidence(data, counts, offsets, response)
        return fitted.scored(evidence, counts, totals, known, adapt)

    def _with_new_batches(
        self, data: DataMatrix, bias: LowRank, known: Array
    ) -> tuple["Calibration", Array]:
        """Each new batch gets an offset of its own: its mean, less that of the fitted rows."""
        (n, p), count, strata = data.shape, len(self.shift), self.strata
        assert strata is not None
        known, members = known.copy(), known[:, count:]
        batches = strata.columns >= count - len(self.batch_names)
        known[np.ix_(members.any(axis=1), strata.columns[batches])] = strata.centre[batches]
        fit = LowRank(known[:, :count], self.offsets).plus(bias)
        sums = data.residual(fit, np.ones(n), np.ones(p), None).rmatmat(members)
        offsets = sums * reciprocal(data.mask().rmatmat(members))
        more = members.shape[1]
        return replace(
            self,
            offsets=np.hstack([self.offsets, offsets]),
            shift=np.pad(self.shift, ((0, more), (0, 0))),
            strata=strata.widened(count + np.arange(more)),
        ), known

    def _in_batches(self, evidence: Evidence, known: Array) -> tuple[Projector, Evidence]:
        projector, batches = self.projector, self.projector.batches
        if self.strata is None or batches is None:
            return projector, evidence
        numbers, patterns = self.strata.numbers(known)
        if len(patterns):
            k, is_new = batches.shifts.shape[2], numbers >= len(batches.shifts)
            precisions = projector.row_precisions(evidence)[is_new]
            rows = Rows(
                evidence.fields[is_new, :k], precisions, numbers[is_new] - len(batches.shifts)
            )
            effects = Effects.of(
                self.offsets[:, self.strata.columns],
                patterns - self.strata.centre,
                projector.signal[:, :k],
                projector.weights[:, :k],
                np.bincount(rows.strata, precisions),
                fitted=False,
            )
            batches = batches.followed_by(adopt(projector.priors, rows, effects))
            projector = replace(projector, batches=batches)
        return projector, projector.in_batches(evidence, numbers)

    def scored(
        self, evidence: Evidence, counts: Array, totals: Array, known: Array, adapt: bool
    ) -> tuple[Projection, Array]:
        seen, shift = (counts > 0)[:, None], known @ self.shift
        evidence = evidence._replace(variances=np.where(counts > 0, evidence.variances, 1e12))
        projector, evidence = self._in_batches(evidence, known)
        posterior = projector.posterior(evidence, self.onto, adapt)
        doubts: Array | float = 0.0
        if projector.batches is not None:
            doubts = projector.batches.variances(self.onto)[evidence.strata]
        scores = (posterior.means @ self.onto - shift) * seen
        deviations = np.sqrt(posterior.variances.clip(0) + doubts)
        if self.undetected_sd is not None and len(self.undetected_sd):
            deviations[:, -len(self.undetected_sd) :] = self.undetected_sd
        assert self.outlier_rule is not None
        projection = Projection(
            scores=scores,
            scores_sd=deviations,
            field_scores=(evidence.fields @ self.onto - shift) * seen,
            field_sd=np.where(seen, np.sqrt(evidence.field_variances(self.onto) + doubts), np.inf),
            noise=np.sqrt(evidence.noise.variances),
            observed=counts.astype(int),
            outliers=self.outlier_rule.find(scores, deviations, evidence.noise, totals, new=True),
        )
        return projection, posterior.covariance


savable(Calibration, "Model")
