"""Telling a non-separable denoiser, for which the signal's law entry by entry is not enough."""

import numpy as np

from cavity.denoisers.trajectory import Trajectory
from cavity.numerics.types import Array
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.starts import Given, per_row


def sees_order(plan: AmpPlan, axis: int, signal: Array) -> bool:
    """Whether shuffling the rows of a field changes more than the order of its estimate."""
    if plan.is_calibrated or plan.layout.is_vector:
        return False
    rng, size, start = np.random.default_rng(0), len(signal), plan.start
    first = np.zeros((size, 1)) if isinstance(start, Given) and axis == 0 else None
    if isinstance(start, Given):
        known = signal if plan.signals[0] is None else plan.signals[0]
        if start.draw(len(known), known, rng).shape[1] > 1:
            return False
    side = per_row("side", plan.sides[axis], size, signal, rng)
    power = plan.layout.power(axis)
    field = signal[:, None] + np.sqrt(power) * rng.standard_normal((size, 1))

    def estimate(order: Array) -> Array:
        rows = None if side is None else side[order]
        fresh = Trajectory(plan.denoisers[axis], plan.layout.priors[axis], True, rows, first)
        step = int(isinstance(start, Given))
        return fresh.denoise(step, field[order], lambda: np.ones((1, 1)), power)

    shuffle = rng.permutation(size)
    straight, shuffled = estimate(np.arange(size))[shuffle], estimate(shuffle)
    return not np.allclose(straight, shuffled, rtol=1e-6, atol=1e-6 * np.abs(straight).max())


def keeps_order(plan: AmpPlan) -> bool:
    """Whether state evolution must take the given signal as it stands, row for row."""
    return all(signal is not None for signal in plan.signals) and any(
        sees_order(plan, axis, signal)
        for axis, signal in enumerate(plan.signals)
        if signal is not None
    )
