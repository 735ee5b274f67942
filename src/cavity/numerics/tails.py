"""The normal and χ² laws, for jobs that need nothing else of SciPy, whose import takes 0.1 s."""

import math

import numpy as np

from cavity.numerics.compiled import lean_kernel
from cavity.numerics.roots import newton
from cavity.numerics.types import Array


@lean_kernel
def _to_normal_cdf(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0.5 * math.erfc(-values[i] * math.sqrt(0.5))


def normal_cdf(x: Array) -> Array:
    values = np.array(x, float, order="C")
    _to_normal_cdf(values.reshape(-1))
    return values


def chi_square_tail(degrees: int, x: Array) -> Array:
    """P(χ² > x). Every two degrees of freedom add a term, which is twice their density."""
    tail = 2 * normal_cdf(-np.sqrt(x)) if degrees % 2 else np.zeros(np.shape(x))
    logs = np.log(np.maximum(x, 1e-300))
    for each in range(degrees, 1, -2):
        tail += 2 * _density(each, x, logs)
    return np.minimum(tail, 1)


def chi_square_cut(degrees: int, tail: float) -> float:
    """The x at which `chi_square_tail` is `tail`, for a tail of 1e-9 or more."""

    def excess(x: Array) -> tuple[Array, Array]:
        return tail - chi_square_tail(degrees, x), _density(degrees, x, np.log(x))

    return float(newton(excess, np.array([degrees + 1.0]), 1e-300, 2.0 * degrees + 100)[0])


def _density(degrees: int, x: Array, logs: Array) -> Array:
    half = degrees / 2
    return np.exp((half - 1) * logs - x / 2 - (half * math.log(2) + math.lgamma(half)))
