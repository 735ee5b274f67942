"""The outlier that a spike makes in white noise (Baik, Ben Arous and Péché 2005).

The matrix is d u vᵀ + Z, of n rows and p columns, with unit u and v and entries of variance 1 in Z.
The "strength" is d², and a "value" is a squared singular value. The formulas are homogeneous: a
limit takes (1, alpha) for (n, p). A spike is seen from the strength √(np) on.
"""

import numpy as np

from cavity.numerics.types import Array


def outlying_value(strength: float, n: float, p: float) -> float:
    return (strength + n) * (strength + p) / strength


def strengths_of(values: Array, n: float, p: float) -> Array:
    """The inverse of `outlying_value`. Inside the bulk it is the strength at the threshold."""
    root = np.sqrt(n * p)
    middle = np.maximum(values - n - p, 2 * root)
    return np.asarray((middle + np.sqrt((middle - 2 * root) * (middle + 2 * root))) / 2)


def squared_cosines(strengths: Array, n: float, p: float, axis: int) -> Array:
    """Between the singular vectors on `axis` and the true ones."""
    return np.asarray(((strengths - n * p / strengths) / (strengths + (n, p)[axis])).clip(0, 1))
