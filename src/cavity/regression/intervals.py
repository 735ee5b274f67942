"""The law of the errors on new samples, read from the errors on held-out ones."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from cavity.files.saving import savable
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix, Operator

_LEVELS = 1 - np.geomspace(0.9, 1e-3, 40)
_MAX_SORTED = 20_000
# The deviation of mean size over root mean square, for n normal numbers, times √n.
_SIZE_SPREAD = math.sqrt(1 - 3 / math.pi)


@savable
@dataclass(frozen=True)
class ErrorLaw:
    """A row x has the error variance `deviation`² (`base` + Σ_j (`leverage`_j (x_j - mean_j))²).

    For counts of mean μ the variance is μ + (`deviation` μ)².
    """

    deviation: float
    base: float
    leverage: Array
    shape: Array
    """Quantiles of the errors' sizes at fixed levels, over those of a normal law."""
    samples: int

    def variances(self, centred: Operator) -> Array:
        """Of each row, over `deviation`². Rows that are known only by products count as typical."""
        ones = np.ones(centred.shape[0])
        if not isinstance(centred, DataMatrix):
            return ones
        return np.asarray(self.base + centred.squares(None, ones, self.leverage**2)[0])

    def half_widths(self, centred: Operator, level: float) -> Array:
        quantile = special.stdtrit(max(self.samples - 1, 1), (1 + level) / 2)
        factor = quantile * np.interp(level, _LEVELS, self.shape)
        return np.asarray(self.deviation * factor * np.sqrt(self.variances(centred)))

    def count_interval(self, means: Array, level: float) -> Array:
        from scipy.stats import nbinom

        size = 1 / max(self.deviation**2, 1e-8)
        return np.column_stack(nbinom.interval(level, size, size / (size + means)))


def gaussian_errors(
    design: Operator, residuals: Array, used: Array, noise: float, variances: Array
) -> ErrorLaw:
    """From held-out `residuals`, the noise and the coefficients' variances, in standard units."""
    power, count = float(np.mean(residuals[used] ** 2)), int(used.sum())
    base = min(noise / power, 1.0) if power and variances.any() else 1.0
    leverage = np.sqrt((1 - base) * variances / (variances.sum() + 1e-300))
    law = ErrorLaw(math.sqrt(power), base, leverage, np.ones(len(_LEVELS)), count)
    if not power:
        return law
    if base < 0.98:
        residuals = residuals / np.sqrt(law.variances(design))
    power = float(np.mean(residuals[used] ** 2))
    sizes, shape = (
        np.abs(residuals[used][:: count // _MAX_SORTED + 1]) / math.sqrt(power),
        law.shape,
    )
    # Normal quantiles vary less than the sample's own, so they stay unless the sample refutes them.
    if abs(sizes.mean() - math.sqrt(2 / math.pi)) > 2.5 * _SIZE_SPREAD / math.sqrt(len(sizes)):
        levels = np.minimum(_LEVELS, 1 - 1 / (len(sizes) + 1))
        quantiles = np.quantile(sizes, levels, method="weibull")
        shape = quantiles / special.stdtrit(max(count - 1, 1), (1 + levels) / 2)
    return replace(law, deviation=math.sqrt(power), shape=shape)


def count_errors(y: Array, means: Array) -> ErrorLaw:
    excess = np.sum(((y - means) ** 2 - y) / (1 + means) ** 2) / np.sum((means / (1 + means)) ** 2)
    return ErrorLaw(math.sqrt(max(excess, 0)), 1.0, np.empty(0), np.empty(0), len(y))
