"""Limits for vector priors, whose overlaps are matrices and lie on no single curve.

State evolution preserves the order of positive semidefinite matrices, so a faint start ends at the
least stable fixed point and the truth as a start ends at the greatest. Starts that know only some
directions look for those between.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.priors.channel import vector_channel
from cavity.priors.mixture import Mixture, matrix_root
from cavity.theory.limits import FixedPoint, Limits, best_of, limits_from
from cavity.theory.spiked.sides import check_dimension

OverlapMap = Callable[[Array], tuple[Array, Array]]
"""The next overlap, and its derivative by the present one, both flattened."""

_FAINT = 1e-6
_MARGINAL = 1 + 1e-7
_MAX_STEPS = 150


def checked_overlap(prior: Mixture, overlap: Any) -> Array:
    q = checks.finite_array("overlap", overlap)
    if prior.is_vector and q.shape != prior.power.shape:
        raise ValueError(f"overlap has shape {q.shape}, but {prior} needs {prior.power.shape}.")
    if (least := (np.linalg.eigvalsh(q) if prior.is_vector else q).min(initial=0)) < -1e-12:
        raise ValueError(f"overlap reaches {least:g}, but may not be negative.")
    if q.max(initial=0) > 1e120:
        raise ValueError(f"overlap reaches {q.max():g}, but no prior has one above 1e120.")
    return q


def wigner_limits(model: SpikedWigner, budget: int | None = None) -> Limits:
    prior, snr = model.prior, model.snr

    def step(q: Array) -> tuple[Array, Array]:
        channel = vector_channel(prior, snr * q, budget)
        return channel.overlap, snr * channel.slope

    points, informations = [], []
    for q, stable in _fixed_points(step, prior):
        channel = vector_channel(prior, snr * q, budget)
        psi, error = channel.log_partition - snr * np.sum(q * q) / 4, channel.mmse
        matrix_error = float(np.sum(error * (prior.power + q)))
        points.append(FixedPoint(q, stable, float(psi), float(error.trace()), matrix_error))
        informations.append(channel.information + snr * float(np.sum(error * error)) / 4)
    best = best_of(points)
    stuck = snr > 0 and _is_prior_mean(points[best].overlap, prior)
    return limits_from(points, best, informations[best], stuck)


def rectangular_limits(model: SpikedRectangular, budget: int | None = None) -> Limits:
    u, v, snr, alpha = model.prior_u, model.prior_v, model.snr, model.alpha

    def step(q_u: Array) -> tuple[Array, Array]:
        right = vector_channel(v, snr * q_u, budget)
        left = vector_channel(u, alpha * snr * right.overlap, budget)
        return left.overlap, alpha * snr**2 * left.slope @ right.slope

    points, informations = [], []
    for q_u, stable in _fixed_points(step, u):
        right = vector_channel(v, snr * q_u, budget)
        left, q_v = vector_channel(u, alpha * snr * right.overlap, budget), right.overlap
        psi = left.log_partition + alpha * (right.log_partition - snr * np.sum(q_u * q_v) / 2)
        errors = float(left.mmse.trace()), float(right.mmse.trace())
        matrix_error = float(np.sum(left.mmse * v.power + q_u * right.mmse))
        points.append(FixedPoint((q_u, q_v), stable, float(psi), errors, matrix_error))
        cross = snr * float(np.sum(left.mmse * right.mmse)) / 2
        informations.append(left.information + alpha * (right.information + cross))
    best = best_of(points)
    stuck = snr > 0 and _is_prior_mean(points[best].overlap[0], u)
    return limits_from(points, best, informations[best], stuck)


def _is_prior_mean(q: Array, prior: Mixture) -> bool:
    return bool(prior.variance.any()) and np.array_equal(q, np.outer(prior.mean, prior.mean))


def _fixed_points(step: OverlapMap, prior: Mixture) -> list[tuple[Array, bool]]:
    """The stable fixed points that are found, by trace, after the prior mean if that is one."""
    check_dimension(prior.dimension)
    known, size = np.outer(prior.mean, prior.mean), np.trace(prior.variance)
    moved, jacobian = step(known)
    is_fixed = np.abs(moved - known).max() <= 1e-12 * np.trace(prior.power)
    found = [(known, _radius(jacobian) <= _MARGINAL)] if is_fixed else []
    if size == 0:
        return [(known, True)]

    # Above three dimensions the cubature has three or four digits, and its derivative no more.
    tolerance = size * (1e-10 if prior.dimension <= 3 else 1e-6)

    faint = _FAINT * prior.variance
    partial = (known + part + faint for part in _parts(prior.variance))
    starts = itertools.chain([moved + faint, prior.power], partial)
    found = with_stable_points(found, step, starts, known, prior.variance, tolerance, 1e-3 * size)
    return sorted(found, key=lambda point: np.trace(point[0]))


def _parts(covariance: Array) -> Iterator[Array]:
    """What is explained by knowing one coordinate, all but one, or the leading directions."""
    k, vectors = len(covariance), np.linalg.eigh(covariance)[1]
    sets = [np.eye(k)[:, [i]] for i in range(k)]
    sets += [np.delete(np.eye(k), i, axis=1) for i in range(k) if k > 2]
    for seen in sets + [vectors[:, i:] for i in range(1, k)]:
        cross = covariance @ seen
        yield cross @ np.linalg.pinv(seen.T @ cross, hermitian=True) @ cross.T


def with_stable_points(
    at_mean: list[tuple[Array, bool]],
    step: OverlapMap,
    starts: Iterator[Array],
    floor: Array,
    covariance: Array,
    tolerance: float,
    separation: float,
) -> list[tuple[Array, bool]]:
    """`at_mean`, the prior mean if it is a fixed point, and the stable points that `starts` reach.

    The first start is a faint one, the second is the truth, and the rest know a part of it.
    Points within `separation` of each other count as one.
    """
    found = list(at_mean)

    def add(start: Array) -> bool:
        for q in _descent(step, start, floor, covariance, tolerance):
            if any(stable and np.abs(q - other).max() <= separation for other, stable in found):
                return False
        found.append((q, True))
        return True

    faint, truth = next(starts), next(starts)
    if not any(stable for _, stable in found):
        add(faint)
    # Where the least and the greatest fixed points are one, there is no other.
    if add(truth):
        for start in starts:
            add(start)
    return found


def _descent(
    step: OverlapMap, q: Array, floor: Array, covariance: Array, tolerance: float
) -> Iterator[Array]:
    """Follow dq/dt = step(q) - q by implicit steps, which become Newton's near a stable point.

    q is a covariance matrix, or a vector that stands for a diagonal one.
    """
    for _ in range(_MAX_STEPS):
        yield q
        moved, jacobian = step(q)
        radius, residual = _radius(jacobian), moved - q
        # An unstable direction may grow by half in a step, and is never jumped back along.
        shift = 3 * max(radius - 1, 0) + 1e-10
        change = np.linalg.solve((1 + shift) * np.eye(q.size) - jacobian, residual.ravel())
        length, plain = np.linalg.norm(change), np.linalg.norm(residual)
        if min(length, 1e3 * plain) <= tolerance:
            if radius <= _MARGINAL:
                break
            q = q + _FAINT * covariance
            continue
        # Long steps could pass over a fixed point.
        room = max(plain, (0.25 if _total(residual) > 0 else 0.5) * np.linalg.norm(q - floor))
        change = change.reshape(q.shape) * min(1, room / length)
        q = floor + _positive_part(q - floor + (change + change.T) / 2)


def _total(q: Array) -> float:
    return float(q.sum() if q.ndim == 1 else q.trace())


def _positive_part(q: Array) -> Array:
    return q.clip(0) if q.ndim == 1 else np.linalg.matrix_power(matrix_root(q), 2)


def _radius(jacobian: Array) -> float:
    return float(np.abs(np.linalg.eigvals(jacobian)).max())
