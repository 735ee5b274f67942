"""Whether what features share, beyond the clear components, is more components or linked noise.

Where a screen finds linked features, the noise is fitted both as independent and as linked.
"""

from dataclasses import replace

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.denoising.table import Table
from cavity.denoising.whitening import spectrum, vecchia
from cavity.denoising.whitening.noise import Noise
from cavity.denoising.whitening.rank import TRUSTED_FALL, is_clear
from cavity.denoising.whitening.rounds import Round, UnstableFillError, Whitener

# A pair shows in the screen from a squared z-score of about 20. A feature may have two below it.
_UNSEEN = 40
# Linkage runs through the features. What a few of them share is signal, as in a module of genes.
_MIN_PARTNERS = 0.1
# Components can take in all the links of this many features, and so leave none in the residuals.
_MAX_ABSORBED = 4000
# Independent noise is refuted if what the components leave varies this much more than white noise.
# Under a few components, ever weaker ones that are too faint to count explain some more.
_MAX_INFLATION, _MAX_INFLATION_OF_FEW = 1.4, 1.7
# Noise averages out over many independent parts. No more parts than this are worth seeing.
_FEW_PARTS, _MANY_PARTS = 7, 15
# With less than this share of the variance left, its spectrum does not matter.
_NO_NOISE = 0.03
# A smaller difference in loss is within the error of the spike formulas.
_TIE = 0.01

Result = tuple[Round, Noise]
"""The last round, and the noise as measured from its residuals."""


def whiten(
    table: Table, request: spectrum.Request, rng: np.random.Generator, progress: Progress | None
) -> Result:
    start = Noise.before_any_component(table)
    unseen = _UNSEEN / min(table.sizes[0], vecchia.screened_rows(table.sizes[1]))
    if table.symmetric or table.are_counts:
        return Whitener(request, rng, progress).run(start)

    def screen(noise: Noise) -> vecchia.LinkRates | None:
        links = vecchia.screen(noise.residuals(), noise.factors[0] ** 2, table.frequencies, rng)
        return links if links.total > (0 if table.has_three_levels else _MIN_PARTNERS) else None

    def fit(links: vecchia.LinkRates | None, after: Result | None = None) -> Result:
        return Whitener(request, rng, progress, links, after and after[0].entries).run(start)

    independent = replace(request, unseen=unseen)
    is_screened = table.has_three_levels or table.sizes[1] <= _MAX_ABSORBED
    if is_screened and (links := screen(start)):
        linked = fit(links)
        # No likelihood tells a few long blocks of markers from the scales of a questionnaire.
        if table.has_three_levels:
            return linked
        try:
            plain = Whitener(independent, rng, progress, None, linked[0].entries).run(
                start, lambda found: _parts(found, linked) > _MANY_PARTS
            )
        except UnstableFillError:
            return linked
    else:
        plain = Whitener(independent, rng, progress).run(start)
        # Links raise the edge, unless components take them in. Strong ones hide them from a screen.
        may_hide = not _is_clear(plain) or (is_screened and plain[1].share < TRUSTED_FALL)
        if not (may_hide and (links := screen(plain[1]))):
            return fit(None, plain) if _rows_share_noise(plain, start, rng) else plain
        linked = fit(links, plain)
    return plain if _prefers_components(plain, linked) else linked


def _parts(plain: Round, linked: Result) -> float:
    """The stable rank of the components that linked noise would stand in for."""
    ranking = plain.spectrum.ranking
    surplus = plain.spectrum.values[linked[1].fitted.rank : ranking.count] - ranking.threshold
    return float(surplus.sum() / surplus.max(initial=1e-300))


def _is_clear(result: Result) -> bool:
    """Whether the noise ends where white noise does, and the components well past that."""
    values, ranking = result[0].spectrum.values, result[0].spectrum.ranking
    return ranking.inflation == 1 and is_clear(values, result[0].noise.bulk, ranking)


def _rows_share_noise(plain: Result, start: Noise, rng: np.random.Generator) -> bool:
    """Whether the last components may come from neighbouring rows being alike, as in a time series.

    There is no filter for that, but the rank can allow for it.
    """
    if _is_clear(plain):
        return False
    weights, rows = start.factors[1] ** 2, start.table.ones[0]
    return vecchia.screen(start.residuals(), weights, rows, rng, axis=0).adjacent > _MIN_PARTNERS


def _prefers_components(plain: Result, linked: Result) -> bool:
    """Whether components would predict a new row better, or as well if they are few.

    A peak in a spectrum and a block of linked features are the same to the likelihood, but for the
    price of loadings that are mostly 0. A few such components are not charged it. Many, or more
    than a few of one strength, are a bulk of noise in themselves.
    """
    ranking, parts = plain[0].spectrum.ranking, _parts(plain[0], linked)
    surplus, is_few = max(ranking.count - linked[1].fitted.rank, 0), parts <= _FEW_PARTS
    allowance = _TIE + is_few * surplus / plain[1].table.sizes[0]
    if not is_few and parts > min(surplus / 2, _MANY_PARTS):
        return False
    is_refuted = ranking.inflation > (_MAX_INFLATION_OF_FEW if is_few else _MAX_INFLATION)
    if is_refuted and not (is_few and plain[1].share < _NO_NOISE):
        return False
    if linked[1].law and not plain[1].law:
        # The heavy tails were signal, and a law's gain on them is none in likelihood.
        allowance += np.log(linked[1].law.gain)
    return _held_out_loss(*plain) < _held_out_loss(*linked) + allowance


def _held_out_loss(found: Round, noise: Noise) -> float:
    """-2 log-likelihood of an entry of a new row, up to a constant, by the spike formulas."""
    table, bulk, ranking = noise.table, found.noise.bulk, found.spectrum.ranking
    # The variance of a rare feature is an accident of a few rows.
    weights = table.ones[0], table.frequencies
    logs = [
        np.average(np.log(f.clip(1e-300)), weights=w)
        for f, w in zip(noise.entry_factors, weights, strict=True)
    ]
    values = found.spectrum.values[: ranking.count] / ranking.level
    spikes, cosines = bulk.strengths(values) / bulk.n, bulk.squared_cosines(values, 1)
    # The filter has to take a missing entry for 0, so the components are held to the same.
    missed = noise.fitted.explained[1] * (1 / table.observed_share - 1)
    if len(values):
        spikes /= 1 + missed @ found.spectrum.detected[1] ** 2
    p = table.sizes[1]
    loss = np.log1p(spikes * cosines).sum() + np.log1p(missed).sum()
    loss += (p - len(values)) * np.log1p(spikes @ (1 - cosines) / max(p - len(values), 1))
    loss += 2 * noise.linkage.optimism if noise.linkage else 0
    return float(np.log(noise.level) - 2 * sum(logs) + loss / p)
