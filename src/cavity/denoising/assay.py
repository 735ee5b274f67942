"""One matrix on its way to a `Fit`."""

from dataclasses import replace

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.denoising.assembly import assemble
from cavity.denoising.fit import Fit
from cavity.denoising.inference import completion, message_passing
from cavity.denoising.inference.censored_sweeps import could_be_censored, lacks_low_values
from cavity.denoising.inference.solution import Solution
from cavity.denoising.notes import notes
from cavity.denoising.preparation import prepare
from cavity.denoising.side.aligning import aligned
from cavity.denoising.side.hidden import Residual
from cavity.denoising.side.known import Known
from cavity.denoising.whitening.rank import identifiable
from cavity.denoising.whitening.rounds import UnstableImputationError
from cavity.files.dataset import Dataset
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.operators.convert import on_device
from cavity.operators.protocol import LowRank


class Assay:
    """It is whitened at once. Message passing can wait for a guide from side information."""

    def __init__(
        self,
        dataset: Dataset,
        counts: bool | None,
        known: Known,
        rank: int | None,
        device: str | None,
        rng: np.random.Generator,
        progress: Progress | None,
    ) -> None:
        dataset = replace(dataset, matrix=on_device(dataset.matrix, device))
        self.prepared, self._rng, self._progress = (
            prepare(dataset, counts, known, rng),
            rng,
            progress,
        )
        if rank is not None:
            rank = checks.whole_number("rank", rank, 0, self.prepared.table.largest_rank)
        self._rank = rank
        n, p = self.prepared.table.data.shape
        self._hidden, self._followed = LowRank(np.zeros((n, 0)), np.zeros((p, 0))), 0
        self._state: message_passing.Whitening | Solution
        self._solution: Solution | None = None
        try:
            if not self.prepared.mostly_missing:
                self._state = message_passing.whitened(self.prepared.table, rank, rng, progress)
        except UnstableImputationError:
            self.prepared = prepare(dataset, counts, known, rng, mostly_missing=True)
        if self.prepared.mostly_missing:
            self._complete(None)
        if could_be_censored(table := self.prepared.table) and lacks_low_values(
            table, self._solved()
        ):
            self.prepared = prepare(dataset, counts, known, rng, mostly_missing=True, censored=True)
            self._complete(self._solved().means.shape[1])

    def _complete(self, censored: int | None) -> None:
        given = self.prepared.table, self._rank, censored, self._rng, self._progress
        self._state = self._solution = completion.solve(*given)

    def _solved(self) -> Solution:
        return self._solution or self.pass_messages(self.prepared.known.values[:, :0])

    @property
    def loadings_error(self) -> float:
        """At most this much could a guide take off the error of a component's loadings."""
        if isinstance(self._state, Solution):
            return 0.0
        return message_passing.loadings_error(self._state)

    @property
    def first_scores(self) -> Array:
        """Of the rows in use, before any side information is heard."""
        if isinstance(self._state, Solution):
            return self._state.fields
        spectrum = self._state[0].spectrum
        return np.asarray(spectrum.detected[0] * spectrum.values[: spectrum.ranking.count] ** 0.5)

    @property
    def messages(self) -> tuple[Array, Array]:
        """For each row, an estimate of its coordinates from its own entries, and its weight."""
        if self._solution is not None:
            fields, precisions = self._solution.fields, self._solution.precisions
        else:
            assert not isinstance(self._state, Solution)
            fields, precisions = self._state[0].spectrum.detected[0], self.prepared.table.ones[0]
        fields = np.hstack([fields, self._hidden.left[:, self._followed :]])
        weights = self._on_all_rows((precisions / (3 + precisions))[:, None])[:, 0]
        return self._on_all_rows(fields), weights

    def pass_messages(self, guide: Array) -> Solution:
        if isinstance(self._state, Solution):
            return self._state
        side = message_passing.SideInformation(guide[self.prepared.cells], self._hidden)
        given = self._state, self._rank, side, self._rng, self._progress
        self._solution, self._followed = message_passing.solve(*given), self._hidden.left.shape[1]
        return self._solution

    def residual(self) -> Residual | None:
        """What the last run left, if there is room for hidden components in it."""
        solution, table = self._solution, self.prepared.table
        if solution is None or solution.residual is None or table.symmetric or self._room < 1:
            return None
        return solution.residual()

    def add_hidden(self, found: LowRank) -> bool:
        """Whether there are any for the next run."""
        self._hidden = self._hidden.plus(found.first(self._room))
        return bool(found.left.size)

    @property
    def brought_out(self) -> int:
        """How many of the components show only with side information."""
        if isinstance(self._state, Solution):
            return 0
        beyond = self._solved().means.shape[1] - self._state[0].spectrum.ranking.count
        return min(max(beyond, 0), self._followed)

    @property
    def _room(self) -> int:
        most = identifiable(min(self.prepared.table.sizes)) if self._rank is None else self._rank
        return most - (0 if self._solution is None else self._solution.means.shape[1])

    def _on_all_rows(self, values: Array) -> Array:
        spread = np.zeros((self.prepared.dataset.shape[0], values.shape[1]))
        spread[self.prepared.cells] = values
        return spread

    def fit(self) -> Fit:
        """The last call: the fit takes over the memory of the state."""
        solution = aligned(self.prepared, self._solved(), self._rng)
        del self._state, self._solution
        fit = assemble(self.prepared, solution, self._rank)
        return replace(fit, notes=tuple(notes(fit, self.prepared, self._rank)))
