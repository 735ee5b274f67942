"""Choosing the number of groups and the start, from where the edges lead."""

from dataclasses import dataclass, replace

import numpy as np

from cavity.algorithms.networks.belief_propagation import Grouping
from cavity.algorithms.networks.bethe_hessian import Extremes, Hessian, spectrum
from cavity.algorithms.networks.closure import share
from cavity.graphs.networks import Network
from cavity.networks.fitting import AMP, CHEAP, MIN_GAIN, VERY_CHEAP, Fitter
from cavity.networks.guesses import (
    LITTLE_CLOSURE,
    MARGIN,
    NO_CLOSURE,
    Guess,
    by_degree,
    clear_count,
    cluster,
    greedy_guess,
    guesses,
    likely_counts,
    regularised_clustering,
)
from cavity.networks.mergers import over_mergers
from cavity.numerics import checks
from cavity.numerics.status import Status

_MAX_FOUND, _MIN_CAP, _SPARE_VECTORS = 128, 16, 16
_VECTOR_ENTRIES = 6.4e7
_BYTES_FOR_A_VECTOR_ENTRY = 120
_FURTHER_TRIES, _FEW_GROUPS = 4, 8
_NO_EVIDENCE, _LABEL_WEIGHT = 0.5, 0.01
_SURE = 0.98

NOISE = (
    "{} groups were asked for, but they explain the edges little better than one does. The "
    "division may be noise."
)


@dataclass(frozen=True)
class SearchResult:
    grouping: Grouping
    spectrum: Extremes
    method: str
    notes: tuple[str, ...] = ()
    is_block_model: bool = True
    used: tuple[str, ...] = ()
    """What the groups rest on, beside the edges."""


def most_groups(network: Network) -> int:
    return min(max(int(_VECTOR_ENTRIES / network.size), _MIN_CAP), _MAX_FOUND, network.size // 2)


def _counts(extremes: Extremes, most: int) -> tuple[int, int]:
    """The eigenvalues above a clear gap, and all outside the bulk, once closure is set aside."""
    values = extremes.values[extremes.values > 1]
    if len(values) < 2:
        # Without its triangles any graph leans to the negative side, so that side comes second.
        return 0, int((np.abs(extremes.values) > 1).sum())
    return clear_count(values if len(values) >= most else np.append(values, 1)), len(values)


def _explains_closure(fit: Grouping, rival: Grouping) -> bool:
    """Whether the triangles that `rival` leaves are those of `fit`'s groups. Slices keep many."""
    return share(fit.rate) < min(max(share(rival.rate), NO_CLOSURE) / 3, NO_CLOSURE)


class GroupSearch(Fitter):
    """The best grouping of a network that has no isolated node."""

    def into(self, groups: int) -> SearchResult:
        found = self._into(groups)
        if found.is_block_model:
            return found
        count = likely_counts(found.spectrum, self.network.size)[0]
        columns = np.argsort(-np.abs(found.spectrum.values))[:count]
        parts = cluster(found.spectrum.vectors[:, columns], count, self.rng)
        links = self.network.links_between(parts, count)
        beliefs = over_mergers(found.grouping.beliefs, parts, links, self.rng)
        return replace(found, grouping=replace(found.grouping, beliefs=beliefs))

    def _into(self, groups: int) -> SearchResult:
        network, is_cheap = self.network, self.cost(groups) <= CHEAP
        what = f"A search for {groups:,} groups among {network.size:,} nodes"
        size = _BYTES_FOR_A_VECTOR_ENTRY * network.size * groups
        checks.fits_in_memory(what, size, "Ask for fewer groups.")
        extremes = self._spectrum(groups, groups + (_SPARE_VECTORS if is_cheap else 1))
        starts = self._guesses(extremes, groups)
        is_hidden = (np.abs(extremes.values) > 1).sum() < groups
        if is_hidden and groups > 1:
            # The spectrum is blind to groups that differ mainly in their degrees.
            starts.append(Guess(by_degree(network, groups)))
        if self.observed.closure and groups > 1:
            # The triangles that were set aside may be those of small groups.
            starts.append(Guess(greedy_guess(self.observed, groups, self.rng)[0]))
            starts += [self._plain_guess(groups)] if is_cheap else []
        best, method = self.best(starts, groups), self.method(groups)
        if self.observed.closure and groups > 1 and share(best.rate) < LITTLE_CLOSURE:
            plain = self._plain._into(groups)
            if self._does_without_closure(plain.grouping, best):
                return plain
        if groups > 1 and best.evidence < _NO_EVIDENCE and method != AMP:
            # The messages are at the trivial fixed point: their labels are rounding error. Spectral
            # clustering is still the best cut, so keep it, with almost uniform probabilities.
            labels = self._plain_guess(groups).labels if is_cheap else starts[0].labels
            beliefs = ((1 - _LABEL_WEIGHT) / groups + _LABEL_WEIGHT * np.eye(groups))[labels]
            flat = np.ones(best.affinity.shape)
            pairs = flat * self.undivided.pairs / groups**2
            best = Grouping(beliefs, flat, pairs, 0.0, Status.CONVERGED, rate=self.undivided.rate)
            return SearchResult(best, extremes, method, (NOISE.format(groups),))
        notes = (NOISE.format(groups),) if is_hidden and self.penalised(best) < 0 else ()
        return self._result(best, extremes, notes)

    def into_any_number(self) -> SearchResult:
        cap = most_groups(self.network)
        if self.observed.closure is None:
            return self._result(*self._blocks(cap), cap=cap)
        best, extremes = self._despite_closure(cap)
        is_sure = best.groups >= _MIN_CAP and best.beliefs.max(axis=1).mean() > _SURE
        if share(best.rate) < LITTLE_CLOSURE and not is_sure:
            blocks, whole = self._plain._blocks(cap)
            if self._does_without_closure(blocks, best):
                best, extremes = blocks, whole
        return self._result(best, extremes, cap=cap)

    @property
    def _plain(self) -> "GroupSearch":
        """The triangles may all be the groups' own, and then every edge helps to find them."""
        return GroupSearch(replace(self.observed, closure=None), self.rng, self.progress)

    def _does_without_closure(self, plain: Grouping, rival: Grouping) -> bool:
        """Whether `plain`, which was fitted without closure, is as good, and is no mere slicing."""
        again = self.best([Guess(plain.labels)], plain.groups)
        if self.penalised(again) <= self.penalised(rival) - self.penalty:
            return False
        is_finer = plain.groups > rival.groups and self.sharpness(again) < self.sharpness(rival)
        return not is_finer or _explains_closure(again, rival)

    def _blocks(self, cap: int) -> tuple[Grouping, Extremes]:
        """Each eigenvalue outside the bulk suggests a group, and the evidence has the last word."""
        extremes = self._spectrum(1, cap)
        counts = likely_counts(extremes, cap)
        fits = [self.best(self._guesses(extremes, count), count) for count in counts]
        # AMP's evidence is only a bound, and at its degrees the count alone can be trusted.
        if self.method(counts[-1]) == AMP:
            return max(fits, key=self.penalised), extremes
        best = max(self.undivided, *fits, key=self.penalised)
        return self._try_more_groups(best, counts[-1], cap), extremes

    def _despite_closure(self, cap: int) -> tuple[Grouping, Extremes]:
        """The spectrum finds faint groups once closure is set aside, and Louvain tight ones."""
        extremes = self._spectrum(1, most := min(_MIN_CAP, cap))
        clear, count = _counts(extremes, most)
        if not clear and (extremes.values > 1 + MARGIN).sum() < 2:
            # Faint groups hide within the margin, among the squares that closure leaves.
            near = self._spectrum(1, _FEW_GROUPS, MARGIN / 4)
            if len(values := near.values[near.values > 1]) > 1:
                gaps = -np.diff(values[1:] if len(values) == _FEW_GROUPS else [*values[1:], 1])
                extremes, count = near, 2 + int(gaps.argmax())
        labels, evidence = np.zeros(0, int), 0.0
        # In a large network, many tight groups would crowd the edge of the bulk.
        if not 1 < clear == count or self.cost(count) <= CHEAP:
            labels, evidence = greedy_guess(self.observed, cap, self.rng)
        if count >= most and evidence > 0:
            count = 0
        elif most <= count < cap:
            clear, count = _counts(extremes := self._spectrum(1, cap), cap)
        trials = [
            self.trial(Guess(cluster(extremes.vectors[:, :groups], groups, self.rng)), groups)
            for groups in dict.fromkeys((clear, count))
            if groups > 1
        ]
        # Groups above a clear gap are never given up for fewer.
        least = max(self.penalised(trials[0].grouping), 0) if clear > 1 else 0
        if evidence > least / 2 and labels.any():
            trials.append(self.trial(Guess(labels), int(labels.max()) + 1))
        trials = [trial for trial in trials if self.penalised(trial.grouping) >= least]
        if not trials:
            return self.undivided, extremes
        best = max(trials, key=lambda trial: self.penalised(trial.grouping))
        sharpest = max(trials, key=lambda trial: self.sharpness(trial.grouping))
        best = best if _explains_closure(best.grouping, sharpest.grouping) else sharpest
        return best.finish(), extremes

    def _result(
        self, best: Grouping, extremes: Extremes, notes: tuple[str, ...] = (), cap: int = 0
    ) -> SearchResult:
        groups = best.groups
        has_subgroups = 1 < groups < likely_counts(extremes, self.network.size)[0]
        if has_subgroups:
            notes += (
                f"This network is no block model of {groups} groups: they have subgroups or small "
                "patches. Ask for more groups for a finer view.",
            )
        if groups == cap >= _MIN_CAP:
            notes += (
                f"The search stops at {cap} groups in a network of this size, and there may be "
                "more. Give the number of groups to go further.",
            )
        return SearchResult(best, extremes, self.method(groups), notes, not has_subgroups)

    def _spectrum(self, least: int, most: int, margin: float = MARGIN) -> Extremes:
        closure, sides = self.observed.closure, self.observed.sides
        network, margin = (closure.seminal, margin) if closure else (self.network, 0.0)
        found = spectrum(
            Hessian.of(network, sides, margin), least, most, self.rng, self.progress, margin
        )
        # With two sides, each eigenvalue has a negative twin that says nothing more.
        kept = (
            slice(None)
            if sides is None
            else (found.values > -1) | (found.values >= found.values[least - 1])
        )
        return replace(found, values=found.values[kept], vectors=found.vectors[:, kept])

    def _try_more_groups(self, best: Grouping, count: int, cap: int) -> Grouping:
        """In a small network, groups of low degree can stay in the bulk and still be evident."""
        for _ in range(_FURTHER_TRIES):
            count += max(1, count // 10)
            if count > cap or self.cost(count) > VERY_CHEAP:
                break
            further = self.best([self._plain_guess(count)], count)
            if self.penalised(further) <= self.penalised(best) + MIN_GAIN * best.evidence:
                break
            best = further
        return best

    def _guesses(self, extremes: Extremes, groups: int) -> list[Guess]:
        if groups == 1:
            return []
        return list(guesses(self.network, extremes, groups, self.cost(groups) <= CHEAP, self.rng))

    def _plain_guess(self, groups: int) -> Guess:
        return Guess(
            regularised_clustering(self.network, groups, self.network.mean_degree, self.rng)
        )
