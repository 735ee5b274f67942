"""The orthogonal matrix under which the squared loadings vary most (Kaiser 1958)."""

import math

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.types import Array

# A turn that raises the criterion by less than this share of its terms is not made.
_SWEEPS, _SETTLED = 40, 1e-6


def varimax(loadings: Array) -> Array:
    columns = np.array(loadings.T / np.abs(loadings).max(initial=1e-300), order="C")
    turn = np.eye(len(columns))
    for _ in range(_SWEEPS):
        if not _sweep(columns, turn):
            break
    return turn.T


@lean_kernel
def _sweep(columns: Array, turn: Array) -> bool:
    """Turn each pair of `columns`, and of rows of `turn`, by its best angle. Return if any moved.

    With w = (x + iy)² for each feature, that angle is a quarter of the phase of Σ (w - mean w)².
    """
    is_moving, n = False, columns.shape[1]
    for a in range(len(columns)):
        for b in range(a):
            x, y = columns[a], columns[b]
            sum_u = sum_v = uu = vv = uv = 0.0
            for i in range(n):
                u, v = x[i] * x[i] - y[i] * y[i], 2 * x[i] * y[i]
                sum_u, sum_v, uu, vv, uv = sum_u + u, sum_v + v, uu + u * u, vv + v * v, uv + u * v
            real = uu - vv - (sum_u * sum_u - sum_v * sum_v) / n
            imaginary = 2 * (uv - sum_u * sum_v / n)
            if math.hypot(real, imaginary) - real > _SETTLED * (uu + vv):
                angle, is_moving = math.atan2(imaginary, real) / 4, True
                _rotate(x, y, angle)
                _rotate(turn[a], turn[b], angle)
    return is_moving


@inlined
def _rotate(x: Array, y: Array, angle: float) -> None:
    cosine, sine = math.cos(angle), math.sin(angle)
    for i in range(len(x)):
        x[i], y[i] = cosine * x[i] + sine * y[i], cosine * y[i] - sine * x[i]
