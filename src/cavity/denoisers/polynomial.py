"""The best polynomial denoiser of a given degree."""

import math
from dataclasses import dataclass

import numpy as np

from cavity.denoisers.calibrated import Calibrated
from cavity.numerics import checks
from cavity.numerics.orthogonal import orthonormal_polynomials
from cavity.numerics.types import Array
from cavity.priors.channel import observation_nodes
from cavity.priors.mixture import Mixture

# Orthogonal polynomials of higher degree have mass beyond the reach of the quadrature.
_MAX_DEGREE = 25


@dataclass(frozen=True)
class _Series:
    """The polynomial Σ_j coefficients[j] p_j.

    The p_j obey x p_j = links[j] p_(j+1) + centres[j] p_j + links[j-1] p_(j-1).
    """

    coefficients: Array
    centres: Array
    links: Array

    def with_slope(self, x: Array) -> tuple[Array, Array]:
        # The first row of each pair is a polynomial, and the second is its derivative.
        newer, older = np.stack([np.ones_like(x), np.zeros_like(x)]), np.zeros((2, *x.shape))
        total, back = self.coefficients[0] * newer, 0.0
        terms = zip(self.coefficients[1:], self.centres, self.links, strict=True)
        for coefficient, centre, link in terms:
            following = (x - centre) * newer - back * older
            following[1] += newer[0]
            newer, older, back = following / link, newer, link
            total += coefficient * newer
        return total[0], total[1]


@dataclass(frozen=True)
class Polynomial(Calibrated):
    """The polynomial in the field, of this degree or less, that has the least squared error.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Discrete([1, -1], [0.7, 0.3]), snr=2)
    >>> cubic = cavity.denoisers.Polynomial(3)
    >>> print(f"{cavity.state_evolution(model, denoiser=cubic).overlap:.4f}")
    0.6554
    """

    degree: int

    def __post_init__(self) -> None:
        degree = checks.whole_number("degree", self.degree, 1, _MAX_DEGREE)
        object.__setattr__(self, "degree", degree)

    def denoise(self, prior: Mixture, h: Array, gamma: Array) -> tuple[Array, Array]:
        root = self._root(prior, gamma)
        if not 0 < root < math.inf:
            estimate = np.full(h.shape, prior.mean if root == 0 else np.inf)
            return estimate, np.full((len(h), 1, 1), prior.variance)
        estimate, slope = self._series(prior, root).with_slope(h / root)
        return estimate, slope[:, :, None] / root

    def averages(self, prior: Mixture, gamma: Array) -> tuple[Array, float]:
        root = self._root(prior, gamma)
        coefficients = self._series(prior, root).coefficients if root else [prior.mean]
        overlap = float(np.dot(coefficients, coefficients))
        return np.array([[overlap]]), max(prior.power - overlap, 0.0)

    def _root(self, prior: Mixture, gamma: Array) -> float:
        if prior.is_vector:
            raise ValueError(
                f"{prior} is a vector prior, but {self} needs a scalar one. "
                "Write the polynomial as a function denoiser(x, state)."
            )
        return math.sqrt(gamma[0, 0])

    def _series(self, prior: Mixture, root: float) -> _Series:
        """Project Θ on the polynomials that are orthonormal for X = root · Θ + G."""
        x, weights, signal = observation_nodes(prior, root)
        basis, centres, links = orthonormal_polynomials(x, weights, self.degree)
        return _Series(basis @ (basis[0] * signal), centres, links)
