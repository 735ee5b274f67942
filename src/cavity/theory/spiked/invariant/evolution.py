"""State evolution under rotationally invariant noise: of optimal OAMP, or with a denoiser."""

from cavity.models.invariant import InvariantNoise
from cavity.theory.evolution.options import PREDICTION, AmpOptions
from cavity.theory.evolution.records import Prediction
from cavity.theory.spiked.invariant.cumulant import predict_cumulant
from cavity.theory.spiked.invariant.orthogonal import predict_orthogonal


def predict_invariant(model: InvariantNoise, options: AmpOptions) -> Prediction:
    if options.denoiser is None:
        options.allow("the prediction of optimal OAMP", *PREDICTION)
        return predict_orthogonal(model, options)
    options.allow("the prediction of free-cumulant AMP", *PREDICTION, "denoiser", "side")
    return predict_cumulant(model, options)
