"""Fits under a dense and under a sparse prior.

Everything here is in standard units: columns of variance 1 and, for a Gaussian response, a response
of variance 1 that is orthogonal to the free columns.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from cavity.algorithms.glm.beliefs import Belief, Learner, Normal
from cavity.algorithms.glm.pooled import leave_one_out
from cavity.algorithms.glm.vamp import Solver, Vamp, VampState
from cavity.algorithms.glm.working_set import WorkingSetSolver
from cavity.algorithms.loop import Outcome, Progress, Schedule, iterate
from cavity.channels.glm.closed_forms import Linear
from cavity.channels.glm.protocol import OutputChannel
from cavity.numerics.factors import row_squares
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture
from cavity.regression.design import Design
from cavity.regression.learning import NoiseLearner, SpikeSlabLearner, centred_mixture

TOLERANCE = 1e-3
_WARM_START_TOLERANCE = 3e-2
_LOGIT_PRIOR_SCALE = 1.0
_COVARIATE_PRIOR_SD = 10.0


@dataclass(frozen=True)
class Candidate:
    """One fit. Arrays have a column for each linear predictor."""

    coef: Array
    variance: Array | None
    """None for a fit that is no posterior."""
    free: Array
    """The coefficients of the orthonormal free columns."""
    held_out: Normal
    noise: float
    belief: Belief | None = None
    """The state of the iteration, if there was one."""
    status: Status = Status.CONVERGED
    inclusion: Array | None = None
    """Sampled, under sparse priors."""


@dataclass(frozen=True)
class Candidates:
    dense: Candidate
    sparse: Candidate
    method: str
    columns: Array | None = None
    """A matrix with the same inner products of columns as the design, where one is at hand."""
    lasso: Candidate | None = None


@dataclass(frozen=True)
class RegressionTask:
    design: Design
    y: Array
    channel: OutputChannel
    offset: Array
    """A first guess of every z."""
    rng: np.random.Generator
    progress: Progress | None

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.channel, Linear)

    @property
    def prior_learner(self) -> SpikeSlabLearner:
        return SpikeSlabLearner(math.inf if self.is_gaussian else _LOGIT_PRIOR_SCALE)

    @property
    def pseudo_samples(self) -> Array | None:
        """Rows that put a weak Gaussian prior on the covariates' effects, weighted by leverage.

        Without them, a category of one sample, one class or no counts has no finite coefficient.
        """
        known = self.design.free[:, 1:]
        if self.is_gaussian or not known.size:
            return None
        rows = np.linalg.qr(known * np.sqrt(row_squares(known))[:, None]).R
        return np.pad(rows / _COVARIATE_PRIOR_SD, [(0, 0), (1, 0)])

    def first_prior(self, sparse: bool, variance: float | None = None) -> Mixture:
        variance = variance or 0.5 / self.design.shape[1]
        if sparse:
            return centred_mixture(np.array([0.75, 0.25]), np.array([0, 4 * variance]))
        return centred_mixture(np.ones(1), np.array([variance]))

    def first_guess(self) -> Normal:
        shape = self.design.shape[1], self.y.shape[1]
        return Normal(np.zeros(shape), np.full((1, shape[1]), 0.5 / shape[0]))


@dataclass(frozen=True)
class VampFitter:
    """VAMP with cheap steps by `warm_start`, if it is given, then at most `steps` by `solver`."""

    task: RegressionTask
    y: Array
    solver: Solver
    warm_start: Solver | None
    steps: int
    noise_learner: NoiseLearner
    damping: float = 0.3
    pooled_damping: float = 0.5

    def candidate(self, sparse: bool, after: Candidate | None = None) -> Candidate:
        """Under the sparse or the dense prior. It starts where `after` ended, if that iterated."""
        task, learner = self.task, Learner(self.task.prior_learner, self.noise_learner)
        vamp = Vamp(self.solver, self.y, learner)
        if after is not None and isinstance(after.belief, VampState):
            prior = task.first_prior(sparse, after.belief.prior.variance)
            state = _with_prior(task.prior_learner(prior, after.belief.evidence, 3), after.belief)
        else:
            z = Normal(np.zeros_like(self.y) + task.offset, np.full((1, self.y.shape[1]), 0.5))
            state = vamp.start(task.first_prior(sparse), task.channel, task.first_guess(), z)
            if self.warm_start is not None:
                state = self._run(
                    replace(vamp, solver=self.warm_start), state, 30, _WARM_START_TOLERANCE
                ).state
        # The scale of a classifier settles slowly, and is calibrated afterwards in any case.
        tolerance = TOLERANCE * (1 if task.is_gaussian else 3 if self.y.shape[1] == 1 else 15)
        # Columns that join and leave a working set leave a small imbalance that never decays.
        tolerance = max(tolerance, 10 * TOLERANCE * isinstance(self.solver, WorkingSetSolver))
        outcome = self._run(vamp, state, self.steps, tolerance)
        state = outcome.state
        if sparse and (better := task.prior_learner.better_shape(state.prior, state.evidence)):
            outcome = self._run(vamp, _with_prior(better, state), self.steps // 2, tolerance)
            state = outcome.state
        parts = state.mean, state.posterior.variance, *self._free_and_held_out(state)
        return Candidate(*parts, noise_of(state), state, outcome.status)

    def _run(
        self, vamp: Vamp, state: VampState, steps: int, tolerance: float
    ) -> Outcome[VampState, None]:
        """Of the later states, the one nearest to a fixed point is kept, whatever the last does."""
        best, least, seen = state, math.inf, 0

        def has_converged(state: VampState) -> bool:
            nonlocal best, least, seen
            with np.errstate(all="ignore"):
                imbalance, seen = state.imbalance(), seen + 1
            if imbalance < least or (seen <= steps // 3 and math.isfinite(imbalance)):
                best, least = state, imbalance
            return imbalance < tolerance

        pooled = not vamp.solver.individual or self.y.shape[1] > 1
        damping = self.pooled_damping if pooled else self.damping
        outcome = iterate(
            lambda state, damping: (vamp.step(state, damping), None),
            state,
            lambda state: [state.mean],
            Schedule(steps, damping=damping, adaptive=True, bound=1e9),
            self.task.progress,
            "Passing messages",
            has_converged,
        )
        return replace(outcome, state=best)

    def _free_and_held_out(self, state: VampState) -> tuple[Array, Normal]:
        task, (response, noise) = self.task, state.solved.samples
        free, solver, held_out = task.design.free, self.solver, state.held_out
        if task.is_gaussian:
            if isinstance(solver, WorkingSetSolver) and solver.parts.left is not None:
                width = np.broadcast_to(state.solved.coefficients.variance, state.mean.shape)
                leverage = solver.leverage(width[:, 0], noise.item())[:, None]
                fitted = solver.parts.left @ (solver.parts.rows @ state.mean)
                held_out = leave_one_out(state.solved.samples, fitted, free, leverage)
            return np.zeros((free.shape[1], 1)), self._with_extra_freedom(state, held_out)
        z, spread = held_out
        fitted = z + spread * (response - z) / (spread + noise)
        return free.T @ fitted, held_out

    def _with_extra_freedom(self, state: VampState, held_out: Normal) -> Normal:
        """An uncertain coefficient has more degrees of freedom than a proper Gaussian site allows.

        Held-out errors would be too small without the extra ones.
        """
        precision, (z, spread) = state.evidence.precision, held_out
        allowed = 1 / (precision + 1 / state.solved.coefficients.variance)
        extra = max(float(np.sum(precision * (state.posterior.variance - allowed))), 0.0)
        noise = state.solved.samples.variance
        residual_df = np.mean(noise / (spread + noise)) * len(z)
        growth = 1 / max(1 - extra / (residual_df + self.noise_learner.residual_df), 0.5)
        return Normal(self.y - growth * (self.y - z), growth * (spread + noise) - noise)


def noise_of(state: Belief) -> float:
    return state.channel.noise if isinstance(state.channel, Linear) else math.nan


def _with_prior(prior: Mixture, state: VampState) -> VampState:
    return replace(state, prior=prior, posterior=prior.posterior(*state.evidence))
