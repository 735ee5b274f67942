"""What a fit keeps in order to score new rows and to forecast."""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.counts import Depth
from cavity.denoising.forecast import Forecaster
from cavity.denoising.outliers import OutlierRule
from cavity.denoising.projection import Evidence, Projector
from cavity.denoising.samples import Projection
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
    forecaster: Forecaster
    bounds: tuple[float, float] | None
    """The range of the entries, if they are whole numbers."""
    outlier_rule: OutlierRule | None = None
    undetected_sd: Array | None = None
    """The deviation of the scores of each forced component that cannot be told from noise."""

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

        `totals` are those of their counts, if they are counts.
        """
        offsets, factors = LowRank(known, self.offsets), reciprocal(scale)
        counts = observed_in_rows(matrix, summary, self.projector.precisions > 0)
        response: Array | float = 1.0
        if self.depth is not None:
            matrix, counts = self.depth.normalized(matrix, totals), counts * (totals > 0)
            offsets = offsets.plus(self.depth.bias(totals, factors))
            response = self.depth.response(totals, factors)
        data = matrix.standardized(self.centres, factors)
        evidence = self.projector.evidence(data, counts, offsets, response)
        return self.scored(evidence, counts, totals, known, adapt)

    def scored(
        self, evidence: Evidence, counts: Array, totals: Array, known: Array, adapt: bool
    ) -> tuple[Projection, Array]:
        seen, shift = (counts > 0)[:, None], known @ self.shift
        evidence = evidence._replace(variances=np.where(counts > 0, evidence.variances, 1e12))
        posterior = self.projector.posterior(evidence, self.onto, adapt)
        scores = (posterior.means @ self.onto - shift) * seen
        deviations = np.sqrt(posterior.variances.clip(0))
        if self.undetected_sd is not None and len(self.undetected_sd):
            deviations[:, -len(self.undetected_sd) :] = self.undetected_sd
        assert self.outlier_rule is not None
        projection = Projection(
            scores=scores,
            scores_sd=deviations,
            field_scores=(evidence.fields @ self.onto - shift) * seen,
            field_sd=np.where(seen, np.sqrt(evidence.field_variances(self.onto)), np.inf),
            noise=np.sqrt(evidence.noise.variances),
            observed=counts.astype(int),
            outliers=self.outlier_rule.find(scores, evidence.noise, totals, new=True),
        )
        return projection, posterior.covariance


savable(Calibration, "Model")
