"""A prior that depends on a guide, a few numbers that are known of each row.

The guide g shifts the row's prior and reweighs its components, as in a mixture of experts:

    P(c | g) ∝ exp(g @ logits[:, c]),        m | c, g ~ N(means[c] + g @ slopes, covariances[c])
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.learning import learner, maximisation
from cavity.priors.learning.noisy import NoisyMixture, NoisyRows, Tilt, joint_posterior
from cavity.priors.posterior import normalise

# The prior variance of a logit, for a guide of unit variance.
_LOGIT_VARIANCE = 25.0
_LOGIT_STEPS = 8
_MIN_ROWS = 1.5


@dataclass(frozen=True)
class Conditional:
    """The first row of `logits` is for a constant, and the others for the guide's columns."""

    mixture: NoisyMixture
    slopes: Array
    logits: Array

    def tilt(self, guide: Array, unguided: float = 0.0) -> Tilt:
        """The share `unguided` of the rows is taken to have the components' overall chances."""
        ratios = (
            np.exp(_log_chances(self.logits, guide).T)
            / self.mixture.weights[: self.logits.shape[1]]
        )
        return Tilt(np.log((1 - unguided) * ratios + unguided + 1e-100), guide @ self.slopes)


class Trial(NamedTuple):
    conditional: Conditional
    shares: Array
    score: float
    """The log-likelihood, less a price for each parameter."""


def learn(
    rows: NoisyRows, guide: Array, marginal: NoisyMixture, sweeps: int, thorough: bool = False
) -> Trial:
    """By EM from the components of the prior without a guide.

    A `thorough` search also starts from those that show only once the guide is added to the rows.
    """
    starts = [marginal.assign(rows.values, rows.precisions)[0]]
    if thorough:
        sharper = _sharpened(rows, guide)
        starts.append(learner.fit(sharper).assign(sharper.values, sharper.precisions)[0])
        starts += [np.ones((1, len(guide)))] * (len(starts[0]) > 1)
    return max((_polished(rows, guide, shares, sweeps) for shares in starts), key=lambda t: t.score)


def _polished(rows: NoisyRows, guide: Array, shares: Array, sweeps: int) -> Trial:
    logits, typical = np.zeros((guide.shape[1] + 1, len(shares))), np.ones(len(shares))
    slopes = np.zeros((guide.shape[1], len(rows.values)))
    for sweep in range(sweeps):
        kept = shares @ rows.counts >= min(_MIN_ROWS, (shares @ rows.counts).max())
        shares, logits, typical = shares[kept], logits[:, kept], typical[kept]
        if sweep or len(shares) == 1:
            slopes = _slopes(rows, guide, shares, typical)
        rest = rows._replace(values=rows.values - (guide @ slopes).T)
        mixture = NoisyMixture(*maximisation.estimate(*rest, shares, typical))
        typical = mixture.spreads.mean(axis=1)
        if not sweep:
            logits[0] = np.log(mixture.weights)
        marginal, densities = mixture.assign(rest.values, rest.precisions)
        likelihoods = np.log(marginal / mixture.weights[:, None] + 1e-200)
        logits = _logits(likelihoods, guide, rows.counts, logits)
        shares, totals = normalise(likelihoods + _log_chances(logits, guide))
    size = maximisation.parameters(mixture.spreads) + guide.shape[1] * len(shares)
    score = rows.counts @ (densities + totals) - 1.5 * size
    return Trial(Conditional(mixture, slopes, logits), shares, float(score))


def _slopes(rows: NoisyRows, guide: Array, shares: Array, typical: Array) -> Array:
    """The regression of the rows on the guide, within the components."""
    weights = shares * (rows.counts * rows.precisions) / (1 + np.outer(typical, rows.precisions))
    both = np.hstack([guide, rows.values.T])
    sums, weighted = weights @ both, guide.T * weights.sum(axis=0)
    between = (sums[:, : guide.shape[1]].T / weights.sum(axis=1).clip(1e-100)) @ sums
    gram, cross = np.split(weighted @ both - between, [guide.shape[1]], axis=1)
    return np.linalg.solve(gram + np.eye(len(gram)), cross)


def _log_chances(logits: Array, guide: Array) -> Array:
    logs = logits[0, :, None] + logits[1:].T @ guide.T
    return np.asarray(logs - normalise(logs.copy())[1])


def _logits(likelihoods: Array, guide: Array, counts: Array, start: Array) -> Array:
    """Those that make the rows likeliest. EM would crawl where a row says little by itself."""
    from scipy.optimize import minimize

    if len(likelihoods) == 1:
        return start
    design = np.insert(guide, 0, 1, axis=1)
    scaled = np.exp(likelihoods - likelihoods.max(axis=0))

    def loss(flat: Array) -> tuple[float, Array]:
        logits = flat.reshape(start.shape)
        chances = normalise(logits.T @ design.T)[0]
        joint = chances * scaled
        totals = joint.sum(axis=0) + 1e-100
        value = np.sum(logits**2) / (2 * _LOGIT_VARIANCE) - counts @ np.log(totals)
        slope = logits / _LOGIT_VARIANCE - (((joint / totals - chances) * counts) @ design).T
        return value, slope.ravel()

    found = minimize(
        loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _LOGIT_STEPS}
    )
    return np.asarray(found.x.reshape(start.shape))


def _sharpened(rows: NoisyRows, guide: Array) -> NoisyRows:
    """The linear estimate from a row and its guide, with its own error as the noise."""
    one, values = np.ones((1, len(guide))), rows.values.T
    predicted = (guide - guide.mean(axis=0)) @ _slopes(rows, guide, one, np.ones(1))
    rest = values - predicted
    gaussian = NoisyMixture(
        *maximisation.estimate(*rows._replace(values=rest.T.copy()), one, np.ones(1))
    )
    gaussian = learner.widened(gaussian, 1.0)
    found = joint_posterior((gaussian,), rest, rows.precisions)
    whitener = np.linalg.inv(np.linalg.cholesky(found.covariance / len(rest)))
    return learner.gather((predicted + found.means) @ whitener.T, np.ones(len(rest)), rows.counts)
