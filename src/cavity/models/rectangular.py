"""The rectangular spiked model."""

from dataclasses import dataclass
from typing import Any

from cavity.models.sampling import Sample, check_size, other_size, spiked_matrix
from cavity.numerics import checks
from cavity.numerics.types import Seed
from cavity.priors.custom import as_prior
from cavity.priors.mixture import Mixture


@dataclass(frozen=True)
class SpikedRectangular:
    """Y = √(snr/n) u vᵀ + Z, of n rows and p columns, with independent Z_ij ~ N(0, 1).

    `alpha` is p / n, columns over rows: the reverse of `GLM`, where it is samples over features.

    Examples
    --------
    >>> import cavity
    >>> from cavity.priors import Gaussian, Rademacher
    >>> cavity.SpikedRectangular(Rademacher(), Gaussian(), snr=3, alpha=2).sample(50).data.shape
    (50, 100)
    """

    prior_u: Mixture
    prior_v: Mixture
    snr: float = 1.0
    alpha: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior_u", as_prior(self.prior_u, "prior_u"))
        object.__setattr__(self, "prior_v", as_prior(self.prior_v, "prior_v"))
        object.__setattr__(self, "snr", checks.non_negative("snr", self.snr))
        object.__setattr__(self, "alpha", checks.positive("alpha", self.alpha))
        if self.prior_u.means.shape[1:] != self.prior_v.means.shape[1:]:
            raise ValueError(
                f"prior_u is {self.prior_u} and prior_v is {self.prior_v}, but both must be "
                "scalar, or both vector priors of one dimension, which is the rank."
            )

    def sample(
        self, n: int, seed: Seed = 0, matrix_free: bool = False, noise: Any = None
    ) -> Sample:
        """Draw Y (`.data`), with round(alpha · n) columns, and the pair (u, v) (`.signal`).

        `matrix_free` and `noise` are as in `SpikedWigner.sample`.
        """
        n = checks.whole_number("n", n, 1)
        p = other_size(n, self.alpha, "column")
        check_size(n, p, matrix_free, noise)
        rng = checks.generator(seed)
        u, v = self.prior_u.sample(n, rng), self.prior_v.sample(p, rng)
        return Sample(spiked_matrix(u, v, self.snr, rng, matrix_free, noise), (u, v))
