"""The effect of each batch on the scores, estimated within the prior's groups.

With the batches' means taken out of the matrix, a row of batch b and group c has the field

    y = μ_c - δ_b - η_bc + spread + noise.

δ_b is the batch's true mean, which differs between batches if their groups' proportions do. What
the matrix shows of it is δ_b plus the batch's effect, and the size of that effect can be read off
the directions that no component uses. η_bc is an effect on one group alone.
"""

from typing import NamedTuple

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.learning.noisy import NoisyMixture

# Batches may differ within a group too, however many rows they have. Their means vary by this share
# of its variance for each group, since along a trajectory all groups repeat the same difference.
_COMPOSITION = 0.5
# Features that rise and fall together do so under a batch's effect too.
_EFFECT_INFLATION = 2.0
# In units of a field's noise. An effect along the components alone leaves no other trace.
_MIN_EFFECT = 0.1
_BACKFITS, _SETTLED = 30, 1e-4
# A row with less than this share in a group adds nothing to its width.
_MIN_SHARE = 1e-8


class Effects(NamedTuple):
    """What the batches' means say by themselves."""

    means: Array
    """B × k: δ plus the effect."""
    variances: Array
    """Of each batch's effect on one coordinate."""

    @staticmethod
    def of(
        offsets: Array,
        patterns: Array,
        signal: Array,
        weights: Array,
        sizes: Array,
        fitted: bool = True,
    ) -> "Effects":
        """The mean of batch b is `offsets @ patterns[b]`, with the precision `sizes[b]`."""
        weights = weights @ np.linalg.pinv(signal.T @ weights)
        inside = weights.T @ offsets
        outside = offsets - signal @ inside
        gram = (outside.T * (weights**2).mean(axis=1)) @ outside
        variances = (
            np.einsum("bd,bd->b", patterns @ gram, patterns) - 1 / sizes + fitted / sizes.sum()
        )
        return Effects(patterns @ inside.T, _EFFECT_INFLATION * variances.clip(0) + _MIN_EFFECT)


class Cells(NamedTuple):
    """The rows of each batch in each group, in the principal axes of that group."""

    counts: Array
    """B × C."""
    means: Array
    """B × C × k, in the fields' own coordinates."""
    axes: Array
    variances: Array
    """B × C × k: of each mean along `axes`, from sampling and from composition."""

    @staticmethod
    def of(
        fields: Array, precisions: Array, members: list[Array], shares: Array, shifts: Array
    ) -> "Cells":
        """`members` are the rows of each batch, and `shares` is groups × rows.

        What `shifts`, the present estimate, leaves between the batches is part of a group's width.
        """
        weights, k = shares * np.sqrt(precisions.clip(max=1)), fields.shape[1]
        counts = np.array([weights[:, rows].sum(axis=1) for rows in members]) + 1e-9
        means = np.array([weights[:, rows] @ fields[rows] for rows in members]) / counts[..., None]
        scatter = -_scatter(counts, means)
        for own, share in zip(scatter, weights, strict=True):
            at = np.flatnonzero(share > _MIN_SHARE)
            held = fields[at] * np.sqrt(share[at, None])
            own += held.T @ held
        placed = means + shifts
        placed -= np.einsum("bc,bci->ci", counts / counts.sum(axis=0), placed)
        repeats = _COMPOSITION * (len(shares) + 1)
        scatter += _scatter(counts, placed) / repeats
        # A group with few rows is taken to be as wide as the others.
        sizes = (counts.sum(axis=0) - 1).clip(0)[:, None]
        pooled = (scatter.sum(axis=0) + np.eye(k)) / (sizes.sum() + 1)
        totals, axes = np.linalg.eigh((scatter + k * pooled) / (sizes[..., None] + k))
        noises = (weights @ (1 / precisions) / counts.sum(axis=0))[:, None]
        spreads = (totals - noises * (1 + np.sqrt(k / (sizes + k))) ** 2).clip(0)
        variances = (spreads + noises) / counts[..., None] + repeats * spreads
        return Cells(counts, means, axes, variances)


def _scatter(counts: Array, means: Array) -> Array:
    by_group = means.transpose(1, 0, 2)
    return np.asarray((by_group * counts.T[..., None]).swapaxes(1, 2) @ by_group)


class Alignment(NamedTuple):
    shifts: Array
    """B × C × k: δ_b + η_bc."""
    centres: Array
    """B × k: δ."""
    doubts: Array
    """B × k × k: the posterior covariance of δ."""


def estimate(cells: Cells, effects: Effects, known: NoisyMixture | None = None) -> Alignment:
    """By generalised least squares. `known` has the groups, if they are not to be estimated."""
    k, groups = effects.means.shape[1], None
    if known is not None:
        spreads = np.einsum("cia,cij,cja->ca", cells.axes, known.covariances, cells.axes)
        widths = _COMPOSITION * (len(spreads) + 1) * spreads
        cells, groups = cells._replace(variances=np.maximum(cells.variances, widths)), known.means
    prior = effects.variances[:, None, None] * np.eye(k)
    interaction = 0.0
    for _ in range(3):
        centres, doubts, residuals, weights = _backfit(cells, effects, prior, interaction, groups)
        interaction = _interaction(cells, residuals, effects, groups is None)
    shrunk = _each_times(cells.axes, residuals * weights * interaction)
    return Alignment(centres[:, None] + shrunk, centres, doubts)


def _backfit(
    cells: Cells, effects: Effects, prior: Array, interaction: float, groups: Array | None
) -> tuple[Array, Array, Array, Array]:
    """δ, its covariance, and what is left of the cells' means along their axes, with weights."""
    shape, k = cells.variances.shape, len(prior[0])
    # With the axes of all groups side by side, each turn is one matrix product.
    axes = cells.axes.transpose(1, 0, 2).reshape(k, -1)
    weights = 1 / (cells.variances + interaction).reshape(len(prior), -1)
    along = (cells.means.swapaxes(0, 1) @ cells.axes).swapaxes(0, 1).reshape(weights.shape)
    certainty = np.linalg.inv(prior)
    pull, centres = _each_times(certainty, effects.means), effects.means
    if groups is not None:
        doubts = np.linalg.inv(certainty + (axes * weights[:, None]) @ axes.T)
        others = (groups[:, None] @ cells.axes).ravel()
        centres = _each_times(doubts, pull + (weights * (others - along)) @ axes.T)
    else:
        # A batch is compared with the others, so a group that it has to itself says nothing.
        rest = weights.sum(axis=0) - weights + 1e-12
        useful = weights * rest / (weights + rest)
        doubts = np.linalg.inv(certainty + (axes * useful[:, None]) @ axes.T)
        pooling = np.linalg.solve(certainty.sum(axis=0), np.hstack(list(certainty)))
        for _ in range(_BACKFITS):
            placed = weights * (along + centres @ axes)
            others = (placed.sum(axis=0) - placed) / rest
            # Two batches that each moved the whole way would change places.
            moved = (centres + _each_times(doubts, pull + (useful * (others - along)) @ axes.T)) / 2
            # The groups cannot tell a shift of all the batches, so the prior alone sets it.
            before, centres = centres, moved + pooling @ (effects.means - moved).ravel()
            if np.abs(centres - before).max() < _SETTLED:
                break
        others = (weights * (along + centres @ axes)).sum(axis=0) / weights.sum(axis=0)
    return centres, doubts, (others - along - centres @ axes).reshape(shape), weights.reshape(shape)


def _each_times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _interaction(cells: Cells, residuals: Array, effects: Effects, fitted: bool) -> float:
    """The variance of η, by moments. It is believed to be no larger than that of the effects."""
    weights = 1 / (cells.variances + effects.variances.mean() / _EFFECT_INFLATION)
    free = 1 - weights / weights.sum(axis=0) if fitted else 1.0
    excess = np.sum(weights**2 * (residuals**2 - free * cells.variances)) / np.sum(
        weights**2 * free
    )
    return float(np.clip(excess, 0, effects.variances.mean()))


def chi_square_bound(freedom: float) -> float:
    """Passed by chance in under one case in 400 (Laurent and Massart 2000)."""
    return float(freedom + 2 * np.sqrt(6 * freedom) + 12)
