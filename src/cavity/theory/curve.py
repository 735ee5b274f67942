"""The curve on which the fixed points of a model lie, and its turning points.

A model has one parameter that makes it easier (snr, or samples for each feature). Each precision γ
is a fixed point of state evolution at exactly one value of it, and is stable where that value rises
with γ. So one pass along the curve answers every question, with no iteration.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.numerics.roots import secant
from cavity.numerics.types import Array


class Points(NamedTuple):
    """The fixed points at an array of γ."""

    parameter: Array
    growth: Array
    """d log parameter / d log γ."""
    potential: Array
    """The largest wins. Any function of the parameter may be added, if it is added everywhere."""
    slope: Array
    """d potential / d parameter, which at a fixed point is also the partial derivative."""


class Line(NamedTuple):
    """A potential that is `offset + slope * parameter`."""

    offset: float
    slope: float


_FLAT = Line(0.0, 0.0)


@dataclass(frozen=True)
class Curve:
    """What a model must say about its fixed points."""

    at: Callable[[Array], Points]
    grid: Array
    """Increasing γ that span all turning points; about 8 a decade where the curve bends."""
    start: float = 0.0
    """The parameter as γ → 0. If it is above 0, γ = 0 is a fixed point, stable up to there."""
    zero: Line = _FLAT
    """The potential at γ = 0."""
    end: float = math.inf
    """The parameter as γ → ∞. If it is finite, γ = ∞ is a stable fixed point above it."""
    perfect: Line | None = None
    """The potential at γ = ∞. None means that it wins wherever it exists."""
    departure: float = 1.0
    """A positive multiple of d parameter / dγ at γ = 0, to sharpen critical sparsities."""
    noise: float = 1e-11
    """Growth below this in size is put down to numerical error."""
    repelling_zero: bool = False
    """Whether γ = 0 is a fixed point although `start` is 0. It is then never stable."""

    def extreme_growth(self, low: float, high: float, sign: float = 1.0) -> tuple[float, float]:
        """The log γ between these at which `sign` · growth is least, and the growth there."""
        from scipy.optimize import minimize_scalar

        best = minimize_scalar(
            lambda x: sign * self.at(np.exp([x])).growth[0],
            bounds=(low, high),
            options={"xatol": 1e-6},
        )
        return float(best.x), float(sign * best.fun)


class Piece(NamedTuple):
    """The part of a curve between two turning points, tabulated by increasing log γ."""

    log_gamma: Array
    parameter: Array
    rising: bool


def pieces(curve: Curve) -> list[Piece]:
    """The curve cut at its turning points."""
    x, points = np.log(curve.grid), curve.at(curve.grid)
    known = np.abs(points.growth) > curve.noise
    where, growth = list(x[known]), list(points.growth[known])
    # Two turning points close together can hide between the nodes.
    for index in dips(points.growth, curve.noise):
        left, middle, right = np.abs(points.growth[index - 1 : index + 2])
        if middle < left + right - 2 * middle:
            sign = np.sign(points.growth[index - 1])
            place, extreme = curve.extreme_growth(x[index - 1], x[index + 1], sign)
            if sign * extreme < -curve.noise:
                where.append(place)
                growth.append(extreme)
    order = np.argsort(where)
    places, rates = np.array(where)[order], np.array(growth)[order]
    rising = rates > 0
    pairs = np.flatnonzero(rising[1:] != rising[:-1]) + np.array([[0], [1]])
    turns, heights = [], []
    if pairs.size:
        # The curve is flat at a turning point, so its height has twice the digits of its place.
        found = secant(lambda t: curve.at(np.exp(t)).growth, places[pairs], rates[pairs], 1e-5)
        turns, heights = list(found), list(curve.at(np.exp(found)).parameter)
    first_rising = bool(rising[0]) if len(rising) else True
    if curve.start == 0 and not first_rising:
        # The mean is so small that the rise from 0 is over before the grid begins.
        turns, heights, first_rising = [x[0], *turns], [points.parameter[0], *heights], True
    xs, first = np.unique(np.append(turns, x), return_index=True)
    values = np.append(heights, points.parameter)[first]
    cuts = [0, *np.searchsorted(xs, turns), len(xs) - 1]
    spans = [slice(cuts[i], cuts[i + 1] + 1) for i in range(len(cuts) - 1)]
    return [Piece(xs[s], values[s], first_rising == (i % 2 == 0)) for i, s in enumerate(spans)]


def dips(growth: Array, noise: float) -> Array:
    """The nodes at which growth comes nearer to zero than at both neighbours, of one sign."""
    sign = np.sign(growth[:-2])
    left, middle, right = sign * growth[:-2], sign * growth[1:-1], sign * growth[2:]
    found = (middle >= -noise) & (middle < left) & (middle <= right) & (right > 100 * noise)
    return np.flatnonzero(found) + 1
