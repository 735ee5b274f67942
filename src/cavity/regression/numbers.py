"""A numeric response: the fits that predict it, and the model that says which features matter.

Normal noise and independent effects predict well even where they are false, but then give false
effects and too little noise. So the posterior is taken again if y follows the structure of the
samples, or if its errors have heavy tails.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from cavity.algorithms.glm.sampling.parameters import Bounds
from cavity.algorithms.krylov import leading_eigenpairs
from cavity.numerics.types import Array
from cavity.regression.design import Design
from cavity.regression.families import fit_classes_or_counts
from cavity.regression.folds import has_few_samples, refitted, without_samples
from cavity.regression.lasso_averaging import lasso_fits
from cavity.regression.linkage import disjoint
from cavity.regression.posterior import Posterior, summarised
from cavity.regression.response import as_response
from cavity.regression.ridge import ridge_fits
from cavity.regression.sampler import Sampler

# As shares of the response's variance.
_MIN_NOISE, _MAX_NOISE, _MAX_SLAB = 1e-12, 4.0, 1e3
_CLIPPED_SHARES = np.array([0.2, 0.1, 0.05, 0.01])
_STAGES, _STAGE_ROUNDS, _SCALE_SD = 6, 20, 0.25
# Beyond it the clip falls among ordinary responses, and a few of them pass for a sure effect.
_MAX_TIED, _MIN_SIZES = 0.5, 20
_TWO_PARTS = (
    "Most responses are equal, so effects are found from which samples differ from those, and from "
    "the order of these."
)
# A component stands so far above the bulk, and loads on this share of the features. The response
# follows it if its square along it is so many times what independent effects would give.
_COMPONENTS, _OUTLYING, _MIN_SPREAD, _FOLLOWED = 4, 1.15, 0.15, 7.0


def fit_numbers(sampler: Sampler, y: Array, given: Array) -> Iterator[Posterior]:
    """For each row of y, which has variance 1 and is orthogonal to the free columns.

    Only the responses as they were `given` show which are tied.
    """
    design = sampler.design
    rivals = [each for each in (ridge_fits(design, y), lasso_fits(design, y)) if each]
    stand_in = np.array([fit.held_out[:, 0] for fit in rivals[0]]) if rivals else None
    plain = _posteriors(sampler, _settled(sampler, y), stand_in)
    drawn = (y - design.operator.matmat(sampler.chains.coef.T).T)[:, design.predictable]
    structure, strengths = _structure(design, sampler.rng)
    for row, (own, first) in enumerate(zip(y, plain, strict=True)):
        found, fits = first, [*(each[row] for each in rivals), *first.candidates]
        # Where the samples outnumber the features, the choice among those is steady.
        if has_few_samples(design) and design.shape[0] < 3 * design.shape[1]:
            fits[-1] = refitted(sampler, own, first)
        errors = (own - fits[-1].held_out[:, 0])[design.predictable]
        # Held-out errors also get heavy tails from real effects of rare features. Then a draw's
        # residuals have none, and the effects predict.
        is_doubtful = 1 - np.mean(errors**2) < (1 - first.noise) / 2
        is_heavy = _has_heavy_tails(errors) and (is_doubtful or _has_heavy_tails(drawn[row]))
        if is_heavy and np.mean(given[row] == np.median(given[row])) > _MAX_TIED:
            found = _in_two_parts(sampler, first, given[row])
        else:
            if is_heavy:
                found = _clipped(sampler, own)
                fits += found.candidates
            expected = 1 + (1 - first.noise) * strengths
            if (followed := structure[:, (own @ structure) ** 2 > _FOLLOWED * expected]).size:
                found = _within_structure(sampler, own, followed, is_heavy)
        yield replace(found, candidates=fits)


def _settled(sampler: Sampler, y: Array) -> bool:
    freedom = float(y.shape[1] - sampler.design.free.shape[1])
    return sampler.start(y, Bounds(freedom, _MIN_NOISE, _MAX_NOISE, _MAX_SLAB)).settle()


def _posteriors(
    sampler: Sampler, is_settled: bool, stand_in: Array | None = None
) -> list[Posterior]:
    sampler.focus()
    draws, free = sampler.draw(sampler.rounds), np.zeros((sampler.design.free.shape[1], 1))
    blocks, fits = sampler.chains.likelihood.blocks, []
    for chain, z in enumerate(sampler.held_out(draws, stand_in).mean):
        found = summarised(draws, slice(chain, chain + 1), blocks, free, z[:, None])
        explained = draws.explained[:, chain].clip(0) / len(z)
        heritability = explained / (explained + draws.noise[:, chain])
        fits.append(replace(found, heritability=heritability, is_settled=is_settled))
    return fits


def _huber(errors: Array) -> Array:
    """The errors clipped where that estimates a mean best, over the share that is not clipped.

    The result has light tails, and its variance is that of Huber's estimator.
    """
    errors = errors - np.median(errors)
    sizes = np.quantile(np.abs(errors), 1 - _CLIPPED_SHARES)[:, None]
    tried = np.clip(errors, -sizes, sizes) / (1 - _CLIPPED_SHARES[:, None])
    return np.asarray(tried[tried.var(axis=1).argmin()])


def _has_heavy_tails(errors: Array) -> bool:
    """Whether clipping gains more precision than chance would, or an error is far out."""
    if (n := len(errors)) < 20:
        return False
    farthest = np.abs(errors).max() / (np.sqrt(2 * np.log(n)) + 2)
    spread = max(errors.var() / (1.05 + 4 / np.sqrt(n)), farthest**2)
    return bool(spread > _huber(errors[:: n // 20_000 + 1]).var())


def _clipped(sampler: Sampler, y: Array) -> Posterior:
    """By message passing, with each sample's held-out error clipped.

    It starts afresh, since a rare feature that has taken up an outlier would keep it.
    """
    free, used = sampler.design.free, sampler.design.predictable

    def working(z: Array) -> tuple[Array, Array]:
        """The part of the working response for the features, and that of the free columns."""
        response = z.copy()
        response[used] += _huber((y - z)[used])
        known = free @ (free.T @ response)
        return (response - known)[None], known

    response, known = working(np.zeros_like(y))
    is_settled = _settled(sampler, response)
    for _ in range(_STAGES):
        response, known = working(known + sampler.held_out(sampler.draw(_STAGE_ROUNDS)).mean[0])
        sampler.revise(response)
        sampler.chains.run(_STAGE_ROUNDS // 2)
    (found,) = _posteriors(sampler, is_settled)
    (fit,), z = found.candidates, found.candidates[0].held_out[used, 0]
    # Where the noise grows with the mean, clipping shrinks the fit as a whole.
    power, pull = z @ z + 1e-300, z * (y[used] - z)
    scale = 1 + pull.sum() / (power + (pull @ pull) / (power * _SCALE_SD**2))
    fit = replace(fit, coef=scale * fit.coef, held_out=scale * fit.held_out)
    extra = max(float(np.var(y[used] - z) - np.var(response[0, used] - z)), 0)
    note = "The noise has heavy tails, so outlying responses count less in finding effects."
    return replace(_with_variance(found, 0.0, extra), candidates=[fit], notes=(note,))


def _with_variance(found: Posterior, explained: float, noise: float) -> Posterior:
    """With so much more variance of each kind, which the sampler did not see."""
    assert found.heritability is not None
    explained += found.noise * found.heritability / (1 - found.heritability + 1e-15)
    noise += found.noise
    return replace(found, noise=noise, heritability=explained / (explained + noise))


def _in_two_parts(sampler: Sampler, found: Posterior, y: Array) -> Posterior:
    """A hurdle model. Where most responses are equal, clipping would leave nothing.

    A feature may decide which samples differ from those, or by how much they do.
    """
    design, differs = sampler.design, y != np.median(y)
    weighted = Sampler(design, sampler.rng, sampler.progress, True)
    parts = [fit_classes_or_counts(weighted, as_response(differs, "binomial"))]
    if (freedom := differs.sum() - design.free.shape[1]) >= _MIN_SIZES and np.ptp(y[differs]):
        # Normal scores have light tails. Tied sizes share one.
        _, levels, counts = np.unique(y[differs], return_inverse=True, return_counts=True)
        scores = np.zeros((1, len(y)))
        scores[0, differs] = ndtri((counts.cumsum() - counts / 2) / counts.sum())[levels]
        bounds = Bounds(float(freedom), _MIN_NOISE, _MAX_NOISE, _MAX_SLAB)
        chains = weighted.start(scores, bounds, without_samples(design, ~differs[None]))
        chains.settle()
        weighted.focus()
        draws, nothing = weighted.draw(weighted.rounds), np.empty(0)
        parts.append(summarised(draws, slice(0, 1), chains.likelihood.blocks, nothing, nothing))
    return replace(
        found,
        inclusion=np.max([part.inclusion for part in parts], axis=0),
        sets=disjoint(each for part in parts for each in part.sets),
        notes=(_TWO_PARTS,),
    )


def _structure(design: Design, rng: np.random.Generator) -> tuple[Array, Array]:
    """A wide design's components that many features share, and their eigenvalues over the mean."""
    (n, p), operator = design.shape, design.operator
    if p <= n or n - design.free.shape[1] < 5 * _COMPONENTS:
        return np.empty((n, 0)), np.empty(0)
    pairs = leading_eigenpairs(
        lambda block: operator.gram_product(block, 0),
        n,
        _COMPONENTS,
        seed=rng,
        tolerance=0.03,
        steps=6,
    )
    loadings = operator.rmatmat(pairs.vectors) ** 2
    is_spread = loadings.sum(axis=0) ** 2 > _MIN_SPREAD * p * np.sum(loadings**2, axis=0)
    is_outlying = pairs.values > _OUTLYING * (np.sqrt(n) + np.sqrt(p)) ** 2
    return pairs.vectors[:, is_spread & is_outlying], pairs.values[is_spread & is_outlying] / p


def _within_structure(sampler: Sampler, y: Array, components: Array, is_heavy: bool) -> Posterior:
    """With the components as covariates. What they explain counts towards heritability."""
    free = sampler.design.free
    basis = np.linalg.qr(components - free @ (free.T @ components))[0]
    design = replace(sampler.design, free=np.hstack([free, basis]))
    inner, rest = Sampler(design, sampler.rng, sampler.progress), y - basis @ (y @ basis)
    found = (
        _clipped(inner, rest) if is_heavy else _posteriors(inner, _settled(inner, rest[None]))[0]
    )
    note = (
        f"The response follows {basis.shape[1]} leading component(s) of the features, such as "
        "ancestry. Effects and the noise are found with those as covariates."
    )
    found = _with_variance(found, float(np.mean((y - rest) ** 2)), 0.0)
    return replace(found, notes=(*found.notes, note))
