"""State evolution of GAMP and of VAMP."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cavity.channels.glm.closed_forms import Linear
from cavity.models.glm import GLM, geometric_spectrum
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.priors.channel import scalar_channel
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.records import Moments, Prediction
from cavity.theory.evolution.stopping import (
    SAMPLED,
    StoppingRule,
    as_prediction,
    evolve,
    with_fixed_point,
)
from cavity.theory.glm.fixed_points import MIN_ERROR, glm_limits, output_averages
from cavity.theory.glm.nonseparable import signal_and_start, user_sweeps
from cavity.theory.glm.plan import STUCK, UNIT, GlmPlan
from cavity.theory.glm.singular_values import SingularLaw, marchenko_pastur
from cavity.theory.glm.spectral import spectral_alignment

_STOPPING_RULE = StoppingRule(1e-11, 1000)
_SPECTRUM_SIZE = 10_000
_OPTIONS = ("denoiser", "start", "signal", "seed", "method", "spectrum", "condition_number")


class _Point(NamedTuple):
    """A Bayes estimate, and the precision of its field, if it has one."""

    overlap: float
    mse: float
    gamma: float = 0.0


def predict_glm(model: GLM, options: AmpOptions) -> Prediction:
    options.allow("the state evolution of a GLM", *_OPTIONS)
    law, rng = _singular_law(model, options), checks.generator(options.seed)
    plan = GlmPlan.of(model, replace(options, method=options.method or ("vamp" if law else None)))
    if plan.denoiser is not None:
        return as_prediction(*evolve(user_sweeps(plan, rng), options.steps, SAMPLED))
    if law is not None and plan.start is None:
        raise ValueError("VAMP has no spectral start. Give start= an estimate, or use GAMP.")
    first = _first_point(plan, rng)
    points = _gamp_points(model, first) if law is None else _vamp_points(model, first, law)
    path, status = evolve(
        (_moments(model, point) for point in points), options.steps, _STOPPING_RULE
    )
    prediction = as_prediction(
        path, status, STUCK if model.is_symmetric and not first.overlap else ""
    )
    if status is Status.UNSETTLED and law is None and not plan.is_informed:
        end = next(p for p in glm_limits(model).fixed_points if p.stable and p.mse <= first.mse)
        return with_fixed_point(prediction, end.overlap, end.mse)
    return prediction


def _moments(model: GLM, point: _Point) -> Sequence[Moments]:
    found = Moments.of_posterior_mean(point.overlap, point.mse, model.prior.power)
    return [replace(found, mean=UNIT, variance=UNIT / point.gamma) if point.gamma else found]


def _after(model: GLM, gamma: float) -> _Point:
    point = scalar_channel(model.prior, gamma)
    return _Point(point.overlap, point.mmse, gamma)


def _first_point(plan: GlmPlan, rng: np.random.Generator) -> _Point:
    model, power = plan.model, plan.model.prior.power
    if not plan.is_informed:
        alignment = 0.0 if plan.start else spectral_alignment(model)
        return _after(model, alignment / (1 - alignment) / power)
    truth, estimate = signal_and_start(plan, rng)
    alignment = min(Moments.of(estimate, truth).alignment or 0.0, 1.0)
    return _Point(alignment * power, (1 - alignment) * power)


def _gamp_points(model: GLM, last: _Point) -> Iterator[_Point]:
    while True:
        yield last
        stuck = model.is_symmetric and not last.overlap
        gamma = 0.0 if stuck else model.alpha * output_averages(model, last.overlap, last.mse)[0]
        last = _after(model, gamma)


def _vamp_points(model: GLM, last: _Point, law: SingularLaw) -> Iterator[_Point]:
    """The Gaussian stand-ins of prior and channel have the variances `width` and `noise`."""
    width, power = last.mse, law.row_power * model.prior.power
    spread = law.row_power * width
    least = MIN_ERROR * model.prior.variance
    while True:
        yield last
        if model.is_symmetric and not last.overlap:
            last = _after(model, 0.0)
            continue
        if isinstance(model.channel, Linear):
            noise = max(model.channel.noise, least)
        else:
            spread = max(spread, least)
            noise = max(
                1 / model.channel.averages(max(power - spread, 0), spread)[0] - spread, least
            )
        gamma, leverage = (
            x.item() for x in law.shares(np.array([[max(width, least)]]), np.array([[noise]]))
        )
        last = _after(model, gamma)
        width = last.mse / max(1 - gamma * last.mse, 1e-14)
        spread = noise * leverage / max(1 - leverage, 1e-14)


def _singular_law(model: GLM, options: AmpOptions) -> SingularLaw | None:
    """None stands for GAMP."""
    method, spectrum, condition_number = options.method, options.spectrum, options.condition_number
    if spectrum is None and condition_number is None:
        return marchenko_pastur(model.alpha) if method == "vamp" else None
    if method == "gamp" or (spectrum is not None and condition_number is not None):
        raise ValueError(
            "spectrum and condition_number each describe a design for VAMP. Give one of them, "
            'without method="gamp", which needs independent entries.'
        )
    if condition_number is not None:
        size = math.ceil(_SPECTRUM_SIZE / min(model.alpha, 1))
        spectrum = geometric_spectrum(round(model.alpha * size), size, condition_number)
    values: Array = checks.finite_array("spectrum", spectrum)
    if values.ndim != 1 or not values.any() or values.min() < 0:
        raise ValueError(
            "spectrum must list the design's singular values, as many as its shorter side, "
            "with none negative and not all 0."
        )
    counts = np.full(len(values), min(model.alpha, 1) / len(values))
    return SingularLaw(values**2, counts, model.alpha, 1.0)
