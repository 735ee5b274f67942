"""Fitting the noise as independent, as linked or as both, as a screen for links suggests."""

from dataclasses import replace

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.denoising.table import Table
from cavity.denoising.whitening import spectrum, vecchia
from cavity.denoising.whitening.comparison import Result, Surplus, prefers_components
from cavity.denoising.whitening.noise import Noise
from cavity.denoising.whitening.rank import TRUSTED_FALL, is_clear
from cavity.denoising.whitening.rounds import UnstableImputationError, Whitener

# The squared z-scores that a feature's links may sum to without any showing in the screen. Where
# some have shown, few more can hide.
_UNSEEN, _UNSEEN_AMONG_SEEN = 100, 40
# Links are sparse. A mean squared correlation above this over all pairs is the work of components.
_UNSEEN_PER_PAIR = 1 / 1500
# Linkage runs through the features. What a few of them share is signal, as in a module of genes.
_MIN_PARTNERS, _MOST = 0.1, 0.5
# Components can take in all the links of this many features, and so leave none in the residuals.
_MAX_ABSORBED = 4000


def whiten(
    table: Table, request: spectrum.Request, rng: np.random.Generator, progress: Progress | None
) -> Result:
    start = Noise.before_any_component(table)
    if table.symmetric or table.are_counts:
        return Whitener(request, rng, progress).run(start)

    def screen(noise: Noise) -> vecchia.LinkRates | None:
        links = vecchia.screen(noise.residuals(), noise.factors[0] ** 2, table.frequencies, rng)
        return links if links.total > (0 if table.are_markers else _MIN_PARTNERS) else None

    def independent(unseen: float) -> spectrum.Request:
        rows = min(table.sizes[0], vecchia.screened_rows(table.sizes[1]))
        return replace(request, unseen=min(unseen / rows, _UNSEEN_PER_PAIR * table.sizes[1]))

    is_screened = table.are_markers or table.sizes[1] <= _MAX_ABSORBED
    if is_screened and (links := screen(start)):
        linked = Whitener(request, rng, progress, links).run(start)
        # No likelihood tells a few long blocks of markers from the scales of a questionnaire.
        if table.are_markers:
            return linked
        rival = Whitener(independent(_UNSEEN_AMONG_SEEN), rng, progress, None, linked[0].entries)
        try:
            plain = rival.run(start, lambda found: Surplus.of(found, linked).is_even_bulk)
        except UnstableImputationError:
            # With no rival to compare with, the links of a minority could be a component's.
            if links.total < _MOST:
                raise
            return linked
    else:
        plain = Whitener(independent(_UNSEEN), rng, progress).run(start)
        # Links raise the edge, unless components take them in. Strong ones hide them from a screen.
        may_hide = not _is_clear(plain) or (is_screened and plain[1].share < TRUSTED_FALL)
        if not (may_hide and (links := screen(plain[1]))):
            if _is_clear(plain) or not _rows_are_linked(start, rng):
                return plain
            # There is no filter for rows, as in a time series, but the rank can allow for them.
            return Whitener(request, rng, progress, None, plain[0].entries).run(start)
        linked = Whitener(request, rng, progress, links, plain[0].entries).run(start)
    return plain if prefers_components(plain, linked, request) else linked


def _rows_are_linked(start: Noise, rng: np.random.Generator) -> bool:
    weights, rows = start.factors[1] ** 2, start.table.ones[0]
    return vecchia.screen(start.residuals(), weights, rows, rng, axis=0).adjacent > _MIN_PARTNERS


def _is_clear(result: Result) -> bool:
    """Whether the noise ends where white noise does, and the components well past that."""
    values, ranking = result[0].spectrum.values, result[0].spectrum.ranking
    return ranking.inflation == 1 and is_clear(values, result[0].noise.bulk, ranking)
