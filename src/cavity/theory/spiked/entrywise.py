"""Predictions for an entrywise channel, which are those of the equivalent Gaussian model."""

from typing import Any

from cavity.models.entrywise import EntrywiseNoise
from cavity.theory.evolution import state_evolution
from cavity.theory.evolution.records import Prediction
from cavity.theory.limits import Limits, limits, potential
from cavity.theory.thresholds import Thresholds, thresholds


@state_evolution.register(EntrywiseNoise)
def _evolution(model: EntrywiseNoise, steps: int | None = None, **options: Any) -> Prediction:
    return state_evolution(model.equivalent, steps, **options)


@limits.register(EntrywiseNoise)
def _limits(model: EntrywiseNoise) -> Limits:
    return limits(model.equivalent)


@potential.register(EntrywiseNoise)
def _potential(model: EntrywiseNoise, overlap: Any) -> Any:
    return potential(model.equivalent, overlap)


@thresholds.register(EntrywiseNoise)
def _thresholds(model: EntrywiseNoise) -> Thresholds:
    return thresholds(model.model).scaled(1 / model.channel.fisher)
