"""A GLM with the options that a run on it and its prediction share."""

from dataclasses import dataclass

import numpy as np

from cavity.channels.glm.closed_forms import Linear
from cavity.denoisers.calibrated import Bayes
from cavity.denoisers.state import Denoiser, as_denoiser
from cavity.models.glm import GLM, checked_vector
from cavity.numerics.types import Array
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.starts import Given, one_column, parse_start

STUCK = (
    "The prior has mean zero and y ignores the sign of z, so the prior mean is a fixed point. "
    'Leaving it takes start="spectral", and alpha above the spectral threshold.'
)
UNIT = np.ones((1, 1))
"""The mean of every field, which is β plus noise."""


@dataclass(frozen=True, eq=False)
class GlmPlan:
    model: GLM
    denoiser: Denoiser | None
    """The user's, or None for the Bayes one."""
    start: Given | None
    """None for the spectral one."""
    signal: Array | None
    ignores_sign: bool
    """Whether the channel and the prior's mean say next to nothing of the sign of β."""

    @staticmethod
    def of(model: GLM, options: AmpOptions) -> "GlmPlan":
        own = None if isinstance(options.denoiser, Bayes | None) else as_denoiser(options.denoiser)
        if own and (not isinstance(model.channel, Linear) or options.method == "vamp"):
            raise ValueError(
                f"A denoiser of your own needs GAMP and channels.Linear, but this is "
                f"{(options.method or 'gamp').upper()} with {model.channel}. Leave denoiser out to "
                "use the prior's posterior mean."
            )
        ignores_sign = model.channel.is_even and options.is_faint(model.prior)
        start = parse_start(options.start, model.prior, ignores_sign)
        if start is None and not ignores_sign:
            raise ValueError(
                'start is "spectral", which is for a prior of mean zero and a channel that ignores '
                'the sign of z. Use "mean", an array or a function start(signal, rng).'
            )
        signal = None if options.signal is None else checked_vector("signal", options.signal)
        return GlmPlan(model, own, start, signal, ignores_sign)

    @property
    def is_informed(self) -> bool:
        """Whether the start differs from entry to entry, and so may know something."""
        return self.start is not None and self.start.constant is None

    def first_estimate(self, size: int, signal: Array | None, rng: np.random.Generator) -> Array:
        assert self.start is not None
        return one_column(self.start.draw(size, signal, rng))
