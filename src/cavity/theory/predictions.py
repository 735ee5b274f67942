"""`state_evolution`, `limits`, `thresholds` and `potential`, and which code serves each model."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cavity.denoisers.convex import MEstimator
from cavity.models.blocks import BlockModel
from cavity.models.entrywise import EntrywiseNoise
from cavity.models.glm import GLM
from cavity.models.invariant import InvariantNoise
from cavity.models.joint import Joint
from cavity.models.layout import Layout
from cavity.models.multi_index import MultiIndex
from cavity.models.profile import VarianceProfile
from cavity.models.rectangular import SpikedRectangular
from cavity.models.subgraphs import PlantedSubgraph
from cavity.models.tensor import ScalarChannel, SpikedTensor
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Seed
from cavity.theory.curve import Curve
from cavity.theory.dispatch import ByModel
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.records import Prediction
from cavity.theory.limits import Limits
from cavity.theory.thresholds import NoCurveError, Thresholds

_BOUNDED_DEGREE = (
    "A node has few neighbours, so its field is not Gaussian. Belief propagation takes the place "
    "of AMP: cavity.communities runs it, and cavity.population_dynamics predicts it."
)


class _Theory(NamedTuple):
    """The functions that serve one kind of model. None stands for what is not known."""

    evolution: Callable[[Any, AmpOptions], Prediction] | None = None
    limits: Callable[[Any], Limits] | None = None
    thresholds: Callable[[Any], Thresholds] | None = None
    potential: Callable[[Any, Any], Any] | None = None
    curve: Callable[[Any], Curve] | None = None
    why_not: str = ""
    """Why the model has no AMP, or one of the first three."""


def _theory(model: object) -> _Theory:
    """Each case has its own imports, so that no model waits for the libraries of another."""
    match model:
        case SpikedWigner() | SpikedRectangular():
            from cavity.theory.spiked import evolution, rectangular, wigner

            spiked = wigner if isinstance(model, SpikedWigner) else rectangular
            return _Theory(
                evolution.predict_spiked,
                spiked.limits,
                spiked.thresholds,
                spiked.potential,
                spiked.fixed_point_curve,
            )
        case EntrywiseNoise():
            return _Theory(
                lambda noisy, options: _evolution(noisy.equivalent, options),
                lambda noisy: limits(noisy.equivalent),
                lambda noisy: thresholds(noisy.model).scaled(1 / noisy.channel.fisher),
                lambda noisy, overlap: potential(noisy.equivalent, overlap),
            )
        case VarianceProfile():
            from cavity.theory.spiked.profile.evolution import predict_profile
            from cavity.theory.spiked.profile.fixed_points import profile_limits, profile_thresholds

            return _Theory(predict_profile, profile_limits, profile_thresholds)
        case InvariantNoise():
            from cavity.theory.spiked.invariant.evolution import predict_invariant
            from cavity.theory.spiked.invariant.fixed_points import (
                invariant_limits,
                invariant_thresholds,
            )

            return _Theory(predict_invariant, invariant_limits, invariant_thresholds)
        case GLM():
            from cavity.theory.glm import fixed_points as glm
            from cavity.theory.glm.evolution import predict_glm

            return _Theory(
                predict_glm, glm.glm_limits, glm.glm_thresholds, glm.glm_potential, glm.glm_curve
            )
        case MultiIndex():
            from cavity.theory.glm import multi_index as vector

            return _Theory(
                vector.predict_multi_index, vector.multi_index_limits, vector.multi_index_thresholds
            )
        case BlockModel():
            from cavity.theory.networks.blocks import block_limits, block_thresholds

            return _Theory(
                limits=block_limits, thresholds=block_thresholds, why_not=_BOUNDED_DEGREE
            )
        case PlantedSubgraph():
            return _Theory(
                lambda planted, options: _evolution(planted.spiked, options),
                lambda planted: limits(planted.spiked),
                lambda planted: thresholds(planted.spiked),
            )
        case Joint() | SpikedTensor() | ScalarChannel():
            from cavity.theory.joint import fixed_points as joint
            from cavity.theory.joint.evolution import predict_joint

            return _Theory(
                predict_joint, joint.joint_limits, joint.joint_thresholds, joint.joint_potential
            )
    return _Theory()


@ByModel
def state_evolution(
    model: Any,
    steps: int | None = None,
    *,
    denoiser: Any = None,
    start: Any = None,
    side: Any = None,
    signal: Any = None,
    method: str | None = None,
    spectrum: Any = None,
    condition_number: float | None = None,
    particles: int | None = None,
    seed: Seed = 0,
) -> Prediction:
    """Predict `cavity.amp(data, model, steps)` for large n.

    An option that the model's prediction lacks is refused by name.

    Parameters
    ----------
    model
        A spiked model with any kind of noise, a `Joint`, a `GLM` or a `PlantedSubgraph`.
    steps
        Products after the start; in the rectangular model, one with Y and one with Yᵀ. None runs
        to the fixed point.
    denoiser
        `denoiser(x, state)`, `denoisers.Polynomial(degree)`, or by default `denoisers.Bayes()`.
        For a `GLM` also `denoisers.MEstimator(loss, penalty)`.
    start
        "mean", "spectral", a number, or a function `start(signal, rng)`. The default is "mean", or
        "spectral" for a vector prior or a mean that is zero or too small to be seen.
    side
        A function `side(signal, rng)` that draws what the denoiser reads as `state.side`. Spiked
        models only.
    signal
        With it, `start` and `side` may be arrays, whose joint law with the signal is then used. A
        denoiser that reads the order of the rows, as one for images does, also needs it.
    method
        For a `GLM`: "gamp", the default, or "vamp", which alone means independent entries.
    spectrum, condition_number
        For a `GLM`: predict VAMP on a design with these singular values, or with a geometric
        progression of them.
    particles, seed
        The size and the seed of the sample, for denoisers with memory, side information or vectors.

    Returns
    -------
    Prediction
        It has `overlap` (E Θu, not normalised), `mse`, `status`, `history` and `covariance`.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Rademacher(), snr=3)
    >>> print(f"{cavity.state_evolution(model).overlap:.4f}")
    0.8302
    """
    options = AmpOptions(
        steps,
        denoiser=denoiser,
        start=start,
        side=side,
        signal=signal,
        method=method,
        spectrum=spectrum,
        condition_number=condition_number,
        particles=particles,
        seed=seed,
    )
    return _evolution(model, options)


def _evolution(model: Any, options: AmpOptions) -> Prediction:
    if isinstance(options.denoiser, MEstimator):
        from cavity.theory.glm.m_estimators import predict_m_estimator

        return predict_m_estimator(model, options)
    if function := _theory(model).evolution:
        return function(model, options)
    raise unsupported(model, "State evolution")


@ByModel
def limits(model: Any) -> Limits:
    """The errors of AMP and of the best estimator of any cost, as n → ∞.

    snr (E Θ²)² may be from 0 to 10²⁰, and alpha from 10⁻¹² to 10¹². Exact responses can fall to
    algebra within a hard phase, as noiseless phase retrieval does to lattice reduction. The
    result's `note` then says so.

    Parameters
    ----------
    model
        Any model. `limits.register(kind)` adds a class of your own.

    Returns
    -------
    Limits
        It has the overlaps `q_amp` and `q_bayes`, the `phase`, `mmse`, `mutual_information` and all
        `fixed_points`.

    Examples
    --------
    >>> import cavity
    >>> best = cavity.limits(cavity.SpikedWigner(cavity.priors.Bernoulli(0.02), snr=900))
    >>> print(f"{best.phase} {best.q_amp:.6f} {best.q_bayes:.5f}")
    hard 0.000741 0.01537
    """
    if function := _theory(model).limits:
        return function(model)
    raise unsupported(model, "The limit")


@ByModel
def thresholds(model: Any) -> Thresholds:
    """The values of snr (for a `GLM`, of alpha) at which the model changes phase.

    Parameters
    ----------
    model
        Any model. Its own snr or alpha plays no part, except in a `Joint`: there the thresholds
        are of a factor on the snr of every part but the scalar channels.
        `thresholds.register(kind)` adds a class of your own.

    Returns
    -------
    Thresholds
        It has the `spinodal`, `information`, `algorithmic` and `spectral` thresholds.

    Examples
    --------
    >>> import cavity
    >>> found = cavity.thresholds(cavity.SpikedWigner(cavity.priors.Bernoulli(0.02)))
    >>> print(f"{found.information:.2f} {found.algorithmic:.2f}")
    808.95 1048.68
    """
    if function := _theory(model).thresholds:
        return function(model)
    raise unsupported(model, "A threshold")


@ByModel
def potential(model: Any, overlap: Any) -> Any:
    """The replica-symmetric potential Ψ, whose stationary points are the fixed points.

    For `SpikedWigner` it is ψ(snr q) - snr q²/4. For `SpikedRectangular` the fixed points are
    saddles.

    Parameters
    ----------
    model
        A spiked matrix or tensor, an `EntrywiseNoise`, a `Joint` or a `GLM`.
    overlap
        One q or an array of them; a matrix for a vector prior; a pair (q_u, q_v) in the
        rectangular model.

    Returns
    -------
    float or ndarray
        Ψ at each overlap.

    Examples
    --------
    >>> import cavity
    >>> model = cavity.SpikedWigner(cavity.priors.Gaussian(), snr=2)
    >>> cavity.potential(model, [0.25, 0.5, 0.75]).round(4)
    array([0.016 , 0.0284, 0.0106])
    """
    if function := _theory(model).potential:
        return function(model, overlap)
    raise unsupported(model, "The potential")


@ByModel
def fixed_point_curve(model: Any) -> Curve:
    """The curve of `model`. It does not depend on the parameter that moves along it."""
    if function := _theory(model).curve:
        return function(model)
    raise unsupported(model, "The curve of fixed points")


def needs_search(model: Any) -> bool:
    """Whether its thresholds cost a hundred calls of `limits`, and not one pass along a curve."""
    spiked = getattr(model, "model", model)
    if isinstance(spiked, SpikedWigner | SpikedRectangular) and Layout.of(spiked).is_vector:
        try:
            fixed_point_curve(spiked)
        except NoCurveError:
            return True
    return False


def unsupported(model: object, job: str) -> ValueError:
    """The error for a `job` that cannot be done, which names the predictions that can."""
    theory = _theory(model)
    served = {
        "limits": theory.limits or limits.is_registered(model),
        "thresholds": theory.thresholds or thresholds.is_registered(model),
        "state_evolution": theory.evolution or state_evolution.is_registered(model),
    }
    if theory.why_not and job in ("AMP", "State evolution"):
        return ValueError(f"{job} does not apply to {model}. {theory.why_not}")
    if others := [name for name in served if served[name]]:
        return ValueError(f"{job} is not known for {model}. Use cavity.{' or '.join(others)}.")
    shown = f"an array of shape {model.shape}" if hasattr(model, "shape") else repr(model)
    return ValueError(
        f"{job} is not known for {shown}. Give a model such as "
        "cavity.SpikedWigner(priors.Rademacher(), snr=2)."
    )
