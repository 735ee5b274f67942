"""State evolution of GAMP for an M-estimator, whose fixed point is the estimator's exact error.

Every mean derivative is taken by Stein's lemma, so a loss or penalty may have kinks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.denoisers.convex import MEstimator
from cavity.models.glm import GLM
from cavity.numerics.quadrature import mixture_rule, normal_density, normal_rule
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.records import Moments, Prediction
from cavity.theory.evolution.stopping import StoppingRule, as_prediction, evolve
from cavity.theory.glm.plan import UNIT

FIRST_STEP = 10.0
"""The proximal step of the loss at w = 0. A long one reaches the kink of a loss that has one."""
SHORT_STEP = 1e-7
"""In its place where it leaves w at 0, which would pass for convergence."""
_STOPPING_RULE = StoppingRule(1e-8, 500)
_LEAST_SHARE, _LEAST_POWER = 1e-10, 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class MPrediction(Prediction):
    """The estimate is the penalty's proximal map of `bias` · β + N(0, `sd`²), or that itself."""

    bias: float = 0.0
    sd: float = 0.0
    proximal_step: float = 0.0
    """The loss's: how far leaving out a sample moves its x·w, for each unit of the loss's slope."""


def separability_threshold(model: GLM) -> float:
    """The alpha below which a hyperplane through 0 separates the two classes of a `GLM`.

    Below it, the logistic maximum-likelihood estimate does not exist (Candès and Sur 2020).

    Examples
    --------
    >>> import cavity
    >>> model = cavity.GLM(cavity.priors.Gaussian(variance=5), cavity.channels.Logistic())
    >>> print(f"{cavity.separability_threshold(model):.2f}")
    3.07
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import ndtr

    if (
        not isinstance(model, GLM)
        or (classes := model.channel.classes) is None
        or len(classes) != 2
    ):
        raise ValueError(f"model is {model}, but must be a GLM whose channel has two classes.")
    normals, weights = normal_rule(np.outer([-1, 1], np.geomspace(1e-4, 0.3, 12)).ravel())
    z = math.sqrt(model.prior.power) * normals[:, None]
    chances = np.exp(model.channel.score(np.sort(classes), z, 1e-12).log_partition)

    def features_a_sample(angle: float) -> float:
        """E (G - t y z)₊², with t = tan(angle) and z standardised."""
        margin = math.tan(angle) * np.outer(normals, [-1, 1])
        excess = (1 + margin**2) * ndtr(-margin) - margin * normal_density(margin)
        return float(weights @ np.sum(chances * excess, axis=1))

    best = minimize_scalar(features_a_sample, bounds=(-1.57, 1.57), options={"xatol": 1e-7})
    return math.inf if abs(best.x) > 1.569 else float(1 / best.fun)


def as_glm(model: Any) -> GLM:
    if not isinstance(model, GLM):
        raise ValueError(f"MEstimator is for a GLM, but the model is {model}.")
    return model


def check_existence(model: GLM, estimator: MEstimator) -> None:
    if model.prior.power < _LEAST_POWER:
        raise ValueError(
            f"The coefficients have mean square {model.prior.power:g}, but an M-estimator's finite "
            f"differences need {_LEAST_POWER:g} or more. Put them in smaller units."
        )
    if estimator.penalty is not None:
        return
    least, cause = 1.0, "there are no more samples than features"
    if (classes := model.channel.classes) is not None and len(classes) == 2:
        near, far = (estimator.loss_at(np.sort(classes), np.array([-z, z])) for z in (100, 200))
        if (far <= near).all():
            least, cause = separability_threshold(model), "a hyperplane separates the classes"
    if model.alpha <= least:
        raise ValueError(
            f"alpha is {model.alpha:g}, and up to {least:.6g} {cause}, so the loss has no single "
            "minimum. Add a penalty, or raise alpha."
        )


def predict_m_estimator(model: GLM, options: AmpOptions) -> Prediction:
    options.allow("the state evolution of an M-estimator", "denoiser", "seed")
    check_existence(as_glm(model), estimator := options.denoiser)
    laws = [(0.0, 0.0, FIRST_STEP)]

    def sweeps() -> Iterator[Sequence[Moments]]:
        now = Moments(0 * UNIT, 0 * UNIT, model.prior.power * UNIT)
        while True:
            yield [now]
            last = now
            for step in (laws[-1][2], SHORT_STEP):
                bias, sd, stiffness = _field_law(model, estimator, last, step)
                now, slope = _estimate(model, estimator, bias, sd, 1 / stiffness)
                if slope > _LEAST_SHARE or len(laws) > 1:
                    break
            laws.append((bias, sd, max(slope / stiffness, SHORT_STEP)))

    found = as_prediction(*evolve(sweeps(), options.steps, _STOPPING_RULE))
    bias, sd, step = laws[len(found.history) - 1]
    return MPrediction(**vars(found), bias=bias, sd=sd, proximal_step=step)


def _field_law(
    model: GLM, estimator: MEstimator, now: Moments, step: float
) -> tuple[float, float, float]:
    """The bias and the sd of the next field, and the curvature that the loss gives w."""
    assert now.overlap is not None
    overlap, power = now.overlap.item(), now.power.item()
    gain = overlap / power if power else 0.0
    unknown = max(model.prior.power - gain * overlap, _LEAST_SHARE * model.prior.power)
    normals, weights = normal_rule(width=1.0, order=8) if power else (np.zeros(1), np.ones(1))
    omega = math.sqrt(power) * normals[:, None]
    y, widths = model.channel.outcomes(gain * omega, unknown)
    score = model.channel.score(y, gain * omega, unknown)
    mass, g = (
        weights[:, None] * widths * np.exp(score.log_partition),
        estimator.residual(y, omega, step),
    )
    by_signal = np.sum(mass * g * score.slope)
    if min(power, unknown) > 1e-6 * max(power, unknown):
        by_omega = np.sum(mass * g * omega) / power - gain * by_signal
    else:
        # Stein's lemma needs some spread in ω for a given z.
        by_omega = np.sum(mass * estimator.residual_slope(y, omega, step))
    curvature = max(-by_omega, _LEAST_SHARE / step)
    sd = math.sqrt(np.sum(mass * g * g) / model.alpha) / curvature
    return float(by_signal / curvature), float(sd), float(model.alpha * curvature)


def _estimate(
    model: GLM, estimator: MEstimator, bias: float, sd: float, step: float
) -> tuple[Moments, float]:
    """The moments of the next estimate, and its mean slope by the field."""
    prior, noise = model.prior, max(sd**2, _LEAST_SHARE**2 * model.prior.power)
    if estimator.penalty is None:
        overlap, power, slope = bias * prior.power, bias**2 * prior.power + noise, 1.0
    else:
        centres, variances = bias * prior.means, bias**2 * prior.variances + noise
        x, mass = mixture_rule(prior.weights, centres, np.sqrt(variances))
        w = estimator.shrunk(x, step)
        slopes = (mass * (x - centres[:, None])) @ w / variances
        overlap = prior.means @ mass @ w + bias * prior.variances @ slopes
        power, slope = mass.sum(axis=0) @ w**2, slopes.sum()
    moments = Moments(overlap * UNIT, power * UNIT, prior.power * UNIT)
    return replace(moments, mean=bias * UNIT, variance=noise * UNIT), float(slope)
