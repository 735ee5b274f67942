"""The theory of a planted subgraph: that of its spiked model, with a Bernoulli prior."""

from typing import Any

from cavity.models.subgraphs import PlantedSubgraph
from cavity.theory.evolution import state_evolution
from cavity.theory.evolution.records import Prediction
from cavity.theory.limits import Limits, limits
from cavity.theory.thresholds import Thresholds, thresholds


@state_evolution.register(PlantedSubgraph)
def _evolution(model: PlantedSubgraph, steps: int | None = None, **options: Any) -> Prediction:
    return state_evolution(model.spiked, steps, **options)


@limits.register(PlantedSubgraph)
def _limits(model: PlantedSubgraph) -> Limits:
    return limits(model.spiked)


@thresholds.register(PlantedSubgraph)
def _thresholds(model: PlantedSubgraph) -> Thresholds:
    return thresholds(model.spiked)
