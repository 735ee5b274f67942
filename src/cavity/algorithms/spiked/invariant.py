"""AMP under rotationally invariant noise: optimal OAMP, or free-cumulant AMP with a denoiser."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.algorithms.krylov import Krylov, Product, grow
from cavity.algorithms.run import Run, Snapshot, own_generator, pass_messages, schedule, with_notes
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix, signal_rows
from cavity.algorithms.spiked.spectral_start import align_signal, best_linear, outliers
from cavity.algorithms.spiked.structured import run_structured
from cavity.models.invariant import InvariantNoise
from cavity.models.layout import Layout
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture
from cavity.priors.posterior import Posterior
from cavity.theory.evolution.memory import StructuredPlan
from cavity.theory.evolution.options import RUN, AmpOptions
from cavity.theory.evolution.starts import is_spectral
from cavity.theory.spiked.invariant.cumulant import FreeCumulants
from cavity.theory.spiked.invariant.orthogonal import OrthogonalAmp

_FILTER_ERROR = 5e-3
_MAX_PRODUCTS = 60
# With fewer than this many rows' worth of gain, the part of the estimate that is not linear in the
# field is sampling error, and filtering it would lose what the field already holds.
_MIN_GAIN = 20
# How far log γ is thought to lie from its prediction, before the field is seen.
_LOG_GAMMA_SD = 0.4


def run_invariant(model: InvariantNoise, data: Any, options: AmpOptions) -> Run:
    matrix = ScaledMatrix.of(data, Layout.of(model.model), any_scale=True)
    n = matrix.size(0)
    if options.denoiser is None:
        options.allow("optimal OAMP", *RUN)
        return _run_orthogonal(model, matrix, options.for_size(n))
    options.allow("free-cumulant AMP", *RUN, "denoiser", "side")
    setting = StructuredPlan.of(FreeCumulants(model), options.for_size(n))
    eigenvector = functools.partial(outliers, functools.partial(matrix.product, 0), n, 1)
    return run_structured(setting, matrix, np.zeros(n, int), eigenvector, options)


@dataclass(frozen=True)
class _OampState:
    h: Array
    gamma: float
    posterior: Posterior
    change: float = math.inf
    """Of γ in the last step, as a share of it."""


def _run_orthogonal(model: InvariantNoise, matrix: ScaledMatrix, options: AmpOptions) -> Run:
    """h ∝ T(A) (η(h) - ⟨v⟩ h). Neither factor has a mean slope, so there is no Onsager term."""
    theory, rules, rng = OrthogonalAmp(model), schedule(options), own_generator(options.seed)
    prior, spectral = theory.prior, is_spectral(options, theory.prior)
    n, product = matrix.size(0), functools.partial(matrix.product, 0)
    truth = signal_rows(options.signal, n)

    def at(direction: Array, expected: float) -> _OampState:
        if not (expected and direction.any()):
            return _OampState(0 * direction, 0.0, prior.posterior(0 * direction, 0.0))
        unit = direction / math.sqrt(np.mean(direction**2))
        gamma = _likeliest_gamma(prior, unit, expected)
        h = math.sqrt(gamma**2 + gamma) * unit
        return _OampState(h, gamma, prior.posterior(h, gamma))

    def move(state: _OampState, *_: float) -> _OampState:
        gain, gamma = theory.gain(state.gamma), theory.next_gamma(state.gamma)
        if gain < 1e-12 or not gamma or (state.gamma and gain * n < _MIN_GAIN):
            return replace(state, change=0.0)
        fresh = state.posterior.mean - state.posterior.variance.mean() * state.h
        filtered = _function_times(product, functools.partial(theory.filter, gain), fresh, rng)
        moved = at(-filtered if np.vdot(filtered, state.h) < 0 else filtered, gamma)
        return replace(moved, change=abs(moved.gamma - state.gamma) / gamma)

    def read(state: _OampState) -> list[Snapshot]:
        mean, variance, _ = state.posterior
        return [Snapshot(theory.scale * mean, truth, posterior_variance=theory.scale**2 * variance)]

    first = at(np.zeros((n, 1)), 0.0)
    if spectral and (gamma := theory.spectral_gamma()):
        (linear,) = best_linear(
            [prior], [outliers(product, n, 1, rng)], [np.array(gamma / (1 + gamma))]
        )
        first, (truth,) = at(linear, gamma), align_signal([truth], [linear])
    # The error of the filter keeps γ moving, by far less than it differs from sample to sample.
    least = max(rules.tolerance or 0, 0.03 / math.sqrt(n))
    run = pass_messages(
        move, first, read, [theory.scale**2], rules, options, until=lambda s: s.change <= least
    )
    return with_notes(run, theory.why_stuck(spectral))


def _likeliest_gamma(prior: Mixture, unit: Array, expected: float) -> float:
    """Of a field with mean square 1, which a nearly Gaussian prior leaves at its expected value.

    A run that trusts its prediction instead often loses the signal at n of a few thousand.
    """
    from scipy.optimize import minimize_scalar

    def loss(shift: float) -> float:
        gamma = expected * math.exp(shift)
        logs = prior.posterior(math.sqrt(gamma**2 + gamma) * unit, gamma).log_partition
        likelihood = logs.sum() + len(unit) * (math.log1p(gamma) - gamma) / 2
        return float((shift / _LOG_GAMMA_SD) ** 2 / 2 - likelihood)

    return expected * math.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-4}).x)


def _function_times(
    product: Product, function: Callable[[Array], Array], vector: Array, rng: np.random.Generator
) -> Array:
    """f(A) @ vector by the Lanczos method, which needs no eigendecomposition of A."""
    found: list[Array] = []

    def coordinates(space: Krylov) -> Array:
        values, vectors = np.linalg.eigh(space.projected)
        return np.asarray(vectors @ (function(values) * vectors[0]))

    def enough(space: Krylov) -> bool:
        found.append(coordinates(space))
        if len(found) < 3:
            return False
        change = found[-1] - np.pad(found[-3], (0, 2))
        return bool(np.linalg.norm(change) <= _FILTER_ERROR * np.linalg.norm(found[-1]))

    space = grow(product, vector, enough, _MAX_PRODUCTS, rng)
    weights = coordinates(space) * np.vdot(space.blocks[0], vector)
    return np.asarray(sum(w * block for w, block in zip(weights, space.blocks, strict=True)))
