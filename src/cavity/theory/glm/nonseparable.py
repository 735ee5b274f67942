"""State evolution in the linear model for any denoiser, also one that couples the entries.

The signal is held fixed, in its own order, and averages are over Gaussian vectors of its length.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cavity.channels.glm.closed_forms import Linear
from cavity.denoisers.trajectory import Trajectory
from cavity.numerics.types import Array
from cavity.theory.evolution.noise import FieldNoise, Normals
from cavity.theory.evolution.records import Moments
from cavity.theory.evolution.starts import require_signal
from cavity.theory.glm.plan import UNIT, GlmPlan

_ENTRIES = 2**17
_MAX_DRAWS = 16


def signal_and_start(plan: GlmPlan, rng: np.random.Generator) -> tuple[Array, Array]:
    """As columns. Without the user's signal, it is a long draw with the prior's own power."""
    signal, prior = plan.signal, plan.model.prior
    if plan.start and isinstance(plan.start.rows, np.ndarray):
        require_signal([signal])
    if signal is None:
        signal = prior.sample(_ENTRIES, rng)
        signal = signal * math.sqrt(prior.power / max(np.mean(signal**2), 1e-300))
    return signal[:, None], plan.first_estimate(len(signal), signal, rng)


def user_sweeps(plan: GlmPlan, rng: np.random.Generator) -> Iterator[Sequence[Moments]]:
    """The field is β + noise of variance (Δ + mse)/alpha."""
    truth, first = signal_and_start(plan, rng)
    draws = min(math.ceil(_ENTRIES / len(truth)), _MAX_DRAWS)
    paths = [_one_draw(plan, truth, first, own) for own in rng.spawn(draws)]
    yield [Moments.of(first, truth)]
    truths = np.tile(truth, (draws, 1))
    for found in zip(*paths, strict=True):
        estimates, variances = zip(*found, strict=True)
        moments = Moments.of(np.vstack(estimates), truths, UNIT, np.mean(variances, axis=0))
        # It is the error that must settle, however small it is beside the overlap.
        yield [replace(moments, exact_mse=moments.mse)]


def _one_draw(
    plan: GlmPlan, truth: Array, estimate: Array, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    model = plan.model
    assert isinstance(model.channel, Linear) and plan.denoiser is not None
    normals = Normals(len(truth), rng, spread_evenly=False)
    # The measurement noise is the same at every step, and the rest is as alike as the errors are.
    measurement = math.sqrt(model.channel.noise) * normals.draw()[:, None]
    field_noise = FieldNoise(len(truth), normals)
    trajectory = Trajectory(plan.denoiser, model.prior, True, None, estimate)
    for step in itertools.count(1):
        variance = UNIT * (model.channel.noise + np.mean((estimate - truth) ** 2)) / model.alpha
        field = truth + (measurement + field_noise(estimate - truth)) / math.sqrt(model.alpha)
        estimate = trajectory.denoise(step, field, lambda: UNIT, variance)
        yield estimate, variance
