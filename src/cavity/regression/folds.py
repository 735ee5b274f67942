"""Cross-validation, for so few samples that one of them can change which features are chosen."""

from dataclasses import replace

import numpy as np

from cavity.algorithms.glm.sampling.residuals import Weighting
from cavity.numerics.types import Array
from cavity.regression.design import Design
from cavity.regression.posterior import Posterior
from cavity.regression.sampler import Sampler
from cavity.regression.stacking import Candidate

_FOLDS, _MAX_SAMPLES, _MAX_ENTRIES = 10, 200, 4e6
_ROUNDS = 100
# A weight far below the least noise variance, or an exact fit would still see those samples.
_LEFT_OUT = 1e-18


def has_few_samples(design: Design) -> bool:
    (n, p), unshrunk = design.shape, design.free.shape[1]
    return _FOLDS <= n - unshrunk <= _MAX_SAMPLES and n * p <= _MAX_ENTRIES


def folds(y: Array) -> Array:
    """A row for each fold, which marks its samples."""
    # Chosen by the ranks of y, the folds do not depend on the order of the rows. They are shuffled,
    # since a fold that is balanced in y resembles the other rows more than new samples would.
    ranks = np.argsort(np.argsort(y.round(9), kind="stable"))
    assigned = np.random.default_rng(0).permutation(len(y))[ranks] % _FOLDS
    return np.asarray(assigned == np.arange(_FOLDS)[:, None])


def without_samples(design: Design, out: Array) -> Weighting:
    """For a chain for each row of `out`, which marks the samples that it does not see."""
    weights = np.where(out, _LEFT_OUT, 1.0)
    roots = np.sqrt(weights)[..., None]
    return Weighting(weights, (np.linalg.qr(roots * design.free)[0] * roots).swapaxes(1, 2))


def refitted(sampler: Sampler, y: Array, found: Posterior) -> Candidate:
    """The sampler's fit with the errors of a chain for each fold, and moved towards their mean.

    That mean is a bagged posterior, which is steadier where the posterior has many modes.
    """
    design, out, (fit,) = sampler.design, folds(y), found.candidates
    weighting, bounds = without_samples(design, out), sampler.chains.bounds
    weights = weighting.weights
    freedom = (len(y) - design.free.shape[1]) * (1 - 1 / _FOLDS)
    chains = sampler.start(np.tile(y, (_FOLDS, 1)), bounds._replace(freedom=freedom), weighting)
    chains.settle()
    coef = chains.run(_ROUNDS).mean
    errors = np.sum(weighting.apply(y - design.operator.matmat(coef.T).T) / weights * out, axis=0)
    # A fit that is exact only with all the samples is left as it is.
    share = min(2 * found.noise / (np.mean(errors[design.predictable] ** 2) + 1e-300), 0.5)
    mean = fit.coef + share * (coef.mean(axis=0)[:, None] - fit.coef)
    return replace(fit, coef=mean, held_out=(y - errors)[:, None])
