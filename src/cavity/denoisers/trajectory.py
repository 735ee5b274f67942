"""A user's denoiser along a run: its memory, and its derivatives by every field.

Derivatives are finite differences along random signs, as in Monte Carlo SURE. Signs that differ
from row to row make them right also for a denoiser that couples the rows. A perturbed run keeps its
own earlier estimates, which carries out the chain rule.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.denoisers.state import Denoiser, State, evaluate, shown
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture

_RIDGE = 1e-8


@dataclass(frozen=True)
class _Call:
    step: int
    field: Array
    mean: Callable[[], Array]
    variance: Array

    @property
    def deviations(self) -> Array:
        return np.asarray(np.sqrt(self.variance.diagonal().clip(0)))


class _OnDemand(Sequence[Array]):
    """A sequence whose items are made only when they are read."""

    def __init__(self, item: Callable[[int], Array], length: int) -> None:
        self._item, self._length = item, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        return [self._item(i) for i in chosen] if isinstance(chosen, range) else self._item(chosen)


class Trajectory:
    """The fields and estimates of one axis. `flat` shows arrays to the denoiser as vectors."""

    def __init__(
        self, denoiser: Denoiser, prior: Mixture, flat: bool, side: Any, start: Array | None
    ) -> None:
        self._denoiser, self._prior, self._flat, self._side = denoiser, prior, flat, side
        self._start = [] if start is None else [start]
        self._calls: list[_Call] = []
        self._estimates: list[Array] = []
        self._reads_past = self._reads_estimates = False
        self._signs: list[Array] = []
        self._perturbations: list[Array] = []
        self._perturbed_runs: dict[tuple[object, float], list[Array]] = {}
        self._probe: Array | None = None

    def denoise(self, step: int, field: Array, mean: Callable[[], Array], variance: Array) -> Array:
        """The next estimate. `mean` is called only if the denoiser reads it."""
        if not self._start:
            # Without a given start, the estimate before the first field is the prior mean.
            fits = field.shape[1] == self._prior.dimension
            self._start = [np.broadcast_to(self._prior.mean if fits else 0.0, field.shape)]
        self._calls.append(_Call(step, field, functools.cache(mean), variance))
        estimate = self._apply(
            len(self._calls) - 1, lambda i: self._calls[i].field, self._estimates
        )
        self._estimates.append(estimate)
        return estimate

    def derivatives(self, inputs: Sequence[Array], rng: np.random.Generator) -> list[Array]:
        """⟨∂u_b/∂x_a⟩ of the last estimate by each field, or by the last if it has no memory.

        `inputs` are the estimates that made the fields.
        """
        last = self._calls[-1]
        rows, width = last.field.shape
        if not (np.isfinite(self._estimates[-1]).all() and np.isfinite(last.variance).all()):
            return [np.zeros((width, width))]
        if self._probe is None:
            self._probe = _random_signs(rows, 1, rng)
        together = np.stack([self._slopes_together(self._probe, column) for column in range(width)])
        if not (self._reads_past or self._reads_estimates):
            return [together.mean(axis=1)]
        # Only the split among the fields is left to chance, and it matters less as they grow alike.
        signs, factor = self._perturb_separately(inputs, rng)
        change = self._change("apart", self._perturbations.__getitem__)
        change -= np.einsum("na,anb->nb", self._perturbations[-1], together)
        whitened = np.linalg.lstsq(signs.T @ signs, signs.T @ np.nan_to_num(change))[0]
        noisy = factor.diagonal() > 0
        slopes = np.zeros_like(whitened)
        slopes[noisy] = np.linalg.solve(factor[noisy][:, noisy].T, whitened[noisy])
        slopes[-width:] += together.mean(axis=1)
        return np.split(slopes, len(self._calls))

    def _apply(self, index: int, field: Callable[[int], Array], estimates: list[Array]) -> Array:
        call, flat = self._calls[index], self._flat

        def past() -> Sequence[Array]:
            self._reads_past = True
            return _OnDemand(lambda i: shown(field(i), flat), index)

        def earlier() -> Sequence[Array]:
            self._reads_estimates = True
            return tuple(shown(estimate, flat) for estimate in (*self._start, *estimates[:index]))

        def mean() -> Any:
            return call.mean()[0, 0] if flat else call.mean()

        variance = call.variance[0, 0] if flat else call.variance
        state = State(call.step, variance, self._prior, self._side, mean, past, earlier)
        return evaluate(self._denoiser, shown(field(index), flat), state).reshape(call.field.shape)

    def _slopes_together(self, probe: Array, column: int) -> Array:
        """For each row, the derivative by a shift of one column in all the fields at once."""
        last = self._calls[-1]
        if last.deviations[column] == 0:
            # A column without noise had a zero input, so its derivative does not matter.
            return np.zeros(last.field.shape)
        unit = probe * (np.arange(len(last.variance)) == column)
        change = self._change(column, lambda index: unit * self._calls[index].deviations)
        return np.asarray(change * probe / last.deviations[column])

    def _perturb_separately(
        self, inputs: Sequence[Array], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Perturbations with the covariance of the noise, as `signs @ factor.T`.

        Fields grow alike as a run settles. Independent perturbations would swamp their small
        differences, which a denoiser may magnify.
        """
        rows, width = self._calls[-1].field.shape
        stacked = np.hstack(inputs)
        gram = stacked.T @ stacked
        lengths = np.sqrt(gram.diagonal())
        lengths[lengths == 0] = 1
        correlation = gram / np.outer(lengths, lengths) + _RIDGE * np.eye(len(gram))
        deviations = np.concatenate([call.deviations for call in self._calls])
        factor = deviations[:, None] * np.linalg.cholesky(correlation)
        while len(self._signs) < len(self._calls):
            self._signs.append(_random_signs(rows, width, rng).astype(np.int8))
        signs = np.hstack(self._signs, dtype=float)
        for index in range(len(self._perturbations), len(self._calls)):
            self._perturbations.append(signs @ factor[index * width : (index + 1) * width].T)
        return signs, factor

    def _change(self, name: object, perturbation: Callable[[int], Array]) -> Array:
        """The derivative of the last estimate, as each field moves along its perturbation."""

        def perturbed(size: float) -> Array:
            def field(index: int) -> Array:
                return self._calls[index].field + size * perturbation(index)

            if not self._reads_estimates:
                return self._apply(len(self._calls) - 1, field, self._estimates)
            estimates = self._perturbed_runs.setdefault((name, size), [])
            while len(estimates) < len(self._calls):
                estimates.append(self._apply(len(estimates), field, estimates))
            return estimates[-1]

        return _smoothed_change(perturbed, self._estimates[-1])


def _random_signs(rows: int, width: int, rng: np.random.Generator) -> Array:
    return 2.0 * rng.integers(0, 2, (rows, width), dtype=np.int8) - 1


def _smoothed_change(perturbed: Callable[[float], Array], estimate: Array) -> Array:
    """The derivative of `perturbed` at 0, with the jumps that a pointwise derivative would miss.

    A narrow difference is all but exact for a continuous denoiser, and spans about √n rows of a
    jump, which shows as a gap between its two halves. Then a wide difference of fourth order takes
    over, whose width balances its bias against its variance.
    """
    narrow, wide = 0.5 * len(estimate) ** (-1 / 2), 1.2 * len(estimate) ** (-1 / 9)
    up, down = perturbed(narrow), perturbed(-narrow)
    across, bend = up - down, up + down - 2 * estimate
    if 16 * np.vdot(bend, bend) < np.vdot(across, across):
        return np.asarray(across / (2 * narrow))
    near, far = perturbed(wide) - perturbed(-wide), perturbed(2 * wide) - perturbed(-2 * wide)
    return np.asarray((8 * near - far) / (12 * wide))
