"""The symmetric spiked model with rotationally invariant noise."""

import math
from dataclasses import dataclass

import numpy as np

from cavity.channels.spectrum import Spectrum
from cavity.models.sampling import Sample, Spiked
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Seed
from cavity.operators.matrix_free import RandomlyRotated


@dataclass(frozen=True)
class InvariantNoise:
    """Y = √(snr/n) θθᵀ + √n O Λ Oᵀ, with O a uniform rotation and Λ following `spectrum`.

    `spectrum` is a `channels.Spectrum`, a bounded `scipy.stats` distribution, or eigenvalues. The
    semicircle gives `model` itself.

    Optimal OAMP starts from "mean" or "spectral", and takes no `side`. Free-cumulant AMP takes any
    denoiser and start, and is predicted for at most 50 steps. Its spectral start sums a series in
    the cumulants, and is refused where that diverges, as for a uniform spectrum with the outlier
    near the bulk. Neither takes `damping`. If the density does not fall to 0 at the top of the
    spectrum, the spectral threshold is 0.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> rotated = cavity.InvariantNoise(model, cavity.channels.Spectrum.free_poisson(0.5))
    >>> rotated.sample(100, seed=0)
    Sample(data of shape (100, 100), signal)
    """

    model: SpikedWigner
    spectrum: Spectrum

    def __post_init__(self) -> None:
        if not isinstance(self.model, SpikedWigner) or self.model.prior.is_vector:
            raise ValueError(
                f"model is {self.model!r}, but this noise needs SpikedWigner with a scalar prior."
            )
        object.__setattr__(self, "spectrum", Spectrum.of(self.spectrum))

    def sample(self, n: int, seed: Seed = 0, matrix_free: bool = False) -> Sample:
        """Draw Y (`.data`) and θ (`.signal`). Storing Y takes time in proportion to n³."""
        n = checks.whole_number("n", n, 1)
        rng = checks.generator(seed)
        signal = self.model.prior.sample(n, rng)
        left = math.sqrt(self.model.snr / n) * signal
        eigenvalues = math.sqrt(n) * self.spectrum.eigenvalues(n)
        if matrix_free:
            noise = RandomlyRotated(eigenvalues, rng)
            return Sample(Spiked(left[:, None], signal[:, None], noise), signal)
        way_out = "Lower n, or sample with matrix_free=True."
        checks.fits_in_memory(f"Drawing a rotation of size {n:,}", 32 * n * n, way_out)
        # The signs that QR gives the columns cancel in O Λ Oᵀ.
        rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
        data = (rotation * eigenvalues) @ rotation.T + np.outer(left, signal)
        return Sample((data + data.T) / 2, signal)
