"""AMP in the linear model with any denoiser, also one that couples the entries."""

from dataclasses import dataclass

import numpy as np

from cavity.algorithms.glm.beliefs import damped
from cavity.algorithms.glm.gamp import Gamp
from cavity.denoisers.trajectory import Trajectory
from cavity.numerics.types import Array
from cavity.theory.glm.plan import UNIT


@dataclass(frozen=True)
class DenoisingState:
    estimate: Array
    field: Array | None = None
    variance: Array | None = None
    residuals: tuple[Array, ...] = ()
    slopes: tuple[Array, ...] = ()
    """The divergence of the estimate, over n, by the newest field or by every field so far."""


def denoising_step(
    gamp: Gamp,
    trajectory: Trajectory,
    state: DenoisingState,
    damping: float,
    rng: np.random.Generator,
) -> DenoisingState:
    """e = y - Xβ̂ + e · div/m, then β̂ = denoiser(β̂ + Xᵀe/alpha), with noise ⟨e²⟩/alpha."""
    m, n = gamp.design.shape
    onsager = zip(reversed(state.residuals), reversed(state.slopes), strict=False)
    residual = gamp.y - gamp.design.matmat(state.estimate) + n / m * sum(e * b for e, b in onsager)
    field = state.estimate + gamp.design.rmatmat(residual) / (m * gamp.entry_variance)
    if state.field is not None:
        residual, field = (
            damped(residual, state.residuals[-1], damping),
            damped(field, state.field, damping),
        )
    variance = UNIT * np.mean(residual**2) / (m * gamp.entry_variance)
    residuals = (*state.residuals, residual)
    estimate = trajectory.denoise(len(residuals), field, lambda: UNIT, variance)
    return DenoisingState(
        estimate, field, variance, residuals, tuple(trajectory.derivatives(residuals, rng))
    )
