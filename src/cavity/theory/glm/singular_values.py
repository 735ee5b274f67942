"""What the singular values of a design say about its Gaussian linear model."""

import math
from typing import NamedTuple

import numpy as np

from cavity.numerics.quadrature import panels
from cavity.numerics.types import Array


class SingularLaw(NamedTuple):
    """Squared singular values of a design, each standing for `counts` of them."""

    squares: Array
    counts: Array
    samples: float
    features: float

    def shares(self, width: Array, noise: Array) -> tuple[Array, Array]:
        """The precision with which the data see a coefficient, and the mean leverage of a sample.

        `width` is the prior's variance. Each column of it and of `noise` is a model of its own.
        """
        inverse = 1 / (width * self.squares[:, None] + noise)
        stiffness = (self.counts * self.squares)[None] @ inverse
        # The degrees of freedom that are left are summed directly, since they may be nearly none.
        left = max(self.features - self.counts.sum(), 0) + noise * (self.counts[None] @ inverse)
        return stiffness / left, width * stiffness / self.samples

    @property
    def row_power(self) -> float:
        """The mean squared length of a row."""
        return float(self.counts @ self.squares / self.samples)


def marchenko_pastur(alpha: float) -> SingularLaw:
    """Of independent entries of variance 1/n, for each feature."""
    angles, weights = panels(math.pi * np.append(0, np.geomspace(1e-7, 1, 30)))
    root = math.sqrt(alpha)
    squares = (1 - root) ** 2 + 4 * root * np.sin(angles / 2) ** 2
    counts = weights * np.sin(angles) ** 2 / squares
    return SingularLaw(squares, counts * min(alpha, 1) / counts.sum(), alpha, 1.0)
