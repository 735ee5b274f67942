"""Evening out the noise, which needs the components, and finding those, which needs even noise."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cavity.algorithms.loop import Progress, Schedule, iterate
from cavity.denoising.table import reciprocal
from cavity.denoising.whitening import rank as ranks
from cavity.denoising.whitening import sinkhorn, spectrum, vecchia, whitened
from cavity.denoising.whitening.noise import Noise
from cavity.numerics.arrays import in_blocks, scaled_rows
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix, Index, LowRank

_MAX_ROUNDS = 40
# Variances that still move after this many rounds are swinging, and must move ever more to count.
_PATIENCE = 5
# A vector with less of the truth than this is not taken to stand for more of it.
_MIN_PURITY = 0.15
_MIN_ENTRIES = 25
_FIRM = 1.2
# The mean square of a column's fit, over that of its observed entries.
_MAX_FIT = 300
_MAX_LAWS = _MAX_FILTERS = 3


class UnstableImputationError(ArithmeticError):
    """Imputation from the fit diverges, as it can where lines have few entries."""


@dataclass(frozen=True)
class Round:
    """A whitened matrix, the noise that it was made from, and its spectrum."""

    matrix: whitened.Whitened
    entries: DataMatrix | None
    """The table's data in its fastest form, if the matrix is made of it."""
    noise: Noise
    spectrum: spectrum.Triples


class Whitener:
    """Runs rounds until the residuals of one confirm the noise that it assumed.

    With `links`, the noise has a sparse precision matrix over the features.
    """

    def __init__(
        self,
        request: spectrum.Request,
        rng: np.random.Generator,
        progress: Progress | None,
        links: vecchia.LinkRates | None = None,
        entries: DataMatrix | None = None,
    ) -> None:
        self.request, self.rng, self.progress, self.links = request, rng, progress, links
        # Kept here and not in the loop's states, because a round may hold a copy of the matrix.
        self._round: Round | None = None
        self._entries = entries
        self._rounds = self._laws = self._filters = self._filtered_rank = 0
        self._unfilled, self._least_share = 0.0, np.inf

    def run(
        self, start: Noise, give_up: Callable[[Round], bool] = lambda _: False
    ) -> tuple[Round, Noise]:
        """The last round, and the noise as measured from its own residuals."""
        self.table = start.table
        outcome = iterate(
            self._step,
            self._with_filter(start, None),
            lambda _: (),
            Schedule(_MAX_ROUNDS),
            until=lambda noise: not noise.moved or bool(self._round and give_up(self._round)),
        )
        assert self._round is not None
        return self._round, outcome.state

    def _step(self, noise: Noise, _: float) -> tuple[Noise, None]:
        known = None if self._round is None else _carried_over(self._round, noise)
        self._round, self._rounds = None, self._rounds + 1
        if whitened.needs_residuals(noise):
            self._entries = None
            matrix = whitened.from_residuals(noise)
        else:
            self._entries = self._entries or whitened.fast_entries(self.table)
            matrix = whitened.from_entries(noise, self._entries)
        axis = spectrum.short_axis(matrix.operator)
        removed = np.zeros((len(noise.offsets), 0)) if axis else matrix.basis_of(self.table.design)
        span = spectrum.Span(self.table.active[axis], removed)
        found = spectrum.search(
            matrix.operator,
            noise.bulk,
            noise.residue,
            self.request,
            known,
            span,
            self.rng,
            self.progress,
        )
        self.request = replace(self.request, following=found.thorough)
        found = self._without_doubtful(found, noise.fitted.rank)
        self._round = Round(matrix, self._entries, noise, found)
        return self._with_filter(self._next_noise(self._round), self._round), None

    def _with_filter(self, noise: Noise, found: Round | None) -> Noise:
        """The noise with its filter learnt afresh, if it was learnt given other components.

        Faint components are left among the residuals. One that is spread over the features
        correlates no pair enough to matter, and one that is not is linkage which the filter missed.
        """
        table, rank = self.table, 0
        if found is not None:
            values, ranking = found.spectrum.values, found.spectrum.ranking
            rank = int(np.count_nonzero(values[: noise.fitted.rank] > _FIRM * ranking.threshold))
        is_stale = (rank != self._filtered_rank) and self._filters < _MAX_FILTERS
        if not self.links or not (noise.linkage is None or is_stale):
            return noise
        self._filters, self._filtered_rank = self._filters + 1, -1 if found is None else rank
        weights, columns = noise.factors[0] ** 2, table.frequencies
        firm = replace(noise, components=noise.components.first(rank))
        linkage = vecchia.learn(
            firm.residuals(), weights, columns, self.links, self.rng, found is None
        )
        # The first filter serves only to find the firm components, given which the next is learnt.
        above = _FIRM * (found is None and self.links.is_dense)
        self.request = replace(self.request, following=False, above=above)
        return replace(noise.with_linkage(linkage), moved=True)

    def _without_doubtful(self, found: spectrum.Triples, known: int) -> spectrum.Triples:
        """Put off the components that patterned missingness could have made of stronger ones.

        Imputation takes several rounds, and until then its error looks like signal. A component
        that lies on missing entries would never be dropped, since no entry speaks against it.
        """
        ranking, reach = found.ranking, 4 * self.table.missing_pattern
        self._unfilled /= 2
        count = min(known, ranking.count)
        for value in found.values[count : ranking.count]:
            if value < reach * self._unfilled:
                break
            count, self._unfilled = count + 1, max(self._unfilled, value)
        if reach * self._unfilled < 0.2 * ranking.threshold:
            return found
        return replace(found, ranking=replace(ranking, count=count), thorough=False)

    def _next_noise(self, found: Round) -> Noise:
        before = found.noise
        noise = replace(_refitted(found, slice(found.spectrum.ranking.count)), moved=False)
        if noise.fitted.rank or before.fitted.rank or before.law or before.has_noisy_rows:
            has_missing = self.table.symmetric or self.table.observed_share < 1
            imputing = has_missing and noise.fitted.rank == before.fitted.rank
            noise = noise.measured(imputing, slack=max(1, self._rounds / _PATIENCE) ** 2)
        self._check_stable(noise)
        fall = noise.level / before.level
        if not found.spectrum.thorough or abs(fall - 1) > 0.8 * (1 - ranks.TRUSTED_FALL):
            return replace(noise, moved=True)
        changed = noise.moved or noise.fitted.rank != before.fitted.rank
        if relearnt := self._with_new_law(found, noise, changed):
            return replace(relearnt, moved=True)
        if whitened.needs_residuals(noise):
            unfinished = found.entries is not None or abs(fall - 1) > 0.01
            return replace(noise, moved=changed or unfinished)
        if self.table.symmetric:
            return replace(noise, moved=noise.moved or _diagonal_moved(noise, before))
        return noise

    def _check_stable(self, noise: Noise) -> None:
        if self.table.observed_share == 1:
            return
        # A fit can run away on the missing entries alone, which no residual shows.
        left, right = noise.components.left, noise.components.right
        squares = np.einsum("ja,ja->j", right @ (left.T @ left), right) / len(left)
        if not squares.max(initial=0) < _MAX_FIT:
            raise UnstableImputationError
        if noise.law is None:
            share = noise.level / noise.residue.floor
            self._least_share = min(self._least_share, share)
            if not share < 1000 * self._least_share:
                raise UnstableImputationError

    def _with_new_law(self, found: Round, noise: Noise, changed: bool) -> Noise | None:
        """The noise with a law learnt, renewed or given up, if any of those is due."""
        if self._laws >= _MAX_LAWS or not (changed if noise.law else noise.might_gain_from_a_law()):
            return None
        learnt = (noise if noise.law else _refitted(found, _not_wild(found))).with_learnt_law()
        self._laws = self._laws + 1 if learnt.law else _MAX_LAWS
        if learnt.law and not noise.law:
            self.request = replace(self.request, following=False)
        return learnt if learnt.law or noise.law else None


def _diagonal_moved(noise: Noise, before: Noise) -> bool:
    """Whether the fit that stands in for the diagonal has changed by enough to move the vectors."""
    now, then = (each.components.scaled(*before.gains) for each in (noise, before))
    shift = (now.left * now.right).sum(axis=1) - (then.left * then.right).sum(axis=1)
    return bool(shift @ shift > 0.02 * noise.level * noise.fitted.rank * noise.table.sizes[0])


def _carried_over(last: Round, noise: Noise) -> Array:
    """The last round's vectors, in the scale of the next."""
    axis = spectrum.short_axis(noise.table.data)
    change = noise.gains[axis] * reciprocal(last.matrix.gains[axis])
    return np.asarray(last.spectrum.start * change[:, None])


def _not_wild(found: Round) -> Array:
    """The components that a few wild entries cannot have made."""
    values, ranking = found.spectrum.values, found.spectrum.ranking
    entries = np.ones(ranking.count)
    for axis, vectors in enumerate(found.spectrum.detected):
        cosines = found.noise.bulk.squared_cosines(values[: ranking.count] / ranking.level, axis)
        entries *= cosines**2 / (vectors**4).sum(axis=0)
    is_firm = values[: ranking.count] > _FIRM * ranking.threshold
    is_clear = np.arange(ranking.count) < ranks.clear_count(values, ranking)
    return np.flatnonzero(is_clear | (is_firm & (entries > _MIN_ENTRIES)))


def _refitted(found: Round, kept: Index) -> Noise:
    """The noise with these of the round's components as its fit, not yet measured."""
    table, gains, ranking = found.noise.table, found.matrix.gains, found.spectrum.ranking
    u, v = (vectors[:, kept] for vectors in found.spectrum.vectors)
    values, count = found.spectrum.values[kept], u.shape[1]
    left = scaled_rows(u, reciprocal(gains[0]))
    left *= np.sqrt(values) * found.spectrum.signs[kept]
    components = LowRank(left, found.matrix.signal_of(v))
    bulk, known = found.noise.bulk.without(count - 1), found.matrix.basis_of(table.design)
    values = values / ranking.level
    strengths, sizes = bulk.strengths(values), (bulk.n, bulk.p)
    sides = []
    for axis, vectors in enumerate((u, v)):
        own, other = sizes[axis], sizes[1 - axis]
        cosines = bulk.squared_cosines(values, axis).clip(_MIN_PURITY)
        # Of a spike's signal, this much stays in the residuals, in units of one line's noise.
        missed = (strengths + other) * own / strengths**2
        designed = 0 if axis else (known**2).sum(axis=1)
        weights = np.ones(count), 1 / cosines, (1 - missed) / cosines, values / other
        leverages, shares, absorbed, explained = _weighted_squares(vectors, np.array(weights))
        leverages, absorbed = leverages + designed, np.minimum(absorbed, leverages) + designed
        # Sampling gives each line a share of the components, which is no sign of anything.
        even = min(shares.sum() / table.sizes[axis], 0.9)
        if axis:
            explained /= found.noise.relevance[0]
        sides.append((leverages, absorbed, (shares - even) / (1 - even), explained))
    fitted = sinkhorn.Leverages(count, found.noise.precisions, *zip(*sides, strict=True))
    return replace(found.noise, offsets=found.matrix.offsets, components=components, fitted=fitted)


def _weighted_squares(vectors: Array, weights: Array) -> Array:
    """For each row of `weights`, every line's sum of squares under it."""
    return np.hstack(in_blocks(lambda rows: weights @ (vectors[rows] ** 2).T, vectors))
