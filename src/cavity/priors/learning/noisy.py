"""A learnt prior together with the noise that it is seen through."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from cavity.numerics.arrays import beside, is_on_host, namespace
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.priors.learning import batched, kernels
from cavity.priors.mixture import Mixture

# Rows at a time: few enough for a core's cache, and enough to keep a GPU busy.
_HOST_CHUNK, _DEVICE_CHUNK = 2000, 32_768
_NO_LOGS = np.zeros((0, 0))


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


class Tilt(NamedTuple):
    """How side information changes each row's prior. Both arrays are on the host."""

    logs: Array
    """n × C additions to the log weights of the first C components."""
    shifts: Array | None = None
    """n × k additions to the means of all components."""

    def take(self, at: Array | slice) -> "Tilt":
        return Tilt(self.logs[at], None if self.shifts is None else self.shifts[at])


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
    def noises(self) -> Array:
        """Each component's noise covariance at precision 1."""
        axes = self.axes
        return np.asarray(axes @ axes.swapaxes(1, 2))

    @property
    def noise(self) -> Array:
        return np.tensordot(self.weights, self.noises, 1)

    @staticmethod
    def of(
        weights: Array, means: Array, covariances: Array, noises: Array, sizes: Array
    ) -> "NoisyMixture":
        whiteners = np.linalg.inv(np.linalg.cholesky(noises))
        return NoisyMixture(weights, means, whiteners, means, sizes).seen_as(covariances, whiteners)

    @staticmethod
    def seen_through(prior: Mixture, whitener: Array) -> "NoisyMixture":
        """A vector prior, under the noise that `whitener` makes white."""
        whiteners, sizes = np.tile(whitener, (len(prior.weights), 1, 1)), prior.weights.copy()
        law = NoisyMixture(prior.weights.copy(), prior.means.copy(), whiteners, sizes, sizes)
        return law.seen_as(prior.variances, whiteners)

    def mapped(self, matrix: Array) -> "NoisyMixture":
        """The law of m @ matrix, seen in y @ matrix. The columns must be independent."""
        covariances, noises = (matrix.T @ each @ matrix for each in (self.covariances, self.noises))
        return NoisyMixture.of(self.weights, self.means @ matrix, covariances, noises, self.sizes)

    def gaussian(self, inflation: float = 1.0) -> "NoisyMixture":
        """One component with the law's mean, noise and `inflation` times its covariance."""
        mean = self.weights @ self.means
        apart = self.means - mean
        spread = (apart.T * self.weights) @ apart + np.tensordot(self.weights, self.covariances, 1)
        one = np.ones(1)
        return NoisyMixture.of(one, mean[None], inflation * spread[None], self.noise[None], one)

    def assign(
        self, values: Array, precisions: Array, tilt: Tilt | None = None
    ) -> tuple[Array, Array]:
        """Shares (components × rows) and log densities, of rows given as columns."""
        parts, logs = (self.weights, self.means, self.frames, self.spreads), _NO_LOGS
        if tilt is not None:
            logs = np.array(tilt.logs.T, order="C")
            values = values if tilt.shifts is None else np.array(values - tilt.shifts.T, order="C")
        return kernels.assign(values, precisions, logs, *parts)

    def noises_of(self, rows: Array, precisions: Array) -> Array | None:
        """The noise covariance that each row's components lead to expect; None if it is white."""
        if np.allclose(self.noises, np.eye(rows.shape[1])):
            return None
        return np.tensordot(
            self.assign(np.array(rows.T, order="C"), precisions)[0].T, self.noises, 1
        )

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
        self,
        rows: Array,
        precisions: Array,
        tilt: Tilt | None,
        onto: Array,
        means: Array,
        variances: Array,
    ) -> Array:
        """Fill `means`, add to `variances`, and return the two sums of an `Estimate`."""
        parts = self.weights, self.means, self.frames, self.spreads, self.axes, onto
        size = _HOST_CHUNK if is_on_host(rows) else _DEVICE_CHUNK

        def chunk(start: int) -> tuple[Array, Array]:
            at = slice(start, start + size)
            logs = _NO_LOGS if tilt is None else np.array(tilt.logs[at].T, order="C")
            shifts = None if tilt is None or tilt.shifts is None else beside(rows, tilt.shifts[at])
            own = rows[at] if shifts is None else rows[at] - shifts
            if is_on_host(rows):
                given = np.array(own.T, order="C"), np.array(precisions[at]), logs
                mean, covariance, jacobian, variance = kernels.posterior(*given, *parts)
            else:
                given = own.T, precisions[at], logs
                mean, covariance, jacobian, variance = batched.posterior(*given, *parts)
            means[at] = mean.T if shifts is None else mean.T + shifts
            variances[at] += variance.T
            return covariance, jacobian

        starts = range(0, len(rows), size)
        # One chunk fills a GPU.
        sums = parallel_map(chunk, starts) if is_on_host(rows) else [*map(chunk, starts)]
        return np.asarray(np.sum(sums, axis=0))


def joined(priors: Sequence[NoisyMixture]) -> NoisyMixture:
    """One law for the columns of all these independent priors.

    All but the first become Gaussians, since a product of mixtures would be vast.
    """
    first, count = priors[0], len(priors[0].weights)
    if len(priors) == 1:
        return first
    parts = [first, *(each.gaussian().select(np.zeros(count, int)) for each in priors[1:])]
    return NoisyMixture.of(
        first.weights,
        np.hstack([part.means for part in parts]),
        block_diagonal([part.covariances for part in parts]),
        block_diagonal([part.noises for part in parts]),
        first.sizes,
    )


def mixed(parts: Sequence[NoisyMixture], shares: Array | Sequence[float]) -> NoisyMixture:
    """The law that is each of `parts` with the chance in `shares`."""
    parts = [replace(p, weights=p.weights * share) for p, share in zip(parts, shares, strict=True)]
    fields = ((p.weights, p.means, p.frames, p.spreads, p.sizes) for p in parts)
    return NoisyMixture(*map(np.concatenate, zip(*fields, strict=True)))


def block_diagonal(stacks: Sequence[Array]) -> Array:
    """For stacks of square matrices, the stack that has them along its diagonals."""
    size, stop = sum(stack.shape[-1] for stack in stacks), 0
    whole = np.zeros((len(stacks[0]), size, size))
    for stack in stacks:
        at = slice(stop, stop := stop + stack.shape[-1])
        whole[:, at, at] = stack
    return whole


def joint_posterior(
    priors: tuple[NoisyMixture, ...],
    rows: Array,
    precisions: Array,
    onto: Array | None = None,
    tilt: Tilt | None = None,
) -> Estimate:
    """The posterior of m under independent priors, each for the next few columns of `rows`.

    `tilt` is for the first prior. What has a line for each row stays where `rows` is.
    """
    xp, k, stop = namespace(rows), rows.shape[1], 0
    means, covariance, jacobian = xp.empty_like(rows), np.zeros((k, k)), np.zeros((k, k))
    shape = len(rows), 0 if onto is None else onto.shape[1]
    variances = xp.zeros(shape, dtype=rows.dtype, device=rows.device)
    for prior in priors:
        at = slice(stop, stop := stop + prior.means.shape[1])
        wanted = np.zeros((at.stop - at.start, 0)) if onto is None else onto[at]
        covariance[at, at], jacobian[at, at] = prior.write_posterior(
            rows[:, at],
            precisions,
            None if at.start else tilt,
            np.ascontiguousarray(wanted),
            means[:, at],
            variances,
        )
    return Estimate(means, covariance, jacobian, variances)
