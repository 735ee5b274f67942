"""Sampling the sparse posterior, from where message passing ended."""

import math
from dataclasses import replace

import numpy as np

from cavity.algorithms.glm.beliefs import Normal
from cavity.algorithms.glm.gibbs import STRIDE, Centres, Gibbs
from cavity.algorithms.glm.vamp import VampState
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture
from cavity.regression.candidates import Candidate, VampFitter
from cavity.regression.confounding import likely_effects, partners, unit_columns
from cavity.regression.folds import folds, has_few_samples
from cavity.regression.inclusion import plug_in_inclusion
from cavity.regression.ridge import predictable

_MIN_SWEEPS, _MAX_SWEEPS = 120, 2000
# A visit costs as much as this many entries of a column, besides those that it reads.
_VISIT_COST = 400
_COST, _COST_OF_A_FOLD, _COST_OF_A_FIT = 2e8, 3e7, 2e9


def gibbs_refined(
    fit: Candidate, fitter: VampFitter, design: Array, spent: float = math.inf
) -> Candidate:
    """With sampled inclusion probabilities, at a small share of the cost that is already `spent`.

    `design` goes with `fitter.y`. With few samples, the chain gives the whole fit.
    """
    task, state = fitter.task, fit.belief
    if fitter.y.shape[1] > 1 or not isinstance(state, VampState):
        return fit
    inclusion, (n, p), free = plug_in_inclusion(state), task.design.shape, task.design.free
    likely = likely_effects(inclusion, fit.coef, state.evidence)
    start = np.where(inclusion > 0.5, fit.coef, 0)[:, 0]
    if task.is_gaussian:
        y, freedom = fitter.y[:, 0], float(n - free.shape[1])
        noise = fit.noise + float(np.mean(fit.held_out.variance))
    else:
        (design, y), freedom, noise = _whitened(design, free, state.solved.samples), math.inf, 1.0
    if is_few := task.is_gaussian and has_few_samples(free):
        # The learnt prior is unsure here, and a chain leaves a dense start only by slow diffusion.
        likely = np.argsort(-(state.evidence.field**2 / state.evidence.precision)[:, 0])[:n]
        start *= np.count_nonzero(start) < n / 2
    close = partners(likely, unit_columns(design, task.rng))
    gibbs = Gibbs(likely, close, noise, task.rng, _centres(state.prior))

    def sweeps(allowed: float) -> int:
        cost = (len(y) + _VISIT_COST) * (len(likely) + p / STRIDE)
        return int(np.clip(allowed / cost, _MIN_SWEEPS, _MAX_SWEEPS))

    if not is_few:
        length = sweeps(min(_COST, spent / 100))
        chain = gibbs.run(design, y, start, length, freedom, fitter.noise_learner.rest)
        return replace(fit, inclusion=chain.inclusion)
    residuals, length = np.empty(n), min(sweeps(_COST_OF_A_FOLD), _MAX_SWEEPS // 5)
    for out, rows, response in folds(design, free, y):
        refit = gibbs.run(rows[~out], response[~out], start, length, freedom - out.sum())
        residuals[out] = response[out] - rows[out] @ refit.mean[:, 0]
    gibbs = replace(gibbs, noise=float(np.mean(residuals[predictable(free)] ** 2)))
    chain = gibbs.run(design, y, start, sweeps(_COST_OF_A_FIT), freedom)
    held_out = Normal((y - residuals)[:, None], np.zeros((1, 1)))
    parts = chain.mean, chain.variance, fit.free, held_out, chain.noise
    return Candidate(*parts, state, inclusion=chain.inclusion)


def _centres(prior: Mixture) -> Centres:
    """Those of the learnt slabs, if the effects were found to have about one size."""
    means, weights = (values[prior.means != 0].tolist() for values in (prior.means, prior.weights))
    if len(means) != 2:
        return Centres()
    return Centres(means[0], means[1], math.log(weights[0] / weights[1]))


def _whitened(design: Array, free: Array, samples: Normal) -> tuple[Array, Array]:
    """The working responses of classes or counts, as a linear model with noise of variance 1."""
    deviation = np.sqrt(samples.variance)
    basis = np.linalg.qr(free / deviation)[0]
    both = np.hstack([design, samples.mean])
    both /= deviation
    both -= np.dot(basis, basis.T @ both)
    return both[:, :-1], both[:, -1]
