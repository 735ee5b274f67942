"""The generalised linear model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.channels.glm.protocol import OutputChannel
from cavity.models.sampling import Sample, check_size, other_size
from cavity.numerics import checks
from cavity.numerics.types import Array, Seed
from cavity.operators.matrix_free import RectangularGaussian
from cavity.operators.protocol import Operator
from cavity.operators.views import Scaled
from cavity.priors.custom import as_prior
from cavity.priors.mixture import Mixture


@dataclass(frozen=True)
class GLM:
    """y_i ~ channel(· | x_i·β), with n coefficients β_j from `prior` and X_ij ~ N(0, 1/n).

    `alpha` is samples over features, rows over columns: the reverse of `SpikedRectangular`.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.GLM(cavity.priors.Rademacher(), cavity.channels.Probit(0), alpha=2)
    >>> design, y = model.sample(50, seed=0).data
    >>> design.shape, y.shape
    ((100, 50), (100,))
    """

    prior: Mixture
    channel: OutputChannel
    alpha: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", as_prior(self.prior))
        object.__setattr__(self, "alpha", checks.positive("alpha", self.alpha))
        if self.prior.is_vector or not self.prior.variance > 0:
            raise ValueError(
                f"prior is {self.prior}, but a GLM needs a scalar prior with more than one value."
            )
        if not isinstance(self.channel, OutputChannel):
            raise ValueError(
                f"channel is {self.channel!r}, but must be channels.Linear(noise), Probit(noise), "
                "Logistic(), Poisson(), PhaseRetrieval(noise) or Likelihood(function)."
            )

    @property
    def is_symmetric(self) -> bool:
        """Whether AMP cannot leave the prior mean, since that is zero and y ignores z's sign."""
        return self.channel.is_even and self.prior.is_centred

    def sample(
        self,
        n: int,
        seed: Seed = 0,
        matrix_free: bool = False,
        condition_number: float | None = None,
        signal: Any = None,
    ) -> Sample:
        """Draw a design, coefficients and responses.

        Parameters
        ----------
        n
            The number of coefficients. The design has round(alpha · n) rows.
        seed
            For the random numbers.
        matrix_free
            Make the design an operator that draws only the products asked of it.
        condition_number
            Give the design random singular vectors, and singular values in a geometric progression
            with this ratio between its ends.
        signal
            The coefficients, such as the pixels of an image, in place of a draw from the prior.

        Returns
        -------
        Sample
            `data` is the pair (design, y), and `signal` is β.
        """
        n = checks.whole_number("n", n, 1)
        m = other_size(n, self.alpha, "sample")
        if matrix_free and condition_number is not None:
            raise ValueError("A design with a condition_number is stored. Drop matrix_free.")
        check_size(m, n, matrix_free, None)
        rng = checks.generator(seed)
        signal = (
            self.prior.sample(n, rng) if signal is None else checked_vector("signal", signal, n)
        )
        design: Array | Operator
        if matrix_free:
            design = Scaled(RectangularGaussian(m, n, rng), np.ones(m), np.full(n, n**-0.5))
            z = design.matmat(signal[:, None])[:, 0]
        else:
            design = _stored_design(m, n, condition_number, rng)
            z = design @ signal
        return Sample((design, self.channel.sample(z, rng)), signal)


def checked_vector(name: str, values: Any, size: int | None = None) -> Array:
    vector = checks.finite_array(name, values)
    if vector.ndim != 1 or not vector.size or len(vector) != (size or len(vector)):
        length = "" if size is None else f" of the {size:,}"
        raise ValueError(
            f"{name} has shape {vector.shape}, but must have one entry for each{length} "
            "coefficients. Flatten an image with ravel()."
        )
    return vector


def geometric_spectrum(samples: int, features: int, condition_number: float) -> Array:
    """Singular values in geometric progression, whose squares sum to `samples` as a GLM's do."""
    if checks.finite("condition_number", condition_number) < 1:
        raise ValueError(f"condition_number is {condition_number}, but must be 1 or more.")
    values = np.geomspace(1, 1 / condition_number, min(samples, features))
    return values * math.sqrt(samples / (values @ values))


def _stored_design(m: int, n: int, condition: float | None, rng: np.random.Generator) -> Array:
    if condition is None:
        return rng.normal(0, n**-0.5, (m, n))
    values = geometric_spectrum(m, n, condition)
    left, right = (np.linalg.qr(rng.standard_normal((size, len(values))))[0] for size in (m, n))
    design: Array = (left * values * rng.choice([-1, 1], len(values))) @ right.T
    return design
