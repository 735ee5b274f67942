"""Laws that are no finite mixture, and for whose posterior a fitted mixture stands."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.exact import as_fraction
from cavity.priors.mixture import Mixture

DEPTH = 7.0
"""A fit leaves out tails that are rarer than this many standard deviations of a Gaussian."""
LEFT_OUT = math.erfc(DEPTH / math.sqrt(2)) / 2


class Fitted(Mixture):
    """Samples and moments are the law's own. A subclass sets `tail_index` first."""

    is_fitted = True

    def __init__(self, fit: Mixture, mean: float, variance: float) -> None:
        weights, means, variances = fit.weights, fit.means - fit.mean, fit.variances
        if self.tail_index < 6 and variance > fit.variance:
            # So heavy a tail keeps part of the variance beyond the last quantile.
            weights, means = np.append(weights, LEFT_OUT), np.append(means, 0)
            variances = np.append(variances, (variance - fit.variance) / LEFT_OUT)
        elif fit.variance > 0:
            growth = variance / fit.variance
            means, variances = means * math.sqrt(growth), variances * growth
        super().__init__(weights, means + mean, variances)
        # A mean that was integrated numerically is not quite 0 where it should be.
        self.mean = 0.0 if abs(mean) < 1e-9 * math.sqrt(variance) else float(mean)

    def _high_moment(self, order: int) -> float:
        values, weights = self.nodes()
        terms = weights * values**order
        total = terms.sum() if len(terms) else math.inf
        return 0.0 if abs(total) < 1e-14 * np.abs(terms).sum() else float(total)

    def rational_moments(self, order: int) -> tuple[list[Fraction], Fraction]:
        return [as_fraction(self.moment(j), 1e-13) for j in range(order + 1)], Fraction(1)


def tail_index(log_density: Callable[[Array], Array], rays: Iterable[Array]) -> float:
    """The order from which moments are infinite. Along each ray, distances double at each point."""
    index = math.inf
    for points in rays:
        with np.errstate(all="ignore"):
            logs = log_density(points)
        # The last doublings before the density underflows. The very last may be rounding error.
        far = logs[logs > -700][-3:]
        if len(far) > 1 and far[-1] < -30:
            index = min(index, -np.diff(far).min() / math.log(2) - 1.001)
    return index
