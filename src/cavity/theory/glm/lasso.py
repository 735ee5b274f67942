"""The exact error of argmin ½‖y - Xb‖² + λ‖b‖₁ in a `GLM` with the linear channel, as n grows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from cavity.channels.glm.closed_forms import Linear
from cavity.models.glm import GLM
from cavity.numerics import checks
from cavity.numerics.quadrature import normal_density
from cavity.numerics.roots import bracketed_root

_MAX_THRESHOLD = 1e12
_LOG_REACH = 32.0


@dataclass(frozen=True)
class LassoRisk:
    """Each coefficient behaves as β + `tau` G, soft-thresholded at `kappa` · `tau`."""

    penalty: float
    mse: float
    active: float
    """The share of coefficients that are not zero."""
    tau: float
    kappa: float


def risk(model: GLM, penalty: float) -> LassoRisk:
    """The error of argmin ½‖y - Xb‖² + λ‖b‖₁ as n → ∞.

    Parameters
    ----------
    model
        A `GLM` with `channels.Linear`.
    penalty
        λ. With 0 it is least squares, or basis pursuit if alpha < 1.

    Returns
    -------
    LassoRisk
        It has `mse`, the share `active` of non-zero coefficients, `tau` and `kappa`.

    Examples
    --------
    >>> from cavity import GLM, channels, lasso, priors
    >>> model = GLM(priors.GaussBernoulli(0.2), channels.Linear(0.01), alpha=0.6)
    >>> print(f"{lasso.risk(model, penalty=0.1).mse:.4f}")
    0.0285
    """
    penalty, least = checks.non_negative("penalty", penalty), _least_threshold(model)
    if _at_threshold(model, least).penalty >= penalty:
        return _at_threshold(model, least)
    most = least + 1
    while _at_threshold(model, most).penalty < penalty:
        if (most := 2 * most) > _MAX_THRESHOLD:
            raise ValueError(f"penalty is {penalty:g}, far past the one that leaves only zeros.")
    kappa = bracketed_root(lambda k: _at_threshold(model, k).penalty - penalty, least, most, 1e-14)
    return _at_threshold(model, kappa)


def best_penalty(model: GLM) -> LassoRisk:
    """The risk of the LASSO at the penalty with the least mean squared error.

    Parameters
    ----------
    model
        A `GLM` with `channels.Linear`.

    Returns
    -------
    LassoRisk
        Its `penalty` is the best one.

    Examples
    --------
    >>> from cavity import GLM, channels, lasso, priors
    >>> model = GLM(priors.GaussBernoulli(0.2), channels.Linear(0.01), alpha=0.6)
    >>> print(f"{lasso.best_penalty(model).penalty:.3f}")
    0.046
    """
    first = risk(model, 0.0)
    grid = first.kappa + np.append(0, np.geomspace(1e-2, 40, 20))
    errors = [_at_threshold(model, kappa).mse for kappa in grid]
    index = int(np.argmin(errors))
    bounds = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
    best = optimize.minimize_scalar(
        lambda kappa: _at_threshold(model, kappa).mse, bounds=bounds, options={"xatol": 1e-9}
    )
    return min(first, _at_threshold(model, float(best.x)), key=lambda found: found.mse)


def donoho_tanner(rho: float) -> float:
    """The Donoho–Tanner threshold of basis pursuit.

    Parameters
    ----------
    rho
        The share of the coefficients that are not zero.

    Returns
    -------
    float
        The alpha, samples over features, above which basis pursuit recovers the signal.

    Examples
    --------
    >>> from cavity import lasso
    >>> print(f"{lasso.donoho_tanner(0.2):.4f}")
    0.5111
    """
    rho = checks.probability("rho", rho)
    if rho in (0, 1):
        return rho

    def slope(kappa: float) -> float:
        excess = normal_density(np.array(kappa)) - kappa * special.ndtr(-kappa)
        return float(rho * kappa - 2 * (1 - rho) * excess)

    kappa = bracketed_root(slope, 0, 40, 1e-14)
    return rho * (1 + kappa**2) + (1 - rho) * _null_risk(kappa)


def _null_risk(kappa: float) -> float:
    """E S(G; kappa)², the error on a coefficient that is zero."""
    return float(
        2 * ((1 + kappa**2) * special.ndtr(-kappa) - kappa * normal_density(np.array(kappa)))
    )


def _least_threshold(model: GLM) -> float:
    """Below it the noise that passes the threshold feeds on itself."""
    if not isinstance(model, GLM) or not isinstance(model.channel, Linear):
        raise ValueError(f"The LASSO's risk needs a GLM with channels.Linear, not {model!r}.")
    if model.alpha > 1:
        return 0.0
    return bracketed_root(lambda k: _null_risk(k) - model.alpha, 0, 40, 1e-14) + 1e-9


def _thresholded(model: GLM, tau: float, kappa: float) -> tuple[float, float]:
    """E (S(Θ + τG; κτ) - Θ)²/τ² and P(|Θ + τG| > κτ)."""
    prior = model.prior
    centres, slab = prior.means / tau, prior.variances / tau**2
    widths = np.sqrt(1 + slab)
    low, high = (-kappa - centres) / widths, (kappa - centres) / widths
    outside = special.ndtr(low) + special.ndtr(-high)
    inside = special.ndtr(np.minimum(high, -low)) - special.ndtr(np.minimum(low, -high))
    edges = (kappa + centres) * normal_density(high) + (kappa - centres) * normal_density(low)
    killed = (centres**2 + slab) * inside - widths * edges
    # Across so narrow a window the density is flat, and the exact form is lost to cancellation.
    flat = 2 * kappa**3 / 3 * normal_density(centres / widths) / widths
    error = np.where(kappa < 1e-3 * widths, flat - inside, killed) + (kappa**2 + 1) * outside
    return max(float(prior.weights @ error), 0.0), float(prior.weights @ outside)


def _at_threshold(model: GLM, kappa: float) -> LassoRisk:
    """τ solves alpha τ² = noise + mse, and then λ = κτ(alpha - active)."""
    assert isinstance(model.channel, Linear)
    noise, unit = model.channel.noise, math.sqrt(model.prior.power + model.channel.noise)

    def excess(log_tau: float) -> float:
        tau = unit * math.exp(log_tau)
        return noise / tau**2 + _thresholded(model, tau, kappa)[0] - model.alpha

    if excess(-_LOG_REACH) <= 0:
        support = model.prior.weights @ ((model.prior.means != 0) | (model.prior.variances > 0))
        return LassoRisk(0.0, 0.0, float(support), 0.0, kappa)
    tau = unit * math.exp(bracketed_root(excess, -_LOG_REACH, _LOG_REACH, 1e-14))
    error, active = _thresholded(model, tau, kappa)
    return LassoRisk(kappa * tau * (model.alpha - active), error * tau**2, active, tau, kappa)
