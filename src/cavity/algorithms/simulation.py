"""AMP on several draws of a model, beside its prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.algorithms.amp import amp
from cavity.algorithms.loop import Progress
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.theory.evolution.records import Prediction, Step
from cavity.theory.predictions import state_evolution

_MIN_STEPS, _MAX_STEPS = 5, 30


@dataclass(frozen=True, eq=False)
class Series:
    """One quantity by step, with a column for each axis. NaN stands for a step after divergence."""

    predicted: Array
    draws: Array
    """Draws × steps × axes."""

    @property
    def measured(self) -> Array:
        return np.asarray(self.draws.mean(axis=0))

    @property
    def spread(self) -> Array:
        """The standard deviation of one draw, which is NaN if there is only one."""
        if len(self.draws) == 1:
            return np.full(self.predicted.shape, np.nan)
        return np.asarray(self.draws.std(axis=0, ddof=1))


@dataclass(frozen=True, eq=False)
class Simulation:
    n: int
    mse: Series
    overlap: Series
    statuses: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def axes(self) -> tuple[str, ...]:
        return ("u", "v") if self.mse.predicted.shape[1] == 2 else ("",)

    @property
    def largest_gap(self) -> float:
        """Between the predicted error and the mean of the measured ones."""
        return float(np.nanmax(np.abs(self.mse.measured - self.mse.predicted)))


def simulate(
    model: Any,
    n: int,
    steps: int | None,
    draws: int,
    seed: int,
    sampling: Mapping[str, Any],
    options: Mapping[str, Any],
    progress: Progress | None = None,
) -> Simulation:
    """`sampling` goes to `model.sample`, and `options` to `amp` and `state_evolution`.

    Without `steps`, it takes about as many as the prediction needs to settle.
    """
    n, draws = checks.whole_number("n", n, 2), checks.whole_number("draws", draws, 1, 10_000)
    rng = np.random.default_rng(checks.whole_number("seed", seed))
    prediction = state_evolution(model, _MAX_STEPS if steps is None else steps, **options)
    steps = _steps_to_settle(prediction) if steps is None else steps
    histories, statuses, notes = [], [], [prediction.message]
    for done, own in enumerate(rng.spawn(draws)):
        if progress is not None:
            progress(f"Draw {done + 1} of {draws}", done, draws)
        sample = model.sample(n, seed=own, **sampling)
        run = amp(sample.data, model, steps, signal=sample.signal, seed=own, **options)
        histories.append(run.history)
        statuses.append(str(run.status))
        notes.append(run.message)
        # Otherwise two matrices would be held while the next is drawn.
        del sample, run

    def series(name: str) -> Series:
        predicted = _table(prediction.history, name, steps)
        return Series(predicted, np.array([_table(each, name, steps) for each in histories]))

    distinct = tuple(dict.fromkeys(filter(None, notes)))
    return Simulation(n, series("mse"), series("overlap"), tuple(statuses), distinct[:3])


def _steps_to_settle(prediction: Prediction) -> int:
    errors = _table(prediction.history, "mse", len(prediction.history) - 1)
    moving = (np.abs(errors - errors[-1]) > 2e-3 * np.ptp(errors, axis=0)).any(axis=1)
    return min(max(int(np.flatnonzero(moving).max(initial=0)) + 2, _MIN_STEPS), _MAX_STEPS)


def _table(history: Sequence[Step], name: str, steps: int) -> Array:
    rows = []
    for step in history[: steps + 1]:
        value = getattr(step, name)
        axes = value if isinstance(value, tuple) else (value,)
        rows.append([np.trace(np.atleast_2d(each)) for each in axes])
    return np.pad(
        np.array(rows, float), ((0, steps + 1 - len(rows)), (0, 0)), constant_values=np.nan
    )
