"""The Gaussian model in which the coefficients that matter have variances of their own.

Under a sparse prior most sites are narrow and can share one variance, which the decomposition of
the design handles. The others are an update of low rank. A step costs a fraction of the unpooled
one, and its answer is nearly the same.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cavity.algorithms.glm.beliefs import PriorEvidence
from cavity.algorithms.glm.pooled import Decomposition, leave_one_out
from cavity.algorithms.glm.vamp import MIN_SHARE, Sites, Solver, VampSolution
from cavity.numerics.factors import inverse_factor, lower_product, row_squares
from cavity.numerics.types import Array

# A difference that keeps this share of a term in single precision still has some four digits.
_SAFE_SHARE = 1e-2


@dataclass(frozen=True)
class WorkingSetSolver(Solver):
    """`free` is orthonormal and orthogonal to the design."""

    parts: Decomposition
    free: Array
    individual: float

    @cached_property
    def _squared_rows(self) -> Array:
        return self.parts.rows**2

    @cached_property
    def _single_rows(self) -> Array:
        return self.parts.rows.astype(np.float32)

    def solve(self, sites: Sites) -> VampSolution:
        (centre, width), (response, noise) = sites
        left = self.parts.left
        width = np.broadcast_to(width, centre.shape)
        rotated = response if left is None else left.T @ response
        noises = np.broadcast_to(noise, (1, centre.shape[1]))[0]
        solved = map(self._solve, centre.T, width.T, rotated.T, noises)
        gradient, precision, slope, freedom = map(np.column_stack, zip(*solved, strict=True))
        mean, fitted = centre + width * gradient, rotated - noise * slope
        fitted = fitted if left is None else left @ fitted
        leverage = (freedom + self.free.shape[1]) / len(response)
        held_out = leave_one_out(sites.samples, fitted, self.free, leverage)
        return VampSolution(mean, PriorEvidence(precision * mean + gradient, precision), held_out)

    def leverage(self, width: Array, noise: float) -> Array:
        """Of each sample, free columns included. `solve` uses only their mean."""
        left, squares = self.parts.left, self.parts.squares
        assert left is not None
        inverse, _, _, update = self._factors(width, noise)
        shared = np.einsum("ij,j,ij->i", left, width.min() * squares * inverse, left)
        return np.asarray(shared + noise * row_squares(left @ update.T) + row_squares(self.free))

    def _factors(self, width: Array, noise: float) -> tuple[Array, Array, Array, Array]:
        """The rotated response has the inverse covariance diag(`inverse`) - `update`ᵀ `update`."""
        common = width.min()
        inverse, own = 1 / (common * self.parts.squares + noise), np.flatnonzero(width > common)
        root = np.sqrt(inverse)
        white = (self.parts.rows[:, own] * root[:, None] * np.sqrt(width[own] - common)).T
        factor = inverse_factor(white @ white.T)
        return inverse, own, factor, lower_product(factor, white) * root

    def _solve(
        self, centre: Array, width: Array, response: Array, noise: float
    ) -> tuple[Array, Array, Array, Array]:
        rows, common = self.parts.rows, width.min()
        inverse, own, factor, update = self._factors(width, noise)
        residual = response - rows @ centre
        slope = inverse * residual - update.T @ (update @ residual)
        shared = inverse @ self._squared_rows
        # This product is most of a step, so only columns that cancel get double precision.
        taken = row_squares((update.astype(np.float32) @ self._single_rows).T).astype(float)
        left_over = np.minimum(shared - taken, 1 / common - shared + taken)
        inexact = np.setdiff1d(np.flatnonzero(~(left_over > _SAFE_SHARE * taken)), own)
        taken[inexact] = row_squares((update @ rows[:, inexact]).T)
        curvature = np.maximum(shared - taken, MIN_SHARE * shared)
        variance_ratio = 1 - width * curvature
        # For a wide site both of those cancel, and the small factor gives them directly.
        kept = row_squares(factor.T)
        curvature[own] = np.maximum(1 - kept, MIN_SHARE) / (width[own] - common)
        variance_ratio[own] = kept - common * curvature[own]
        precision = curvature / np.maximum(variance_ratio, MIN_SHARE)
        return rows.T @ slope, precision, slope, np.array([width @ curvature])
