"""From the step of any variant of AMP to its `Run`: stopping, history and messages."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from cavity.algorithms.loop import Schedule, iterate
from cavity.algorithms.stationary import Stationary
from cavity.models.sampling import Spiked
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array, Seed
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.records import (
    LARGEST,
    Moments,
    Step,
    as_step,
    check_first_step,
    joined,
    sentences,
)

State = TypeVar("State")

_TOLERANCE = 1e-4
# The runs that are not adaptive are those whose steps cost most, in memory or in products.
_MAX_ADAPTIVE_STEPS, _MAX_PLAIN_STEPS = 300, 100
_ROWS_WATCHED = 2**17
_MESSAGES = {
    Status.DIVERGED: "The iterates grew without bound; this is the most stable step. Check that "
    "the data follow the model, bound the denoiser, or set damping.",
    Status.UNSETTLED: "The estimate was still moving, as it does near a threshold, or where the "
    "data do not follow the model. Set damping, or give steps=.",
}


@dataclass(frozen=True, eq=False)
class Run:
    """`history[t]` describes the estimate after t steps, from the start at `history[0]`.

    In the rectangular model `estimate`, `sd` and `field` are pairs (u, v). After divergence they
    are those of the most stable step, with which `history` then ends.
    """

    estimate: Any
    status: Status
    history: tuple[Step, ...]
    message: str = ""
    """Why the result is not what one might hope for, and what to do. Mostly it is empty."""
    sd: Any = None
    """Posterior standard deviations, from the Bayes denoiser."""
    field: Any = None
    """The x that the estimate was made from."""

    def __repr__(self) -> str:
        note = f". {self.message}" if self.message else ""
        return f"Run({self.status} at step {len(self.history) - 1}{note})"


@dataclass(frozen=True)
class Snapshot:
    """One axis of an algorithm's state. Its field is `mean` · θ + N(0, `variance`)."""

    estimate: Array
    truth: Array | None
    field: Array | None = None
    mean: Array | None = None
    variance: Array | None = None
    posterior_variance: Array | None = None


@dataclass(frozen=True)
class _Stage(Generic[State]):
    step: int
    state: State
    axes: Sequence[Snapshot]
    size: float
    """The root mean square of the estimates."""
    growth: float = 0.0
    """The sum of the relative rises of `size` so far."""


def schedule(
    options: AmpOptions, adaptive: bool = False, tolerance: float = _TOLERANCE
) -> Schedule:
    """Exactly the steps asked for, or else as many as it takes, damped further if `adaptive`."""
    damping = 0.0 if options.damping is None else checks.finite("damping", options.damping)
    if options.tolerance is not None:
        tolerance = checks.positive("tolerance", options.tolerance)
    if options.steps is None:
        most = _MAX_ADAPTIVE_STEPS if adaptive else _MAX_PLAIN_STEPS
        return Schedule(most, tolerance, damping, adaptive, LARGEST)
    return Schedule(options.steps, None, damping, bound=LARGEST)


def pass_messages(
    move: Callable[[State, int, float], State],
    first: State,
    read: Callable[[State], Sequence[Snapshot]],
    powers: Sequence[Any],
    rules: Schedule,
    options: AmpOptions,
    flat: bool = True,
    until: Callable[[State], bool] | None = None,
) -> Run:
    """Apply `move(state, step, damping)`. `powers` has E Θ² for each axis that `read` gives.

    A run that does not damp itself has also settled once its moments have, whatever its entries do.
    """

    def stage(step: int, state: State) -> tuple[_Stage[State], Step]:
        axes = read(state)
        found = [Moments.of(x.estimate, x.truth, x.mean, x.variance) for x in axes]
        if step == 0:
            check_first_step(found)
        size = math.sqrt(sum(moments.power.trace() for moments in found))
        return _Stage(step, state, axes, size), as_step(step, found, flat)

    def advance(old: _Stage[State], damping: float) -> tuple[_Stage[State], Step]:
        new, record = stage(old.step + 1, move(old.state, old.step + 1, damping))
        rise = 1 - old.size / new.size if new.size > old.size else 0.0
        return replace(new, growth=old.growth + rise), record

    stationary = Stationary()

    def settled(now: _Stage[State]) -> bool:
        if until is not None:
            return until(now.state)
        return not rules.adaptive and stationary([(x.estimate, x.field) for x in now.axes])

    with np.errstate(over="ignore", invalid="ignore"):
        start, opening = stage(0, first)
    outcome = iterate(
        advance,
        start,
        lambda now: [_watched(now, *pair) for pair in zip(now.axes, powers, strict=True)],
        rules,
        options.progress,
        "Passing messages",
        settled if options.steps is None else None,
    )

    def shown(arrays: Sequence[Array | None]) -> Any:
        return joined([x[:, 0] if flat and x is not None else x for x in arrays])

    last = outcome.state.axes
    variances = [x.posterior_variance for x in last]
    return Run(
        shown([x.estimate for x in last]),
        outcome.status,
        (opening, *outcome.history),
        _MESSAGES.get(outcome.status, stationary.message),
        shown([None if each is None else np.sqrt(each.clip(0)) for each in variances]),
        shown([x.field for x in last]),
    )


def with_notes(run: Run, *notes: str) -> Run:
    return replace(run, message=sentences(run.message, *notes))


def own_generator(seed: Seed) -> np.random.Generator:
    """The sample was likely drawn with the same seed, and must not meet its own random numbers."""
    return checks.generator(seed).spawn(1)[0]


def own_threads(data: Any) -> contextlib.AbstractContextManager[None]:
    """Keep the threads of BLAS out of the way, where products with `data` bring their own."""
    return serial_blas() if isinstance(data, Spiked | np.ndarray) else contextlib.nullcontext()


def _watched(stage: _Stage[Any], axis: Snapshot, signal_power: Any) -> Array:
    """Evenly spaced rows of the estimate, which are all of them unless it is long.

    Beside one more entry a decay to zero counts as settling. Growth moves that entry, and does not.
    """
    rows = axis.estimate[:: -(-len(axis.estimate) // _ROWS_WATCHED)]
    floor = 1e-3 * math.sqrt(len(rows) * np.sum(np.abs(signal_power)))
    # An infinite entry in a row that is not watched must still be seen.
    return np.append(rows, floor * (1 + stage.growth) if math.isfinite(stage.size) else math.inf)
