"""A learnt prior together with the noise that it is seen through."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cavity.numerics.arrays import is_on_host, namespace
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.priors.learning import batched, kernels
from cavity.priors.mixture import Mixture

# Rows at a time: few enough for a core's cache, and enough to keep a GPU busy.
_HOST_CHUNK, _DEVICE_CHUNK = 1024, 32_768


class NoisyRows(NamedTuple):
    """Noisy rows to learn from. The rows lie along the last axis of every array."""

    values: Array
    precisions: Array
    counts: Array
    """How many rows each stands for."""
    noises: Array
    """Each row's own estimate of its noise covariance, flattened; no columns for the identity."""

    def take(self, which: Array) -> "NoisyRows":
        return NoisyRows(*(array.take(which, axis=-1) if array.size else array for array in self))


class Estimate(NamedTuple):
    """Posterior means, with sums over rows of the covariances and of ∂mean[b]/∂row[a]."""

    means: Array
    covariance: Array
    jacobian: Array
    variances: Array
    """Of each row's `m @ onto`."""


@dataclass(frozen=True)
class NoisyMixture:
    """The law of y = m + noise / √precision, where each component has its own noise covariance.

    In component c, `frames[c] @ (y - means[c])` has white noise, and signal variances `spreads[c]`.
    """

    weights: Array
    means: Array
    frames: Array
    spreads: Array
    sizes: Array = field(repr=False)
    """The number of rows that each component was learnt from."""

    @property
    def axes(self) -> Array:
        return np.linalg.inv(self.frames)

    @property
    def covariances(self) -> Array:
        axes = self.axes
        return np.asarray((axes * self.spreads[:, None, :]) @ axes.swapaxes(1, 2))

    @property
    def prior(self) -> Mixture:
        return Mixture(self.weights, self.means, self.covariances)

    @property
    def noise(self) -> Array:
        """Its covariance at precision 1, averaged over the components."""
        axes = self.axes
        return np.tensordot(self.weights, axes @ axes.swapaxes(1, 2), 1)

    def assign(self, values: Array, precisions: Array) -> tuple[Array, Array]:
        """Shares (components × rows) and log densities, of rows given as columns."""
        parts = self.weights, self.means, self.frames, self.spreads
        shares, totals, nearest = kernels.assign(values, precisions, *parts)
        return shares, np.log(totals) - nearest / 2

    def select(self, which: Array) -> "NoisyMixture":
        parts = (self.weights, self.means, self.frames, self.spreads, self.sizes)
        return NoisyMixture(*(part[which] for part in parts))

    def scaled(self, factors: Array) -> "NoisyMixture":
        """The law with coordinate a of m multiplied by `factors[a]`, under the same noise."""
        covariances = self.covariances * np.outer(factors, factors)
        return replace(self, means=self.means * factors).seen_as(covariances, self.frames)

    def seen_as(self, covariances: Array, whiteners: Array) -> "NoisyMixture":
        """The law with these covariances of m, under the noise that `whiteners` make white."""
        spreads, vectors = np.linalg.eigh(whiteners @ covariances @ whiteners.swapaxes(1, 2))
        return replace(self, frames=vectors.swapaxes(1, 2) @ whiteners, spreads=spreads.clip(0))

    def write_posterior(
        self, rows: Array, precisions: Array, onto: Array, means: Array, variances: Array
    ) -> Array:
        """Fill `means`, add to `variances`, and return the two sums of an `Estimate`."""
        parts = self.weights, self.means, self.frames, self.spreads, self.axes, onto
        size = _HOST_CHUNK if is_on_host(rows) else _DEVICE_CHUNK

        def chunk(start: int) -> tuple[Array, Array]:
            at = slice(start, start + size)
            if is_on_host(rows):
                given = np.array(rows[at].T, order="C"), np.array(precisions[at])
                mean, covariance, jacobian, variance = kernels.posterior(*given, *parts)
            else:
                given = rows[at].T, precisions[at]
                mean, covariance, jacobian, variance = batched.posterior(*given, *parts)
            means[at] = mean.T
            variances[at] += variance.T
            return covariance, jacobian

        starts = range(0, len(rows), size)
        # One chunk fills a GPU.
        sums = parallel_map(chunk, starts) if is_on_host(rows) else [*map(chunk, starts)]
        return np.asarray(np.sum(sums, axis=0))


def joint_posterior(
    priors: tuple[NoisyMixture, ...], rows: Array, precisions: Array, onto: Array | None = None
) -> Estimate:
    """The posterior of m under independent priors, each for the next few columns of `rows`.

    What has a line for each row stays where `rows` is.
    """
    xp, k, stop = namespace(rows), rows.shape[1], 0
    means, covariance, jacobian = xp.empty_like(rows), np.zeros((k, k)), np.zeros((k, k))
    shape = len(rows), 0 if onto is None else onto.shape[1]
    variances = xp.zeros(shape, dtype=rows.dtype, device=rows.device)
    for prior in priors:
        at = slice(stop, stop := stop + prior.means.shape[1])
        wanted = np.zeros((at.stop - at.start, 0)) if onto is None else onto[at]
        covariance[at, at], jacobian[at, at] = prior.write_posterior(
            rows[:, at], precisions, np.ascontiguousarray(wanted), means[:, at], variances
        )
    return Estimate(means, covariance, jacobian, variances)
