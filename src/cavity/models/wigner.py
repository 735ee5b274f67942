"""The symmetric spiked model."""

from dataclasses import dataclass
from typing import Any

from cavity.models.sampling import Sample, check_size, spiked_matrix
from cavity.numerics import checks
from cavity.numerics.types import Seed
from cavity.priors.custom import as_prior
from cavity.priors.mixture import Mixture


@dataclass(frozen=True)
class SpikedWigner:
    """Y = √(snr/n) θθᵀ + Z, with Z symmetric, Z_ij ~ N(0, 1) and Z_ii ~ N(0, 2).

    The rows of θ are independent draws from `prior`; a vector prior gives rank k.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> model.sample(100, seed=0)
    Sample(data of shape (100, 100), signal)
    """

    prior: Mixture
    snr: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", as_prior(self.prior))
        object.__setattr__(self, "snr", checks.non_negative("snr", self.snr))

    def sample(
        self,
        n: int,
        seed: Seed = 0,
        matrix_free: bool = False,
        noise: Any = None,
        signal: Any = None,
    ) -> Sample:
        """Draw a matrix and its signal.

        Parameters
        ----------
        n
            The number of rows.
        seed
            For the random numbers.
        matrix_free
            Make Y an operator that draws only the products asked of it.
        noise
            Other entries of variance 1 for Z: "rademacher", "uniform", "laplace", "exponential", a
            `scipy.stats` distribution, or a function `noise(rng, shape)`.
        signal
            θ, such as one with structure, in place of a draw from the prior.

        Returns
        -------
        Sample
            `data` is Y, and `signal` is θ.
        """
        n = checks.whole_number("n", n, 1)
        check_size(n, n, matrix_free, noise)
        rng = checks.generator(seed)
        shape = (n, *self.prior.means.shape[1:])
        signal = (
            self.prior.sample(n, rng) if signal is None else checks.finite_array("signal", signal)
        )
        if signal.shape != shape:
            raise ValueError(f"signal has shape {signal.shape}, but this model needs {shape}.")
        return Sample(spiked_matrix(signal, None, self.snr, rng, matrix_free, noise), signal)
