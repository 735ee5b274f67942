"""State evolution with the learnt priors: the error of a study of another size."""

from dataclasses import dataclass

import numpy as np

from cavity.algorithms.loop import Schedule, iterate
from cavity.files.saving import savable
from cavity.numerics.types import Array
from cavity.priors.learning.noisy import NoisyMixture, joint_posterior

_PARTICLES, _QUANTILES = 4000, 25
_SCHEDULE = Schedule(60, 2e-3)

_State = tuple[Array, Array, Array]
"""The factors on the rows' precision, and the `moments` that they give."""


@savable
@dataclass(frozen=True)
class Population:
    """The law of one side's rows: priors for groups of coordinates, and quantiles of precision."""

    priors: tuple[NoisyMixture, ...]
    precisions: Array

    @staticmethod
    def of(priors: tuple[NoisyMixture, ...], precisions: Array) -> "Population":
        places = (np.arange(_QUANTILES) + 0.5) * len(precisions) / _QUANTILES
        return Population(priors, np.sort(precisions)[places.astype(int)])

    def moments(self, gains: Array) -> tuple[Array, Array]:
        """E[precision ηηᵀ] and the mean posterior covariance, with `gains` times the precision.

        Every call uses the same particles, so that ratios between calls are smooth.
        """
        rng = np.random.default_rng(0)
        precisions = rng.choice(self.precisions, _PARTICLES)
        parts, sharper, start = [], [], 0
        for prior in self.priors:
            k = prior.means.shape[1]
            roots = np.sqrt(gains[start : start + k])
            seen = prior.seen_as(prior.covariances, prior.frames * roots)
            places = rng.permutation(_PARTICLES) + 0.5
            which = np.searchsorted(np.cumsum(prior.weights)[:-1], places / _PARTICLES)
            signal, noise = rng.standard_normal((2, _PARTICLES, k))
            signal *= np.sqrt(prior.spreads[which])
            noise /= np.sqrt(precisions)[:, None]
            axes = prior.axes[which]
            drawn = (
                np.einsum("iab,ib->ia", axes, signal) + np.einsum("iab,ib->ia", axes, noise) / roots
            )
            parts.append(prior.means[which] + drawn)
            sharper.append(seen)
            start += k
        estimate = joint_posterior(tuple(sharper), np.hstack(parts), precisions)
        second = (estimate.means.T * precisions) @ estimate.means
        return second / _PARTICLES, estimate.covariance / _PARTICLES


@savable
@dataclass(frozen=True)
class Forecaster:
    """The signal is m_u @ core @ m_vᵀ. A symmetric one has no `columns`."""

    rows: Population
    columns: Population | None
    core: Array

    def odds_ratios(self, onto: Array, more_samples: float, more_features: float) -> Array:
        """For each column of m_u @ onto, error / (1 - error) at that size over its value now."""
        ones = np.ones(len(self.core))
        now, now_covariance = self.rows.moments(ones)
        columns = self.columns or self.rows
        column_now = columns.moments(ones)[0]

        def ratio(new: Array, old: Array, core: Array) -> Array:
            return np.asarray(
                np.diag(core @ new @ core.T) / np.diag(core @ old @ core.T).clip(1e-300)
            )

        def step(state: _State, _: float) -> tuple[_State, None]:
            second = state[1]
            if self.columns is not None:
                column_gains = more_samples * ratio(second, now, self.core.T)
                second = columns.moments(column_gains.clip(1e-12))[0]
            gains = (more_features * ratio(second, column_now, self.core)).clip(1e-12)
            return (gains, *self.rows.moments(gains)), None

        start = ones, now, now_covariance
        _, second, covariance = iterate(step, start, lambda s: list(s[0][:, None]), _SCHEDULE).state
        kept = ratio(second, now, onto.T)
        return np.asarray(ratio(covariance, now_covariance, onto.T) / kept.clip(1e-300))
