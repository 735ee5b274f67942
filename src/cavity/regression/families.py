"""Classes and counts as a linear model with normal noise, which is what the sampler takes.

They get there by message passing: each sample's held-out prediction, put through its likelihood,
gives a working response and a weight, and the sampler goes on with those.
"""

from dataclasses import replace

import numpy as np

from cavity.algorithms.glm.beliefs import Normal, damped
from cavity.algorithms.glm.sampling.parameters import Bounds
from cavity.algorithms.glm.sampling.residuals import Weighting
from cavity.channels.glm.protocol import Score
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array
from cavity.regression.design import Design
from cavity.regression.posterior import Posterior, blank, summarised
from cavity.regression.response import Response
from cavity.regression.ridge import is_worth_trying, weighted_ridge
from cavity.regression.sampler import Sampler
from cavity.regression.stacking import Candidate

_MAX_LOGIT_SLAB, _COVARIATE_PRIOR_SD = 2.0, 10.0
_MIN_CURVATURE, _LEAST_SHARE = 1e-6, 0.2
# How far from its z, in log odds, a sample that is badly predicted may pull.
_MAX_STEP = 20.0
# In samples for each feature.
_PINNED = 20
_STAGES, _STAGE_ROUNDS, _DAMPING = 12, 20, 0.3


class _Sites:
    """The normal laws that stand in for the samples' likelihoods, in a row for each class."""

    def __init__(self, response: Response, free: Array) -> None:
        self.response, self.free = response, free
        # Without a weak prior, a category of one sample or one outcome has no finite coefficient.
        prior = (free[:, 1:].T * row_squares(free[:, 1:])) @ free[:, 1:] / _COVARIATE_PRIOR_SD**2
        self._prior = np.pad(prior, [(1, 0), (1, 0)])
        zeros = np.zeros(response.values.T.shape)
        self._natural = np.zeros((2, *zeros.shape))
        self.refit(Normal(zeros + response.offset[:, None], zeros + 0.5), 0.0)

    def refit(self, z: Normal, damping: float, least: float = 0.0) -> None:
        """To the held-out law `z` of the linear predictors.

        No sample's curvature is below the share `least` of the mean. A site is true only near its
        own z, and one with no curvature would let a new effect run off without bound.
        """
        score = self._score(z)
        curvature = np.maximum(score.curvature.T, _MIN_CURVATURE / (1 + z.variance))
        floor = least * curvature.mean(axis=1, keepdims=True)
        if least:
            floor = np.maximum(floor, np.abs(score.slope.T) / _MAX_STEP)
        curvature = np.maximum(curvature, np.minimum(floor, 0.3 / (z.variance + 1e-9)))
        precision = curvature / np.maximum(1 - curvature * z.variance, 1e-6)
        new = np.array([precision, precision * (z.mean + score.slope.T / curvature)], order="C")
        weights, pulls = self._natural = damped(new, self._natural, damping)
        weighted = self.free.T * weights[:, None]
        self._inverse = np.linalg.inv(np.linalg.cholesky(weighted @ self.free + self._prior))
        self.y, self.weighting = pulls / weights, Weighting(weights, self._inverse @ weighted)

    def _score(self, z: Normal) -> Score:
        """Until features tell them apart, the samples of a class have one score."""
        y, parts = self.response.values, (z.mean.T, z.variance.T)
        first, classes = y.argmax(axis=0), y.argmax(axis=1)
        if y.shape[1] == 1 or not all(np.allclose(each, each[first][classes]) for each in parts):
            return self.response.channel.score(y, *parts)
        once = self.response.channel.score(*(each[first] for each in (y, *parts)))
        return Score(*(each[classes] for each in once))

    def free_coef(self, fitted: Array | float) -> Array:
        """A column for each linear predictor, given what the features have `fitted`."""
        pulls = self.weighting.taken @ (self.y - fitted)[..., None]
        return np.asarray(self._inverse.swapaxes(1, 2) @ pulls)[..., 0].T


def fit_classes_or_counts(sampler: Sampler, response: Response) -> Posterior:
    """By expectation propagation over the samples."""
    (n, width), design = response.values.shape, sampler.design
    sites, fits = _Sites(response, design.free), []
    if response.classes is not None and is_worth_trying(design, width):
        matrix = design.stored()
        for _ in range(_STAGES):
            sites.refit(weighted_ridge(matrix, sites.y, sites.weighting).held_out, _DAMPING)
        coef, variance, z = weighted_ridge(matrix, sites.y, sites.weighting)
        free = sites.free_coef(coef @ matrix.T)
        fits.append(Candidate("ridge", coef.T, variance.T, free, z.mean.T, 0.0))
    # A floor on the curvature narrows the posterior, and so do the old weights that damping keeps.
    # Both tame the first steps, and then fade as far as the samples pin the fit down.
    caution = 1.0 if response.family == "poisson" else min(_PINNED * design.shape[1] / n, 1.0)
    # Counts often vary more than Poisson's law says, so their noise is learnt too.
    most, least = (1e6, 0.0) if response.family == "poisson" else (1.0, _LEAST_SHARE)
    bounds = Bounds(float(n - design.free.shape[1]), 1.0, most, _MAX_LOGIT_SLAB)
    sampler.start(sites.y, bounds, sites.weighting).run(_STAGE_ROUNDS)
    for stage in range(_STAGES):
        is_early = 2 * stage < _STAGES
        damping, floor = (
            (_DAMPING, least) if is_early else ((1 + caution) * _DAMPING, caution * least)
        )
        sites.refit(sampler.held_out(sampler.draw(_STAGE_ROUNDS)), damping, floor)
        sampler.revise(sites.y, sites.weighting)
    if width == 1:
        sampler.focus()
    draws, blocks = sampler.draw(sampler.rounds // min(width, 2)), sampler.chains.likelihood.blocks
    free = sites.free_coef(design.operator.matmat(draws.mean.T).T)
    found = summarised(draws, slice(0, width), blocks, free, sampler.held_out(draws).mean.T)
    return replace(found, candidates=fits + found.candidates)


def fit_free_columns(design: Design, response: Response, y: Array) -> Posterior:
    """The intercept and the covariates alone. For numbers, `y` is orthogonal to them."""
    free, p = design.free, design.shape[1]
    if response.family == "gaussian":
        held_out = y - y / np.maximum(1 - row_squares(free), 1e-9)[:, None]
        noise = float(np.vdot(y, y)) / (len(y) - free.shape[1])
        return blank(p, np.zeros((free.shape[1], 1)), held_out, noise)
    sites = _Sites(response, free)
    for _ in range(2 * _STAGES if free.shape[1] > 1 else _STAGES // 2):
        weights, taken = sites.weighting.weights, sites.weighting.taken
        slack = np.maximum(1 - np.sum(taken**2, axis=1) / weights, 1e-9)
        errors = sites.weighting.apply(sites.y) / weights / slack
        z = Normal(sites.y - errors, (1 / slack - 1) / weights)
        sites.refit(z, _DAMPING)
    return blank(p, sites.free_coef(0.0), z.mean.T, np.nan)
