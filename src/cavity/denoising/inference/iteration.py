"""AMP on the whitened matrix, from its singular vectors, with both priors learnt on the way."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cavity.algorithms.loop import Progress, Schedule, iterate
from cavity.algorithms.onsager import Denoised, Side, advance
from cavity.denoising.bulk import Bulk, Profile
from cavity.denoising.inference.beliefs import EmpiricalBayes, SidePosterior
from cavity.denoising.inference.row_noise import row_noises
from cavity.denoising.table import Pair
from cavity.denoising.whitening.whitened import Whitened
from cavity.numerics.arrays import add_product, crossed, on_host, times
from cavity.numerics.factors import row_squares
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank

_MAX_STEPS = 12
# Hidden components start near their fixed point, and have no singular vectors to be watched by.
_HIDDEN_STEPS = 3
# Stop when a step moves the estimate by this share of the error of PCA's.
_TOLERANCE = 0.07
_WATCHED = 6
# Noise this far from white is measured at every step, and not only at the last.
_MEASURED_FROM = 1.1
# The share of a component that one feature may not gain, if it began with this many times less.
_COLLAPSED, _DRIFT = 0.4, 4

Believing = Side[SidePosterior | None]
State = tuple[Believing, Believing]


@dataclass(frozen=True)
class Start:
    """Singular triples of a matrix with noise of variance 1."""

    values: Array
    vectors: Pair
    signs: Array
    groups: list[slice]
    bulk: Bulk
    relevance: Array
    """The variance of each column in the matrix that the triples are of."""
    rarity: Array
    """See `Noise.rarity`."""
    row_excess: Array
    """How far each row's noise variance was measured to exceed 1."""
    inflation: float
    """The factor by which the noise's values vary more than they would if it were white."""
    white: bool
    """Whether the residuals show no sign of being anything but independent and Gaussian."""
    design: Array
    """Orthonormal directions among the rows that have been taken out of the matrix."""
    guide: Array
    """Side information on the rows, on which the prior of their leading components depends."""
    hidden: LowRank
    """Fields and loadings of further components, which the guide sustains. They end `values`."""


@dataclass(frozen=True)
class AmpResult:
    """The signal in the whitened matrix is (gain * rows.means) @ core @ columns.means.T."""

    rows: SidePosterior
    columns: SidePosterior
    core: Array
    field: Array
    source: Array
    """The columns' estimate, from which the rows' `field` was made."""
    status: Status
    steps: int
    column_field: Array


def infer(
    matrix: Whitened,
    gains: Array,
    start: Start,
    rng: np.random.Generator,
    progress: Progress | None,
    briefly: bool = False,
) -> AmpResult:
    """`gains` are the rows', with a mean square of 1. `briefly` stops after one step."""
    run = _Run(matrix, gains, start, rng)
    strengths = np.sqrt(start.bulk.strengths(start.values))
    errors = np.sqrt(1 - start.bulk.squared_cosines(start.values, 0)) * strengths
    tolerance = max(_TOLERANCE * float(np.linalg.norm(errors) / np.linalg.norm(strengths)), 1e-7)
    # Orthogonal columns keep their sum of squares when they are added up into fewer.
    folded = np.arange(len(strengths))[:, None] % _WATCHED == np.arange(_WATCHED)[: len(strengths)]
    seen = start.vectors[0].shape[1]
    scaled_start = run.hold(times(start.vectors[0], (strengths[:, None] * folded)[:seen]))

    def span(state: State) -> tuple[Array]:
        """The start, projected on the estimate. A turn within its span changes no result."""
        return (times(state[0].estimate, crossed(state[0].estimate, scaled_start)),)

    outcome = iterate(
        run.step,
        run.first(),
        span,
        Schedule(1 if briefly else _MAX_STEPS, tolerance, adaptive=True)
        if seen == len(strengths)
        else Schedule(1 if briefly else _HIDDEN_STEPS),
        progress,
        "Passing messages",
    )
    if not briefly and _has_collapsed(on_host(outcome.state[1].estimate), start):
        return infer(matrix, gains, start, rng, progress, briefly=True)
    rows, columns = run.last(outcome.state)
    row_belief, column_belief = (_on_host(side.denoised.detail) for side in (rows, columns))
    field, source = on_host(rows.field), on_host(rows.inputs[-1])
    core = row_belief.normaliser
    if start.rarity.any():
        _restore_markers(column_belief.means, on_host(columns.field), on_host(rows.estimate), start)
    if start.bulk.symmetric:
        overlap = source.T @ (gains[:, None] * row_belief.means)
        core = np.linalg.pinv((overlap + overlap.T) / 2)
    return AmpResult(
        row_belief,
        column_belief,
        core,
        field,
        source,
        outcome.status,
        len(outcome.history),
        on_host(columns.field),
    )


def _has_collapsed(estimate: Array, start: Start) -> bool:
    """Whether a component has drifted onto one feature.

    If that feature's noise is far from Gaussian, as that of low counts is, the rows' prior takes it
    for groups. The feature then seems to carry them, and gains weight at each step.
    """
    before = row_squares(start.vectors[1]) + row_squares(start.hidden.right)
    is_heavy = row_squares(estimate) > np.maximum(_COLLAPSED, _DRIFT * before)
    return not start.bulk.symmetric and bool(is_heavy.any())


def _restore_markers(means: Array, field: Array, estimate: Array, start: Start) -> None:
    """Let decisive evidence outweigh a rare feature's Gaussian prior, as in a marker gene.

    A field is decisive if it is twice what one row could give it, and past what chance gives any
    feature. It is then shrunk by the garrote (Breiman 1995). No row's field is made from it.
    """
    rare = np.flatnonzero(start.rarity)
    squares = np.outer(4 * start.rarity[rare], (estimate**2).max(axis=0)) + 4 * np.log(len(field))
    kept = 1 - squares / np.maximum(field[rare] ** 2, squares)
    means[rare] += kept * (field[rare] / np.sqrt(start.relevance[rare, None]) - means[rare])


def _on_host(belief: SidePosterior | None) -> SidePosterior:
    assert belief is not None
    return replace(belief, means=on_host(belief.means))


class _Run:
    def __init__(
        self, matrix: Whitened, gains: Array, start: Start, rng: np.random.Generator
    ) -> None:
        self.matrix, self.start, self.symmetric = matrix, start, start.bulk.symmetric
        self.hold = matrix.operator.hold
        column_gains = np.sqrt(start.relevance) * (matrix.gains[1] > 0)
        self.design, self.row_excess = self.hold(start.design), self.hold(start.row_excess[:, None])
        self.on_rows = EmpiricalBayes(
            self.hold(gains),
            start.signs * start.values,
            start.groups,
            rng,
            guide=start.guide,
        )
        self.on_columns = EmpiricalBayes(
            self.hold(column_gains), start.values, start.groups, rng, start.rarity > 0
        )
        bulk, singular, seen = (
            start.bulk,
            np.sqrt(start.values),
            column_gains[column_gains > 0] ** 2,
        )
        white = Profile.of(bulk.n, seen)
        white = replace(white, counts=white.counts * bulk.p * bulk.energy / seen.sum())
        profile = white if self.symmetric else white.inflated(start.inflation)
        self.lengths = bulk.n * profile.population(start.values) / singular
        # Correlated features need a larger Onsager term than their derivatives give. It is raised
        # by the factor that makes it exact for PCA, less as the rows' denoiser passes less on.
        self.first_onsager = bulk.n / self.lengths
        slopes = white.variances / (
            singular[:, None] - np.outer(self.first_onsager, white.variances)
        )
        exact = (singular - self.lengths) / (slopes @ white.counts)
        self.extra_onsager = (exact - 1).clip(0) * (start.inflation > 1)

    def _denoise_rows(
        self, field: Array, source: Array, last: Believing | None, final: bool
    ) -> Denoised[SidePosterior | None]:
        measure = None
        if (final and not self.start.white) or self.start.inflation > _MEASURED_FROM:
            parts = (field,) if last is None else (field, last.estimate)
            measure = partial(self._noises, on_host(source), np.hstack([*map(on_host, parts)]))
        belief = None if last is None else last.denoised.detail
        denoised = self.on_rows(field, belief, measure, regrow=final)
        # The matrix has no noise along the design to cancel the Onsager term there. What the
        # estimate held of it would come back about √(p / n) times larger at each step.
        add_product(denoised.estimate, self.design, -crossed(self.design, denoised.estimate))
        return denoised

    def _noises(
        self, source: Array, explained: Array, groups: list[slice], rows: list[Array]
    ) -> list[Array]:
        return row_noises(self.matrix, source, explained, groups, rows)

    def _rows(
        self, field: Array, source: Believing, last: Believing
    ) -> Denoised[SidePosterior | None]:
        return self._denoise_rows(field, source.estimate, last, False)

    def _columns(
        self, field: Array, source: Believing, last: Believing
    ) -> Denoised[SidePosterior | None]:
        denoised = self.on_columns(field, last.denoised.detail)
        passed_on = (np.diag(source.denoised.jacobians[0]) / self.first_onsager).clip(0, 1)
        return replace(
            denoised, jacobians=(denoised.jacobians[0] * (1 + self.extra_onsager * passed_on),)
        )

    def first(self) -> State:
        """Singular vectors are a fixed point of linear AMP, which carries on as if it made them."""
        (u, v), hidden = self.start.vectors, self.start.hidden
        field = u * (self.lengths * self.start.signs)[: u.shape[1]]
        if hidden.left.size:
            field, v = np.hstack([field, hidden.left]), np.hstack([v, hidden.right])
        if np.ptp(self.start.relevance) or hidden.left.size:
            v = v * np.sqrt(self.start.relevance)[:, None]
            normaliser = np.linalg.inv(np.linalg.cholesky(v.T @ v)).T
            field, v = field @ normaliser, v @ normaliser
        field, v = self.hold(field), self.hold(v)
        rows = Side(field, self._denoise_rows(field, v, None, False), (v,))
        return rows, rows if self.symmetric else Side(v, Denoised(v, (), None), ())

    def step(self, state: State, damping: float) -> tuple[State, None]:
        (rows, columns), operator = state, self.matrix.operator
        if not self.symmetric:
            columns = advance(operator.rmatmat, rows, columns, self._columns, damping)
            if not damping and self._keeps_the_field(rows, columns):
                return (rows, columns), None

        def product(estimate: Array) -> Array:
            # A row's Onsager term is in proportion to its own sum of squares. With the mean in its
            # place, a noisy row would feed on itself until it was a faint component.
            image: Array = operator.matmat(estimate)
            if not (self.symmetric or self.start.white):
                image = image - self.row_excess * columns.onsager_term()
            return image

        rows = advance(product, columns, rows, self._rows, damping)
        return (rows, rows if self.symmetric else columns), None

    def _keeps_the_field(self, rows: Believing, columns: Believing) -> bool:
        """Whether the columns have moved too little to give the rows another field.

        A move changes that field by its own size times the noise, and through the Onsager term by
        √(p / n) of that. So it is with Gaussian priors, whose fixed point is the start.
        """
        if not self.start.white:
            return False
        kept = row_squares(crossed(rows.inputs[-1], columns.estimate)).min()
        reach = 1 + np.sqrt(self.start.bulk.p / self.start.bulk.n)
        return bool((1 - kept) * reach**2 < _TOLERANCE**2)

    def last(self, state: State) -> State:
        """Denoise the rows' field again with its noise measured, and let the columns follow."""
        rows, columns = state
        belief = rows.denoised.detail
        if not (self.start.white and belief is not None and belief.is_fresh):
            again = self._denoise_rows(rows.field, rows.inputs[-1], rows, True)
            rows = replace(rows, denoised=again)
        if self.symmetric:
            return rows, rows
        if columns.inputs[-1] is rows.estimate:
            return rows, columns
        return rows, advance(self.matrix.operator.rmatmat, rows, columns, self._columns)
