"""The posterior of a Gaussian mixture, given a field h = γΘ + √γ G."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array

# Entries of the components × rows work arrays: few enough to stay in the cache.
_BLOCK = 2**15
_BLOCKS_A_TASK = 16
# exp is many times slower where it underflows, and such terms are nothing beside the largest.
_MIN_EXPONENT = -300.0


class Posterior(NamedTuple):
    """The law ∝ prior(ϑ) exp(hϑ - γϑ²/2) of each entry, and the log of its normaliser Z(h; γ).

    With a vector prior, `mean` is n × k and `variance` is n × k × k.
    """

    mean: Array
    variance: Array
    log_partition: Array


def normalise(logs: Array) -> tuple[Array, Array]:
    """Turn log weights along the first axis into shares, in place, and give their log total."""
    peak = logs.max(axis=0)
    logs -= peak
    shares = np.exp(np.maximum(logs, _MIN_EXPONENT, out=logs), out=logs)
    total = shares.sum(axis=0)
    shares *= 1 / total
    return shares, np.log(total) + peak


def scalar_posterior(
    weights: Array, means: Array, variances: Array, h: Array, gamma: Array
) -> Posterior:
    """`h` is flat, and `gamma` is one number or is like `h`."""
    log_weights, a, s = np.log(weights)[:, None], means[:, None], variances[:, None]
    atoms = not variances.any()
    result = Posterior(*(np.empty(len(h)) for _ in range(3)))

    def fill(rows: slice) -> None:
        field, g = h[rows], gamma[rows] if gamma.ndim else gamma
        if atoms:
            centres, logs = a, a * field
            logs += log_weights - 0.5 * g * a * a
        else:
            shrink = 1 / (1 + g * s)
            centres = s * shrink * field
            centres += a * shrink
            logs = centres + a * shrink
            logs *= 0.5 * field
            logs += log_weights + 0.5 * (np.log(shrink) - g * a * a * shrink)
        shares, result.log_partition[rows] = normalise(logs)
        np.einsum("kn,kn->n", shares, centres, out=result.mean[rows])
        # Spread about the mean: a difference of moments would lose a small variance.
        spread = np.square(centres - result.mean[rows])
        if not atoms:
            spread += s * shrink
        np.einsum("kn,kn->n", shares, spread, out=result.variance[rows])

    _in_blocks(fill, len(h), len(weights))
    return result


def vector_posterior(
    weights: Array, means: Array, variances: Array, h: Array, gamma: Array
) -> Posterior:
    """`h` is n × k, and `gamma` is k × k or n × k × k. It may be singular."""
    n, k = h.shape
    result = Posterior(np.empty((n, k)), np.empty((n, k, k)), np.empty(n))

    def components(g: Array) -> tuple[Array, Array, Array]:
        """Covariance, mean at h = 0 and log weight at h = 0, for each component and each g."""
        stiffness = np.eye(k) + variances[:, None] @ g
        shrink = np.linalg.inv(stiffness)
        offset = (shrink @ means[:, None, :, None])[..., 0]
        penalty = np.linalg.slogdet(stiffness)[1] + np.einsum("ca,nab,cnb->cn", means, g, offset)
        return shrink @ variances[:, None], offset, np.log(weights)[:, None] - penalty / 2

    shared = components(gamma[None]) if gamma.ndim == 2 else None

    def fill(rows: slice) -> None:
        field = np.ascontiguousarray(h[rows].T)
        covariance, offset, constant = shared or components(gamma[rows])
        # Rows lie along the last axis, so that every loop over them is contiguous.
        offset = offset.transpose(0, 2, 1)
        if shared:
            centres = covariance[:, 0] @ field + offset
        else:
            centres = np.einsum("cnab,bn->can", covariance, field) + offset
        logs = 0.5 * np.einsum("can,an->cn", centres + offset, field) + constant
        shares, result.log_partition[rows] = normalise(logs)
        mean = np.einsum("cn,can->an", shares, centres)
        centres -= mean
        spread = np.einsum("can,cbn->abn", centres * shares[:, None], centres)
        if shared:
            spread += np.tensordot(covariance[:, 0], shares, (0, 0))
        else:
            spread += np.einsum("cnab,cn->abn", covariance, shares)
        result.mean[rows], result.variance[rows] = mean.T, spread.transpose(2, 0, 1)

    _in_blocks(fill, n, len(weights) * k)
    return result


def _in_blocks(fill: Callable[[slice], None], rows: int, width: int) -> None:
    size = max(_BLOCK // width, 256)
    span = size * _BLOCKS_A_TASK
    # NumPy's error settings are not inherited by other threads.
    settings = np.geterr()

    def task(first: int) -> None:
        with np.errstate(**settings):
            for start in range(first, min(first + span, rows), size):
                fill(slice(start, start + size))

    parallel_map(task, range(0, rows, span))
