"""First states of GAMP that know more than the prior."""

import math
from dataclasses import replace

import numpy as np

from cavity.algorithms.glm.beliefs import Normal, PriorEvidence
from cavity.algorithms.glm.gamp import Gamp, GampState
from cavity.algorithms.loop import Schedule, iterate
from cavity.algorithms.spiked.spectral_start import likelier_sign
from cavity.models.glm import GLM
from cavity.numerics.types import Array
from cavity.theory.glm.spectral import excess_power, spectral_alignment

_SCHEDULE = Schedule(150, 2e-3, adaptive=True)
_Linear = tuple[Array, Array, float]
"""The estimate, the scores that made it, and the slope of the denoiser."""


def spectral_state(gamp: Gamp, model: GLM, blank: GampState, rng: np.random.Generator) -> GampState:
    """The state that the best spectral method leaves, or `blank` below its threshold.

    The eigenvector comes from GAMP with a linear score and a linear denoiser. Unlike Lanczos, that
    is not slowed by the unbounded weights of small responses, and it leaves the Onsager term ready.
    """
    design, (m, n), power = gamp.design, gamp.design.shape, model.prior.power
    gain = n * gamp.entry_variance
    scaled = replace(model, prior=model.prior.scaled(math.sqrt(gain)), alpha=m / n)
    if not (alignment := spectral_alignment(scaled)):
        return blank
    excess = excess_power(model.channel, gamp.y, gain * power)[0]
    weights = excess / (1 + alignment * excess) / (gain * power)
    length = math.sqrt(n * alignment * power)

    def step(state: _Linear, _: float) -> tuple[_Linear, None]:
        vector, slope, shrink = state
        slope = weights * (design.matmat(vector) - gain * shrink * slope)
        field = design.rmatmat(slope) - gamp.entry_variance * weights.sum() * vector
        shrink = length / float(np.linalg.norm(field))
        return (shrink * field, slope, shrink), None

    first = rng.standard_normal((n, 1)) * length / math.sqrt(n), np.zeros((m, 1)), 0.0
    vector, slope, shrink = iterate(step, first, lambda state: state[:1], _SCHEDULE).state
    error = (1 - alignment) * power
    field, precision = vector / error, np.full((1, 1), alignment / error)
    sign = likelier_sign(model.prior, field, precision)
    score = blank.score._replace(slope=sign * slope * shrink / error)
    evidence = PriorEvidence(sign * field, precision)
    spread = Normal(blank.held_out.mean, np.full((1, 1), gain * error))
    return replace(
        blank,
        evidence=evidence,
        posterior=model.prior.posterior(*evidence),
        score=score,
        held_out=spread,
        damped_estimate=sign * vector,
    )


def likeliest_multiple(gamp: Gamp, model: GLM, estimate: Array) -> Normal:
    """The multiple of a first estimate under which y is most likely, and the error that it has."""
    power, own = model.prior.power, float(np.mean(estimate**2))
    if not own:
        return Normal(estimate, np.full((1, 1), power))
    unit = estimate * math.sqrt(power / own)
    z, gain = gamp.design.matmat(unit), len(estimate) * gamp.entry_variance

    def likelihood(angle: float) -> float:
        score = model.channel.score(
            gamp.y, math.tanh(angle) * z, gain * power / math.cosh(angle) ** 2
        )
        return float(score.log_partition.sum())

    angle = max(np.arange(-4, 4.1, 0.25)[::-1], key=likelihood)
    angle = max(angle + np.linspace(-0.125, 0.125, 11), key=likelihood)
    if model.channel.is_even:
        angle = abs(angle)
    return Normal(math.tanh(angle) * unit, np.full((1, 1), power / math.cosh(angle) ** 2))
