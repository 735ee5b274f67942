"""The LASSO on data, with its debiased form and intervals."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from cavity.algorithms.glm.inputs import checked_data
from cavity.algorithms.glm.probing import probe
from cavity.algorithms.glm.proximal import solve_lasso
from cavity.algorithms.krylov import leading_eigenpairs
from cavity.algorithms.run import own_generator
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.types import Array, Seed

_RATIO = 0.8
_MAX_PENALTIES = 50


@dataclass(frozen=True, repr=False, eq=False)
class LassoFit:
    """The result of `lasso.fit`."""

    coef: Array
    penalty: float
    debiased: Array
    """Each entry is about its true coefficient plus N(0, `standard_error`²)."""
    standard_error: float
    status: Status
    independent: bool
    """Whether the design looks like one of independent, centred entries, as debiasing needs."""

    def interval(self, level: float = 0.95) -> Array:
        """n × 2: bounds that hold this share of the true coefficients."""
        level = checks.probability("level", level, zero=False, one=False)
        if not self.independent:
            raise ValueError(
                "The design's entries are not independent, centred and of one scale, so these "
                "intervals would be too narrow. cavity.regress gives coef_sd for any design."
            )
        half = special.ndtri((1 + level) / 2) * self.standard_error
        return np.asarray(self.debiased[:, None] + [-half, half])

    def __repr__(self) -> str:
        return (
            f"LassoFit(penalty={self.penalty:.4g}, {np.count_nonzero(self.coef):,} of "
            f"{len(self.coef):,} not zero, standard_error={self.standard_error:.4g}, {self.status})"
        )


def fit(design: Any, y: Any, penalty: float | None = None, seed: Seed = 0) -> LassoFit:
    """argmin ½‖y - Xb‖² + penalty ‖b‖₁, with no intercept, and its debiased form.

    Parameters
    ----------
    design
        The matrix X, with samples in rows. It is neither centred nor scaled.
    y
        One number for each row.
    penalty
        scikit-learn's `alpha` times the number of rows. The default is the penalty with the least
        standard error, which in the limit has the least mean squared error.
    seed
        For the random probes of the design.

    Returns
    -------
    LassoFit
        The coefficients, the debiased coefficients and their standard error.

    Examples
    --------
    >>> import numpy as np
    >>> from cavity import lasso
    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal((300, 20))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.standard_normal(300)
    >>> np.flatnonzero(lasso.fit(x, y, penalty=100).coef).tolist()
    [0, 1]
    """
    (matrix, target), rng = checked_data((design, y)), own_generator(seed)
    (m, n), (variance, independent) = matrix.shape, probe(matrix, rng)
    if (largest := float(np.abs(target).max())) > 1e100:
        raise ValueError(f"y reaches {largest:g}, but must stay below 1e100. Rescale it.")
    top = leading_eigenpairs(
        lambda block: matrix.gram_product(block, 1), n, 1, seed=rng, tolerance=1e-2
    )

    def solved(penalty: float, start: Array, tolerance: float) -> LassoFit:
        curvature = 1.05 * float(top.values[0])
        coef, status = solve_lasso(matrix, target, penalty, start[:, None], curvature, tolerance)
        residual, residual_df = target - matrix.matmat(coef), m - int(np.count_nonzero(coef))
        debiased = coef + matrix.rmatmat(residual) / (variance * max(residual_df, 1))
        error = (
            math.sqrt(np.sum(residual**2) / variance) / residual_df if residual_df > 0 else math.inf
        )
        return LassoFit(coef[:, 0], penalty, debiased[:, 0], error, status, independent)

    def upper_error(found: LassoFit) -> float:
        # Near interpolation the standard error is itself a rough estimate, and often too small.
        residual_df = max(m - int(np.count_nonzero(found.coef)), 1)
        return found.standard_error * (1 + 2 / math.sqrt(residual_df))

    if penalty is not None:
        return solved(checks.positive("penalty", penalty), np.zeros(n), 1e-8)
    best = last = solved(float(np.abs(matrix.rmatmat(target)).max()), np.zeros(n), 1e-4)
    for _ in range(_MAX_PENALTIES):
        last = solved(_RATIO * last.penalty, last.coef, 1e-4)
        best = min(best, last, key=upper_error)
        if last.standard_error > 1.1 * best.standard_error or np.count_nonzero(last.coef) > 0.8 * m:
            break
    return solved(best.penalty, best.coef, 1e-8)
