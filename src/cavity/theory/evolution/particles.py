"""State evolution with particles, for any denoiser."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cavity.denoisers.trajectory import Trajectory
from cavity.numerics.types import Array
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.population import populate, spectral_fields
from cavity.theory.evolution.records import Moments
from cavity.theory.evolution.starts import Spectral


class ParticleEvolution:
    """The denoisers at work on fields that are drawn from their limiting law."""

    def __init__(self, plan: AmpPlan, size: int | None, rng: np.random.Generator) -> None:
        self._plan = plan
        self._populations = populate(plan, size, rng)
        start = self._populations[0].start
        self._width = plan.layout.priors[0].dimension if start is None else start.shape[1]
        self._trajectories = [
            Trajectory(denoiser, prior, plan.is_flat(self._width), each.side, each.start)
            for denoiser, prior, each in zip(
                plan.denoisers, plan.layout.priors, self._populations, strict=True
            )
        ]
        self._estimates: dict[int, Array] = {}

    def sweeps(self) -> Iterator[Sequence[Moments]]:
        plan, first = self._plan, []
        if isinstance(plan.start, Spectral):
            for axis, field in enumerate(spectral_fields(plan, self._populations)):
                first.append(self._denoise(axis, 0, field, *plan.spectral_law(axis)))
        else:
            for axis, population in enumerate(self._populations):
                default = np.tile(plan.column_start(self._width), (len(population.signal), 1))
                self._estimates[axis] = default if population.start is None else population.start
                first.append(Moments.of(self._estimates[axis], population.signal))
                population.noise(np.zeros_like(default))
            if plan.start.constant is not None:
                first = plan.constant_start()
        yield from plan.sweeps(first, self._update)

    def covariances(self, count: int) -> list[Array]:
        """Between the noises of the first `count` steps, as r × r blocks, for each axis."""
        start, layout, width = self._plan.start, self._plan.layout, self._width
        skipped = len(start.strengths) if isinstance(start, Spectral) else 0
        found = []
        for axis, population in enumerate(self._populations):
            whole = population.noise.covariance(skipped)[: count * width, : count * width]
            blocks = whole.reshape(count, width, count, width).swapaxes(1, 2)
            found.append(layout.shares[layout.source(axis)] * blocks)
        return found

    def _update(self, axis: int, step: int, mean: Array, variance: Array) -> Moments:
        layout, population = self._plan.layout, self._populations[axis]
        source = layout.source(axis)
        if self._plan.why_stuck:
            # Sampling error must not seed an overlap that the exact recursion keeps at zero.
            mean = np.zeros_like(mean)
        noise = math.sqrt(layout.shares[source]) * population.noise(self._estimates[source])
        return self._denoise(axis, step, np.dot(population.signal, mean.T) + noise, mean, variance)

    def _denoise(self, axis: int, step: int, field: Array, mean: Array, variance: Array) -> Moments:
        estimate = self._trajectories[axis].denoise(step, field, lambda: mean, variance)
        self._estimates[axis] = estimate
        return Moments.of(estimate, self._populations[axis].signal, mean, variance)
