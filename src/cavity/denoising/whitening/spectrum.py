"""The leading singular triples of the whitened matrix, with as few passes as the rank allows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from cavity.algorithms import krylov
from cavity.algorithms.loop import Progress
from cavity.denoising.bulk import Bulk
from cavity.denoising.table import Pair
from cavity.denoising.whitening import rank as ranks
from cavity.numerics.arrays import beside, on_host
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator

# Steps from a random start after which a spike 2% past the edge has shown itself, and the steps
# that are enough to follow the spectrum through a change of scale.
_THOROUGH_STEPS, _FOLLOWING_STEPS = 11, 3
_MAX_VECTORS = 560
_SHOWN_VALUES = 20
# An inflation within the error of its measurement, which then is not repeated.
_WHITE = 1.03
# This many entries in the probes give the variance of the values to 1%.
_PROBED_ENTRIES, _MIN_PROBES = 20_000, 8


@dataclass(frozen=True)
class Request:
    """What a search is for, and what earlier ones have learnt."""

    most: int
    """The most components to count."""
    forced: int
    """The least number of triples to return."""
    unseen: float = np.inf
    above: float = 0.0
    """If it is not 0, only the values past this multiple of the threshold are wanted yet."""
    following: bool = False
    """Whether a nearly equal matrix has been searched thoroughly."""


@dataclass(frozen=True)
class Span:
    """Where the noise lies on the shorter side: in `lines`, but not along the `removed` vectors."""

    lines: Array
    removed: Array


@dataclass(frozen=True)
class Triples:
    values: Array
    """Squared singular values, largest first. There are more of them than of vectors."""
    vectors: Pair
    signs: Array
    """Of the eigenvalues, if the matrix is symmetric."""
    ranking: ranks.Ranking
    thorough: bool
    start: Array
    """Vectors from which to search a similar matrix."""

    @property
    def detected(self) -> Pair:
        return self.vectors[0][:, : self.ranking.count], self.vectors[1][:, : self.ranking.count]


def short_axis(operator: Operator) -> int:
    return int(operator.shape[1] <= operator.shape[0])


def gram(operator: Operator) -> krylov.Product:
    """The product with the smaller of AᵀA and AAᵀ."""
    axis = short_axis(operator)
    return operator.gram(axis, operator.hold(np.ones(operator.shape[1 - axis])))


def start_block(
    operator: Operator, known: Array | None, width: int, rng: np.random.Generator
) -> Array:
    """A block of about `width` vectors that leans on `known` ones, or all of a small space."""
    size = min(operator.shape)
    if size <= 128 and operator.shape[0] * operator.shape[1] <= 2**21:
        return operator.hold(np.eye(size))
    block: Array = rng.standard_normal((size, min(width, size))) / np.sqrt(size)
    if known is not None:
        known = known / np.linalg.norm(known, axis=0).clip(1e-150)
        if known.shape[1] > block.shape[1]:
            # The known vectors have to share columns. The iteration tells them apart again.
            known = known @ rng.standard_normal((known.shape[1], block.shape[1]))
        block[:, : known.shape[1]] = known + 1e-6 * block[:, : known.shape[1]]
    return operator.hold(block)


def search(
    operator: Operator,
    bulk: Bulk,
    residue: ranks.Residue,
    request: Request,
    known: Array | None,
    span: Span,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Triples:
    expected = max(residue.rank, request.forced)
    width = 16 if expected > 5 else 4 if bulk.symmetric and expected < 3 else 8
    block, product = start_block(operator, known, width, rng), gram(operator)
    judge = _Judge(bulk, residue, request, partial(_moments, product, span, rng))
    steps = (_MAX_VECTORS + 3 * request.forced) // max(block.shape[1], 12) + 1
    space = krylov.grow(product, block, judge.enough, steps, rng, progress)
    ranking = judge.verdict(space)
    count = max(ranking.count, request.forced)
    near = space.vectors(slice(count + 3))
    vectors, signs = triples(operator, near[:, :count], bulk.symmetric, ranking.count)
    values, thorough = space.values[: count + _SHOWN_VALUES].clip(0), judge.strong is None
    return Triples(values, vectors, signs, ranking, thorough, on_host(near))


def _moments(
    product: krylov.Product, span: Span, rng: np.random.Generator, space: krylov.Krylov, rank: int
) -> ranks.SpectralMoments:
    """Of the values after the first `rank`, from one product with random signs (Hutchinson)."""
    size = max(np.count_nonzero(span.lines) - span.removed.shape[1] - rank, 1)
    if space.complete:
        rest = space.values[rank : rank + size]
        return ranks.SpectralMoments(rank, size, float(rest.sum()), float(rest @ rest))
    lines, vectors = np.flatnonzero(span.lines), space.vectors(slice(rank))
    count = max(_PROBED_ENTRIES // len(lines), _MIN_PROBES)
    probes = np.zeros((len(span.lines), min(count, len(lines))))
    if count < len(lines):
        probes[lines] = rng.choice([-1.0, 1.0], (len(lines), count))
    else:
        probes[lines] = np.eye(len(lines))
    probes = beside(vectors, probes - span.removed @ (span.removed.T @ probes))
    probes = probes - vectors @ (vectors.T @ probes)
    image = product(probes)
    image = image - vectors @ (vectors.T @ image)
    length, total, squares = (
        float((a * b).sum()) for a, b in pairwise((probes, probes, image, image))
    )
    # What the vectors have yet to take in of the others is part of the spectrum too.
    leaked = 2 * float(space.residuals[:rank] @ space.residuals[:rank])
    return ranks.SpectralMoments(
        rank, size, size * total / length, size * squares / length + leaked
    )


def triples(operator: Operator, near: Array, symmetric: bool, signal: int) -> tuple[Pair, Array]:
    """Unit singular vectors on both sides from those on the short one, and eigenvalues' signs."""
    axis, signs = short_axis(operator), np.ones(near.shape[1])
    far = operator.product(near, axis) if len(signs) else np.zeros((operator.shape[1 - axis], 0))
    near, far = on_host(near), on_host(far)
    if symmetric:
        # The square of the matrix cannot tell an eigenvalue from its negative, so it mixes them.
        near = near.copy()
        for part in (slice(signal), slice(signal, None)):
            values, rotation = np.linalg.eigh(near[:, part].T @ far[:, part])
            order = np.argsort(-np.abs(values))
            near[:, part] = near[:, part] @ rotation[:, order]
            signs[part] = np.where(values[order] < 0, -1, 1)
        return (near, near), signs
    far /= np.sqrt(row_squares(far.T)).clip(1e-150)
    return ((far, near) if axis else (near, far)), signs


class _Judge:
    """Decides, after each step of a search, whether it has gone far enough, and what it found."""

    def __init__(
        self,
        bulk: Bulk,
        residue: ranks.Residue,
        request: Request,
        measure: Callable[[krylov.Krylov, int], ranks.SpectralMoments],
    ) -> None:
        self.bulk, self.residue, self.request, self.measure = bulk, residue, request, measure
        self.strong: int | None = None
        """The count at which the search was cut short, if it was."""
        self._earlier, self._next_look = np.zeros(0), 2
        self._is_white = False
        self._last: tuple[krylov.Krylov, ranks.Ranking] | None = None

    def _rank(self, values: Array) -> ranks.Ranking:
        return ranks.rank(values, self.bulk, self.residue, self.request.most)

    def _measured(self, space: krylov.Krylov, white: ranks.Ranking) -> ranks.Ranking:
        """At most the count of `white`. Components that wait for a later round are not noise."""
        eager, request = replace(self.residue, trusted_fall=0.0), self.request
        most = max(ranks.rank(space.values, self.bulk, eager, request.most).count, white.count)
        moments = self.measure(space, most)
        found = ranks.rank(space.values, self.bulk, eager, most, moments, request.unseen)
        self._is_white = found.count >= white.count and found.inflation < _WHITE
        return found if found.count <= white.count else replace(white, inflation=found.inflation)

    def verdict(self, space: krylov.Krylov) -> ranks.Ranking:
        if self._last is None or self._last[0] is not space:
            ranking = self._rank(space.values)
            if self.strong is not None:
                ranking = replace(ranking, count=self.strong)
            elif not (self._is_white or ranks.is_clear(space.values, self.bulk, ranking)):
                ranking = self._measured(space, ranking)
                self._next_look = len(space.blocks) + 2 * (not self._is_white)
            self._last = space, ranking
        return self._last[1]

    def enough(self, space: krylov.Krylov) -> bool:
        request, steps = self.request, len(space.blocks)
        expected = max(request.forced, self.residue.rank)
        if steps < self._next_look or len(space.projected) < 2 * expected + 8:
            return False
        values = space.values
        ranking = self._rank(values)
        count, earlier, self._earlier = ranking.count, self._earlier, values
        if count + 4 > len(earlier):
            return False
        news = values[self.residue.rank : count].sum() / max(self.residue.energy, 1e-300)
        gapped = count > 0 and values[count - 1] > 1.2 * values[count]
        if news > 0.1 and gapped and self._is_sharp(space, ranking.level, count, 3):
            # The noise has to be scaled again anyway, and the search for faint components can wait.
            self.strong = count
            return True
        if request.above and steps > _FOLLOWING_STEPS:
            bound = request.above * self.verdict(space).threshold
            firm = int(np.count_nonzero(values[:count] > bound))
            limit = values[firm] + (values[firm] - earlier[firm]) * steps / 2
            if limit < bound and self._is_sharp(space, ranking.level, firm, 1):
                self.strong, self._last = firm, None
                return True
        least = _FOLLOWING_STEPS if request.following else _THOROUGH_STEPS
        if steps < least:
            self._next_look = least - 1 if news < 0.03 else 0
            return False
        # A value that converges on the edge closes its distance as 1 / steps².
        limits = values[: len(earlier)] + (values[: len(earlier)] - earlier) * steps / 2
        # A block finds only as many equal values at a time as it is wide.
        if 0 < count < request.most and values[count - 1] > 1.1 * earlier[count - 1]:
            return False
        ranking = self.verdict(space)
        rising = ranking.count < request.most and limits[ranking.count] > ranking.threshold
        return not rising and self._is_sharp(space, ranking.level, ranking.count, 1)

    def _is_sharp(self, space: krylov.Krylov, level: float, count: int, slack: float) -> bool:
        """Whether the vectors are wrong by far less than the noise makes them wrong."""
        values = space.values[:count]
        sines = np.sqrt(1 - self.bulk.squared_cosines(values / level, 0) + 1e-14)
        gaps = values - level * self.bulk.without(count).edge
        return bool((space.residuals[:count] <= slack * 0.1 * sines * gaps).all())
