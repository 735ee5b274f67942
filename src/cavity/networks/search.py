"""Choosing the number of groups and the start, by the evidence that each ends with."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from cavity.algorithms.loop import Progress, Schedule
from cavity.algorithms.networks.belief_propagation import Grouping, propagate
from cavity.algorithms.networks.bethe_hessian import Extremes, spectrum
from cavity.algorithms.networks.dense_blocks import dense_propagate
from cavity.algorithms.networks.messages import Messages
from cavity.graphs.networks import Network
from cavity.networks import misfit
from cavity.networks.guesses import (
    MIN_EVIDENCE_MARGIN,
    Guess,
    by_degree,
    guesses,
    likely_counts,
    regularised_clustering,
    widest_gap,
)
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.types import Array

BELIEF_PROPAGATION, AMP = "belief propagation", "AMP"

_MAX_FOUND, _MIN_CAP, _SPARE_VECTORS = 128, 16, 16
_VECTOR_ENTRIES = 6.4e7
_BYTES_FOR_A_VECTOR_ENTRY = 120
# Below this many multiplications a sweep, further starts are cheap enough to try.
_CHEAP, _VERY_CHEAP = 2e8, 3e7
_WORK, _MIN_SWEEPS, _MAX_SWEEPS, _TRIAL_SWEEPS = 4e9, 40, 500, 20
# Learning the affinities lags the messages by a sweep, which makes the groups' shares oscillate.
_DAMPING = 0.15
_FURTHER_TRIES = 4
# No real network is quite a block model, so one more group always adds a little evidence.
_MIN_GAIN = 0.02
_MIN_PENALTY = 4.0
_NO_EVIDENCE, _LABEL_WEIGHT = 0.5, 0.01
_MIN_REFITS, _TRIED_REFITS, _MAX_REFITS = 2, 4, 10
# The share of labels that must agree. Under a block model, two runs that succeed agree on all.
_SAME_DIVISION = 0.96


@dataclass(frozen=True)
class SearchResult:
    grouping: Grouping
    spectrum: Extremes
    method: str
    notes: tuple[str, ...]
    is_block_model: bool = True


@dataclass(frozen=True)
class GroupSearch:
    """The best grouping of a network that has no isolated node."""

    network: Network
    rng: np.random.Generator
    progress: Progress | None

    def into(self, groups: int) -> SearchResult:
        network, is_cheap = self.network, self._cost(groups) <= _CHEAP
        what = f"A search for {groups:,} groups among {network.size:,} nodes"
        size = _BYTES_FOR_A_VECTOR_ENTRY * network.size * groups
        checks.fits_in_memory(what, size, "Ask for fewer groups.")
        most = groups + (_SPARE_VECTORS if is_cheap else 1)
        extremes = spectrum(network, groups, most, self.rng, self.progress)
        starts = self._guesses(extremes, groups)
        is_hidden = (np.abs(extremes.values) > 1).sum() < groups
        if is_hidden and groups > 1:
            # The spectrum is blind to groups that differ mainly in their degrees.
            starts.append(Guess(by_degree(network, groups)))
        best = self._refine(starts, groups)
        warning = (
            f"{groups} groups were asked for, but they explain the edges little better than one "
            "does. The division may be noise."
        )
        notes = [warning] if is_hidden and self._penalised_evidence(best) < 0 else []
        if groups > 1 and best.evidence < _NO_EVIDENCE and self._method(groups) != AMP:
            # The messages are at the trivial fixed point: their labels are rounding error. Spectral
            # clustering is still the best cut, so keep it, with almost uniform probabilities.
            labels = self._plain_guess(groups).labels if is_cheap else starts[0].labels
            beliefs = ((1 - _LABEL_WEIGHT) / groups + _LABEL_WEIGHT * np.eye(groups))[labels]
            best = Grouping(beliefs, np.ones((groups, groups)), 0.0, Status.CONVERGED)
            return SearchResult(best, extremes, self._method(groups), (warning,))
        return self._checked(best, extremes, notes)

    def into_any_number(self) -> SearchResult:
        network, n = self.network, self.network.size
        cap = min(max(int(_VECTOR_ENTRIES / n), _MIN_CAP), _MAX_FOUND, n // 2)
        extremes = spectrum(network, 1, cap, self.rng, self.progress)
        counts = likely_counts(extremes, cap)
        fits = [self._fit(extremes, count) for count in counts]
        # AMP's evidence is only a bound, and at its degrees the count alone can be trusted.
        if self._method(counts[-1]) == AMP:
            best = max(fits, key=self._penalised_evidence)
        else:
            best = max(self._refine([], 1), *fits, key=self._penalised_evidence)
            best = self._try_more_groups(best, counts[-1], cap)
        # At the cap, the last gap is only where the search stopped.
        coarse, is_clear = widest_gap(extremes, counts[-1] - (counts[-1] == cap))
        fine, notes = len(best.affinity), []
        if 1 < coarse <= fine / 2:
            coarser = None if self._is_stable(best) else self._fit(extremes, coarse)
            if coarser and (is_clear or all(self._refits_agree(coarser))):
                best = coarser
                notes.append(
                    f"The edges also allow {fine} small patches, but with no firm borders. So only "
                    f"the {coarse} groups above a gap in the spectrum count. Ask for more groups "
                    "for a finer view."
                )
            else:
                notes.append(
                    f"For a coarser view ask for {coarse} groups, where the spectrum has a gap."
                )
        if len(best.affinity) == cap >= _MIN_CAP:
            notes.append(
                f"The search stops at {cap} groups in a network of this size, and there may be "
                "more. Give the number of groups to go further."
            )
        return self._checked(best, extremes, notes)

    def _is_stable(self, fit: Grouping) -> bool:
        """The spectrum is no test: a small clique or a slice of a geometric graph passes it too."""
        triangles = misfit.count_triangles(self.network, fit, self.rng)
        # A refit can stick in a poor division, so only the failure of all counts against the fit.
        return not triangles.are_many and any(self._refits_agree(fit))

    def _refits_agree(self, fit: Grouping) -> Iterator[bool]:
        """For each of a few refits, whether it finds the same division."""
        for refit in islice(self._refits(len(fit.affinity)), _TRIED_REFITS):
            labels = misfit.aligned(refit.beliefs, fit.beliefs).argmax(axis=1)
            yield bool(np.mean(labels == fit.beliefs.argmax(axis=1)) >= _SAME_DIVISION)

    def _checked(self, best: Grouping, extremes: Extremes, notes: list[str]) -> SearchResult:
        """If the edges refute the block model, its beliefs give way to their mean over refits."""
        network, groups = self.network, len(best.affinity)
        triangles = misfit.count_triangles(network, best, self.rng)
        has_subgroups = likely_counts(extremes, network.size)[0] > groups
        if groups == 1 or not (has_subgroups or triangles.refute_the_model):
            return SearchResult(best, extremes, self._method(groups), tuple(notes))
        if triangles.are_many and self._cost(groups) <= _CHEAP:
            # The evidence is that of a model which fails here, so a narrow lead means nothing.
            plain = self._refine([self._plain_guess(groups)], groups)
            if plain.evidence >= (1 - MIN_EVIDENCE_MARGIN) * best.evidence:
                best = plain
        own = misfit.with_design_effect(network, best, triangles)
        total: Array = own.copy()
        for refit in self._refits(groups):
            total += misfit.aligned(misfit.with_design_effect(network, refit, triangles), own)
        cause = "its groups have subgroups" if has_subgroups else "it is rich in triangles"
        note = (
            f"This network is no block model: {cause}. So the probabilities and the expected "
            "accuracy say only how firmly the edges hold a node in its group."
        )
        best = replace(best, beliefs=misfit.with_labels_of(total, own))
        return SearchResult(
            best, extremes, self._method(groups), (*notes, note), is_block_model=False
        )

    def _refits(self, groups: int) -> Iterator[Grouping]:
        """Runs on all the edges, each from the guess that a random half of them gives."""
        for _ in range(int(np.clip(_CHEAP / 2 / self._cost(groups), _MIN_REFITS, _MAX_REFITS))):
            half = misfit.random_half(self.network, self.rng)
            labels = regularised_clustering(half, groups, half.mean_degree, self.rng)
            # In a large network the guess is rough, and a short run would stop halfway.
            yield self._run(Guess(labels), groups, is_short=self._cost(groups) <= _CHEAP)

    def _try_more_groups(self, best: Grouping, count: int, cap: int) -> Grouping:
        """In a small network, groups of low degree can stay in the bulk and still be evident."""
        for _ in range(_FURTHER_TRIES):
            count += max(1, count // 10)
            if count > cap or self._cost(count) > _VERY_CHEAP:
                break
            further = self._refine([self._plain_guess(count)], count)
            if (
                self._penalised_evidence(further)
                <= self._penalised_evidence(best) + _MIN_GAIN * best.evidence
            ):
                break
            best = further
        return best

    def _fit(self, extremes: Extremes, groups: int) -> Grouping:
        return self._refine(self._guesses(extremes, groups), groups)

    def _guesses(self, extremes: Extremes, groups: int) -> list[Guess]:
        if groups == 1:
            return []
        return list(guesses(self.network, extremes, groups, self._cost(groups) <= _CHEAP, self.rng))

    def _plain_guess(self, groups: int) -> Guess:
        return Guess(
            regularised_clustering(self.network, groups, self.network.mean_degree, self.rng)
        )

    def _refine(self, starts: list[Guess], groups: int) -> Grouping:
        """Give each start a few sweeps, and run the one that leads to the end."""
        if groups == 1:
            return Grouping(np.ones((self.network.size, 1)), np.ones((1, 1)), 0.0, Status.CONVERGED)
        if len(starts) == 1:
            return self._run(starts[0], groups)
        best, guess = max(
            ((self._run(guess, groups, is_short=True), guess) for guess in starts),
            key=lambda trial: trial[0].evidence - trial[1].discount * abs(trial[0].evidence),
        )
        return best if best.status is Status.CONVERGED else self._run(guess, groups)

    def _run(self, guess: Guess, groups: int, is_short: bool = False) -> Grouping:
        sweeps = min(max(int(_WORK / self._cost(groups)), _MIN_SWEEPS), _MAX_SWEEPS)
        tolerance = 3e-4 if sweeps > 2 * _MIN_SWEEPS else 2e-3
        steps = _TRIAL_SWEEPS if is_short else sweeps
        schedule = Schedule(steps, tolerance, _DAMPING, adaptive=True, bound=2.0)
        method = dense_propagate if self._method(groups) == AMP else propagate
        return method(self.network, guess.labels, groups, schedule, self.progress)

    def _penalised_evidence(self, grouping: Grouping) -> float:
        """The evidence, less the BIC penalty for the share and the affinity of each group."""
        penalty = max(math.log(self.network.edges), _MIN_PENALTY)
        return grouping.evidence - penalty * (len(grouping.affinity) - 1)

    def _cost(self, groups: int) -> float:
        return self.network.edges * groups * (groups + 100)

    def _method(self, groups: int) -> str:
        """AMP once a node's many neighbours make its field Gaussian, or if messages do not fit."""
        degree = self.network.mean_degree
        is_dense = degree >= 200 or (degree >= 30 and self.network.density >= 0.15)
        fits = Messages.bytes_for(self.network, groups) <= checks.memory_limit() / 2
        return BELIEF_PROPAGATION if fits and not is_dense else AMP
