"""The denoiser of one side: learn the prior from the field, and return the posterior mean.

Each estimate is kept orthonormal. The noise in the next field is then N(0, I), and no strength has
to be tracked. A row of a field is gain * m + noise, where m is linear in that row's true scores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cavity.algorithms.onsager import Denoised
from cavity.numerics.arrays import (
    beside,
    crossed,
    in_blocks,
    namespace,
    on_host,
    scaled_rows,
    times,
)
from cavity.numerics.threads import parallel_map
from cavity.numerics.types import Array
from cavity.priors.learning import conditional, learner
from cavity.priors.learning.noisy import Estimate, NoisyMixture, NoisyRows, joint_posterior

# A mixture may gain components again once its signal has grown by the first factor, and at the end
# by the second.
_REGROWTH, _STALE = 1.25, 1.05
_GUIDED_SWEEPS = 3

RowNoises = Callable[[list[slice], list[Array]], list[Array]]
"""For each group of columns, measures the noise covariances of some rows."""


def grouped(general: int, local: int) -> list[slice]:
    """Columns that share a prior. Local ones stay apart, so that they split no others' clusters."""
    spans = ((0, general), (general, general + local))
    return [
        slice(at, min(at + learner.MAX_JOINT, stop))
        for start, stop in spans
        for at in range(start, stop, learner.MAX_JOINT)
    ]


@dataclass(frozen=True)
class SidePosterior:
    """What one side has learnt from its last field."""

    mixtures: tuple[NoisyMixture, ...]
    priors: tuple[NoisyMixture, ...]
    """The mixtures, widened."""
    spreads: Array
    """The variance of m in each column of the field."""
    searched: Array
    """`spreads` when the mixtures were last allowed to grow."""
    means: Array
    covariance: Array
    """Of the posterior, summed over the lines."""
    normaliser: Array
    """The estimate is gain * means @ normaliser."""
    guided: bool = False
    """Whether `means` and `covariance` rest on a guide too, and not on `priors` alone."""

    @property
    def is_fresh(self) -> bool:
        """Whether the mixtures were searched for in much the same field."""
        return bool((self.spreads <= _STALE * self.searched).all())


class EmpiricalBayes:
    """`strengths` order the components, and carry the signs of a symmetric matrix's values.

    The field of a `rare` line is a sum of a few terms, and its noise is not Gaussian. A learnt
    mixture would take that for sparse signal, so those lines get a Gaussian prior of their own.

    A line's field is its gain times m, plus noise. The fields stay where `gains` are. Only the
    rows that a prior is learnt from go to the host. `guide` is side information, on which the
    prior of the first group then depends.
    """

    def __init__(
        self,
        gains: Array,
        strengths: Array,
        groups: list[slice],
        rng: np.random.Generator,
        rare: Array | None = None,
        guide: Array | None = None,
    ) -> None:
        seen = on_host(gains) > 0
        rare = np.zeros(len(seen), bool) if rare is None else rare & seen
        self.rare, self.places = beside(gains, np.flatnonzero(rare)), np.flatnonzero(seen & ~rare)
        self.active = slice(None) if len(self.places) == len(gains) else beside(gains, self.places)
        self.gains, self.signs, self.groups = gains[:, None], np.sign(strengths), groups
        order = np.argsort(-np.abs(strengths), kind="stable")
        self.by_strength = np.ix_(order, order)
        self.precisions = gains[self.active] ** 2
        self.typical = float(self.precisions.mean())
        self.is_even = float(abs(self.precisions - 1).max()) < 1e-12
        self.guide = guide[self.places] if guide is not None and guide.size else None
        self.uniforms = rng.random(len(self.precisions))

    def __call__(
        self,
        field: Array,
        last: SidePosterior | None,
        measure: RowNoises | None = None,
        regrow: bool = False,
    ) -> Denoised[SidePosterior | None]:
        spreads = np.maximum(_variances(field[self.active]) - 1, 0.02)
        searched = spreads.copy() if last is None else last.searched.copy()
        growing = [
            regrow or last is None or bool((spreads[at] > _REGROWTH * searched[at]).any())
            for at in self.groups
        ]
        for at in compress(self.groups, growing):
            searched[at] = spreads[at]
        starts: list[NoisyMixture | None] = [None] * len(self.groups)
        if last is not None:
            pairs, growth = zip(last.mixtures, self.groups, strict=True), spreads / last.spreads
            starts = [mixture.scaled(np.sqrt(growth[at])) for mixture, at in pairs]
        mixtures, priors, posterior = self._learn(field, starts, growing, measure)
        means = posterior.means
        if len(means) < len(field):
            means = namespace(field).zeros_like(field)
            means[self.active] = posterior.means
        jacobian = posterior.jacobian
        if len(self.rare):
            means[self.rare], slopes = _gaussian_posterior(field[self.rare], self.gains[self.rare])
            jacobian = jacobian + slopes
        weighted = scaled_rows(means, self.gains[:, 0])
        # A triangular normaliser keeps the weak components out of the strong ones, and stops them
        # from drifting towards those.
        gram, normaliser = crossed(weighted, weighted), np.empty_like(posterior.jacobian)
        normaliser[self.by_strength] = _inverse_root(gram[self.by_strength])
        normaliser *= self.signs
        belief = SidePosterior(
            mixtures,
            priors,
            spreads,
            searched,
            means,
            posterior.covariance,
            normaliser,
            self.guide is not None,
        )
        return Denoised(times(weighted, normaliser, weighted), (jacobian @ normaliser,), belief)

    def _learn(
        self,
        field: Array,
        starts: list[NoisyMixture | None],
        growing: list[bool],
        measure: RowNoises | None,
    ) -> tuple[tuple[NoisyMixture, ...], tuple[NoisyMixture, ...], Estimate]:
        """A mixture for each group, the same widened, and the posterior under the latter."""
        rows = field[self.active]
        if not self.is_even:
            rows = scaled_rows(rows, 1 / self.gains[self.active, 0])
        chosen = parallel_map(
            lambda at: learner.choose_rows(rows[:, at], self.uniforms), self.groups
        )
        noises = measure and measure(self.groups, [self.places[kept] for kept, _ in chosen])

        def sample(index: int) -> NoisyRows:
            at, (kept, counts) = self.groups[index], chosen[index]
            kept = beside(rows, kept)
            values, precisions = on_host(rows[kept, at]), on_host(self.precisions[kept])
            return learner.gather(values, precisions, counts, noises[index] if noises else None)

        def learn(index: int) -> NoisyMixture:
            return learner.fit(sample(index), starts[index], growing[index])

        mixtures = tuple(parallel_map(learn, range(len(self.groups))))
        priors = tuple(learner.widened(mixture, self.typical) for mixture in mixtures)
        used, tilt = priors, None
        if self.guide is not None:
            guide = self.guide[chosen[0][0]]
            given = conditional.learn(sample(0), guide, mixtures[0], _GUIDED_SWEEPS).conditional
            given = replace(given, mixture=learner.widened(given.mixture, self.typical))
            used, tilt = (given.mixture, *priors[1:]), given.tilt(self.guide)
        return mixtures, priors, joint_posterior(used, rows, self.precisions, tilt=tilt)


def _gaussian_posterior(field: Array, gains: Array) -> tuple[Array, Array]:
    """Posterior means and their summed slopes under m ~ N(0, S), with S learnt by moments."""
    weighted, precisions = field * gains, gains * gains
    excess = on_host(weighted.T @ weighted) - float(precisions.sum()) * np.eye(field.shape[1])
    spreads, axes = np.linalg.eigh(excess / float((precisions * precisions).sum()))
    spreads = beside(field, spreads.clip(0))
    kept = spreads / (1 + precisions * spreads)
    slopes = on_host((precisions * kept).sum(0))
    return times(times(weighted, axes) * kept, axes.T), (axes * slopes) @ axes.T


def _variances(columns: Array) -> Array:
    """`var(axis=0)` would copy them twice, and is slow on a few long columns."""
    xp = namespace(columns)

    def sums(rows: slice) -> list[Array]:
        own = columns[rows]
        return [on_host(xp.ones_like(own[:, 0]) @ own), on_host(xp.einsum("ij,ij->j", own, own))]

    means, squares = np.sum(in_blocks(sums, columns), axis=0) / len(columns)
    return np.asarray(squares - means**2)


def _inverse_root(gram: Array) -> Array:
    lengths = np.sqrt(np.diag(gram)).clip(1e-150)
    unit = gram / np.outer(lengths, lengths) + 1e-12 * np.eye(len(gram))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(unit)).T / lengths[:, None])
