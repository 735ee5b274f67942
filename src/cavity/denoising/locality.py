"""Directions among the components that a few samples, or one region of features, carry."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from cavity.denoising.table import Pair
from cavity.files.saving import savable
from cavity.numerics.arrays import times
from cavity.numerics.types import Array

# Local means that this share of a direction lies on a few samples, or in a tenth of the features.
_LOCAL_SHARE = 0.6
_MIN_REGION, _MAX_REGION_SHARE = 4, 0.1
_MIN_LINES = 40
_SMOOTH = 0.3

Found = tuple[Array, Array] | None
"""A direction and the lines that carry it."""


@savable
@dataclass(frozen=True, eq=False)
class Locality:
    """A component that a few samples, a few features or one region of them carry."""

    component: int
    axis: Literal["samples", "features"]
    members: Array = field(repr=False)
    """Their indices."""


@dataclass(frozen=True)
class LocalDirection:
    """The unit combination `direction` of the vectors on `axis` lies mostly on `members`."""

    axis: int
    direction: Array
    members: Array

    def as_component(self, component: int) -> Locality:
        return Locality(component, "features" if self.axis else "samples", self.members)


def local_directions(
    vectors: Pair, purities: Pair, axes: Iterable[int] = (0, 1)
) -> list[LocalDirection]:
    """Those of orthonormal vectors whose signal shares are `purities`, orthogonal on each axis."""
    localised = []
    for axis in axes:
        finders = _feature_finders(vectors[1]) if axis else [_few_samples]
        rest = np.eye(vectors[axis].shape[1])
        to_signal = purities[axis].clip(0.3)[:, None] ** -0.5
        for find in finders if len(vectors[axis]) >= _MIN_LINES else ():
            while rest.size and (found := find(times(vectors[axis], to_signal * rest))):
                direction, members = found
                localised.append(LocalDirection(axis, rest @ direction, members))
                rest = rest @ np.linalg.svd(direction[:, None])[0][:, 1:]
    return localised


def passed_over(
    localised: list[LocalDirection], kept: tuple[Locality, ...], cut: int
) -> tuple[Locality, ...]:
    """The localised ones among the `cut` strongest components that are not `kept`, by place."""
    places = (int(np.abs(each.direction).argmax()) for each in localised)
    return tuple(
        found
        for found in map(LocalDirection.as_component, localised, places)
        if found.component < cut
        and not any(
            each.axis == found.axis and np.isin(each.members, found.members).any() for each in kept
        )
    )


def smoothness(vectors: Array) -> Array:
    """vᵀSv is the correlation between neighbouring entries of a unit combination v of `vectors`."""
    lagged = vectors[1:].T @ vectors[:-1]
    return np.asarray((lagged + lagged.T) / 2)


def _feature_finders(loadings: Array) -> list[Callable[[Array], Found]]:
    p, k = loadings.shape
    widest = _MAX_REGION_SHARE * p
    if k > 1 and np.linalg.eigvalsh(smoothness(loadings[:, :4]))[0] > _SMOOTH:
        # Neighbours share all the leading components, so regions are what the signal is made of.
        return [_few_features]
    return [_few_features, partial(_one_region, widest=max(int(widest), _MIN_REGION))]


def _few_samples(vectors: Array) -> Found:
    """A pair of relatives has half of its direction on each. A group of five has a fifth."""
    return _few_lines(vectors, most=4, share=_LOCAL_SHARE)


def _few_features(vectors: Array) -> Found:
    """Real loadings are often sparse, so features must hold nearly all of a direction."""
    return _few_lines(vectors, most=6, share=0.85)


def _few_lines(vectors: Array, most: int, share: float) -> Found:
    n, k = vectors.shape
    leverages = np.einsum("ij,ij->i", vectors, vectors)
    for line in np.argpartition(-leverages, np.arange(8))[:8]:
        if leverages[line] < max(0.9 / most, 3 * k / n):
            break
        along = (vectors @ vectors[line]) ** 2
        members = np.flatnonzero(along > 0.12 * along.max())
        if len(members) <= most:
            direction, held = _best_direction(vectors[members])
            if held >= share:
                return direction, members
    return None


def _one_region(vectors: Array, widest: int) -> Found:
    p, k = vectors.shape
    running = np.r_[0, np.cumsum(np.einsum("ij,ij->i", vectors, vectors))]
    for width in np.unique(np.geomspace(_MIN_REGION, widest, 2 + int(np.log2(widest))).astype(int)):
        held = running[width:] - running[:-width]
        start = int(held.argmax())
        if held[start] < _LOCAL_SHARE:
            continue
        direction, share = _best_direction(vectors[start : start + width])
        # With many components, some combination fills any region by chance.
        if share >= _LOCAL_SHARE + (np.sqrt(k / p) + np.sqrt(width / p)) ** 2 / 2:
            members = _densest((vectors @ direction) ** 2, 2 * widest)
            direction = _best_direction(vectors[members])[0]
            # One or two large loadings that happen to be neighbours do not make a region.
            masses = np.sort((vectors[members] @ direction) ** 2)
            if masses[-2:].sum() < 0.7 * masses.sum():
                return direction, members
    return None


def _best_direction(rows: Array) -> tuple[Array, float]:
    shares, directions = np.linalg.eigh(rows.T @ rows)
    return directions[:, -1], float(shares[-1])


def _densest(masses: Array, widest: int) -> Array:
    """The region that holds the most mass beyond a share in proportion to its length."""
    running = np.r_[0, np.cumsum(masses - masses.sum() / (2 * widest))]
    stop = int((running - np.minimum.accumulate(running)).argmax())
    return np.arange(int(running[: stop + 1].argmin()), stop)
