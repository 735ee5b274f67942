"""What a method of estimation hands over to be made into a `Fit`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cavity.denoising.diagnostics import Diagnostics
from cavity.denoising.loading_fields import LoadingFields
from cavity.denoising.locality import LocalDirection
from cavity.denoising.outliers import RowNoise
from cavity.denoising.populations import Populations
from cavity.denoising.projection import Projector
from cavity.denoising.side.hidden import Residual
from cavity.denoising.side.known import Strata
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank


class Uncertainty(NamedTuple):
    means: Array
    """n × k posterior means of m, under a prior that leaves room for unusual rows."""
    deviations: Array
    field_deviations: Array


@dataclass(frozen=True)
class Solution:
    """The standardised signal is `design @ offsets.T + means @ signal.T`.

    Making a `Fit` uses it up: the arrays with a line for each row become those of the fit.
    """

    offsets: Array
    means: Array
    """n × k posterior means of the rows' coordinates m, under the learnt prior."""
    fields: Array
    """n × k estimates of m that are not shrunk."""
    precisions: Array
    """Of each row's field, over that of a typical row."""
    signal: Array
    signal_fields: LoadingFields
    covariance: Array
    """The posterior covariance of m, summed over rows."""
    uncertainty: Callable[[Array], Uncertainty]
    """For a matrix `onto`, what is known of each row's m @ onto."""
    noise: RowNoise
    local: list[LocalDirection]
    """The singular vectors that a few lines were seen to carry."""
    extra: LowRank
    """Undetected components that a forced rank asks for, not shrunk."""
    extra_shrinkage: Array
    projector: Projector
    """Gives a new row's m, followed by its coordinates in `extra`."""
    forecaster: Populations
    pca: Callable[[Array], Array]
    """PCA's scores, one column for each of our errors, which say how exact they need to be."""
    diagnostics: Diagnostics
    residual: Callable[[], Residual] | None = None
    """What is left of the whitened matrix, if the method has one."""
    strata: Strata | None = None
    shifts: Array | None = None
    """The part of `fields` that was given back to the batches, if they differ in composition."""
