"""The steps of state evolution in the spiked models, for a calibrated denoiser or any other."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cavity.numerics.types import Array
from cavity.theory.evolution.order import keeps_order
from cavity.theory.evolution.particles import ParticleEvolution
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.population import populate
from cavity.theory.evolution.quadrature import NeedsParticles, QuadratureEvolution
from cavity.theory.evolution.records import Moments, best_multiple
from cavity.theory.evolution.starts import Given, Spectral
from cavity.theory.evolution.stopping import (
    SAMPLED,
    StoppingRule,
)


def calibrated_start(
    plan: AmpPlan, particles: int | None, rng: np.random.Generator
) -> tuple[AmpPlan, list[Moments]]:
    """The plan with a given start scaled to its best multiple, and the moments of step 0.

    That makes E UΘᵀ = E UUᵀ from the start, and changes no estimate of a calibrated denoiser.
    """
    layout, start = plan.layout, plan.start
    if isinstance(start, Spectral):
        return plan, [project(plan, axis, 0, *plan.spectral_law(axis)) for axis in layout.axes]
    if start.constant is not None:
        moments = plan.constant_start()[0]
    else:
        population = populate(plan, particles, rng)[0]
        assert population.start is not None
        moments = Moments.of(population.start, population.signal)
    assert moments.overlap is not None
    multiple = best_multiple(moments.overlap, moments.power)
    overlap = multiple.T @ moments.overlap
    columns = replace(plan, start=Given(np.zeros(len(overlap)))).constant_start()[1:]
    first = [Moments(overlap, overlap, layout.power(0)), *columns]
    return replace(plan, start=start.times(multiple)), first


def project(plan: AmpPlan, axis: int, step: int, mean: Array, variance: Array) -> Moments:
    """The moments that a calibrated denoiser makes of a field with this law."""
    layout = plan.layout
    gamma = math.sqrt(layout.snr) * mean
    overlap, mse = plan.denoisers[axis].averages(layout.priors[axis], gamma)
    return Moments(overlap, overlap, layout.power(axis), mean, variance, mse)


class GeneralEvolution:
    """Quadrature for as long as the denoiser is a function of one number, and then particles."""

    def __init__(self, plan: AmpPlan, particles: int | None, rng: np.random.Generator) -> None:
        self._plan, self._particles, self._rng = plan, particles, rng
        self._method: QuadratureEvolution | ParticleEvolution | None = None

    def sweeps(self) -> Iterator[Sequence[Moments]]:
        plan, done = self._plan, 0
        constant = plan.start.constant if isinstance(plan.start, Given) else None
        flat = plan.is_flat(1 if constant is None else len(constant))
        if flat and not plan.has_side and plan.start_rows is None and not keeps_order(plan):
            self._method = QuadratureEvolution(plan)
            try:
                for axes in self._method.sweeps():
                    yield axes
                    done += 1
            except NeedsParticles:
                pass
        self._method = ParticleEvolution(plan, self._particles, self._rng)
        yield from itertools.islice(self._method.sweeps(), done, None)

    def stopping_rule(self) -> StoppingRule:
        return (
            StoppingRule(1e-10, 1000) if isinstance(self._method, QuadratureEvolution) else SAMPLED
        )

    def covariances(self, count: int) -> list[Array]:
        if self._method is None:
            for _ in itertools.islice(self.sweeps(), count):
                pass
        assert self._method is not None
        return self._method.covariances(count)
