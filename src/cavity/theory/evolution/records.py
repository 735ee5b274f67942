"""What a prediction and a run say of each step."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.theory.formatting import brief

LARGEST = 1e30
"""An iterate beyond this has diverged."""


@dataclass(frozen=True, eq=False)
class Step:
    """The estimate u after `step` products, and the field x = mean · θ + N(0, variance) before it.

    In the rectangular model each value is a pair (u, v). With vector iterates `overlap`, `power`,
    `mean` and `variance` are matrices. A run knows `overlap`, `mse` and `alignment` only if it is
    given the signal.
    """

    step: int
    overlap: Any = None
    """E uθ."""
    mse: Any = None
    """E ‖u - θ‖²."""
    alignment: Any = None
    """The share of E ‖θ‖² that the best multiple of u explains: the squared cosine."""
    power: Any = None
    """E u²."""
    mean: Any = None
    variance: Any = None

    def __repr__(self) -> str:
        names = ("overlap", "mse") if self.overlap is not None else ("power",)
        values = ", ".join(f"{name}={brief(getattr(self, name))}" for name in names)
        return f"Step({self.step}, {values})"


@dataclass(frozen=True, eq=False)
class Prediction:
    """`history[t]` is the prediction after t steps, from the start at `history[0]`.

    `status` is "finished" (the steps asked for), "converged", "unsettled" or "diverged".
    """

    overlap: Any
    mse: Any
    status: Status
    history: tuple[Step, ...]
    message: str = ""
    """Why the result is not what one might hope for, and what to do. Mostly it is empty."""
    _covariance: Callable[[], Any] | None = field(default=None, repr=False)

    @functools.cached_property
    def covariance(self) -> Any:
        """`covariance[s, t]` is that of the noise in the fields of steps s and t."""
        if self._covariance is None:
            raise ValueError(
                "The covariance across steps is not known for this model and algorithm. "
                "Each entry of history has the variance of its own step."
            )
        return self._covariance()

    def __repr__(self) -> str:
        return (
            f"Prediction(overlap={brief(self.overlap)}, mse={brief(self.mse)}, {self.status} "
            f"at step {len(self.history) - 1}{'. ' * bool(self.message)}{self.message})"
        )


@dataclass(frozen=True)
class Moments:
    """One axis at one step, in matrices: E UΘᵀ, E UUᵀ, E ΘΘᵀ and the law of the field."""

    overlap: Array | None
    power: Array
    signal_power: Array
    mean: Array | None = None
    variance: Array | None = None
    exact_mse: float | None = None
    """Given where a difference of moments would lose it to rounding."""

    @staticmethod
    def of(
        estimate: Array,
        signal: Array | None,
        mean: Array | None = None,
        variance: Array | None = None,
    ) -> "Moments":
        """Averages over rows."""
        rows = len(estimate)
        power = estimate.T @ estimate / rows
        if signal is None:
            return Moments(None, power, power, mean, variance)
        overlap, signal_power = estimate.T @ signal / rows, signal.T @ signal / rows
        found = Moments(overlap, power, signal_power, mean, variance)
        if found.mse is not None and found.mse < 1e-6 * signal_power.trace():
            return replace(found, exact_mse=float(np.sum((estimate - signal) ** 2)) / rows)
        return found

    @staticmethod
    def of_posterior_mean(overlap: float, mse: float, power: float) -> "Moments":
        """For a scalar prior of this power, where E UΘ = E U²."""
        same = np.full((1, 1), overlap)
        return Moments(same, same, np.full((1, 1), power), exact_mse=mse)

    @property
    def mse(self) -> float | None:
        if self.exact_mse is not None:
            return self.exact_mse
        if self.overlap is None or self.overlap.shape != self.signal_power.shape:
            return None
        return max(float(np.trace(self.signal_power - 2 * self.overlap + self.power)), 0.0)

    @property
    def alignment(self) -> float | None:
        if self.overlap is None or not np.isfinite(self.power).all():
            return None
        explained = np.sum(self.overlap * best_multiple(self.overlap, self.power))
        return float(explained / np.trace(self.signal_power)) if explained else 0.0


def best_multiple(overlap: Array, power: Array) -> Array:
    """The matrix B for which U @ B is nearest to Θ."""
    if power.size == 1:
        return overlap / power if power[0, 0] > 0 else np.zeros_like(overlap)
    return np.asarray(np.linalg.pinv(power, rcond=1e-12, hermitian=True) @ overlap)


def as_step(step: int, axes: Sequence[Moments], flat: bool) -> Step:
    """The record for users: numbers if the iterates are `flat`, and pairs for two axes."""

    def value(name: str) -> Any:
        found = [getattr(moments, name) for moments in axes]
        return joined([x.item() if flat and isinstance(x, np.ndarray) else x for x in found])

    return Step(step, *map(value, ("overlap", "mse", "alignment", "power", "mean", "variance")))


def check_first_step(axes: Sequence[Moments]) -> None:
    """Later steps may diverge, since there is an earlier one to return."""
    if not all(np.isfinite(moments.power).all() for moments in axes):
        raise ValueError(
            "The estimate of step 0 overflows. Bound the denoiser, or give another start."
        )


def joined(values: Sequence[Any]) -> Any:
    """The value of the one axis, or the pair (u, v), or None if no axis has one."""
    return tuple(values) if len(values) > 1 and any(x is not None for x in values) else values[0]


def sentences(*notes: str) -> str:
    return " ".join(filter(None, notes))
