"""Nodes whose edges are all heavy, or all point inwards: the analogue of a high degree."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from cavity.graphs.networks import Network
from cavity.numerics.spans import scattered
from cavity.numerics.types import Array

_STANDARD_ERRORS = 4.0
_SAMPLE, _STEPS, _MAX_LEVELS = 20_000, 40, 3
_MIN_EVIDENCE, _MAX_SPREAD, _RESOLVED = 10.0, 0.1, 2.5


@dataclass(frozen=True)
class NodeEffects:
    """A slot's score is its node's effect plus noise. The effects have mean 0."""

    means: Array
    """Each node's mean score."""
    noise: Array
    """The variance of that mean."""
    variance: float
    """That of the effects."""

    @classmethod
    def of(cls, network: Network, scores: Array) -> "NodeEffects | None":
        """None unless two scores of one node are more alike than chance would make them."""
        degrees = np.maximum(network.degrees, 1)
        sums = np.bincount(network.owners, scores, network.size)
        couples, total = float(degrees @ (degrees - 1)), float(np.mean(scores**2))
        variance = float(sums @ sums - scores @ scores) / max(couples, 1)
        if variance <= _STANDARD_ERRORS * total * np.sqrt(2 / max(couples, 1)):
            return None
        return cls(sums / degrees, max(total - variance, 0.05 * total) / degrees, variance)

    @property
    def estimates(self) -> Array:
        return np.asarray(self.means * self.variance / (self.variance + self.noise))

    def levels(self) -> int:
        """How many distinct values the effects take, or 1 if they vary by degrees."""
        nodes = scattered(len(self.means), _SAMPLE)
        means, noise = self.means[nodes], self.noise[nodes]
        smooth = _mixture(means, noise, 1, self.variance)[0]
        for count in range(2, _MAX_LEVELS + 1):
            # In much noise, three values can mimic any law.
            if count > 2 and self.variance < _RESOLVED * np.median(noise):
                break
            likelihood, spread = _mixture(means, noise, count, self.variance)
            if likelihood > smooth + _MIN_EVIDENCE and spread < _MAX_SPREAD * self.variance:
                return count
        return 1


def _mixture(means: Array, noise: Array, count: int, variance: float) -> tuple[float, float]:
    """The log likelihood of effects from `count` Gaussians of one variance, and that variance."""
    centres = np.quantile(means, (np.arange(count) + 0.5) / count)[:, None]
    shares, spread = np.full((count, 1), 1 / count), variance / count**2
    for _ in range(_STEPS):
        squares, precisions = (means - centres) ** 2, 1 / (noise + spread)
        logs = np.log(shares) + (np.log(precisions) - squares * precisions) / 2
        chances = np.exp(logs - (totals := logsumexp(logs, axis=0))) + 1e-12
        shares = chances.mean(axis=1, keepdims=True)
        centres = (chances @ (precisions * means) / (chances @ precisions))[:, None]
        excess = (chances * squares).sum(axis=0) - noise
        spread = max(float(precisions**2 @ excess / (precisions @ precisions)), 0.0)
    return float(totals.sum()), spread
