"""Dividing rows with white noise wherever the prior that is learnt from them has a dip.

The prior is learnt again within each group that is found, along that group's own axes. So a rare
group, or a fine division, is not lost among the strong components of the whole study. A tile is
the rows of one Gaussian, and a group is a list of tiles.
"""

from collections.abc import Iterator

import numpy as np

from cavity.denoising.dips import Tiling
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.priors.learning import learner, maximisation
from cavity.priors.learning.noisy import NoisyMixture

# Mixtures that are learnt on fewer axes can find other optima. One that explains a row this much
# worse than the best, in log-likelihood, is too coarse to follow a trajectory.
_FEWER_AXES, _TOO_COARSE = (8, 4, 2), 0.1
_FEWEST_ROWS, _ROWS_OF_A_GAUSSIAN = 12, 2000
_SWEEPS, _CHUNK = 3, 16_384
# The share of the signal that neighbours must foretell, and the deviation that their forecast is
# given against noise of 1, which is too little to sharpen it.
_FORETOLD, _SHARPNESS = 0.6, 10.0
# Neighbours hear much the same, so only this share of them counts as independent evidence.
_INDEPENDENT = 0.15


def divide(rows: Array, precisions: Array, guide: Array) -> tuple[NoisyMixture, Array] | None:
    """A mixture, and the group of each of its Gaussians. None if the rows are one group."""
    found = _divided(np.arange(len(rows)), rows, precisions)
    if len(found) > 1:
        tiling, groups = _reunited(found, rows, precisions)
        found = _tiles_by_group(tiling.owners, groups)
    finer = [each for tiles in found for each in _by_neighbours(tiles, rows, precisions, guide)]
    if len(finer) > len(found):
        return _mixture(_flat(finer), rows, precisions, sweeps=1), _numbers(finer)
    return (tiling.mixture, groups) if len(found) > 1 else None


def _reunited(found: list[list[Array]], rows: Array, precisions: Array) -> tuple[Tiling, Array]:
    """One mixture on all the axes, and the group of each of its Gaussians.

    An early division can cut a cluster that it hardly saw. Its parts are joined again if they show
    no dip, whether by their own Gaussians or by one for each.
    """
    parts = _numbers(found)
    tiling = _tiling(_flat(found), rows, precisions)
    pooled = _mixture([*map(np.concatenate, found)], rows, precisions, sweeps=1)
    coarse = Tiling(pooled, rows, precisions, parts[tiling.owners]).joined()[parts]
    return tiling, np.unique(tiling.joined(parts) * len(found) + coarse, return_inverse=True)[1]


def _tiles_by_group(owners: Array, groups: Array) -> list[list[Array]]:
    tiles: dict[int, list[Array]] = {}
    for members in _members(owners):
        tiles.setdefault(groups[owners[members[0]]], []).append(members)
    return [*tiles.values()]


def _by_neighbours(
    tiles: list[Array], rows: Array, precisions: Array, guide: Array
) -> list[list[Array]]:
    """A group, divided by dips that its rows are too noisy to show but their neighbours are not.

    Only directions in which neighbours foretell most of the signal count. In others they would
    divide the tissue into niches, which hold the same types in other proportions.
    """
    places = np.concatenate(tiles)
    places = places[guide[places].any(axis=1)]
    if (n := len(places)) < 10 * (guide.shape[1] + _FEWEST_ROWS):
        return [tiles]
    own, heard = (each[places] - each[places].mean(axis=0) for each in (rows, guide))
    foretold, noise = heard @ np.linalg.lstsq(heard, own)[0], np.mean(1 / precisions[places])
    variances, axes = np.linalg.eigh(foretold.T @ foretold / n)
    chance = noise * (guide.shape[1] ** 0.5 + len(axes) ** 0.5 + 2) ** 2 / n
    clear = variances > np.maximum(_FORETOLD * (np.var(own @ axes, axis=0) - noise), 4 * chance)
    sharp = foretold @ axes[:, clear] / np.sqrt(variances[clear]) * _SHARPNESS
    few = np.flatnonzero(np.random.default_rng(0).random(n) < _INDEPENDENT)
    if len(found := _divided(few, sharp[few], np.ones(len(few)))) == 1:
        return [tiles]
    owners, groups = _tiling(_flat(found), sharp, np.ones(n)).owners, _numbers(found)
    return [[places[tile] for tile in each] for each in _tiles_by_group(owners, groups)]


def _divided(places: Array, rows: Array, precisions: Array) -> list[list[Array]]:
    """For each group among these rows, the `places` of the rows of each of its Gaussians."""
    tiles = [places]
    for tiling in _tilings(rows, precisions) if rows.size and len(rows) >= _FEWEST_ROWS else ():
        if np.ptp(groups := tiling.joined()[tiling.owners]):
            parts = (groups == group for group in np.unique(groups))
            return [each for at in parts for each in _divided(places[at], rows[at], precisions[at])]
        if len(tiles) == 1:
            tiles = [places[each] for each in _members(tiling.owners)]
    return [tiles]


def _tilings(rows: Array, precisions: Array) -> Iterator[Tiling]:
    """Mixtures that are learnt on some principal axes, and judged on all the leading ones."""
    centred, most, best = rows - rows.mean(axis=0), learner.MAX_JOINT, -np.inf
    turned = centred @ np.linalg.eigh((centred.T * precisions) @ centred)[1][:, ::-1]
    turned, uniforms = turned[:, : len(rows) - 1], np.random.default_rng(0).random(len(rows))
    k = turned.shape[1]
    for at in [*spans(k, most), *(slice(0, fewer) for fewer in _FEWER_AXES if fewer < k)]:
        kept, counts = learner.choose_rows(turned[:, at], uniforms)
        mixture = learner.fit(learner.gather(turned[kept, at], precisions[kept], counts))
        if len(mixture.weights) == 1:
            continue
        tiles = _members(_owners(mixture, turned[:, at], precisions))
        tiling = _tiling(tiles, turned[:, : max(at.stop, most)], precisions)
        if not at.start:
            given = np.array(tiling.rows[kept].T, order="C"), precisions[kept]
            fit = np.average(tiling.mixture.assign(*given)[1], weights=counts)
            if fit < (best := max(best, fit)) - _TOO_COARSE:
                continue
        yield tiling


def _tiling(tiles: list[Array], rows: Array, precisions: Array, sweeps: int = _SWEEPS) -> Tiling:
    mixture = _mixture(tiles, rows, precisions, sweeps)
    return Tiling(mixture, rows, precisions, _owners(mixture, rows, precisions))


def _mixture(tiles: list[Array], rows: Array, precisions: Array, sweeps: int) -> NoisyMixture:
    """By a few steps of EM, from a Gaussian for the rows at each of `tiles`."""
    kept = [tile[:: -(-len(tile) // _ROWS_OF_A_GAUSSIAN)] for tile in tiles]
    sizes, places = np.array([*map(len, kept)]), np.concatenate(kept)
    counts = np.repeat([*map(len, tiles)] / sizes, sizes)
    sample = learner.gather(rows[places], precisions[places], counts / counts.mean())
    shares, typical = np.repeat(np.eye(len(tiles)), sizes, axis=1), np.ones(len(tiles))
    for _ in range(sweeps):
        mixture = NoisyMixture(*maximisation.estimate(*sample, shares, typical))
        shares = mixture.assign(sample.values, sample.precisions)[0]
        typical = mixture.spreads.mean(axis=1)
    # The wide Gaussian that is added last stands for no group.
    return learner.widened(mixture, float(precisions.mean())).select(np.arange(len(tiles)))


def _owners(mixture: NoisyMixture, rows: Array, precisions: Array) -> Array:
    chunks = ((np.array(rows[at].T, order="C"), precisions[at]) for at in spans(len(rows), _CHUNK))
    return np.concatenate([mixture.assign(*chunk)[0].argmax(axis=0) for chunk in chunks])


def _flat(found: list[list[Array]]) -> list[Array]:
    return [tile for tiles in found for tile in tiles]


def _numbers(found: list[list[Array]]) -> Array:
    """The group of each tile."""
    return np.repeat(np.arange(len(found)), [*map(len, found)])


def _members(owners: Array) -> list[Array]:
    return [np.flatnonzero(owners == owner) for owner in np.unique(owners)]
