"""The Gaussian model with a variance for every site, at the price of a factorisation a step."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cavity.algorithms.glm.beliefs import Normal, PriorEvidence
from cavity.algorithms.glm.vamp import MIN_SHARE, Sites, Solver, VampSolution
from cavity.numerics.factors import inverse_factor, lower_product, row_squares
from cavity.numerics.types import Array


@dataclass(frozen=True)
class UnpooledSolver(Solver):
    """For a stored design, and `free` columns whose coefficients have no prior of their own."""

    pools_samples: ClassVar[bool] = False
    individual = math.inf
    design: Array
    free: Array
    pseudo_samples: Array | None = None
    """More rows of `free`: samples with no features, the response 0 and the noise 1."""

    @staticmethod
    def cost(rows: int, columns: int) -> float:
        """About how many multiplications one solve takes."""
        least = min(rows, columns)
        return 1.5 * rows * columns * least + least**3 / 2

    def solve(self, sites: Sites) -> VampSolution:
        parts = (*np.broadcast_arrays(*sites.coefficients), *np.broadcast_arrays(*sites.samples))
        solved = [self._solve(*(part[:, k] for part in parts)) for k in range(parts[0].shape[1])]
        mean, field, precision, z, variance = map(np.column_stack, zip(*solved, strict=True))
        return VampSolution(mean, PriorEvidence(field, precision), Normal(z, variance))

    def _solve(
        self, centre: Array, width: Array, response: Array, noise: Array
    ) -> tuple[Array, Array, Array, Array, Array]:
        deviation, root = np.sqrt(noise), np.sqrt(width)
        residual = (response - self.design @ centre) / deviation
        # In these units every site has variance 1.
        scaled, free = self.design * root, self.free / deviation[:, None]
        scaled /= deviation[:, None]
        if self.pseudo_samples is not None:
            more = 0, len(self.pseudo_samples)
            scaled, residual = np.pad(scaled, [more, (0, 0)]), np.pad(residual, more)
            free = np.vstack([free, self.pseudo_samples])
        basis = np.linalg.qr(free)[0]
        if basis.size:
            scaled -= np.dot(basis, basis.T @ scaled)
        residual -= basis @ (basis.T @ residual)
        taken = row_squares(basis)
        if len(residual) <= len(centre):
            whiten = inverse_factor(scaled @ scaled.T)
            white = lower_product(whiten, scaled)
            whiten -= np.dot(whiten @ basis, basis.T)
            slope, shift = whiten.T @ (whiten @ residual), white.T @ (whiten @ residual)
            resolution, slack = row_squares(white.T), row_squares(whiten.T)
            variance_ratio = 1 - resolution
        else:
            whiten = inverse_factor(scaled.T @ scaled)
            white = lower_product(whiten, scaled.T)
            shift = whiten.T @ (white @ residual)
            slope, variance_ratio = residual - scaled @ shift, row_squares(whiten.T)
            resolution, slack = 1 - variance_ratio, 1 - taken - row_squares(white.T)
        mean, n = centre + root * shift, len(response)
        slope, slack = slope[:n], np.clip(slack[:n], MIN_SHARE, 1 - MIN_SHARE)
        precision = (
            np.maximum(resolution, MIN_SHARE) / np.maximum(variance_ratio, MIN_SHARE) / width
        )
        z = response - deviation * slope / slack
        return mean, precision * mean + shift / root, precision, z, noise * (1 / slack - 1)
