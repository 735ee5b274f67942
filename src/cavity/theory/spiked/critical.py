"""The sparsity at which a family of models gains a hard phase."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.roots import bracketed_root
from cavity.theory.curve import Curve, dips
from cavity.theory.predictions import fixed_point_curve, thresholds


@dataclasses.dataclass(frozen=True)
class CriticalSparsity:
    """Two values of a family's parameter."""

    hard_phase: float
    """The hard phase ends here: on one side the transition is first-order, on the other not."""
    snr: float
    """Where the thresholds meet at that value (for a `GLM`, in alpha)."""
    beats_spectral: float | None
    """From here into the first-order side, the information threshold is below the spectral one.

    None if that happens nowhere in the range.
    """

    def __repr__(self) -> str:
        cells = (f"{name}={value and float(f'{value:.7g}')}" for name, value in vars(self).items())
        return f"CriticalSparsity({', '.join(cells)})"


def as_model(member: Any) -> Any:
    """A prior, in any form that a model takes, stands for its symmetric model."""
    is_prior = not dataclasses.is_dataclass(member) or hasattr(member, "posterior")
    return SpikedWigner(member) if is_prior else member


def critical_sparsity(
    family: Callable[[float], Any], between: tuple[float, float] = (1e-3, 0.5)
) -> CriticalSparsity:
    """The sparsity at which a family of models gains a hard phase.

    Parameters
    ----------
    family
        A function from a number to a prior or a model, such as `priors.GaussBernoulli`.
    between
        The range to search. There must be a hard phase at one end only.

    Returns
    -------
    CriticalSparsity
        It has the sparsity `hard_phase`, the `snr` there, and `beats_spectral`, the sparsity from
        which the information threshold is below the spectral one.

    Examples
    --------
    >>> import cavity
    >>> print(f"{cavity.critical_sparsity(cavity.priors.Bernoulli).hard_phase:.5f}")
    0.04139
    """
    if not callable(family):
        raise ValueError(
            f"family is {family!r}, but must make a prior or a model from a number: give "
            "priors.Bernoulli, not priors.Bernoulli(0.1)."
        )
    if np.shape(between) != (2,):
        raise ValueError(f"between is {between!r}, but must be a pair (low, high).")
    ends = [math.log(checks.positive("Each end of between", end)) for end in between]

    def member(log_value: float) -> Any:
        return as_model(family(math.exp(log_value)))

    def margin(log_value: float) -> float:
        return _flattest(fixed_point_curve(member(log_value)))[0]

    def excess(log_value: float) -> float:
        result = thresholds(member(log_value))
        if result.information is None or not result.spectral:
            return 1.0
        return result.information / result.spectral - 1

    hard = [margin(end) < 0 for end in ends]
    if hard[0] == hard[1]:
        raise ValueError(
            f"The family has {'a' if hard[0] else 'no'} hard phase at both {between[0]:g} and "
            f"{between[1]:g}. Give between=(low, high) with a hard phase at one end only."
        )
    critical, deep = bracketed_root(margin, ends[0], ends[1], 1e-11), ends[hard[1]]
    near = critical + math.copysign(1e-3, deep - critical)
    if excess(near) < 0:
        beats: float | None = math.exp(critical)
    else:
        beats = math.exp(bracketed_root(excess, deep, near, 1e-10)) if excess(deep) < 0 else None
    snr = _flattest(fixed_point_curve(member(critical)))[1]
    return CriticalSparsity(math.exp(critical), snr, beats)


def _flattest(curve: Curve) -> tuple[float, float]:
    """The least growth, negative exactly where the curve folds, and the parameter there."""
    x, growth = np.log(curve.grid), curve.at(curve.grid).growth
    candidates = [(curve.departure, curve.start)]
    folds = (
        [int(growth.argmin())] if growth.min() < -100 * curve.noise else dips(growth, curve.noise)
    )
    for index in folds:
        place, least = curve.extreme_growth(x[max(index - 1, 0)], x[min(index + 1, len(x) - 1)])
        candidates.append((least, float(curve.at(np.exp([place])).parameter[0])))
    return min(candidates)
