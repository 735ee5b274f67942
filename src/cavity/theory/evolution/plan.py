"""A model with the options that define an AMP on it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.denoisers.calibrated import Bayes, Calibrated
from cavity.denoisers.state import as_denoiser
from cavity.models.layout import Layout
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.theory.evolution.options import AmpOptions
from cavity.theory.evolution.records import Moments
from cavity.theory.evolution.starts import Given, Spectral, choose_start, update_order, why_stuck


@dataclass(frozen=True, eq=False)
class AmpPlan:
    """Each tuple has an entry for each axis."""

    layout: Layout
    denoisers: tuple[Any, ...]
    start: Spectral | Given
    sides: tuple[Any, ...]
    signals: tuple[Array | None, ...]

    @staticmethod
    def of(layout: Layout, options: AmpOptions) -> "AmpPlan":
        chosen = layout.split("denoiser", options.denoiser, shared=True)
        plan = AmpPlan(
            layout,
            tuple(Bayes() if one is None else as_denoiser(one) for one in chosen),
            choose_start(options.start, layout, all(map(options.is_faint, layout.priors))),
            layout.split("side", options.side, shared=callable(options.side)),
            tuple(_checked_signal(one, layout) for one in layout.split("signal", options.signal)),
        )
        if plan.is_calibrated and plan.has_side:
            raise ValueError(
                f"side is given, but {plan.denoisers[0]} does not read it. "
                "Pass a function denoiser(x, state) that reads state.side."
            )
        return plan

    @property
    def is_calibrated(self) -> bool:
        return all(isinstance(denoiser, Calibrated) for denoiser in self.denoisers)

    @property
    def is_bayes(self) -> bool:
        return all(isinstance(denoiser, Bayes) for denoiser in self.denoisers)

    @property
    def has_side(self) -> bool:
        return any(side is not None for side in self.sides)

    @property
    def start_rows(self) -> Any:
        """The array or function of a start that differs from row to row, else None."""
        return self.start.rows if isinstance(self.start, Given) else None

    @property
    def has_arrays(self) -> bool:
        """Whether something comes as an array, which does not say how it depends on the signal."""
        return any(x is not None and not callable(x) for x in (self.start_rows, *self.sides))

    @functools.cached_property
    def why_stuck(self) -> str:
        return "" if self.has_side else why_stuck(self.start, self.layout)

    def is_flat(self, width: int) -> bool:
        """Whether iterates of this width are shown as vectors, and their moments as numbers."""
        return width == 1 and not self.layout.is_vector

    def spectral_law(self, axis: int) -> tuple[Array, Array]:
        assert isinstance(self.start, Spectral)
        overlap = self.start.overlap(self.layout.source(axis))
        return self.layout.field_law(axis, overlap, overlap)

    def constant_start(self) -> list[Moments]:
        """The moments of a constant start. The columns, which have none, start at their mean."""
        assert isinstance(self.start, Given)
        found = []
        for axis, prior in enumerate(self.layout.priors):
            row = self.start.constant
            row = self.column_start(len(row) if row is not None else 1) if axis else row
            assert row is not None
            power = self.layout.power(axis)
            found.append(Moments(np.outer(row, prior.mean), np.outer(row, row), power))
        return found

    def column_start(self, width: int) -> Array:
        mean = np.atleast_1d(self.layout.priors[-1].mean)
        return mean if len(mean) == width else np.zeros(width)

    def with_column_start(self, first: Array, columns: int) -> list[Array]:
        """A given start for the rows, and for the columns, if there are any, their mean."""
        row = self.column_start(first.shape[1])
        return [first, *(np.tile(row, (columns, 1)) for _ in self.layout.axes[1:])]

    def sweeps(
        self, first: Sequence[Moments], update: Callable[[int, int, Array, Array], Moments]
    ) -> Iterator[Sequence[Moments]]:
        """The moments at each step, from `update(axis, step, mean, variance)`."""
        axes = list(first)
        yield tuple(axes)
        for step in itertools.count(1):
            for axis in update_order(self.start, self.layout):
                source = axes[self.layout.source(axis)]
                assert source.overlap is not None
                if np.isfinite(source.power).all():
                    law = self.layout.field_law(axis, source.overlap, source.power)
                    axes[axis] = update(axis, step, *law)
            yield tuple(axes)


def _checked_signal(signal: Any, layout: Layout) -> Array | None:
    if signal is None:
        return None
    values = checks.finite_array("signal", signal)
    columns = layout.priors[0].means.shape[1:]
    if values.ndim == 0 or values.shape[1:] != columns or not values.size:
        expected = f"(n, {columns[0]})" if columns else "(n,)"
        raise ValueError(f"signal has shape {values.shape}, but the prior needs {expected}.")
    return values
