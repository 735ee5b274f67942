"""Stacking: a convex combination of the fits, chosen by their held-out predictions."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.posterior import normalise
from cavity.regression.candidates import Candidate, Candidates
from cavity.regression.response import Response

_STEPS = 20
# With more samples, leaving one out hardly changes the weights.
_MAX_LEFT_OUT = 1000
# The prior deviation of the log of the factor that calibrates probabilities.
_LOG_TEMPERATURE_SD = 0.5


@dataclass(frozen=True)
class StackedFit:
    coef: Array
    variance: Array
    free: Array
    held_out: Array
    noise: float
    sparse_share: float


def class_probabilities(z: Array) -> Array:
    """n × K, from the linear predictors. A single one is the log odds of the second class."""
    return normalise(_logits(z))[0].T


def _logits(z: Array) -> Array:
    return np.vstack([np.zeros(len(z)), z[:, 0]]) if z.shape[1] == 1 else z.T.copy()


def losses(family: str, y: Array, z: Array) -> Array:
    """Of each sample: the squared error, the log loss, or half the Poisson deviance."""
    if family == "gaussian":
        return np.asarray((y - z)[:, 0] ** 2)
    if family == "poisson":
        logs = np.log(np.maximum(y, 1))
        return np.asarray((y * (logs - z - 1) + np.exp(np.minimum(z, 300)))[:, 0])
    if family == "binomial":
        return np.asarray(np.logaddexp(0, -y * z)[:, 0])
    return np.asarray(normalise(_logits(z))[1] - (y * z).sum(axis=1))


def stack(found: Candidates, response: Response, y: Array, used: Array) -> StackedFit:
    """The mean of a grid of combinations, each weighted by its likelihood on the rows `used`."""
    fits = [found.sparse] if found.dense is found.sparse else [found.dense, found.sparse]
    fits += [found.lasso] if found.lasso else []
    if response.classes is not None:
        fits = [_temperature_scaled(fit, response.family, y, used) for fit in fits]
    grid, z = _simplex_grid(len(fits)), np.stack([fit.held_out.mean for fit in fits])
    if len(y) > _MAX_LEFT_OUT and response.family == "gaussian":
        residuals = (y - z)[..., 0] * used
        each = ((grid @ (residuals @ residuals.T)) * grid).sum(axis=1, keepdims=True)
    else:
        each = np.array([losses(response.family, y, mix) for mix in np.tensordot(grid, z, 1)])
        each *= used
    totals = each.sum(axis=1, keepdims=True)
    shares = likelihood_weights(response.family, totals, used.sum())[:, 0] @ grid
    if len(y) > _MAX_LEFT_OUT:
        held_out = np.tensordot(shares, z, 1)
    else:
        without = likelihood_weights(response.family, totals - each, used.sum() - 1).T @ grid
        held_out = np.einsum("if,fik->ik", without, z)

    def averaged(values: list[Any]) -> Array:
        return np.tensordot(shares, np.array(values), 1)

    coef = averaged([fit.coef for fit in fits])
    variances = [found.sparse.variance if fit.variance is None else fit.variance for fit in fits]
    variance = averaged(variances) + averaged([(fit.coef - coef) ** 2 for fit in fits])
    free, noise = averaged([fit.free for fit in fits]), float(averaged([fit.noise for fit in fits]))
    sparse_share = 1 - float(shares[0]) * (len(fits) > 1)
    return StackedFit(coef, variance, free, held_out, noise, sparse_share)


def likelihood_weights(family: str, totals: Array, samples: int) -> Array:
    """Each column of total losses, on so many samples, as weights that sum to 1.

    With one sample's own loss taken out of the totals, they predict it as if it were new.
    """
    if family == "gaussian":
        return normalise(-samples / 2 * np.log(np.maximum(totals, 1e-300)))[0]
    dispersion = np.maximum(2 * totals.min(axis=0) / samples, 1) if family == "poisson" else 1
    return normalise(-totals / dispersion)[0]


def _simplex_grid(count: int) -> Array:
    """An even grid of rows of shares that sum to 1."""
    steps = product(range(_STEPS + 1), repeat=count)
    return np.asarray(np.array([row for row in steps if sum(row) == _STEPS]) / _STEPS)


def _temperature_scaled(fit: Candidate, family: str, y: Array, used: Array) -> Candidate:
    """Temperature scaling, which calibrates the logistic probabilities on held-out samples.

    Uncertain coefficients call for less extreme probabilities, and too narrow a prior for more
    extreme ones. One factor corrects both, and the result is still a plain logistic model.
    """
    from scipy.optimize import minimize_scalar

    y, z = y[used], fit.held_out.mean[used]

    def cost(log_factor: float) -> float:
        loss = losses(family, y, math.exp(log_factor) * z).sum()
        return float(loss + 0.5 * (log_factor / _LOG_TEMPERATURE_SD) ** 2)

    best = minimize_scalar(cost, bounds=(-3, 2), method="bounded", options={"xatol": 1e-3})
    factor = math.exp(best.x)
    held_out = fit.held_out._replace(mean=factor * fit.held_out.mean)
    return replace(fit, coef=factor * fit.coef, free=factor * fit.free, held_out=held_out)
