"""The sampler on a design: its blocks, and what its draws say of each held-out sample.

Everything here is in standard units, and arrays have a row for each chain.
"""

from functools import cached_property
from typing import Any

import numpy as np

from cavity.algorithms.glm.beliefs import Normal
from cavity.algorithms.glm.sampling.chains import Block, Chains, Draws, Likelihood
from cavity.algorithms.glm.sampling.cross_products import CrossProducts
from cavity.algorithms.glm.sampling.parameters import Bounds
from cavity.algorithms.glm.sampling.residuals import (
    Residuals,
    Weighting,
    less_taken,
)
from cavity.algorithms.glm.sampling.sparse_panel import SparsePanel, SparseResiduals
from cavity.algorithms.loop import Progress
from cavity.numerics.factors import row_squares
from cavity.numerics.memory import budget
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY
from cavity.regression.design import Design, ViewedPanel
from cavity.regression.linkage import linked_groups

_BLOCK, _MAX_WHOLE = 128, 4096
_MAX_COPY = 2e9
JUMPS = 6
# As a share of the mean. Where a sample decides between modes, its variance overstates leverage.
_MIN_SLACK, _ALONE = 0.5, 0.2
# Rounds grow fewer with the cube root of the entries that each reads, from this many on.
_READS, _MIN_ROUNDS, _MAX_ROUNDS = 5e5, 200, 800
# Drawing one coefficient takes as long as reading so many entries.
_STEP = 300
_MAX_KEPT, _KEPT_ENTRIES = 200, 5e7


def rounds_for(reads: float) -> int:
    return int(np.clip(_MAX_ROUNDS * np.cbrt(_READS / reads), _MIN_ROUNDS, _MAX_ROUNDS))


class Sampler:
    """Chains on one design. Their responses and weights may change between runs."""

    def __init__(
        self,
        design: Design,
        rng: np.random.Generator,
        progress: Progress | None,
        is_weighted: bool = False,
    ) -> None:
        self.design, self.rng, self.progress = design, rng, progress
        n, p = design.shape
        # With many samples, XᵀX is smaller than X, and the rounds need nothing else. But it is
        # formed again whenever the weights change.
        most = 2 * _BLOCK if is_weighted or design.thin is not None else _MAX_WHOLE
        self.is_whole = p <= min(max(n // 2, _BLOCK), most)
        self.rounds = rounds_for(4 * p * p if self.is_whole else (n + _STEP) * p)
        self._done = 0

    def start(self, y: Array, bounds: Bounds, weighting: Weighting | None = None) -> Chains:
        self.y, self.weighting = np.ascontiguousarray(y), weighting
        likelihood = self._likelihood(np.zeros((len(y), self.design.shape[1])))
        self.chains = Chains(likelihood, self.design.shape[1], bounds, self.rng)
        self.chains.on_round = self._report
        return self.chains

    def revise(self, y: Array, weighting: Weighting | None = None) -> None:
        self.y, self.weighting = np.ascontiguousarray(y), weighting
        self.chains.likelihood = self._likelihood(self.chains.coef)

    def focus(self) -> None:
        """Give each likely effect a block with the features that it could be mistaken for."""
        if not isinstance(data := self.chains.likelihood, Residuals | SparseResiduals):
            return
        pilot = self.chains.latest
        for chain, sizes in enumerate(pilot.mean**2 + pilot.variance):
            for columns, leads in linked_groups(self._products, pilot.inclusion[chain], sizes):
                panel, own = self._panel(columns), slice(chain, chain + 1)
                grams = panel.grams(self.weighting, own)
                data.add(Block(columns, grams, own, 2 * min(2 + leads, JUMPS), False), panel)

    def draw(self, rounds: int) -> Draws:
        (n, p), most = (
            self.design.shape,
            min(_MAX_KEPT, _KEPT_ENTRIES / self.chains.states[:, 0].size),
        )
        # The kept draws measure leverage, which matters the less the more samples there are.
        return self.chains.run(rounds, max(int(most * min(4 * p / n, 1)), 8), may_stop=True)

    def held_out(self, draws: Draws, stand_in: Array | None = None) -> Normal:
        """The cavity law of each sample's linear predictor: the posterior without its own response.

        A sample's leverage is the posterior variance of its fit over that of its noise. Where
        a sample alone decides its own fit, the draws cannot tell, and `stand_in` is used if given.
        """
        mean, variance = np.empty((2, *self.y.shape))
        for chain, noise in enumerate(draws.noise.mean(axis=0)):
            coef = np.vstack([draws.centre[chain], draws.kept[:, chain]])
            residuals = self.y[chain] - self.design.operator.matmat(coef.T).T
            weights, room = 1.0, 1 - row_squares(self.design.free)
            if self.weighting is not None:
                weights, taken = self.weighting.weights[chain], self.weighting.taken[chain]
                residuals -= residuals @ taken.T @ (taken / weights)
                room = 1 - row_squares(taken.T) / weights
            # Residuals also move with the noise variance, and that is not leverage.
            noises, moves = draws.kept_noise[:, chain], residuals[1:] - residuals[0]
            swing = noises - noises.mean()
            moves -= np.outer(swing, swing @ moves / (swing @ swing + 1e-12 * noise**2))
            spread = _pooled_mean(moves**2 / noises[:, None])
            slack = room - weights * spread
            is_alone = slack < _ALONE * slack.mean()
            slack = np.maximum(slack, room * max(_MIN_SLACK * slack.mean(), 1e-3) + 1e-9)
            mean[chain] = self.y[chain] - residuals[0] / slack
            if stand_in is not None and slack.mean() > _MIN_SLACK:
                mean[chain, is_alone] = stand_in[chain, is_alone]
            variance[chain] = noise * (1 / slack - 1) / weights
        return Normal(mean, np.maximum(variance, 0))

    @cached_property
    def _panels(self) -> list[tuple[Array, Any]]:
        p = self.design.shape[1]
        parts = np.array_split(np.arange(p), len(spans(p, _BLOCK)))
        return [(columns, self._panel(columns)) for columns in parts]

    @cached_property
    def _is_copied(self) -> bool:
        n, p = self.design.shape
        return 4 * n * p <= min(budget() / 2, _MAX_COPY)

    @cached_property
    def _free_rows(self) -> Array:
        return np.ascontiguousarray(self.design.free.T)

    @cached_property
    def _whole(self) -> SparsePanel:
        return SparsePanel(self.design.thin, self._free_rows)

    def _products(self, columns: Array) -> Array:
        """Those rows of XᵀX."""
        if self.design.thin is not None:
            return self._whole.products(columns)
        rows = np.ascontiguousarray(self.design.stored(EVERY, columns).T)
        return np.hstack([panel.project(rows) for _, panel in self._panels])

    def _panel(self, columns: Array) -> Any:
        if self.design.thin is not None:
            return SparsePanel(self.design.thin[columns], self._free_rows)
        panel = ViewedPanel(self.design, columns)
        return panel.copied() if self._is_copied else panel

    def _blocks(self, weighting: Weighting | None) -> list[Block]:
        if not self.is_whole:
            return [
                Block(at, panel.grams(weighting, EVERY), EVERY, 1) for at, panel in self._panels
            ]
        (n, p), grams = self.design.shape, self.design.grams(weighting)
        if weighting is not None:
            overlaps = self.design.operator.rmatmat(weighting.taken.reshape(-1, n).T).T
            grams = less_taken(grams, overlaps.reshape(len(grams), -1, p))
        return [Block(np.arange(p), grams, EVERY, 3 * JUMPS)]

    @cached_property
    def _plain_blocks(self) -> list[Block]:
        return self._blocks(None)

    def _likelihood(self, coef: Array) -> Likelihood:
        operator, y, weighting = self.design.operator, self.y, self.weighting
        blocks = self._plain_blocks if weighting is None else self._blocks(weighting)
        if self.is_whole:
            weighted = y if weighting is None else weighting.apply(y)
            xty = np.ascontiguousarray(operator.rmatmat(weighted.T).T)
            return CrossProducts(blocks, xty, np.vecdot(y, weighted), coef)
        panels = [panel for _, panel in self._panels]
        if self.design.thin is not None:
            return SparseResiduals(y, coef, weighting, blocks, panels, self._whole)
        fitted = operator.matmat(coef.T).T if coef.any() else np.zeros_like(y)
        return Residuals(y, fitted, weighting, blocks, panels)

    def _report(self) -> None:
        self._done += 1
        if self.progress is not None and self._done % 10 == 0:
            self.progress("Sampling", self._done, max(self._done, self.rounds + 100))


def _pooled_mean(terms: Array) -> Array:
    """Each column's mean, shrunk to the mean of all by as much as is chance."""
    first, second = (half.mean(axis=0) for half in np.array_split(terms, 2))
    means = (first + second) / 2
    real = max(means.var() - np.mean((first - second) ** 2) / 4, 0)
    reliability = real / (means.var() + 1e-300)
    return np.asarray(means.mean() + reliability * (means - means.mean()))
