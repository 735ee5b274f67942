"""From the steps of any state evolution to its `Prediction`: stopping, history and messages."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cavity.numerics.status import Status
from cavity.numerics.trend import TERMS_READ, is_level
from cavity.theory.evolution.records import (
    LARGEST,
    Moments,
    Prediction,
    as_step,
    check_first_step,
    sentences,
)

Path: TypeAlias = list[Sequence[Moments]]
"""For each step, the moments of each axis or block."""


class StoppingRule(NamedTuple):
    """The relative change that counts as none, and the most steps to wait for it."""

    tolerance: float
    steps: int


EXACT = StoppingRule(1e-12, 2000)
SAMPLED = StoppingRule(1e-4, 100)


def evolve(
    sweeps: Iterator[Sequence[Moments]],
    steps: int | None,
    stopping_rule: StoppingRule | Callable[[], StoppingRule],
) -> tuple[Path, Status]:
    """The start and `steps` more, or with None those up to the fixed point, and their status."""
    with np.errstate(over="ignore", invalid="ignore"):
        path = [next(sweeps)]
        check_first_step(path[0])
        for axes in itertools.islice(sweeps, steps):
            if not all(np.abs(moments.power).max() <= LARGEST**2 for moments in axes):
                return path, Status.DIVERGED
            path.append(axes)
            if steps is None:
                tolerance, most = stopping_rule() if callable(stopping_rule) else stopping_rule
                if all(_alike(*pair, tolerance) for pair in zip(path[-2], axes, strict=True)):
                    return path, Status.CONVERGED
                # The moments of particles go on scattering under a denoiser with jumps.
                if tolerance >= SAMPLED.tolerance and _is_stationary(path[1:], 100 * tolerance):
                    return path, Status.CONVERGED
                if len(path) > most:
                    return path, Status.UNSETTLED
    return path, Status.FINISHED


def as_prediction(
    path: Path,
    status: Status,
    message: str = "",
    covariance: Callable[[], Any] | None = None,
    flat: bool = True,
) -> Prediction:
    """The prediction that ends with the last step, and says so if it did not end well."""
    history = tuple(as_step(step, axes, flat) for step, axes in enumerate(path))
    last = history[-1]
    endings = {
        Status.DIVERGED: f"The iterates grow without bound at step {last.step + 1}; this is the "
        "step before. Scale or bound the denoiser.",
        Status.UNSETTLED: f"It is still moving after {last.step} steps. Choose one with steps=.",
    }
    message = sentences(endings.get(status, ""), message)
    return Prediction(last.overlap, last.mse, status, history, message, covariance)


def with_fixed_point(prediction: Prediction, overlap: Any, mse: Any) -> Prediction:
    """Near a threshold the steps shrink without end, but the fixed point ahead of them is known."""
    shown = len(prediction.history) - 1
    message = f"So near a threshold, it takes far more than the {shown} steps shown."
    return replace(prediction, overlap=overlap, mse=mse, status=Status.CONVERGED, message=message)


def _is_stationary(path: Path, share: float) -> bool:
    values = [
        np.concatenate([np.ravel(x) for m in axes for x in (m.overlap, m.power) if x is not None])
        for axes in path[-TERMS_READ:]
    ]
    return is_level(values, share * np.abs(values[-1]).max())


def _alike(old: Moments, new: Moments, tolerance: float) -> bool:
    assert old.overlap is not None and new.overlap is not None
    if old.overlap.shape != new.overlap.shape:
        return False
    pairs: list[tuple[Any, Any]] = [(old.overlap, new.overlap), (old.power, new.power)]
    if old.exact_mse is not None and new.exact_mse is not None:
        # Unlike the overlap, the error keeps its digits on the way to perfect recovery.
        pairs.append((old.exact_mse, new.exact_mse))
    floor = 1e-8 * np.abs(new.signal_power).max()
    for before, after in pairs:
        size = np.abs(after).max()
        # A decay to zero never settles in relative terms. Growth, however faint, must go on.
        scale = size if size > np.abs(before).max() else max(size, floor)
        if np.abs(after - before).max() > tolerance * scale:
            return False
    return True
