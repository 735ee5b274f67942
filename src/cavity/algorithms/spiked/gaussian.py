"""AMP for the spiked models, symmetric and rectangular."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.algorithms.onsager import Denoised, Side, advance
from cavity.algorithms.run import Run, Snapshot, own_generator, pass_messages, schedule, with_notes
from cavity.algorithms.spiked.field_mean import estimate_mean
from cavity.algorithms.spiked.misfit import misfit
from cavity.algorithms.spiked.rules import CalibratedRule, FieldLaw, UserRule
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix, signal_rows
from cavity.algorithms.spiked.spectral_start import align_signal, linear_estimates
from cavity.models.layout import Layout
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Array
from cavity.theory.evolution.options import RUN, AmpOptions
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.records import best_multiple
from cavity.theory.evolution.spiked import calibrated_start
from cavity.theory.evolution.starts import Given, Spectral, update_order

_Sides = tuple[Side[FieldLaw], ...]


def run_spiked(model: SpikedWigner | SpikedRectangular, data: Any, options: AmpOptions) -> Run:
    """x = A u - Σ_s b_s u_s, then u = denoiser(x), with A = Y/√n and b_s = ⟨∂u/∂x_s⟩."""
    options.allow("AMP", *RUN, "denoiser", "side", "damping")
    matrix = ScaledMatrix.of(data, Layout.of(model))
    layout, plan = (
        matrix.layout,
        AmpPlan.of(matrix.layout, options.for_size(min(matrix.operator.shape))),
    )
    rules, rng = schedule(options, adaptive=plan.is_calibrated), own_generator(options.seed)
    truths = [signal_rows(plan.signals[axis], matrix.size(axis)) for axis in layout.axes]

    if isinstance(plan.start, Spectral):
        linear = linear_estimates(matrix, plan.start, rng)
        rule = _rule(plan, matrix, None, rules.damping, rng)
        first = _spectral_sides(plan.start, layout, linear, rule)
        truths = align_signal(truths, linear)
    else:
        estimate = _first_estimate(plan, matrix, rng)
        rule = _rule(plan, matrix, estimate, rules.damping, rng)
        estimates = plan.with_column_start(estimate, matrix.size(1))
        first = tuple(Side(np.zeros(u.shape), Denoised(u, (), FieldLaw()), ()) for u in estimates)

    def move(last: _Sides, step: int, damping: float) -> _Sides:
        sides = list(last)
        for axis in update_order(plan.start, layout):
            source, target = sides[layout.source(axis)], sides[axis]
            denoise = functools.partial(rule.denoise, axis, step, damping)
            product = functools.partial(matrix.product, axis)
            sides[axis] = advance(product, source, target, denoise, damping)
            if not plan.is_calibrated:
                # The denoiser may reach further back at any later step.
                inputs = (*target.inputs, sides[axis].inputs[-1])
                sides[axis] = replace(sides[axis], inputs=inputs)
        return tuple(sides)

    def read(sides: _Sides) -> list[Snapshot]:
        return [_snapshot(*pair, plan.is_bayes) for pair in zip(sides, truths, strict=True)]

    powers, flat = [prior.power for prior in layout.priors], plan.is_flat(first[0].field.shape[1])
    run = pass_messages(move, first, read, powers, rules, options, flat)
    return with_notes(run, plan.why_stuck, misfit(matrix, run))


def _snapshot(side: Side[FieldLaw], truth: Array | None, is_bayes: bool) -> Snapshot:
    law, field = side.denoised.detail, side.field if side.inputs else None
    # The slopes of a posterior mean are its covariances.
    spread = law.slopes.diagonal(0, 1, 2) if is_bayes and law.slopes is not None else None
    return Snapshot(side.estimate, truth, field, law.mean, law.variance, spread)


def _rule(
    plan: AmpPlan,
    matrix: ScaledMatrix,
    first: Array | None,
    damping: float,
    rng: np.random.Generator,
) -> CalibratedRule | UserRule:
    if plan.is_calibrated:
        return CalibratedRule(plan)
    return UserRule(plan, matrix.operator.shape, first, damping > 0, rng)


def _first_estimate(plan: AmpPlan, matrix: ScaledMatrix, rng: np.random.Generator) -> Array:
    """A given start. For a calibrated denoiser it is scaled to its best multiple."""
    if plan.is_calibrated and not plan.has_arrays:
        plan, _ = calibrated_start(plan, None, rng)
    assert isinstance(plan.start, Given)
    estimate = plan.start.draw(matrix.size(0), plan.signals[0], rng)
    if not (plan.is_calibrated and plan.has_arrays):
        return estimate
    layout, axis = plan.layout, plan.layout.source(0)
    power = estimate.T @ estimate / len(estimate)
    mean = estimate_mean(layout.priors[axis], matrix.product(axis, estimate), power)
    overlap = mean / math.sqrt(layout.snr) if layout.snr else 0 * mean
    return np.asarray(np.dot(estimate, best_multiple(overlap, power)))


def _spectral_sides(
    start: Spectral, layout: Layout, linear: list[Array], rule: CalibratedRule | UserRule
) -> _Sides:
    blank = [Side(u, Denoised(u, (), FieldLaw()), ()) for u in linear]
    sides = []
    for axis in layout.axes:
        field, source = np.dot(linear[axis], start.field_scale[axis]), blank[layout.source(axis)]
        denoised = rule.denoise(axis, 0, 0.0, field, source, blank[axis])
        sides.append(Side(field, denoised, (source.estimate,)))
    return tuple(sides)
