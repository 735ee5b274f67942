"""What a fit found out about the noise, and how its run went."""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.locality import Locality
from cavity.denoising.table import Table
from cavity.files.saving import savable
from cavity.numerics.types import Array

QUANTILES = np.arange(1, 200) / 200


@savable
@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    spectrum: Array
    """The leading singular values of the matrix with its noise evened out, over the noise edge.
    A "sparse" table has no edge, and none are given."""
    threshold: float
    """A component counts as detected where `spectrum` exceeds this."""
    edge_rule: str
    """The edge is that of "independent" noise, or was "measured" from the spectrum itself. In a
    "sparse" table, with most entries or large blocks missing, the rank comes from the fit."""
    noise_share: float
    """The share of the standardised variance that is noise."""
    row_noise_ratio: float
    """The noise deviation of the noisiest twentieth of rows over that of the quietest."""
    score_gain: float
    """The factor in signal-to-noise from using the noise's own law; 1 where it is not used."""
    noise_inflation: float
    """The measured noise variance of the scores over that of independent entries."""
    residual_quantiles: Array
    """Of the scaled residuals, at the 199 probabilities 0.005, 0.010, ..., 0.995."""
    missing_share: float
    constant_columns: Array
    rare_columns: Array
    """Those left out for having too few counts. Only fits saved in format 1 have any."""
    empty_rows: Array
    """Those with no entries; among counts, the near-empty ones, which were scored after the fit."""
    repeated_rows: Array
    """Duplicates and close relatives of other rows, which were scored after the fit."""
    status: str
    steps: int
    passed_over: tuple[Locality, ...] = ()
    """Local components that were left out, each with its place in `spectrum`."""
    linked_share: float = 0.0
    """The share of the features whose noise was found to depend on that of others."""

    def __repr__(self) -> str:
        noise = f"noise share {self.noise_share:.3g}, {self.missing_share:.3g} missing"
        return f"Diagnostics({self.edge_rule} edge, {noise}, {self.status})"


def diagnose(
    table: Table,
    variances: tuple[Array, Array],
    residuals: Array,
    *,
    spectrum: Array,
    threshold: float,
    edge_rule: str,
    status: str,
    steps: int,
    score_gain: float = 1.0,
    noise_inflation: float = 1.0,
    linked_share: float = 0.0,
) -> Diagnostics:
    """The product of `variances` is the noise variance of a standardised entry."""
    rows, columns = (variances[axis][table.active[axis]] for axis in (0, 1))
    noisiest, quietest = np.sqrt(np.quantile(rows, [0.95, 0.05]))
    seen = residuals[np.isfinite(residuals)]
    return Diagnostics(
        spectrum=spectrum,
        threshold=float(threshold),
        edge_rule=edge_rule,
        noise_share=float(min(rows.mean() * columns.mean() * score_gain, 1)),
        row_noise_ratio=float(noisiest / quietest),
        score_gain=score_gain,
        noise_inflation=noise_inflation,
        residual_quantiles=np.sort(seen)[(QUANTILES * len(seen)).astype(int)]
        if seen.size
        else 0 * QUANTILES,
        missing_share=1 - table.observed_share,
        constant_columns=np.flatnonzero(table.scale == 0),
        rare_columns=np.zeros(0, int),
        empty_rows=np.flatnonzero(~table.active[0]),
        repeated_rows=np.zeros(0, int),
        status=str(status),
        steps=steps,
        linked_share=linked_share,
    )
