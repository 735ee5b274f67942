"""Choosing between GAMP and the solvers of VAMP: the best that the design allows."""

import math
from dataclasses import replace

import numpy as np

from cavity.algorithms.glm.beliefs import Learner, Normal
from cavity.algorithms.glm.gamp import Gamp, GampState
from cavity.algorithms.glm.inputs import MAX_FACTORISED
from cavity.algorithms.glm.pooled import (
    Decomposition,
    IterativeSolver,
    SpectralSolver,
    decompose,
    decompose_gram,
    leave_one_out,
)
from cavity.algorithms.glm.probing import probe
from cavity.algorithms.glm.unpooled import UnpooledSolver
from cavity.algorithms.glm.vamp import Solver
from cavity.algorithms.glm.working_set import WorkingSetSolver
from cavity.algorithms.krylov import grow
from cavity.algorithms.loop import Outcome, Schedule, iterate
from cavity.numerics.factors import row_squares
from cavity.numerics.status import Status
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array
from cavity.operators.convert import as_operator
from cavity.regression.candidates import (
    TOLERANCE,
    Candidate,
    Candidates,
    RegressionTask,
    VampFitter,
    noise_of,
)
from cavity.regression.lasso_averaging import averaged_lasso
from cavity.regression.learning import NoiseLearner
from cavity.regression.ridge import best_ridge
from cavity.regression.sampling import gibbs_refined

# Costs are in multiplications, of which one core does some 10¹⁰ a second.
_UNPOOLED_COST = 4e8
_FACTORISED_COST = 5e11
_STEPS_COST = 1e10
_MAX_STORED = 2.5e8
_MIN_FOR_GAMP = 500
_MIN_FOR_GRAM = 2000
_OUTLYING, _OUTLIER_STEPS = 1.15, 4
# Ridge's degrees of freedom over the rank, beyond which the data all but determine the fit.
_DETERMINED = 0.9
_UNPOOLED_COST_IF_DETERMINED = 2e7


def fit_candidates(task: RegressionTask) -> Candidates:
    n, p = task.design.shape
    least, most = min(n, p), max(n, p)
    large = least >= _MIN_FOR_GAMP * (1 if most < 10 * least or p > n else 2)
    if task.is_gaussian and large and _suits_gamp(task):
        with serial_blas():
            found = _by_gamp(task)
        if found.sparse.status is Status.CONVERGED:
            return found
    fits = least <= MAX_FACTORISED and most * least**2 <= _FACTORISED_COST
    if task.design.has_entries and fits:
        if task.is_gaussian and n >= max(10 * p, _MIN_FOR_GRAM):
            return _by_gram(task)
        if n * p <= _MAX_STORED:
            return _by_factors(task)
    solver = IterativeSolver(task.design.operator, task.design.free, task.rng)
    fitter = VampFitter(task, task.y, solver, None, 40, NoiseLearner(moves=3))
    return Candidates(fitter.candidate(False), fitter.candidate(True), "iterative VAMP")


def _suits_gamp(task: RegressionTask) -> bool:
    entry_variance, independent = probe(task.design.operator, task.rng)
    return independent and abs(entry_variance - 1) < 0.1 and not _follows_an_outlier(task)


def _follows_an_outlier(task: RegressionTask) -> bool:
    """Whether the response lies along a direction that stands out of the design's spectrum.

    Faint ancestry hardly widens the spectrum, yet GAMP then takes all the noise for signal. Only
    an outlier that the response follows does harm, and Lanczos from the response soon finds it.
    """
    operator, (n, p) = task.design.operator, task.design.shape
    edge = _OUTLYING * (math.sqrt(n) + math.sqrt(p)) ** 2
    space = grow(
        lambda block: operator.gram_product(block, 0),
        task.y,
        lambda space: bool(space.values[0] > edge),
        _OUTLIER_STEPS,
        task.rng,
    )
    return bool(space.values[0] > edge)


def _by_gamp(task: RegressionTask) -> Candidates:
    learner = Learner(task.prior_learner, NoiseLearner(moves=3))
    gamp = Gamp(task.design.operator, task.y, 1.0, learner)
    noises = [math.inf]

    def has_converged(state: GampState) -> bool:
        precision = state.evidence.precision
        noises.append(1 / precision.item())
        if abs(noises[-1] - noises[-2]) > 10 * TOLERANCE * noises[-1]:
            return False
        moved = np.sum(precision * (state.posterior.mean - state.damped_estimate) ** 2)
        return bool(moved < 0.1 * TOLERANCE * (np.sum(precision * state.posterior.variance) + 1))

    def run(state: GampState) -> Outcome[GampState, None]:
        return iterate(
            lambda state, damping: (gamp.step(state, damping), None),
            state,
            lambda state: [state.posterior.mean],
            Schedule(150, adaptive=True, bound=1e3),
            task.progress,
            "Passing messages",
            has_converged,
        )

    outcome = run(gamp.start(task.first_prior(True), task.channel, task.first_guess()))
    if better := task.prior_learner.better_shape(outcome.state.prior, outcome.state.evidence):
        outcome = run(replace(outcome.state, prior=better))
    state, free = outcome.state, np.zeros((task.design.free.shape[1], 1))
    coef, variance, _ = state.posterior
    fit = Candidate(coef, variance, free, state.held_out, noise_of(state), state, outcome.status)
    return Candidates(fit, fit, "GAMP")


def _by_gram(task: RegressionTask) -> Candidates:
    """Far more rows than columns: after two passes, only p rotated samples are left."""
    design, (n, p), unshrunk = task.design, task.design.shape, task.design.free.shape[1]
    gram, xty = design.cross_products(task.y)
    parts = decompose_gram(gram)
    rotated = parts.rows @ xty / parts.squares[:, None]
    rest = max(float(np.vdot(task.y, task.y) - np.vdot(rotated, rotated)), 0.0)
    noise = NoiseLearner(rest, n - unshrunk - len(rotated))
    dense, free = _ridge(task, parts, rotated, rest), np.empty((len(rotated), 0))
    determined = _mean_leverage(dense) > _DETERMINED
    fitter = _vamp_fitter(task, parts, parts.rows, rotated, free, noise, n * p * p, determined)
    sparse = gibbs_refined(fitter.candidate(True), fitter, parts.rows, n * p * p)
    fitted = design.operator.matmat(np.hstack([dense.coef, sparse.coef]))

    def with_errors(fit: Candidate, fitted: Array) -> Candidate:
        leverage = np.full((1, 1), (_mean_leverage(fit) * len(rotated) + unshrunk) / n)
        samples = Normal(task.y, np.full((1, 1), fit.noise))
        held_out = leave_one_out(samples, fitted, design.free, leverage)
        return replace(fit, free=np.zeros((unshrunk, 1)), held_out=held_out)

    dense, sparse = with_errors(dense, fitted[:, :1]), with_errors(sparse, fitted[:, 1:])
    return Candidates(dense, sparse, "VAMP", parts.rows)


def _mean_leverage(fit: Candidate) -> float:
    return float(np.mean(fit.held_out.variance / (fit.held_out.variance + fit.noise)))


def _by_factors(task: RegressionTask) -> Candidates:
    stored, free = task.design.stored(), task.design.free
    # Entries in single precision, or with huge means, are not centred to the last digit.
    stored -= np.dot(free, free.T @ stored)
    parts = decompose(stored, free)
    fitter = _vamp_fitter(task, parts, stored, task.y, free, NoiseLearner(moves=3), 0)
    if task.is_gaussian:
        assert parts.left is not None
        rotated = parts.left.T @ task.y
        dense = _ridge(task, parts, rotated, float(np.sum((task.y - parts.left @ rotated) ** 2)))
    else:
        dense = fitter.candidate(False)
    sparse, lasso = gibbs_refined(fitter.candidate(True, dense), fitter, stored), None
    if task.is_gaussian:
        errors = [np.sum((task.y - fit.held_out.mean) ** 2) for fit in (sparse, dense)]
        # The path is long on a large design. It gains nothing where the sparse prior wins by far,
        # having found its columns, or where samples far outnumber features.
        may_gain = errors[0] > errors[1] / 2 and len(stored) < 3 * stored.shape[1]
        if may_gain or isinstance(fitter.solver, UnpooledSolver):
            others = [dense.held_out.mean, sparse.held_out.mean]
            lasso = averaged_lasso(stored, free, task.y, others)
    return Candidates(dense, sparse, "VAMP", parts.rows, lasso)


def _ridge(task: RegressionTask, parts: Decomposition, rotated: Array, rest: float) -> Candidate:
    coef, variance, held_out, noise = best_ridge(parts, task.design.free, task.y, rotated, rest)
    return Candidate(coef, variance, np.zeros((task.design.free.shape[1], 1)), held_out, noise)


def _vamp_fitter(
    task: RegressionTask,
    parts: Decomposition,
    stored: Array,
    y: Array,
    free: Array,
    noise: NoiseLearner,
    spent: float,
    determined: bool = False,
) -> VampFitter:
    """Variances for all sites if that is cheap, outright or beside the work already `spent`.

    Where the data have all but `determined` the coefficients, a working set does as well, and the
    pooled steps need little damping.
    """
    cost = UnpooledSolver.cost(*stored.shape) * y.shape[1]
    solver: Solver = UnpooledSolver(stored, free, task.pseudo_samples)
    if cost > max(_UNPOOLED_COST_IF_DETERMINED if determined else _UNPOOLED_COST, spent / 30):
        rank, p = parts.rows.shape
        solver = WorkingSetSolver(parts, free, rank // 2)
        cost = (rank * rank * p / 3 + 20 * stored.size) * y.shape[1]
    steps = int(np.clip(_STEPS_COST / cost, 12, 100))
    if spent:
        steps = int(np.clip(max(_STEPS_COST / 10, spent / 4) / cost, 5, steps))
    # With the rows reduced to a square, the evidence on a coefficient hardly depends on the others.
    damping = 0.2 if spent else 0.3
    warm_start = (
        SpectralSolver(parts, free) if isinstance(solver, WorkingSetSolver) or spent else None
    )
    return VampFitter(
        task, y, solver, warm_start, steps, noise, damping, damping if determined else 0.5
    )


def fit_free_columns(task: RegressionTask) -> Candidates:
    """For when no feature varies, or nothing of the response is left to explain."""
    (n, p), free = task.design.shape, task.design.free
    zeros = np.zeros((p, task.y.shape[1]))
    if task.is_gaussian:
        noise = float(np.vdot(task.y, task.y)) / (n - free.shape[1])
        leverage = row_squares(free)[:, None]
        held_out = leave_one_out(Normal(task.y, np.full((1, 1), noise)), 0 * task.y, free, leverage)
        fit = Candidate(zeros, zeros, np.zeros((free.shape[1], 1)), held_out, noise)
    else:
        blank = np.zeros((n, 1))
        task = replace(task, design=replace(task.design, standard=as_operator(blank)))
        fitter = VampFitter(
            task,
            task.y,
            UnpooledSolver(blank, free, task.pseudo_samples),
            None,
            100,
            NoiseLearner(),
        )
        fit = replace(fitter.candidate(False), coef=zeros, variance=zeros, belief=None)
    return Candidates(fit, fit, "no shrinkage")
