"""`amp`: approximate message passing for any model."""

from typing import Any

from cavity.algorithms.loop import Progress
from cavity.algorithms.run import Run, own_threads
from cavity.algorithms.spiked.gaussian import run_spiked
from cavity.algorithms.spiked.scaled_matrix import checked_entries
from cavity.channels.entrywise import Missing
from cavity.denoisers.convex import MEstimator
from cavity.models.entrywise import EntrywiseNoise
from cavity.models.glm import GLM
from cavity.models.invariant import InvariantNoise
from cavity.models.joint import Joint
from cavity.models.multi_index import MultiIndex
from cavity.models.profile import VarianceProfile
from cavity.models.rectangular import SpikedRectangular
from cavity.models.subgraphs import PlantedSubgraph
from cavity.models.tensor import ScalarChannel, SpikedTensor
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Seed
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.predictions import unsupported


def amp(
    data: Any,
    model: Any,
    steps: int | None = None,
    *,
    denoiser: Any = None,
    start: Any = None,
    side: Any = None,
    signal: Any = None,
    method: str | None = None,
    damping: float | None = None,
    tolerance: float | None = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Run:
    """Estimate the signal of `model` by approximate message passing.

    `cavity.state_evolution` predicts the result. An option that the model's algorithm lacks is
    refused by name.

    Without `steps`, Bayes and polynomial AMP take at most 300 steps, and add damping if they
    oscillate. Other denoisers take at most 100, and VAMP is damped by 0.4. Above the spectral
    threshold a prior's mean counts as zero if it is under 10⁻³ of its root mean square, or without
    `steps` under 4/√n of it. The sign of an eigenvector, and the rotation among equal spikes, are
    chosen by maximum likelihood. Bayes and polynomial AMP rescale a given start to minimise its
    error. In the rectangular model the start is that of u.

    Parameters
    ----------
    data
        Y as the model scales it, not Y/√n. For a `GLM`, the pair (design, y).
    model
        A spiked model with any kind of noise, a `Joint`, a `GLM` or a `PlantedSubgraph`.
    steps
        Products after the start; in the rectangular model, one with Y and one with Yᵀ. None runs
        until the estimate converges.
    denoiser
        `denoiser(x, state)`, `denoisers.Polynomial(degree)`, or by default `denoisers.Bayes()`.
        Its derivatives are found for you. In a `GLM` your own needs the linear channel;
        `denoisers.MEstimator(loss, penalty)` takes any.
    start
        "mean", "spectral", a number, an array, or a function `start(signal, rng)`. The default is
        "mean", or "spectral" for a vector prior or a mean that is zero or too small to be seen.
    side
        What the denoiser reads as `state.side`: an array, or a function `side(signal, rng)`.
        Spiked models only.
    signal
        The truth, to measure each step in `history`, and to draw `start` and `side` from.
    method
        For a `GLM`: "gamp" or "vamp". By default it is GAMP only where the design suits it.
    damping
        The share of the old field that a step keeps. It keeps the fixed points, not the path.
    tolerance
        The relative change at which a run without `steps` has converged.
    seed
        For the spectral start, for derivatives, and for the functions `start` and `side`.
    progress
        `progress(stage, done, most)` is called after each step.

    Returns
    -------
    Run
        It has `estimate`, `sd`, `field`, `status`, `message` and `history`.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> sample = model.sample(20_000, seed=0, matrix_free=True)
    >>> run = cavity.amp(sample.data, model, steps=5, signal=sample.signal)
    >>> print(f"{run.history[-1].overlap:.1f}")
    0.8
    """
    options = AmpOptions(
        steps,
        denoiser=denoiser,
        start=start,
        side=side,
        signal=signal,
        method=method,
        damping=damping,
        tolerance=tolerance,
        seed=seed,
        progress=progress,
    )
    with own_threads(data):
        return _run(model, data, options)


def _run(model: Any, data: Any, options: AmpOptions) -> Run:
    """Each case has its own imports, so that no model waits for the libraries of another."""
    if isinstance(options.denoiser, MEstimator):
        from cavity.algorithms.glm.m_estimators import run_m_estimator

        return run_m_estimator(model, data, options)
    match model:
        case SpikedWigner() | SpikedRectangular():
            return run_spiked(model, data, options)
        case EntrywiseNoise():
            symmetric = isinstance(model.model, SpikedWigner)
            entries = checked_entries(data, symmetric, missing=isinstance(model.channel, Missing))
            return run_spiked(model.equivalent, model.scores(entries), options)
        case VarianceProfile():
            from cavity.algorithms.spiked.profile import run_profile

            return run_profile(model, data, options)
        case InvariantNoise():
            from cavity.algorithms.spiked.invariant import run_invariant

            return run_invariant(model, data, options)
        case GLM():
            from cavity.algorithms.glm.run import run_glm

            return run_glm(model, data, options)
        case MultiIndex():
            from cavity.algorithms.glm.multi_index import run_multi_index

            return run_multi_index(model, data, options)
        case PlantedSubgraph():
            from cavity.algorithms.networks.subgraphs import standardised

            return run_spiked(model.spiked, standardised(data, model.n, model.outside), options)
        case Joint() | SpikedTensor() | ScalarChannel():
            from cavity.algorithms.spiked.joint import run_joint

            return run_joint(model, data, options)
    raise unsupported(model, "AMP")
