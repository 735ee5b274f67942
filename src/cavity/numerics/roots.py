"""Roots of increasing functions whose derivative comes with their value."""

from collections.abc import Callable

import numpy as np

from cavity.numerics.types import Array

_MAX_STEPS = 200


def newton(
    function: Callable[[Array], tuple[Array, Array]],
    guess: Array,
    low: Array | float,
    high: Array | float,
    tolerance: float = 1e-9,
) -> Array:
    """Many roots at once, each between its `low` and `high`, or the end nearest to it.

    `function` gives values and derivatives. A step that would leave its bracket, or that fails to
    shrink, is replaced by bisection. The last step, which is below `tolerance`, is still taken, so
    the error of a simple root is about the square of that.
    """
    x = np.clip(guess, low, high)
    before = last = np.full(x.shape, np.inf)
    done = np.zeros(x.shape, dtype=bool)
    for _ in range(_MAX_STEPS):
        value, derivative = function(x)
        low, high = np.where(value <= 0, x, low), np.where(value >= 0, x, high)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            aim = x - value / derivative
        good = (low <= aim) & (aim <= high) & (np.abs(aim - x) <= before / 2)
        moved = np.where(done, x, np.where(good, aim, (low + high) / 2))
        before, last, x = last, np.abs(moved - x), moved
        done |= last <= np.where(good, tolerance, tolerance / 1000)
        if done.all():
            break
    return x


def secant(
    function: Callable[[Array], Array], ends: Array, values: Array, tolerance: float
) -> Array:
    """Many roots at once, with no derivative. Columns of `ends` have `values` of opposite sign."""
    sign = np.sign(values[1])
    last, last_value = ends[0], values[0]

    def with_slope(x: Array) -> tuple[Array, Array]:
        nonlocal last, last_value
        value = function(x)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = (value - last_value) / (x - last)
        last, last_value = x, value
        return sign * value, sign * slope

    guess = ends[0] + (ends[1] - ends[0]) * values[0] / (values[0] - values[1])
    return newton(with_slope, guess, ends[0], ends[1], tolerance)


def bracketed_root(
    function: Callable[[float], float], low: float, high: float, tolerance: float
) -> float:
    """One root between ends of opposite sign, of a function that need not be smooth."""
    from scipy.optimize import brentq

    return float(brentq(function, low, high, xtol=tolerance))
