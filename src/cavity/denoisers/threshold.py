"""Soft thresholding, the usual denoiser for a sparse signal of unknown law."""

from dataclasses import dataclass

import numpy as np

from cavity.denoisers.state import State
from cavity.numerics import checks
from cavity.numerics.types import Array


@dataclass(frozen=True)
class SoftThreshold:
    """Shrinks each entry towards zero by `threshold` standard deviations of its noise.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Bernoulli(0.1), snr=150)
    >>> soft = cavity.denoisers.SoftThreshold(1.5)
    >>> print(f"{cavity.state_evolution(model, 3, denoiser=soft).history[-1].alignment:.3f}")
    0.118
    """

    threshold: float

    def __post_init__(self) -> None:
        checks.non_negative("threshold", self.threshold)

    def __call__(self, x: Array, state: State) -> Array:
        cut = self.threshold * np.sqrt(np.atleast_2d(state.variance).diagonal())
        return np.asarray(x - np.clip(x, -cut, cut))
