"""GAMP with proximal maps, whose fixed point minimises an M-estimator's objective."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cavity.algorithms.glm.beliefs import damped
from cavity.algorithms.glm.inputs import checked_data
from cavity.algorithms.glm.probing import probe
from cavity.algorithms.run import Run, Snapshot, own_generator, pass_messages, schedule
from cavity.denoisers.convex import slope_of
from cavity.models.glm import GLM, checked_vector
from cavity.numerics.status import Status
from cavity.numerics.types import Array
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.glm.m_estimators import FIRST_STEP, SHORT_STEP, as_glm, check_existence


class _State(NamedTuple):
    estimate: Array
    residual: Array
    step: float
    field: Array | None = None


def run_m_estimator(model: GLM, data: Any, options: AmpOptions) -> Run:
    who = "AMP for an M-estimator"
    options.allow(who, "denoiser", "signal", "seed", "tolerance", "progress", "damping")
    model, estimator = as_glm(model), options.denoiser
    design, y = checked_data(data)
    m, n = design.shape
    check_existence(replace(model, alpha=m / n), estimator)
    model.channel.check(y)
    entry_variance, independent = probe(design, own_generator(options.seed))
    scale = n * entry_variance
    truth = None if options.signal is None else checked_vector("signal", options.signal, n)[:, None]

    def move(old: _State, _: int, damping: float) -> _State:
        omega = design.matmat(old.estimate) - old.step * old.residual
        residual = damped(estimator.residual(y, omega, old.step), old.residual, damping)
        # One sample's worth of curvature keeps the step finite where none lies at a kink.
        step = n / scale / max(-estimator.residual_slope(y, omega, old.step).sum(), 1 / old.step)
        field = old.estimate + step * design.rmatmat(residual)
        slope = max(slope_of(lambda x: estimator.shrunk(x, step), field).mean(), 1 / n)
        estimate = damped(estimator.shrunk(field, step), old.estimate, damping)
        if old.step == FIRST_STEP and not estimate.any():
            return move(old._replace(step=SHORT_STEP), 1, damping)
        loss_step = (1 - damping) * scale * step * slope + damping * old.step
        return _State(estimate, residual, loss_step, field)

    run = pass_messages(
        move,
        _State(np.zeros((n, 1)), np.zeros((m, 1)), FIRST_STEP),
        lambda state: [Snapshot(state.estimate, truth, state.field)],
        [model.prior.power],
        schedule(options, adaptive=True),
        options,
    )
    # A fixed point is the minimum on any design, but the way there needs independent entries.
    if not independent and run.status is not Status.CONVERGED:
        raise ValueError(
            "The design's entries are not independent with mean zero, and AMP did not reach the "
            "minimum. Centre the columns, or use a convex solver."
        )
    return run
