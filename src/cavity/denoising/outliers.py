"""Samples that lie far from the rest, or that the components fail to explain."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cavity.files.saving import savable
from cavity.numerics.arrays import crossed, in_blocks
from cavity.numerics.factors import row_squares
from cavity.numerics.spans import scattered
from cavity.numerics.types import Array

# Gaussian scores are named with a chance of under e⁻¹³. On one component that is near the 6
# deviations that geneticists use. Real scores have groups and tails, so the bar is high.
_SURPRISE = 13
# The chance that a study of ordinary rows has one named for its noise.
_FALSE_ALARM = 0.01
_MAX_ROWS = 10_000


class RowNoise(NamedTuple):
    variances: Array
    """Of each row's residuals over a typical fitted row's, as measured; 0 for a row with none."""
    freedom: Array
    """The degrees of freedom of that measurement."""
    innovations: Array | None = None
    """The variances after the filter, where features are linked."""
    optimism: float = 0.0
    """By how much the logarithm would be larger for like rows that were not in the fit."""


@savable
@dataclass(frozen=True, eq=False)
class OutlierRule:
    """What is usual among the fitted rows."""

    whitener: Array
    """k × k. It gives the scores the identity for their covariance."""
    slopes: Array | None = None
    """Of the log noise variance on a constant, a row's log size and its scores: groups differ."""
    spread: float = 0.0
    """The variance about that regression, beyond what sampling explains."""
    limit: float = 0.0
    """In deviations from it."""
    optimism: float = 0.0

    @staticmethod
    def of_scores(scores: Array, deviations: Array) -> "OutlierRule":
        covariance = (crossed(scores, scores) + np.diag(row_squares(deviations.T))) / max(
            len(scores), 1
        )
        lengths = np.sqrt(np.diag(covariance)).clip(1e-150)
        values, vectors = np.linalg.eigh(covariance / np.outer(lengths, lengths))
        return OutlierRule(vectors / np.sqrt(values.clip(1e-6)) / lengths[:, None])

    @staticmethod
    def of(scores: Array, deviations: Array, noise: RowNoise, sizes: Array) -> "OutlierRule":
        """`sizes` are what else the noise may depend on, such as the rows' total counts."""
        seen = np.flatnonzero(noise.variances > 0)
        whitener = OutlierRule.of_scores(scores, deviations).whitener
        if (count := len(seen)) < 4 * (scores.shape[1] + 2):
            return OutlierRule(whitener)
        seen = seen[scattered(count, _MAX_ROWS)]
        whitened, logs = scores[seen] @ whitener, np.log(noise.variances[seen])
        predictors = _predictors(whitened, sizes[seen])
        # Rows that are far off, in their scores or in their noise, must not set what is usual.
        weights = near = 1 / np.maximum(row_squares(whitened) / (scores.shape[1] + 2), 1) ** 2
        for _ in range(4):
            weighted = predictors.T * weights
            slopes = np.linalg.lstsq(weighted @ predictors, weighted @ logs, rcond=1e-10)[0]
            misses = np.abs(excess := logs - predictors @ slopes)
            weights = near / np.maximum(misses / max(2 * np.median(misses), 1e-12), 1)
        # Real variances are skewed, so the upper tail is measured as well as the middle.
        deviation = max(np.median(misses) / 0.6745, np.quantile(excess, 0.9) / 1.2816)
        spread = max(deviation**2 - np.median(2 / noise.freedom[seen]), 0)
        limit = -NormalDist().inv_cdf(_FALSE_ALARM / count)
        return OutlierRule(whitener, slopes, float(spread), limit, noise.optimism)

    def find(
        self, scores: Array, deviations: Array, noise: RowNoise, sizes: Array, new: bool = False
    ) -> Array:
        """The positions of the outliers among these rows."""
        k = scores.shape[1]
        parts = in_blocks(lambda rows: row_squares(np.dot(scores[rows], self.whitener)), scores)
        # The bound of Laurent and Massart (2000) on a χ².
        named = np.concatenate(parts) > k + 2 * (k * _SURPRISE) ** 0.5 + 2 * _SURPRISE
        if self.slopes is not None:
            usual = _predictors(scores[:, :0], sizes) @ self.slopes[:2]
            usual += scores @ (slopes := self.whitener @ self.slopes[2:])
            # A row that could be of either of two groups could have the noise of either.
            doubt = np.einsum("ia,ia,a->i", deviations, deviations, slopes**2)
            excess = np.log(noise.variances.clip(1e-300)) - usual
            # The optimism is itself a rough figure, and varies from row to row.
            excess -= 2 * new * self.optimism
            named |= excess > self.limit * np.sqrt(self.spread + doubt + 2 / noise.freedom)
        return np.flatnonzero(named)


def _predictors(whitened: Array, sizes: Array) -> Array:
    return np.column_stack([np.ones(len(sizes)), np.log(sizes.clip(1e-9)), whitened])
