"""The one loop: stopping, damping, progress and history for every iteration."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from cavity.numerics.arrays import norm
from cavity.numerics.status import Status
from cavity.numerics.types import Array

State = TypeVar("State")
Record = TypeVar("Record")

Progress = Callable[[str, int, int], None]
"""Told the name of a stage, the steps done and the most that it may take."""

_MAX_DAMPING = 0.95
_PATIENCE = 4


@dataclass(frozen=True)
class Outcome(Generic[State, Record]):
    """The last state, or after divergence the most stable one, with a record of each step to it."""

    state: State
    status: Status
    history: tuple[Record, ...]


@dataclass(frozen=True)
class Schedule:
    """When to stop and how much to damp.

    With `tolerance=None` the loop takes exactly `steps` steps. Otherwise it stops sooner, once the
    watched arrays move by less than `tolerance` of their norm. A watched entry that is not finite,
    or larger than `bound`, is divergence. `damping` is the share of the old state that a step
    keeps; with `adaptive` it rises when the iteration oscillates or diverges.
    """

    steps: int
    tolerance: float | None = None
    damping: float = 0.0
    adaptive: bool = False
    bound: float = 1e100

    def __post_init__(self) -> None:
        if not isinstance(self.steps, int | np.integer) or self.steps < 0:
            raise ValueError(f"steps is {self.steps!r}, but must be a whole number, 0 or more.")
        if not 0 <= self.damping < 1:
            raise ValueError(f"damping is {self.damping!r}, but must be at least 0 and below 1.")


def iterate(
    step: Callable[[State, float], tuple[State, Record]],
    state: State,
    watch: Callable[[State], Sequence[Array]],
    schedule: Schedule,
    progress: Progress | None = None,
    stage: str = "Iterating",
    until: Callable[[State], bool] | None = None,
) -> Outcome[State, Record]:
    """Apply `step(state, damping)` until the arrays `watch(state)` settle, or `until(state)`."""
    history: list[Record] = []
    damping, reversals = schedule.damping, 0
    best, best_length, least_change = state, 0, math.inf
    earlier: Sequence[Array] | None = None
    before = watch(state)
    for done in range(1, schedule.steps + 1):
        # Overflow is caught below and reported as divergence.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            moved, record = step(state, damping)
        after = watch(moved)
        if progress is not None:
            progress(stage, done, schedule.steps)
        if not all(_is_within(values, schedule.bound) for values in after):
            del history[best_length:]
            if not schedule.adaptive or damping >= _MAX_DAMPING:
                return Outcome(best, Status.DIVERGED, tuple(history))
            state, earlier, before, damping = best, None, watch(best), _more(damping)
            continue
        history.append(record)
        # A damped step is short even far from a fixed point, so measure the full one.
        change = _distance(before, after) / (1 - damping)
        settled = schedule.tolerance is not None and change <= schedule.tolerance
        if settled or (until is not None and until(moved)):
            return Outcome(moved, Status.CONVERGED, tuple(history))
        if change <= least_change:
            best, best_length, least_change = moved, len(history), change
        if schedule.adaptive and earlier is not None:
            turned_back = _distance(earlier, after) < change * (1 - damping)
            reversals = reversals + 1 if turned_back else 0
            if reversals == _PATIENCE:
                damping, reversals = _more(damping), 0
        state, earlier, before = moved, before, after
    status = Status.FINISHED if schedule.tolerance is None and until is None else Status.UNSETTLED
    return Outcome(state, status, tuple(history))


def _is_within(values: Array, bound: float) -> bool:
    """NaN is not."""
    return 0 in values.shape or bool(-bound <= values.min() and values.max() <= bound)


def _more(damping: float) -> float:
    return min((1 + damping) / 2, _MAX_DAMPING)


def _distance(before: Sequence[Array], after: Sequence[Array]) -> float:
    """The largest movement among the arrays, relative to the smaller of their two sizes."""
    largest = 0.0
    for old, new in zip(before, after, strict=True):
        if old.shape != new.shape:
            return math.inf
        smaller, larger = sorted((norm(old), norm(new)))
        size = smaller or larger
        if size > 0:
            largest = max(largest, norm(new - old) / size)
    return largest
