"""`amp`: approximate message passing for any model."""

from typing import Any

from cavity.algorithms.run import Run, own_threads
from cavity.algorithms.spiked.gaussian import run_spiked
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.theory.dispatch import ByModel, unsupported


@ByModel
def algorithm(model: Any, data: Any, steps: int | None, **options: Any) -> Run:
    """The AMP of each kind of model. `cavity.algorithms.NAME` registers that of `models.NAME`."""
    raise unsupported(model, "AMP")


algorithm.register(SpikedWigner)(run_spiked)
algorithm.register(SpikedRectangular)(run_spiked)


def amp(data: Any, model: Any, steps: int | None = None, **options: Any) -> Run:
    """Estimate the signal of `model` from `data`, which is Y as the model scales it, not Y/√n.

    `steps` counts products after the start (in the rectangular model, one with Y and one with Yᵀ).
    None runs until the estimate settles. The result has `estimate`, `status` and `history`, and
    `cavity.state_evolution` predicts it.

    Options of the spiked models:

    denoiser
        `denoiser(x, state)`, `denoisers.Polynomial(degree)`, or by default `denoisers.Bayes()`.
        Its derivatives are found for you.
    start
        "mean", "spectral", a number, an array, or a function `start(signal, rng)`. The default is
        "mean", or "spectral" for a vector prior or a mean that is zero or too faint to be seen.
    side
        What the denoiser reads as `state.side`: an array, or a function `side(signal, rng)`.
    signal
        The truth, to measure each step in `history`, and to draw `start` and `side` from.
    damping
        The share of the old field that a step keeps. It keeps the fixed points, not the path.
    tolerance
        The relative movement at which a run without `steps` has settled.
    seed, progress
        `progress(stage, done, most)` is called after each step.

    Other noise takes the same options. One that its algorithm lacks is refused by name.

    For a `GLM`, `data` is the pair (design, y), there is no `side`, and `denoiser` needs the linear
    channel. `method` is "gamp" or "vamp"; by default it is GAMP only where the design suits it.
    """
    with own_threads(data):
        return algorithm(model, data, steps, **options)
