"""Gaussian message passing in which every row and column has its own precision matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cavity.denoising.table import Table
from cavity.denoising.whitening.sinkhorn import moderated
from cavity.numerics import checks
from cavity.numerics.types import Array

MIN_SHARE = 0.02
"""A component is dropped once the data explain less than this share of its prior variance."""

# After this many sweeps a component must also pay for its parameters.
_GRACE = 8
_MIN_NOISE, _ROUNDING = 1e-8, 1e-6


@dataclass(frozen=True)
class LinePosteriors:
    """The posterior of all rows or all columns. The design's coordinates come first."""

    means: Array
    covariances: Array
    precisions: Array
    """Of the noise. Those of a row and a column multiply."""

    @property
    def variances(self) -> Array:
        return np.asarray(np.einsum("iaa->ia", self.covariances))

    def turned(self, matrix: Array) -> "LinePosteriors":
        return LinePosteriors(
            self.means @ matrix, matrix.T @ self.covariances @ matrix, self.precisions
        )


@dataclass(frozen=True)
class SweepState:
    rows: LinePosteriors
    columns: LinePosteriors
    centres: Array
    """The columns' prior is N(centres, spread), and that of the rows N(0, I)."""
    spread: Array
    sweeps: int

    def turned(self, there: Array, back: Array) -> "SweepState":
        spread = back.T @ self.spread @ back
        return SweepState(
            self.rows.turned(there),
            self.columns.turned(back),
            self.centres @ back,
            spread,
            self.sweeps,
        )


class Sums(NamedTuple):
    """For each line, over its entries y with the other side's means v and precisions w."""

    pulls: Array
    """Σ w y v."""
    grams: Array
    """Σ w v vᵀ, with v's doubt included."""
    variances: Callable[[Array, Array], Array]
    """The mean of w times the squared residual, for the lines' new means and covariances."""


class Sweeper:
    max_sweeps = 150

    def __init__(self, table: Table) -> None:
        self.table, self.mask, self.c = table, table.data.mask(), table.design.shape[1]
        # How often a feature was observed tells about it: films that many rate are a kind apart.
        logs = np.log1p(table.counts[1])
        self.predictors = np.column_stack([np.ones(len(logs)), logs - logs.mean()])

    def first(self, scores: Array, row_variances: Array) -> SweepState:
        """A noisy row stands out in PCA's `scores`. At full weight it would keep that component."""
        (n, p), size = self.table.data.shape, self.c + scores.shape[1]
        checks.fits_in_memory(
            f"A mostly missing table with {size} components and covariates",
            48 * (n + p) * size**2,
            "Give a lower rank, or fewer covariates.",
        )
        known = self.table.design * self.table.sizes[0] ** 0.5
        means = np.hstack([known, scores / scores.std(axis=0).clip(1e-150)])
        precisions = self._precisions(0, row_variances, 1.0)
        rows = LinePosteriors(means, np.zeros((n, size, size)), precisions / precisions.mean())
        columns = LinePosteriors(np.zeros((p, size)), np.zeros((p, size, size)), np.full(p, 2.0))
        return SweepState(rows, columns, np.zeros((p, size)), np.eye(size) / size, 0)

    def watched(self, state: SweepState, probe: Array) -> tuple[Array, ...]:
        """What has to settle: the fit as seen through `probe`, the noise, and the rank."""
        fit = state.rows.means @ (state.columns.means.T @ probe)
        unfinished = np.ones(len(state.spread) + max(_GRACE + 1 - state.sweeps, 0))
        return fit, state.columns.precisions, unfinished

    def step(self, state: SweepState, _: float) -> tuple[SweepState, None]:
        columns = self._update(1, state.columns, state.rows, state.centres, state.spread)
        if not state.sweeps:
            columns = self._held_out(columns, state.rows, np.eye(len(state.spread) - self.c))
        # A column with few entries mostly repeats the prior, and would slow its learning.
        trust = np.sqrt(self.table.counts[1] / (self.table.counts[1] + 5))[:, None]
        centres = (
            self.predictors @ np.linalg.lstsq(self.predictors * trust, columns.means * trust)[0]
        )
        apart = (columns.means - centres) * trust
        spread = apart.T @ apart + np.tensordot(trust[:, 0] ** 2, columns.covariances, 1)
        k = columns.means.shape[1] - self.c
        rows = self._update(0, state.rows, columns, np.zeros((1, k)), np.eye(k))
        spread /= (trust**2).sum()
        if not state.sweeps:
            rows = self._held_out(rows, columns, spread[self.c :, self.c :])
        moved = SweepState(rows, columns, centres, spread, state.sweeps + 1)
        return self._pruned(*self._aligned(moved)), None

    def _held_out(
        self, own: LinePosteriors, other: LinePosteriors, spread: Array
    ) -> LinePosteriors:
        """With each line's noise raised to the error of predicting it from the other lines.

        A component that lies on one line fits as well as that line's noise does, and the sweeps
        would keep whichever they start from (a Heywood case). This starts them from noise.
        Done at later sweeps too, it would wear down true components that a few lines carry.
        `spread` is the prior covariance of the `other` side.
        """
        scaled = own.means[:, self.c :] * (own.precisions[:, None] * other.precisions.mean()) ** 0.5
        doubt = np.linalg.solve(spread @ (scaled.T @ scaled) + np.eye(len(spread)), spread)
        leverages = ((scaled @ doubt) * scaled).sum(axis=1)
        return replace(own, precisions=own.precisions * (1 - leverages).clip(_ROUNDING))

    def sums(self, axis: int, own: LinePosteriors, other: LinePosteriors) -> Sums:
        size, weighted = other.means.shape[1], other.means * other.precisions[:, None]
        a, b = np.triu_indices(size)
        packed = weighted[:, a] * other.means[:, b]
        packed += other.covariances[:, a, b] * other.precisions[:, None]
        sums = self.mask.product(packed, 1 - axis)
        grams = np.empty((len(sums), size, size))
        grams[:, a, b] = grams[:, b, a] = sums
        weights = (other.precisions, own.precisions) if axis else (own.precisions, other.precisions)
        pulls = self.table.data.product(weighted, 1 - axis)

        def variances(means: Array, covariances: Array) -> Array:
            second = means[:, :, None] * means[:, None, :] + covariances
            squares = self.table.data.squares(None, *weights)[axis]
            squares += np.einsum("iab,iab->i", grams, second) - 2 * np.einsum(
                "ia,ia->i", pulls, means
            )
            return np.asarray(squares / self.table.counts[axis].clip(1))

        return Sums(pulls, grams, variances)

    def _update(
        self, axis: int, own: LinePosteriors, other: LinePosteriors, centres: Array, spread: Array
    ) -> LinePosteriors:
        pull, grams, variances = self.sums(axis, own, other)
        free, weight = slice(0 if axis else self.c, None), own.precisions[:, None]
        means, covariances = own.means.copy(), np.zeros_like(grams)
        means[:, free] = 0
        field = weight * (pull - np.einsum("iab,ib->ia", grams, means))[:, free]
        # The other side's doubt within `grams` is what the Onsager term comes to at a fixed point.
        posterior = weight[..., None] * grams[:, free, free]
        prior = self.prior_precision(axis, field, posterior, centres, spread)
        field += (prior @ centres[..., None])[..., 0]
        posterior += prior
        # Without noise, rounding in the sums would outweigh the prior.
        posterior += _ROUNDING * posterior * np.eye(len(spread))
        covariances[:, free, free] = np.linalg.inv(posterior)
        means[:, free] = np.einsum("iab,ib->ia", covariances[:, free, free], field)
        precisions = self._precisions(axis, variances(means, covariances), other.precisions.mean())
        return LinePosteriors(means, covariances, precisions)

    def prior_precision(
        self, axis: int, fields: Array, precisions: Array, centres: Array, spread: Array
    ) -> Array:
        """For all lines, or for each if the prior adapts to their evidence."""
        return np.linalg.inv(spread + 1e-12 * np.eye(len(spread)))

    def _precisions(self, axis: int, variances: Array, others: float) -> Array:
        active = self.table.active[axis]
        counts = self.table.counts[axis][active]
        variances = np.maximum(variances[active], _MIN_NOISE * others)
        logs = moderated(np.log(variances), counts)
        logs += np.log(np.average(variances * np.exp(-logs), weights=counts))
        precisions = np.full(len(active), np.exp(-np.median(logs)))
        precisions[active] = np.exp(-logs)
        return precisions

    def _aligned(self, state: SweepState) -> tuple[SweepState, Array]:
        """The same fit, with the rows fitting their prior exactly and the best-known axis first.

        Also the variances, along the new axes, of the prior that gave the rows' posteriors.
        """
        free, seen = slice(self.c, None), self.table.active[0]
        known, means = np.split(state.rows.means[seen], [self.c], axis=1)
        # What the design explains goes to the offsets, or a constant could pose as a component.
        overlap = known.T @ means / len(means)
        means = means - known @ overlap
        explained = means.T @ means / len(means)
        root = np.linalg.cholesky(explained + state.rows.covariances[seen, free, free].mean(axis=0))
        whiten = np.linalg.inv(root).T
        turn = np.linalg.eigh(whiten.T @ explained @ whiten)[1][:, ::-1]
        there, back = np.eye(len(state.spread)), np.eye(len(state.spread))
        there[free, free], back[free, free] = whiten @ turn, root @ turn
        there[: self.c, free], back[free, : self.c] = -overlap @ there[free, free], overlap.T
        return state.turned(there, back), (there[free, free] ** 2).sum(axis=0)

    def _pruned(self, state: SweepState, priors: Array) -> SweepState:
        """Without the components that have faded, or that lower the bound on the evidence."""
        free, (rows, columns) = slice(self.c, None), self.table.active
        squares, doubts = state.rows.means[rows, free] ** 2, state.rows.variances[rows, free]
        kept = squares.mean(axis=0) > MIN_SHARE
        if state.sweeps >= _GRACE:
            # What each component's loadings have learnt, given those of the others.
            sharp = np.einsum("iaa->ia", np.linalg.inv(state.columns.covariances[columns]))
            learnt = (sharp / np.diag(np.linalg.pinv(state.spread, hermitian=True)).clip(1e-300))[
                :, free
            ]
            gains = (squares / doubts + np.log(doubts / priors)).sum(axis=0)
            # BIC's price of a variance. Loadings that the offsets imply would otherwise be free.
            price = np.log(self.table.counts[0].sum())
            kept &= gains > np.log(learnt.clip(1)).sum(axis=0) + price
        if kept.all():
            return state
        chosen = np.eye(len(state.spread))[:, np.r_[np.ones(self.c, bool), kept]]
        return state.turned(chosen, chosen)
