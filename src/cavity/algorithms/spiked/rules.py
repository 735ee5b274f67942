"""From a field to an estimate and its Onsager coefficients, for each kind of denoiser.

The noise level always comes from the iterates. At finite n a run that takes it from state evolution
drifts away from it, and often fails.
"""

import math
from dataclasses import dataclass

import numpy as np

from cavity.algorithms.onsager import Denoised, Side, damped_input
from cavity.algorithms.spiked.field_mean import FieldMeans
from cavity.denoisers.trajectory import Trajectory
from cavity.numerics.types import Array
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.spiked import GeneralEvolution
from cavity.theory.evolution.starts import per_row


@dataclass(frozen=True)
class FieldLaw:
    """The law that a denoiser took its field to have, and the slopes of its rows."""

    mean: Array | None = None
    variance: Array | None = None
    slopes: Array | None = None


@dataclass(frozen=True)
class CalibratedRule:
    """For an input with E UΘᵀ = E UUᵀ, the field times √snr is h = ΓΘ + Γ^½ G."""

    plan: AmpPlan

    def denoise(
        self,
        axis: int,
        step: int,
        damping: float,
        field: Array,
        source: Side[FieldLaw],
        target: Side[FieldLaw],
    ) -> Denoised[FieldLaw]:
        layout, used = self.plan.layout, source.estimate
        power = used.T @ used / len(used)
        _, variance = layout.field_law(axis, power, power)
        if damping and (earlier := target.denoised.detail.variance) is not None:
            variance = (1 - damping) * variance + damping * earlier
        if not np.isfinite(variance).all():
            return Denoised(np.full(field.shape, np.inf), (), FieldLaw())
        root, prior = math.sqrt(layout.snr), layout.priors[axis]
        estimate, slopes = self.plan.denoisers[axis].denoise(
            prior, root * field, layout.snr * variance
        )
        jacobian = root * layout.shares[axis] * slopes.mean(axis=0)
        return Denoised(estimate, (jacobian,), FieldLaw(root * variance, variance, slopes))


class UserRule:
    """Any denoiser, with derivatives from its `Trajectory`."""

    def __init__(
        self,
        plan: AmpPlan,
        shape: tuple[int, int],
        first: Array | None,
        damped: bool,
        rng: np.random.Generator,
    ) -> None:
        self._plan, self._rng = plan, rng
        layout = plan.layout
        flat = plan.is_flat(layout.priors[0].dimension if first is None else first.shape[1])
        self._trajectories = [
            Trajectory(
                plan.denoisers[axis],
                layout.priors[axis],
                flat,
                per_row("side", plan.sides[axis], shape[axis], plan.signals[axis], rng),
                None if axis else first,
            )
            for axis in layout.axes
        ]
        # State evolution does not know the path of a damped run.
        own = rng.spawn(1)[0]
        self._means = FieldMeans(
            plan,
            shape,
            None if damped else lambda blind, size: GeneralEvolution(blind, size, own).sweeps(),
        )

    def denoise(
        self,
        axis: int,
        step: int,
        damping: float,
        field: Array,
        source: Side[FieldLaw],
        target: Side[FieldLaw],
    ) -> Denoised[FieldLaw]:
        layout, used = self._plan.layout, damped_input(source, target, damping)
        variance = layout.shares[layout.source(axis)] * (used.T @ used) / len(used)

        def mean() -> Array:
            if step == 0:
                return self._plan.spectral_law(axis)[0]
            return self._means(axis, step, layout.priors[axis], field, variance)

        trajectory = self._trajectories[axis]
        estimate = trajectory.denoise(step, field, mean, variance)
        slopes = trajectory.derivatives((*target.inputs, used), self._rng)
        jacobians = tuple(layout.shares[axis] * slope for slope in slopes)
        return Denoised(estimate, jacobians, FieldLaw(None, variance))
