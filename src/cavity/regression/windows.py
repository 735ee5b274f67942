"""The sampler on summary statistics, a stretch of the genome at a time.

Markers are fitted in windows. Each has a core, which is kept, and flanks that take up the effects
of the neighbouring cores, so that none is counted twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cavity.algorithms.glm.sampling.chains import Block, Chains
from cavity.algorithms.glm.sampling.cross_products import CrossProducts
from cavity.algorithms.glm.sampling.parameters import Bounds
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY
from cavity.regression.linkage import CredibleSet
from cavity.regression.mismatch import as_own, mismatch
from cavity.regression.posterior import summarised
from cavity.regression.reference import Reference, signal, without_swaps
from cavity.regression.sampler import JUMPS, rounds_for

_MAX_WHOLE, _MIN_CORE, _CORE_OVER_FLANK = 4096, 200, 3
# The entries of correlations that are held at a time.
_HELD = 4e7
_MIN_NOISE, _MAX_SLAB = 1e-6, 1.0
_TYPICAL_PANEL, _MAX_RIDGE = 500, 0.5
_SPREAD_EVERY = 3
# More markers than people explain all of the trait, and with rounding a little more.
_SATURATED = 1.01
# Too little noise feeds on itself, as false effects add to the mismatch. Too much costs little.
_CAUTION = 1.3
# Sound fits explain up to 1.5 times what the LD scores say, whose error is about √markers.
_RUNAWAY, _CHANCE, _MAX_FITS = 2.0, 2.0, 6
_HOPELESS = (
    "The z-scores contradict the reference's correlations too often for any fit. Check the alleles "
    "and the markers' order, and use a panel of the study's ancestry, with some hundreds of people."
)


@dataclass(frozen=True)
class Stretch:
    """The posterior of some consecutive markers, for a trait and markers of variance 1."""

    table: Array
    """Rows of the mean, deviation, inclusion, and the three fields of an `EffectLaw`."""
    sets: list[CredibleSet]
    explained: Array
    """Draws of the variance that the true coefficients explain."""
    predicted: float
    """The variance that their posterior mean is expected to explain."""
    sparse_share: float
    is_settled: bool
    contradicted: int
    """Markers whose z-scores were replaced by what their neighbours imply."""


class _Window(NamedTuple):
    gram: Array
    """The shrunk correlations, times n over the noise. The rest have an entry for each marker."""
    z: Array
    noise: Array
    places: Array
    is_core: Array
    is_wrong: Array
    strength: float
    """About n h² of the core."""

    def with_noise(self, factor: float) -> "_Window":
        """With what the panel adds to it multiplied. The old Gram matrix is used up."""
        noise = 1 + factor * (self.noise - 1)
        self.gram[:] *= self.noise[0] / noise[0]
        return self._replace(noise=noise)


@dataclass(frozen=True)
class Study:
    """`z` is √n times each marker's correlation with the trait."""

    z: Array
    samples: float
    reference: Reference
    panel: float
    """The people that the correlations are worth, or infinity if those are the study's own."""
    ridge: float
    """The share by which the correlations are shrunk towards 0."""
    people: float
    """Those that the panel really has, which sets its chance correlations."""

    @classmethod
    def of(cls, z: Array, samples: float, reference: Reference, people: float | None) -> "Study":
        """With a panel of other people."""
        people = people or reference.people
        if people is None:
            # In a short region even the ends are linked, and then say little of the panel's size.
            people = 1 / (reference.chance() + 1e-12)
            people = people if len(z) >= 2000 else max(people / 3, _TYPICAL_PANEL)
        found = mismatch(reference, z, people)
        if found.is_hopeless:
            raise ValueError(_HOPELESS)
        ridge = max(found.variance / (1 + found.variance), 1 / found.people)
        return cls(z, samples, reference, found.people, min(ridge, _MAX_RIDGE), people)

    @classmethod
    def own(cls, z: Array, samples: float, reference: Reference) -> "Study":
        return cls(z, samples, reference, np.inf, 0.0, np.inf)

    def stretches(self, rng: np.random.Generator) -> Iterator[Stretch]:
        """Each learns its own prior, and all run for as many rounds."""
        p, start = len(self.z), 0
        if self.panel == np.inf and p <= _MAX_WHOLE:
            yield self._fit([0, p], 0, rounds_for(4 * p * p), rng)
            return
        while start < p:
            flank = self.reference.flank(slice(start, min(start + 30_000, p)))
            core = max(_CORE_OVER_FLANK * flank, _MIN_CORE)
            most = core * max(int(_HELD / (core + 2 * flank) ** 2), 1)
            stop = start + -(-(p - start) // len(spans(p - start, most)))
            count = max(round((stop - start) / (core + flank / 2)), 1)
            edges = np.linspace(start, stop, count + 1).astype(int).tolist()
            yield self._fit(edges, flank, rounds_for(min(p, 2000) * p), rng)
            start = stop

    def _fit(self, edges: list[int], flank: int, rounds: int, rng: np.random.Generator) -> Stretch:
        """A panel's noise is known only roughly, so the fit is held against the LD scores' figure.

        With too little noise false effects feed on each other, and with too much none is found.
        """
        is_exact = self.panel == np.inf and edges == [0, len(self.z)]
        windows = [self._window(slice(*core), flank, is_exact) for core in pairwise(edges)]
        expected = sum(each.strength for each in windows)
        inflation = np.mean(np.concatenate([each.z for each in windows]) ** 2) - 1
        chance, factor = _CHANCE * np.sqrt(edges[-1] - edges[0]), 1.0
        for left in reversed(range(_MAX_FITS)):
            stretch = self._sampled(windows, is_exact, rounds, rng)
            found = self.samples * stretch.explained.mean()
            added = np.mean([each.noise[0] for each in windows]) - 1
            if self.panel < np.inf and found > _RUNAWAY * expected + chance:
                factor = 1.6
            elif factor <= 1 and found < (expected - 3 * chance) / 3 and added > inflation / 3:
                factor = 0.75
            else:
                break
            if not left and factor > 1:
                raise ValueError(_HOPELESS)
            windows = [each.with_noise(factor) for each in windows]
        return stretch

    def _sampled(
        self, windows: list[_Window], is_exact: bool, rounds: int, rng: np.random.Generator
    ) -> Stretch:
        n = self.samples
        ends = np.cumsum([0, *(len(each.z) for each in windows)])
        jumps = 3 * JUMPS if len(windows) == 1 else JUMPS // 2
        blocks = [
            Block(np.arange(*span), each.gram[None], EVERY, jumps)
            for span, each in zip(pairwise(ends), windows, strict=True)
        ]
        z, noise, places, is_core, is_wrong = map(
            np.concatenate, list(zip(*windows, strict=True))[1:-1]
        )
        shares = is_core * noise / n
        data = CrossProducts(blocks, (np.sqrt(n) * z / noise)[None], np.array([n]), shares=shares)
        chains = Chains(
            data, len(z), Bounds(n - 1, _MIN_NOISE if is_exact else 1.0, 1.0, _MAX_SLAB), rng
        )
        chains.spread_every = 1 if len(blocks) == 1 else _SPREAD_EVERY
        is_settled = chains.settle()
        chains.run(rounds // 5)
        draws = chains.run(rounds)
        found = summarised(draws, slice(0, 1), blocks, np.empty(0), np.empty(0))
        (fit,), law = found.candidates, found.effects
        rows = (
            fit.coef,
            np.sqrt(draws.variance.T),
            found.inclusion,
            law.mean,
            law.deviation,
            law.background,
        )
        sets = [
            replace(s, features=places[s.features]) for s in found.sets if is_core[s.features[0]]
        ]
        fitted = np.concatenate([b.grams[0] @ draws.mean[0, b.columns] for b in blocks])
        predicted = float(np.sum(shares * draws.mean[0] * fitted))
        table = np.hstack(rows)[is_core].T
        return Stretch(
            table,
            sets,
            draws.explained[:, 0],
            predicted,
            fit.sparse_share,
            is_settled,
            int(np.sum(is_wrong & is_core)),
        )

    def _window(self, core: slice, flank: int, is_exact: bool) -> _Window:
        """A panel of m people misjudges each marker's correlation with the window's genetic value,
        whose variance is h². That adds n h² / m to the z-scores' noise, with the same correlations.
        """
        places = np.arange(max(core.start - flank, 0), min(core.stop + flank, len(self.z)))
        gram, z, ridge = self.reference.correlations(places), self.z[places], self.ridge + 1e-9
        whole = min(signal(gram, z, self.people), self.samples)
        strength = _CAUTION * whole
        # Where effects are many, a small panel's own chance correlations already stand for that
        # noise. Counted twice, it would leave no part of the z-scores for the effects.
        chance = min(1 / self.panel, 2 / self.people)
        by_chance = min(strength * chance, max(float(np.mean(z**2)) - 1, 0) / 2)
        noise = 1 + by_chance + strength * (1 / self.panel - chance)
        if self.reference.people is None or is_exact:
            ridge = _sound_ridge(gram, ridge, z, self.samples if is_exact else np.inf)
        if ridge > 1:
            raise ValueError(
                "The reference is far from a correlation matrix of these z-scores. Give signed "
                "correlations r, and not r², with the markers in the same order."
            )
        gram *= 1 - ridge
        np.fill_diagonal(gram, 1)
        checked = z if self.panel == np.inf else without_swaps(gram, z, noise)
        gram *= self.samples / noise
        is_core = (core.start <= places) & (places < core.stop)
        fields = checked, np.full(len(z), noise), places, is_core, checked != z
        return _Window(gram, *fields, whole * is_core.mean())


def recognised(
    z: Array, samples: float, reference: Reference, people: float | None
) -> tuple[Array, bool]:
    """As `as_own`, once the reference's size and the variance that z explains allow it."""
    people = people or reference.people
    if people and abs(people / samples - 1) >= 0.1:
        return z, False
    z, is_own = as_own(reference, z, samples)
    if is_own and samples <= len(z) <= _MAX_WHOLE:
        is_own = _sound_ridge(reference.correlations(EVERY), 1e-9, z, samples) <= 1
    return z, is_own


def _sound_ridge(gram: Array, ridge: float, z: Array, samples: float) -> float:
    """The least that is sound, from `ridge` on. It is above 1 if there is none."""
    while ridge <= 1 and not _is_sound(gram, ridge, z, _SATURATED * samples):
        ridge = max(4 * ridge, 1e-7)
    return ridge


def _is_sound(gram: Array, ridge: float, z: Array, most: float) -> bool:
    """Whether the shrunk matrix is positive definite, and explains at most so much of z."""
    from scipy.linalg import LinAlgError, cholesky, solve_triangular

    shrunk = (1 - ridge) * gram
    np.fill_diagonal(shrunk, 1)
    try:
        lower = cholesky(shrunk, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return False
    return bool(np.sum(solve_triangular(lower, z, lower=True, check_finite=False) ** 2) <= most)
