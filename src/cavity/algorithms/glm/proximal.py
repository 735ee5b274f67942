"""The LASSO at one penalty, by accelerated proximal gradient steps. It needs only products."""

import math
from typing import NamedTuple

import numpy as np

from cavity.algorithms.loop import Schedule, iterate
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator

_MAX_STEPS = 5000


class _State(NamedTuple):
    coef: Array
    ahead: Array
    momentum: float


def solve_lasso(
    design: Operator, y: Array, penalty: float, start: Array, curvature: float, tolerance: float
) -> tuple[Array, Status]:
    """`curvature` is at least the largest eigenvalue of XᵀX."""
    pull, cut = design.rmatmat(y), penalty / curvature

    def step(state: _State, damping: float) -> tuple[_State, None]:
        moved = state.ahead + (pull - design.gram_product(state.ahead, 1)) / curvature
        coef = moved - np.clip(moved, -cut, cut)
        # Momentum is dropped once it points uphill.
        momentum = 1.0 if np.vdot(state.ahead - coef, coef - state.coef) > 0 else state.momentum
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = coef + (momentum - 1) / following * (coef - state.coef)
        return _State(coef, ahead, following), None

    rules = Schedule(_MAX_STEPS, tolerance, bound=math.inf)
    outcome = iterate(step, _State(start, start, 1.0), lambda state: state[:2], rules)
    return outcome.state.coef, outcome.status
