"""The run of any denoiser under noise with a `Structure`: a variance profile, or any spectrum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cavity.algorithms.run import Reading, Run, noted, own_generator, pass_messages, schedule
from cavity.algorithms.spiked.field_mean import FieldMeans
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix, signal_rows
from cavity.algorithms.spiked.spectral_start import best_linear, facing
from cavity.numerics.types import Array
from cavity.theory.evolution.memory import Ledger, StructuredPlan
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.starts import Given, per_row
from cavity.theory.evolution.structured import StructuredParticles


def run_structured(
    setting: StructuredPlan,
    matrix: ScaledMatrix,
    labels: Array,
    eigenvector: Callable[[np.random.Generator], Array],
    options: AmpOptions,
) -> Run:
    """`labels` gives the block of each row. Blocks are consecutive."""
    plan, outlier, prior = setting.plan, setting.outlier, setting.structure.model.prior
    rules, rng, n = schedule(options), own_generator(options.seed), matrix.size(0)
    if options.steps is None:
        rules = replace(rules, steps=setting.structure.most_steps or rules.steps)
    truth, cuts = signal_rows(plan.signals[0], n), np.flatnonzero(np.diff(labels)) + 1
    if outlier:
        start = best_linear(prior, eigenvector(rng), outlier.overlaps[labels, None])
        (truth,) = facing([truth], [start])
    else:
        assert isinstance(plan.start, Given)
        start = plan.start.draw(n, plan.signals[0], rng)
    side = per_row("side", plan.sides[0], n, plan.signals[0], rng)
    sides = [None] * (len(cuts) + 1) if side is None else np.split(side, cuts)
    ledger = Ledger(setting, np.split(start, cuts), sides, rng)
    means = FieldMeans(
        plan,
        [n],
        lambda blind, size: StructuredParticles(replace(setting, plan=blind), size, rng).sweeps(),
    )

    def denoised(field: Array) -> Reading:
        step, fields = ledger.step, np.split(field, cuts)
        estimates, variances = ledger.denoise(
            fields, lambda block, variance: means(block, step, prior, fields[block], variance)
        )
        variance = None if len(cuts) else variances[0]
        return Reading(np.concatenate(estimates), truth, field, None, variance)

    def move(last: Reading, *_: float) -> Reading:
        return denoised(matrix.product(0, last.estimate) - ledger.onsager_term())

    first = denoised(outlier.unshrink[labels, None] * start) if outlier else Reading(start, truth)
    run = pass_messages(move, first, lambda last: [last], [prior.power], rules, options)
    return noted(run, setting.why_stuck)
