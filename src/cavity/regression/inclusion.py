"""The probability that each coefficient is not zero, and where to withhold it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from cavity.algorithms.glm.beliefs import Belief, PriorEvidence
from cavity.algorithms.glm.vamp import VampState
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator
from cavity.priors.mixture import Mixture
from cavity.priors.posterior import normalise
from cavity.regression.candidates import Candidates
from cavity.regression.confounding import confounded, likely_effects, unit_columns
from cavity.regression.learning import (
    SpikeSlabLearner,
    centred_mixture,
    component_terms,
    log_likelihood,
)

# In nats, over a Gaussian prior. Beyond it the share of zeros is known well enough to plug in.
_DECISIVE_GAIN = 12.0
# The correlation of two columns up to which their inclusion probabilities stay calibrated.
_TRUSTED, _TRUSTED_IF_SAMPLED = 0.6, 0.95
_MAX_IMBALANCE = 0.5


@dataclass(frozen=True)
class Inclusion:
    probabilities: Array
    """NaN where they are withheld."""
    density: float = 0.0
    """Their mean, before any is withheld."""
    notes: tuple[str, ...] = ()


def inclusion_of(
    found: Candidates, design: Operator, coef: Array, is_outdone: bool, rng: np.random.Generator
) -> Inclusion:
    """`coef` is the stacked fit. `is_outdone` says that it predicts far better than the sparse."""
    belief, sampled = found.sparse.belief, found.sparse.inclusion
    if belief is None:
        return Inclusion(np.zeros_like(coef))
    if _is_decisive(belief):
        probabilities = plug_in_inclusion(belief) if sampled is None else sampled
    else:
        probabilities = _model_averaged(belief.evidence, belief.prior.power, sampled).reshape(
            coef.shape
        )
    density = float(probabilities.mean())
    if is_outdone or (isinstance(belief, VampState) and not belief.imbalance() < _MAX_IMBALANCE):
        note = (
            "Inclusion probabilities are withheld, because message passing found no good sparse "
            "fit. Predictions rest on held-out errors, and are not affected."
        )
        return Inclusion(np.full_like(probabilities, np.nan), density, (note,))
    limit = _TRUSTED if sampled is None else _TRUSTED_IF_SAMPLED
    units = unit_columns(design if found.columns is None else found.columns, rng)
    correlated = confounded(likely_effects(probabilities, coef, belief.evidence), units, limit)
    if not correlated.any():
        return Inclusion(probabilities, density)
    note = (
        f"Inclusion probabilities are withheld for {correlated.sum():,} features that are "
        f"correlated beyond {limit} with another, where one of the two may have an effect. "
        "Predictions are not affected."
    )
    return Inclusion(np.where(correlated[:, None], np.nan, probabilities), density, (note,))


def _is_decisive(belief: Belief) -> bool:
    evidence, power = belief.evidence, np.array([belief.prior.power])
    gaussian = SpikeSlabLearner()(centred_mixture(np.ones(1), power), evidence, 5)
    gain = belief.posterior.log_partition.sum() - log_likelihood(gaussian, evidence)
    return bool(gain >= _DECISIVE_GAIN)


def plug_in_inclusion(belief: Belief) -> Array:
    """Under the learnt prior: the posterior odds are the prior odds times the Bayes factor."""
    evidence, prior = belief.evidence, belief.prior
    # Beside a wide slab, one that is narrower than the noise cannot be told from the atom.
    sizes = prior.variances + prior.means**2
    slabs = (sizes * np.median(evidence.precision) > 1) | (sizes > sizes.max() / 4)

    def log_marginal(chosen: Array) -> Array:
        if not (weight := prior.weights @ chosen):
            return np.full(evidence.field.shape, -np.inf)
        part = Mixture(prior.weights * chosen / weight, prior.means, prior.variances)
        return np.asarray(np.log(weight) + part.posterior(*evidence).log_partition)

    return np.asarray(expit(log_marginal(slabs) - log_marginal(~slabs)))


def _model_averaged(evidence: PriorEvidence, variance: float, sampled: Array | None) -> Array:
    """Bayesian model averaging over priors, since many fit about as well.

    A priori, "no effect at all" has odds of 8 to 1. Otherwise either no coefficient is zero,
    or the share of effects is uniform in its log. So is the variance that they explain. Given that
    some are zero, the `sampled` probabilities stand in for those from the evidence alone.
    """
    count = evidence.field.size
    densities = np.geomspace(0.7 / count, 1, 14)
    weights = np.append(np.full(13, 0.25 / 13), 0.25)
    ends = np.log([0.02 / len(evidence.field), max(2 / len(evidence.field), 4 * variance)])
    near = np.log(variance) + np.linspace(-8, 8, 13) / np.sqrt(count)
    grid = np.unique(np.clip(np.append(np.linspace(ends[0], ends[1], 12), near), *ends))
    widths = np.gradient(grid) / np.gradient(grid).sum()
    logs, means = [np.log(4.0)], [np.zeros(count)]
    for density, weight in zip(densities, weights, strict=True):
        slab = component_terms(0 * grid, np.exp(grid) / density, evidence).logs + np.log(density)
        both = np.logaddexp(slab, np.log1p(-density)) if density < 1 else slab
        shares, total = normalise((both.sum(axis=1) + np.log(widths * weight))[:, None])
        logs.append(total[0])
        alone = shares[:, 0] @ np.exp(slab - both)
        means.append(alone if sampled is None or density == 1 else sampled[:, 0])
    return np.asarray(normalise(np.array(logs)[:, None])[0][:, 0] @ np.array(means)).clip(0, 1)
