"""State evolution of the spiked models, by the most exact method that suits the denoiser."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.models.layout import Layout
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.theory.evolution.curves import Curves, NeedsParticles
from cavity.theory.evolution.following import (
    EXACT,
    SAMPLED,
    Path,
    Patience,
    carried_to,
    conclude,
    follow,
)
from cavity.theory.evolution.options import PREDICTION, AmpOptions
from cavity.theory.evolution.order import keeps_order
from cavity.theory.evolution.particles import Particles
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.population import populate
from cavity.theory.evolution.records import Moments, Prediction, best_multiple
from cavity.theory.evolution.starts import Given, Spectral
from cavity.theory.limits import limits


def predict_spiked(
    model: SpikedWigner | SpikedRectangular, steps: int | None = None, **given: Any
) -> Prediction:
    options = AmpOptions.of("state evolution", steps, given, *PREDICTION, "denoiser", "side")
    plan, rng = AmpPlan.of(Layout.of(model), options), checks.generator(options.seed)
    if plan.is_calibrated:
        plan, first = calibrated_start(plan, options.particles, rng)
    evolution = AnyEvolution(plan, options.particles, rng)
    if plan.is_calibrated:
        sweeps = plan.sweeps(first, functools.partial(project, plan))
        patience = Patience(1e-9, 300) if plan.layout.is_vector else EXACT
        path, status = follow(sweeps, options.steps, patience)
    else:
        path, status = follow(evolution.sweeps(), options.steps, evolution.patience)
    width = len(path[0][0].power)
    flat = plan.is_flat(width)

    def covariance() -> Any:
        if plan.is_bayes and plan.start_rows is None:
            # Each field is the next one with noise added, so they share the noise of the earlier.
            earlier = np.minimum.outer(np.arange(len(path)), np.arange(len(path)))
            found = [_variances(path, axis, width)[earlier] for axis in plan.layout.axes]
        else:
            found = evolution.covariances(len(path))
        return plan.layout.join([each.reshape(each.shape[:2]) if flat else each for each in found])

    prediction = conclude(path, status, plan.why_stuck, covariance, flat)
    if status is Status.UNSETTLED and plan.is_bayes and flat and plan.start_rows is None:
        end = limits(model).amp
        return carried_to(prediction, end.overlap, end.mse)
    return prediction


def _variances(path: Path, axis: int, width: int) -> Array:
    none = np.zeros((width, width))
    return np.array([none if axes[axis].variance is None else axes[axis].variance for axes in path])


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
    resting = replace(plan, start=Given(np.zeros(len(overlap)))).constant_start()[1:]
    first = [Moments(overlap, overlap, layout.power(0)), *resting]
    return replace(plan, start=start.times(multiple)), first


def project(plan: AmpPlan, axis: int, step: int, mean: Array, variance: Array) -> Moments:
    """The moments that a calibrated denoiser makes of a field with this law."""
    layout = plan.layout
    gamma = math.sqrt(layout.snr) * mean
    overlap, mse = plan.denoisers[axis].averages(layout.priors[axis], gamma)
    return Moments(overlap, overlap, layout.power(axis), mean, variance, mse)


class AnyEvolution:
    """Quadrature for as long as the denoiser is a function of one number, and then particles."""

    def __init__(self, plan: AmpPlan, particles: int | None, rng: np.random.Generator) -> None:
        self._plan, self._particles, self._rng = plan, particles, rng
        self._method: Curves | Particles | None = None

    def sweeps(self) -> Iterator[Sequence[Moments]]:
        plan, done = self._plan, 0
        constant = plan.start.constant if isinstance(plan.start, Given) else None
        flat = plan.is_flat(1 if constant is None else len(constant))
        if flat and not plan.has_side and plan.start_rows is None and not keeps_order(plan):
            self._method = Curves(plan)
            try:
                for axes in self._method.sweeps():
                    yield axes
                    done += 1
            except NeedsParticles:
                pass
        self._method = Particles(plan, self._particles, self._rng)
        yield from itertools.islice(self._method.sweeps(), done, None)

    def patience(self) -> Patience:
        return Patience(1e-10, 1000) if isinstance(self._method, Curves) else SAMPLED

    def covariances(self, count: int) -> list[Array]:
        if self._method is None:
            for _ in itertools.islice(self.sweeps(), count):
                pass
        assert self._method is not None
        return self._method.covariances(count)
