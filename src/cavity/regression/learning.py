"""Learning the prior and the noise from what the data say of each coefficient and each sample.

`priors.learn` fits free means, so it has no atom at exactly zero. Inclusion probabilities need one,
so the prior here is a spike at zero and one or two slabs. It is an ordinary `Mixture`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.algorithms.glm.beliefs import Normal, PriorEvidence
from cavity.channels.glm.closed_forms import Linear
from cavity.channels.glm.protocol import OutputChannel
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture
from cavity.priors.posterior import normalise

MIN_NOISE = 1e-12
"""As a share of the response's variance."""
_MAX_MOVE = 1.0
_PSEUDO_COUNT = 0.5
# In nats. Each shape must gain more than its further parameters would by chance.
_CLEAR_GAIN = 3.0


def centred_mixture(weights: Array, variances: Array) -> Mixture:
    return Mixture(weights / weights.sum(), np.zeros(len(weights)), variances)


class ComponentTerms(NamedTuple):
    """For each component N(mean, variance) and each coefficient: log Z and two of its slopes."""

    logs: Array
    by_log_variance: Array
    by_mean: Array


def component_terms(means: Array, variances: Array, evidence: PriorEvidence) -> ComponentTerms:
    """`Mixture.posterior` sums over the components, but Fisher scoring needs them apart."""
    field, precision = (part.ravel() for part in evidence)
    if precision.size not in (1, field.size):
        precision = np.broadcast_to(evidence.precision, evidence.field.shape).ravel()
    a, s = means[:, None], variances[:, None]
    shrink = 1 / (1 + s * precision)
    gradient = shrink * (field - a * precision)
    logs = (shrink * ((s * field + 2 * a) * field - precision * a * a) + np.log(shrink)) / 2
    return ComponentTerms(logs, (s * gradient**2 + shrink - 1) / 2, gradient)


def log_likelihood(prior: Mixture, evidence: PriorEvidence) -> float:
    return float(prior.posterior(*evidence).log_partition.sum())


@dataclass(frozen=True)
class SpikeSlabLearner:
    """Raises the marginal likelihood of a mixture. A mean or a variance of zero stays zero.

    Deviations are a priori exponential with mean `scale`. That settles them where the likelihood
    only rises, as it does for separable classes.
    """

    scale: float = math.inf

    def __call__(self, prior: Mixture, evidence: PriorEvidence, moves: int = 1) -> Mixture:
        """The prior after some steps of Fisher scoring, in the logarithms of its parameters."""
        parts = np.array([prior.weights, prior.variances, prior.means])
        value, gradient, information = self._terms(parts, evidence)
        if not np.isfinite(information).all():
            return prior
        # A slab far narrower than the evidence can resolve is no slab, and could never widen again.
        least = 1e-4 / float(evidence.precision.max()) / math.sqrt(evidence.field.size)
        for _ in range(moves):
            move = np.linalg.solve(information, gradient).reshape(3, -1)
            move /= max(np.abs(move).max() / _MAX_MOVE, 1)
            for length in (1.0, 0.3, 0.1):
                tried = parts * np.exp(length * move)
                tried[0] /= tried[0].sum()
                tried[1] = np.maximum(tried[1], least) * (parts[1] > 0)
                terms = self._terms(tried, evidence)
                if terms[0] >= value:
                    break
            else:
                break
            parts, gain, (value, gradient, information) = tried, terms[0] - value, terms
            if gain < 1e-2:
                break
        return Mixture(parts[0], parts[2], parts[1])

    def better_shape(self, prior: Mixture, evidence: PriorEvidence) -> Mixture | None:
        """A prior of another shape that is clearly more likely than this atom and one slab."""
        (zero, share), slab = prior.weights, prior.variances[1]
        size, count = math.sqrt(slab), evidence.field.size
        # The largest effect alone, in case the slab has spread over everything.
        strongest = np.argmax(evidence.field**2 / evidence.precision)
        largest = (evidence.field / evidence.precision).ravel()[strongest]
        rare = centred_mixture(np.array([count, 3.0]), np.array([0, largest**2 / 2 + slab]))
        scales = centred_mixture(
            np.array([zero, 1.5 * share, share / 5]), slab * np.array([0, 0.15, 3])
        )
        signs = Mixture(
            [1 - share / 1.5, share / 3, share / 3], [0, size, -size], [0, slab / 3, slab / 3]
        )
        fitted = [self(each, evidence, 10) for each in (prior, rare, scales, signs)]
        values = [log_likelihood(each, evidence) for each in fitted]
        best = int(np.argmax(values - _CLEAR_GAIN * np.array([0, 0.5, 1, 1.5])))
        return fitted[best] if best else None

    def _terms(self, parts: Array, evidence: PriorEvidence) -> tuple[float, Array, Array]:
        """The objective, its slope in the logarithms of `parts`, and their information."""
        weights, variances, means = parts
        logs, by_log_variance, by_mean = component_terms(means, variances, evidence)
        shares, totals = normalise(logs + np.log(weights)[:, None])
        scores = np.vstack([shares - weights[:, None], shares * by_log_variance, shares * by_mean])
        scores[-len(means) :] *= means[:, None]
        cost, offset = np.sqrt(variances) / self.scale, np.abs(means) / self.scale
        value = totals.sum() + _PSEUDO_COUNT * np.log(weights).sum() - cost.sum() - offset.sum()
        penalty = np.concatenate([_PSEUDO_COUNT * (1 - len(weights) * weights), -cost / 2, -offset])
        information = scores @ scores.T + np.diag(
            0.5 + np.concatenate([0 * cost, cost / 4, offset])
        )
        return float(value), scores.sum(axis=1) + penalty, information


@dataclass(frozen=True)
class NoiseLearner:
    """Moves the noise until held-out errors are as large as the model expects them to be.

    `rest` is the sum of squares in the `residual_df` directions outside the span of the design.
    """

    rest: float = 0.0
    residual_df: int = 0
    moves: int = 1

    def __call__(self, channel: OutputChannel, y: Array, held_out: Normal) -> OutputChannel:
        if not isinstance(channel, Linear):
            return channel
        noise, squares = channel.noise, (y - held_out.mean) ** 2
        for _ in range(self.moves):
            shares = noise / (held_out.variance + noise) + np.zeros_like(squares)
            noise = (np.sum(squares * shares**2) + self.rest) / (shares.sum() + self.residual_df)
            noise = max(float(noise), MIN_NOISE)
        return Linear(noise) if math.isfinite(noise) else channel
