"""State evolution under rotationally invariant noise."""

from typing import Any

from cavity.models.invariant import InvariantNoise
from cavity.theory.evolution import state_evolution
from cavity.theory.evolution.options import PREDICTION, AmpOptions
from cavity.theory.evolution.records import Prediction
from cavity.theory.spiked.invariant.cumulant import predict_cumulant
from cavity.theory.spiked.invariant.orthogonal import predict_orthogonal


@state_evolution.register(InvariantNoise)
def _evolution(model: InvariantNoise, steps: int | None = None, **given: Any) -> Prediction:
    if given.get("denoiser") is None:
        who = "the prediction of optimal OAMP"
        return predict_orthogonal(model, AmpOptions.of(who, steps, given, *PREDICTION))
    who = "the prediction of free-cumulant AMP"
    return predict_cumulant(
        model, AmpOptions.of(who, steps, given, *PREDICTION, "denoiser", "side")
    )
