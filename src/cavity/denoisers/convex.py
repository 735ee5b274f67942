"""M-estimators: a convex loss and penalty, whose proximal maps are the denoisers of GAMP."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.numerics.roots import newton
from cavity.numerics.types import Array

LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "squared": lambda y, z: (y - z) ** 2 / 2,
    "absolute": lambda y, z: np.abs(y - z),
    "huber": lambda y, z: (near := np.abs(y - z).clip(max=1)) * (np.abs(y - z) - near / 2),
    "logistic": lambda y, z: np.logaddexp(0, np.where(y > 0, -z, z)),
    "hinge": lambda y, z: np.maximum(0, 1 + np.where(y > 0, -z, z)),
    "poisson": lambda y, z: np.exp(z) - y * z,
}
_DIFFERENCE = 1e-5


@dataclass(frozen=True)
class MEstimator:
    """For a `GLM`: the w that minimises Σ loss(y_i, x_i·w) + Σ penalty(w_j).

    `loss` is "squared", "absolute", "huber", "logistic", "hinge", "poisson", or a function
    `loss(y, z)`. `penalty` is None or a function `penalty(w)`. Functions act entry by entry, and
    are finite and convex. They need no derivative.

    Sur and Candès (2019) write α for the prediction's `bias`, σ for `sd` · √alpha, and λ for
    `proximal_step`. Smooth functions give about six digits, and those with kinks about three. The
    coefficients need a mean square of 0.001 or more. A design may have any scale, but its entries
    must be centred and independent.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.GLM(cavity.priors.Gaussian(variance=5), cavity.channels.Logistic(), 10)
    >>> found = cavity.state_evolution(model, denoiser=cavity.denoisers.MEstimator("logistic"))
    >>> print(f"{found.bias:.5f}")
    1.16778
    """

    loss: Any = "squared"
    penalty: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        if not callable(self.loss) and str(self.loss) not in LOSSES:
            raise ValueError(
                f"loss is {self.loss!r}, but must be one of {', '.join(LOSSES)}, or a function "
                "loss(y, z)."
            )
        if self.penalty is not None:
            if not callable(self.penalty):
                raise ValueError(
                    f"penalty is {self.penalty!r}, but must be a function, such as lambda w: 0.1 * "
                    "abs(w)."
                )
            _check_convex("penalty", self.penalty)
        _check_convex("loss", lambda z: self.loss_at(np.ones_like(z), z))

    def loss_at(self, y: Array, z: Array) -> Array:
        return np.asarray((self.loss if callable(self.loss) else LOSSES[self.loss])(y, z))

    def residual(self, y: Array, omega: Array, step: float) -> Array:
        """Minus the loss's slope, at the z that minimises loss(y, z) + (z - ω)² / 2 step."""
        y, omega = np.broadcast_arrays(y, omega)
        return np.asarray((_proximal(lambda z: self.loss_at(y, z), omega, step) - omega) / step)

    def residual_slope(self, y: Array, omega: Array, step: float) -> Array:
        return slope_of(lambda at: self.residual(y, at, step), omega)

    def shrunk(self, field: Array, step: float) -> Array:
        """The w that minimises penalty(w) + (w - field)² / 2 step."""
        if self.penalty is None:
            return field
        # Finite differences round off a kink at 0, and would leave no exact zeros.
        return np.where(np.abs(w := _proximal(self.penalty, field, step)) > 2 * _DIFFERENCE, w, 0)


def slope_of(function: Callable[[Array], Array], x: Array) -> Array:
    """Of a proximal map, over a width well above its own error."""
    width = 300 * _DIFFERENCE * (1 + np.abs(x))
    return np.asarray((function(x + width) - function(x - width)) / (2 * width))


def _check_convex(name: str, function: Callable[[Array], Array]) -> None:
    values = np.asarray(function(points := np.linspace(-20, 20, 401)), dtype=float)
    if values.shape != points.shape or not np.isfinite(values).all():
        raise ValueError(f"The {name} must give a finite number for each entry of an array.")
    if (np.diff(values, 2) < -1e-9 * (1 + np.abs(values[1:-1]))).any():
        raise ValueError(f"The {name} is not convex, so its minimum is not that which AMP finds.")


def _proximal(function: Callable[[Array], Array], x: Array, step: float) -> Array:
    def condition(z: Array) -> tuple[Array, Array]:
        width = _DIFFERENCE * (1 + np.abs(z))
        below, at, above = function(z - width), function(z), function(z + width)
        slope, curvature = (above - below) / (2 * width), (above + below - 2 * at) / width**2
        return z - x + step * slope, 1 + step * curvature.clip(0)

    # The slope only falls on the way to the minimum, so one gradient step passes it.
    far = x - condition(x)[0]
    return newton(condition, x, np.minimum(x, far), np.maximum(x, far), _DIFFERENCE / 10)
