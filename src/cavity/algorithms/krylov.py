"""Block Lanczos: the extreme eigenpairs of a symmetric matrix, from few products with it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from cavity.algorithms.loop import Progress, Schedule, iterate
from cavity.numerics import checks
from cavity.numerics.arrays import beside, namespace, norm, on_host, times
from cavity.numerics.types import Array, Seed

Product = Callable[[Array], Array]

# A new direction this much shorter than the product it came from is rounding error.
_BREAKDOWN = 1e-13
# Vectors up to this length cost more in calls than in arithmetic.
_SHORT = 600


@dataclass(frozen=True)
class Krylov:
    """An orthonormal basis in `blocks`, and the matrix as seen in that basis.

    The matrix maps the basis into itself but for the last block, which it also sends to
    `frontier @ coupling`. The basis stays where the start was given, and the rest is on the host.
    """

    blocks: tuple[Array, ...]
    projected: Array
    frontier: Array
    coupling: Array

    @property
    def complete(self) -> bool:
        """Whether the basis spans everything, so that every eigenpair is exact."""
        return bool(self.frontier.shape[1] == 0)

    @cached_property
    def _ritz(self) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(self.projected)
        return values[::-1], vectors[:, ::-1]

    @property
    def values(self) -> Array:
        """Approximate eigenvalues, largest first."""
        return self._ritz[0]

    @cached_property
    def residuals(self) -> Array:
        """‖A x - λ x‖ for each of `values`."""
        last = self._ritz[1][-self.blocks[-1].shape[1] :]
        return np.asarray(np.linalg.norm(self.coupling @ last, axis=0))

    def vectors(self, which: Array | slice) -> Array:
        """The unit vectors of `values[which]`, as columns."""
        ends = np.cumsum([block.shape[1] for block in self.blocks])
        parts = np.split(self._ritz[1][:, which], ends[:-1])
        return reduce(operator.iadd, map(times, self.blocks, parts))


@dataclass(frozen=True)
class Eigenpairs:
    """Eigenvalues, largest first, with unit eigenvectors as columns."""

    values: Array
    vectors: Array
    products: int
    converged: bool


def grow(
    apply: Product,
    start: Array,
    enough: Callable[[Krylov], bool],
    steps: int,
    rng: np.random.Generator,
    progress: Progress | None = None,
) -> Krylov:
    """Extend the span of `start` by one product at a time, until it is `enough`."""
    empty = Krylov((), np.zeros((0, 0)), _orthonormal(start), np.zeros((0, 0)))
    return iterate(
        lambda space, _: (_extend(space, apply, rng), None),
        empty,
        lambda _: (),
        Schedule(steps),
        progress,
        "Searching the spectrum",
        until=lambda space: space.complete or enough(space),
    ).state


def leading_eigenpairs(
    apply: Product,
    size: int,
    count: int,
    *,
    seed: Seed = 0,
    tolerance: float = 1e-6,
    steps: int = 300,
    start: Array | None = None,
) -> Eigenpairs:
    """The `count` largest eigenpairs, to residuals of `tolerance` times the matrix's norm."""
    rng = checks.generator(seed)

    def enough(space: Krylov) -> bool:
        return bool(space.residuals[:count].max() <= tolerance * np.abs(space.values).max())

    block = rng.standard_normal((size, count)) if start is None else start
    space = grow(apply, block, enough, steps, rng)
    vectors = space.vectors(slice(count))
    return Eigenpairs(space.values[:count], vectors, len(space.blocks), enough(space))


def _extend(space: Krylov, apply: Product, rng: np.random.Generator) -> Krylov:
    blocks = (*space.blocks, space.frontier)
    xp = namespace(space.frontier)
    image = xp.asarray(apply(space.frontier), dtype=xp.float64)
    length = norm(image)
    # Nearly all of the image lies in the last two blocks. Taking that out first lets one sweep over
    # the whole basis do the work of two.
    rest, near = _remove(image, blocks[-2:])
    rest, column = _remove(rest, blocks)
    column[-len(near) :] += near

    known, total = len(space.projected), len(column)
    projected = np.zeros((total, total))
    projected[:known, :known] = space.projected
    projected[known:] = column.T

    directions, triangle = xp.linalg.qr(rest)
    coupling, room = on_host(triangle), min(len(image) - total, image.shape[1])
    if room < image.shape[1] or np.abs(np.diag(coupling)).min() <= 1e-6 * length:
        directions = _repair(rest, blocks, room, _BREAKDOWN * length, rng)
        coupling = on_host(directions.T @ rest)
    return Krylov(blocks, projected, directions, coupling)


def _orthonormal(vectors: Array) -> Array:
    basis: Array = namespace(vectors).linalg.qr(vectors)[0]
    return basis


def _remove(vectors: Array, blocks: tuple[Array, ...]) -> tuple[Array, Array]:
    """`vectors` less their parts in the blocks, and the coordinates of those parts."""
    xp, parts = namespace(vectors), []
    # Short blocks cost less to join than to take in turn.
    for block in [xp.concat(blocks, axis=1)] if len(vectors) <= _SHORT else blocks:
        parts.append(block.T @ vectors)
        vectors = vectors - times(block, parts[-1])
    return vectors, on_host(xp.concat(parts))


def _repair(
    rest: Array, blocks: tuple[Array, ...], room: int, least: float, rng: np.random.Generator
) -> Array:
    """New directions where `rest` has nearly run out of them, with random ones for those lost."""
    directions, lengths, _ = np.linalg.svd(on_host(rest), full_matrices=False)
    directions, lost = directions[:, :room], lengths[:room] <= least
    directions[:, lost] = rng.standard_normal((len(rest), int(lost.sum())))
    fresh = beside(rest, directions)
    for _ in range(2):
        fresh = _orthonormal(_remove(fresh, blocks)[0])
    return fresh
