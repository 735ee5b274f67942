"""How much signal a field of a run holds."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture, matrix_root
from cavity.theory.evolution.order import sees_order
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.records import Moments

_MAX_ROWS = 2**18
_EVIDENCE = 4
_FEW_PARTICLES = 2**15


class FieldMeans:
    """The ratio of each field's mean to its noise from state evolution, the scale from the run.

    `predict(plan, particles)` is followed only as far as a denoiser asks, and is not shown the
    signal. Without it, or where it cannot know the answer, the mean comes from the field alone.
    """

    def __init__(
        self,
        plan: AmpPlan,
        sizes: Sequence[int],
        predict: Callable[[AmpPlan, int | None], Iterator[Sequence[Moments]]] | None,
    ) -> None:
        self._blind = replace(plan, signals=(None,) * len(plan.signals))
        self._sizes, self._predict = sizes, predict
        self._path: list[Sequence[Moments]] = []

    @functools.cached_property
    def _sweeps(self) -> Iterator[Sequence[Moments]] | None:
        # It knows neither the law of an array nor the order that a non-separable denoiser reads.
        plan = self._blind
        if self._predict is None or plan.has_arrays:
            return None
        if any(sees_order(plan, axis, np.zeros(self._sizes[axis])) for axis in plan.layout.axes):
            return None
        # A small run is further from its limit than even a few particles are.
        rows = max(self._sizes)
        return self._predict(plan, _FEW_PARTICLES if 8 * rows <= _FEW_PARTICLES else None)

    def __call__(
        self, part: int, step: int, prior: Mixture, field: Array, variance: Array
    ) -> Array:
        """`part` is the axis, or the block, that the field lies on."""
        if self._sweeps is None:
            return estimate_mean(prior, field, variance)
        while len(self._path) <= step:
            self._path.append(next(self._sweeps))
        predicted = self._path[step][part]
        assert predicted.mean is not None and predicted.variance is not None
        expected = predicted.variance.diagonal()
        ratio = np.divide(variance.diagonal(), expected, np.ones(len(expected)), where=expected > 0)
        return np.asarray(np.sqrt(ratio)[:, None] * predicted.mean)


def estimate_mean(prior: Mixture, field: Array, variance: Array) -> Array:
    """The M that makes `field` most likely as rows MΘ + N(0, variance).

    Where a symmetric prior leaves the sign open, it is positive. M is never below what a random
    vector would have, so that an iteration can still grow from there.
    """
    from scipy.optimize import minimize

    rows, width = field.shape
    power = np.atleast_2d(prior.power)
    k = len(power)
    if not (variance.any() and power.any() and np.isfinite(variance).all()):
        return np.zeros((width, k))
    root = matrix_root(variance)
    white = field[:: -(-rows // _MAX_ROWS)] @ np.linalg.pinv(root, rcond=1e-7, hermitian=True)
    unit = np.linalg.pinv(matrix_root(power), rcond=1e-7, hermitian=True)

    def loss(flat: Array) -> tuple[float, Array]:
        gain = flat.reshape(width, k) @ unit
        gamma = gain.T @ gain
        found = prior.posterior(np.dot(white, gain), gamma if prior.is_vector else gamma[0, 0])
        second = found.mean.T @ found.mean + found.variance.sum(axis=0).reshape(k, k)
        slope = (white.T @ found.mean - gain @ second) / len(white)
        return -float(found.log_partition.mean()), -(slope @ unit).ravel()

    excess = white.T @ white / len(white) - np.eye(width)
    guess = (matrix_root(excess) + 0.05 * np.eye(width)) @ np.eye(width, k)
    options = {"gtol": 1e-7, "ftol": 1e-12, "maxiter": 40}
    positive, negative = (
        minimize(loss, sign * guess.ravel(), jac=True, method="L-BFGS-B", options=options)
        for sign in (1, -1)
    )
    found = negative if negative.fun < positive.fun - 1 / len(white) else positive
    best = found.x
    # With a prior of mean zero, chance alone suggests a mean of n^(-1/4), and trusting so much of
    # a random start leads to a false fixed point.
    by_chance = prior.is_centred and -found.fun * len(white) < _EVIDENCE * width * k
    if by_chance or np.linalg.norm(best) < 1 / math.sqrt(rows):
        best = np.eye(width, k).ravel() / math.sqrt(rows)
    elif prior.is_centred and best @ guess.ravel() < 0 and loss(-best)[0] <= loss(best)[0] + 1e-12:
        best = -best
    return np.asarray(root @ best.reshape(width, k) @ unit)
