"""Whether what features share, beyond the clear components, is more components or linked noise.

A block of linked features and a peak in a spectrum have the same covariance, so likelihoods alone
mostly tie. But noise is made of many like parts, runs evenly through the features and is Gaussian.
Losing structure is the worse mistake, so what is unlike noise stays if it explains the links.
"""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.whitening.noise import Noise
from cavity.denoising.whitening.rounds import Round
from cavity.denoising.whitening.spectrum import Request
from cavity.numerics.factors import row_squares

# In simulations of chains, moving averages, grids and blocks on 150 features or more, noise has
# over 6 parts and an unevenness under 0.3. Images, spectra and marker genes have over 0.36.
_FEW_PARTS, _MANY_PARTS, _UNEVEN = 5, 15, 1 / 3
# Components reach a floor of white noise if what they leave varies at most this much more.
_WHITE = 1.2
# Of the filter's gain in likelihood, the share that components may fall short by.
_SHORTFALL = 0.35
# A smaller difference in loss is within the error of the spike formulas.
_TIE = 0.01

Result = tuple[Round, Noise]
"""The last round, and the noise as measured from its residuals."""


@dataclass(frozen=True)
class Surplus:
    """The components of a fit with independent noise that linked noise would stand in for."""

    parts: float
    """Their stable rank."""
    unevenness: float
    """The coefficient of variation of the features' communalities."""
    is_gaussian: bool
    """Whether the squared lengths of their scores vary within twice as much or as little as χ²."""

    @staticmethod
    def of(plain: Round, linked: Result) -> "Surplus":
        ranking, table = plain.spectrum.ranking, plain.noise.table
        at = slice(linked[1].fitted.rank, ranking.count)
        if not len(values := plain.spectrum.values[at]):
            return Surplus(0, 0, True)
        u, v = (
            side[:, at][seen]
            for side, seen in zip(plain.spectrum.vectors, table.active, strict=True)
        )
        explained = v**2 @ values / (ranking.level * len(u))
        communalities, excess = explained / (1 + explained), values - ranking.threshold
        spread = (row_squares(u) * len(u)).var() / (2 * len(values))
        return Surplus(
            float(excess.sum() / excess.max(initial=1e-300)),
            float(communalities.std() / communalities.mean()),
            bool(0.5 < spread < 2),
        )

    @property
    def is_even_bulk(self) -> bool:
        """Whether they are noise beyond doubt, so that their fit need not be finished."""
        return self.parts > _MANY_PARTS and self.unevenness < _UNEVEN / 2

    @property
    def is_bulk(self) -> bool:
        return self.is_even_bulk or (self.parts > _MANY_PARTS and self.is_gaussian)


def prefers_components(plain: Result, linked: Result, request: Request) -> bool:
    surplus, ranking = Surplus.of(plain[0], linked), plain[0].spectrum.ranking
    is_white = ranking.inflation < _WHITE
    shortfall = _held_out_loss(*plain) - _held_out_loss(*linked)
    if linked[1].law and not plain[1].law:
        # The heavy tails were signal, and a law's gain on them is none in likelihood.
        shortfall -= np.log(linked[1].law.gain)
    is_asked = is_white and request.forced > linked[1].fitted.rank
    is_few = surplus.parts <= _FEW_PARTS * (1.5 if ranking.inflation == 1 else 1)
    if is_asked or is_few or (surplus.unevenness > _UNEVEN and not surplus.is_bulk):
        weights = plain[1].table.frequencies
        gain = -np.average(np.log(linked[1].innovations * np.ones(len(weights))), weights=weights)
        # Components that were cut off at their limit would have explained more.
        return bool(shortfall < _TIE + _SHORTFALL * gain * (1 + (ranking.count == request.most)))
    return (
        is_white and not surplus.is_bulk and shortfall < (-3 if surplus.is_gaussian else 1) * _TIE
    )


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
