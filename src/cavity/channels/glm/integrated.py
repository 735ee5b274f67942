"""Channels whose scores come from quadrature: counts, and the user's own likelihood."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from cavity.channels.glm.protocol import OutputChannel, Score, in_blocks, refuse_responses
from cavity.numerics import checks
from cavity.numerics.quadrature import panels
from cavity.numerics.spans import spans
from cavity.numerics.types import Array

LogLikelihood = Callable[[Array, Array], Array]

_ROWS = 1024
# A weight this far below the largest, in its logarithm, is beneath rounding.
_DEPTH = 34.0
_MIN_LOG = -1e250
_MIN_VARIANCE = 1e-10
_COUNTS_SUMMED = 48


def _integrate(
    log_likelihood: LogLikelihood, nodes: int, zooms: int, *parts: Array | float
) -> Score:
    """The score by the trapezoid rule, in a window of z that closes in on the posterior.

    `parts` are y, the mean and variance of z, and the ends of the first window.
    """
    arrays, steps = np.broadcast_arrays(*parts), np.linspace(0, 1, nodes)
    y, mean, variance, low, high = (array.reshape(-1, 1) for array in arrays)
    low, high = low - mean, high - mean
    for _ in range(zooms + 1):
        cell, gap = (high - low) / (nodes - 1), low + (high - low) * steps
        logs = np.maximum(log_likelihood(y, mean + gap), _MIN_LOG) - gap**2 / (2 * variance)
        peak = logs.max(axis=1, keepdims=True)
        live = logs >= peak - _DEPTH
        low = low + cell * (live.argmax(axis=1, keepdims=True) - 1)
        high = high - cell * (live[:, ::-1].argmax(axis=1, keepdims=True) - 1)
    weights = np.exp(np.maximum(logs - peak, -300))
    total = weights.sum(axis=1, keepdims=True)
    shift = (weights * gap).sum(axis=1, keepdims=True) / total
    spread = (weights * (gap - shift) ** 2).sum(axis=1, keepdims=True) / total
    log_partition = peak + np.log(total * cell / np.sqrt(2 * math.pi * variance))
    # A response that is impossible throughout the window says nothing of which way to move.
    told = peak > _MIN_LOG / 2
    found = told * shift / variance, told * (1 - spread / variance) / variance, log_partition
    return Score(*(part.reshape(arrays[0].shape) for part in found))


@dataclass(frozen=True)
class Poisson(OutputChannel):
    """y is a Poisson count with mean rate · exp(z)."""

    rate: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", checks.positive("rate", self.rate))

    def sample(self, z: Array, rng: np.random.Generator) -> Array:
        if z.max(initial=0) + math.log(self.rate) > 40:
            raise ValueError(
                f"z reaches {z.max():.3g}, and counts of mean exp(z) are too large to draw. "
                "Scale the prior down."
            )
        return rng.poisson(self.rate * np.exp(z)).astype(float)

    def score(self, y: Array, mean: Array, variance: Array | float) -> Score:
        mean, variance = mean + math.log(self.rate), np.maximum(variance, _MIN_VARIANCE)
        # At the mode, u = variance · exp(z) solves u + log u = log variance + mean + variance · y.
        u = special.wrightomega(np.log(variance) + mean + variance * y)
        mode = np.where(u > 1, np.log(np.maximum(u, 1) / variance), mean + variance * y - u)
        width = np.sqrt(variance / (1 + u))
        below = np.minimum(8.5 * np.sqrt(variance), 8.5 * width + _DEPTH * variance / (u + 1e-9))
        above = np.minimum(8.5 * width, np.logaddexp(math.log(8), math.log(2 * _DEPTH) - mode))
        parts = y, mean, variance, mode - below, mode + above
        integral = functools.partial(_integrate, lambda y, z: y * z - np.exp(z), 48, 0)
        slope, curvature, logs = in_blocks(integral, _ROWS, *parts)
        return Score(slope, np.maximum(curvature, 0), logs - special.gammaln(y + 1))

    def outcomes(self, mean: Array, variance: float) -> tuple[Array, Array]:
        # Sums over large counts are integrals, taken on the scale of their logarithm.
        centre = mean + math.log(self.rate)
        spread = np.sqrt(variance + np.exp(-np.maximum(centre, 2)))
        breaks = np.maximum(centre + spread * np.linspace(-8, 8, 9), math.log(_COUNTS_SUMMED - 0.5))
        logs, widths = panels(breaks, 6)
        small = np.tile(np.arange(float(_COUNTS_SUMMED)), (len(mean), 1))
        large = np.exp(logs)
        return np.hstack([small, large]), np.hstack([np.ones_like(small), widths * large])

    def averages(self, overlap: float, variance: float) -> tuple[float, float]:
        if overlap + variance + math.log(self.rate) / 4 > 6:
            raise ValueError(
                f"z has variance {overlap + variance:.3g} at rate {self.rate:g}, where the largest "
                "counts are beyond the accuracy of floating point. Scale the prior down."
            )
        return super().averages(overlap, variance)

    def check(self, y: Array) -> None:
        refuse_responses(y, (y < 0) | (y % 1 != 0), self, "counts: whole numbers, 0 or more.")


class Likelihood(OutputChannel):
    """The channel with log P(y | z) = `log_likelihood(y, z)`, a function of arrays that broadcast.

    `values` lists the possible responses of a discrete channel. Otherwise P is a density, on the
    real line or on the interval `between`. Sampling and theory need P to be normalised.

    Examples
    --------
    >>> import numpy as np
    >>> from cavity import channels
    >>> logistic = channels.Likelihood(lambda y, z: -np.logaddexp(0, -y * z), values=[-1, 1])
    >>> logistic.sample(np.array([-30.0, 30.0]), np.random.default_rng(0))
    array([-1.,  1.])
    """

    def __init__(
        self,
        log_likelihood: LogLikelihood,
        values: Any = None,
        between: tuple[float, float] | None = None,
    ) -> None:
        if not callable(log_likelihood):
            raise ValueError(
                f"log_likelihood is {log_likelihood!r}, but must be a function of y and z."
            )
        if values is not None and between is not None:
            raise ValueError(
                "Give values for a discrete channel or between for a density, not both."
            )
        self._function, self._discrete = log_likelihood, values is not None
        if values is not None:
            self._responses = np.unique(checks.finite_array("values", values))
            self._widths = np.ones(len(self._responses))
        else:
            edges = _cell_edges(between)
            self._responses, self._widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        self._table = functools.lru_cache(maxsize=2)(self._tabulate)
        y, z = np.meshgrid(self._responses, np.linspace(0.1, 4, 7), sparse=True)
        even = np.allclose(np.exp(self._log(y, z)), np.exp(self._log(y, -z)), rtol=1e-9)
        self.is_even = bool(even)  # type: ignore[misc]

    def _log(self, y: Array, z: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            logs = np.asarray(self._function(y, z), dtype=float)
        if logs.shape != np.broadcast_shapes(y.shape, z.shape):
            raise ValueError(
                f"log_likelihood gave shape {logs.shape} for y of shape {y.shape} and z of shape "
                f"{z.shape}. It must work entry by entry, as NumPy's functions do."
            )
        if np.isnan(logs).any() and np.isfinite(z).all():
            at = tuple(np.argwhere(np.isnan(logs))[0])
            y, z = np.broadcast_arrays(y, z)
            raise ValueError(
                f"log_likelihood is NaN at y = {y[at]:.6g}, z = {z[at]:.6g}. Return -inf where y "
                "is impossible, or give the range of y as values= or between=."
            )
        return logs

    def _masses(self, z: Array, counted: Array | bool = True) -> Array:
        """The probability of each response, in a row for each z."""
        masses: Array = np.exp(self._log(self._responses, z[:, None])) * self._widths
        totals = masses.sum(axis=1)
        worst = np.argmax(np.abs(totals - 1) * counted)
        if not abs(totals[worst] - 1) < 0.02:
            raise ValueError(
                f"The likelihood sums to {totals[worst]:.4g} over y at z = {z[worst]:.3g}, but "
                "must sum to 1. Include its normalising constant, list the responses of a discrete "
                "channel in values=, or give a range that resolves a narrow density in between=."
            )
        return np.asarray(masses / np.maximum(totals, 1e-300)[:, None])

    def sample(self, z: Array, rng: np.random.Generator) -> Array:
        cells, draws = np.empty(len(z), dtype=int), rng.random((len(z), 1))
        for rows in spans(len(z), _ROWS):
            cells[rows] = (self._masses(z[rows]).cumsum(axis=1)[:, :-1] <= draws[rows]).sum(axis=1)
        within = 0 if self._discrete else rng.uniform(-0.5, 0.5, len(z))
        return np.asarray(self._responses[cells] + within * self._widths[cells])

    def score(self, y: Array, mean: Array, variance: Array | float) -> Score:
        variance = np.maximum(variance, _MIN_VARIANCE)
        reach, integral = 12 * np.sqrt(variance), functools.partial(_integrate, self._log, 160, 1)
        return in_blocks(integral, _ROWS, y, mean, variance, mean - reach, mean + reach)

    def outcomes(self, mean: Array, variance: float) -> tuple[Array, Array]:
        return self._responses, self._widths

    def _tabulate(self, deviation: float) -> tuple[Array, Array, Array]:
        """A grid of z, with the masses and widths of the responses that are likely enough."""
        z = deviation * np.linspace(-7, 7, 1400)
        masses = self._masses(z, np.abs(z) < 4 * deviation)
        likely = np.exp(-0.5 * (z / deviation) ** 2) @ masses > 1e-12
        return z, np.where(masses > 1e-100, masses, 0)[:, likely], self._widths[likely]

    def averages(self, overlap: float, variance: float) -> tuple[float, float]:
        z, masses, widths = self._table(float(f"{math.sqrt(overlap + variance):.9g}"))
        # A narrower Gaussian would fall between the points of the table.
        variance = max(variance, (z[1] - z[0]) ** 2)
        nodes = np.linspace(-6, 6, 601 if self._discrete else 81)
        weights = np.exp(-0.5 * nodes**2) / np.exp(-0.5 * nodes**2).sum()
        gap = z - math.sqrt(overlap) * nodes[:, None]
        kernel = np.exp(np.maximum(-0.5 * gap**2 / variance, -300))
        kernel /= kernel.sum(axis=1, keepdims=True)
        partition = kernel @ masses + 1e-200
        change = (kernel * gap / variance) @ masses
        squares = weights @ (change**2 / partition).sum(axis=1)
        logs = weights @ (partition * np.log(partition / widths)).sum(axis=1)
        return float(squares), float(logs)

    def check(self, y: Array) -> None:
        if self._discrete:
            refuse_responses(y, ~np.isin(y, self._responses), self, "only those in values=.")

    def __repr__(self) -> str:
        return f"Likelihood({getattr(self._function, '__name__', 'function')})"


def _cell_edges(between: tuple[float, float] | None) -> Array:
    if between is None:
        return 2 * np.sinh(np.linspace(-7.5, 7.5, 2001))
    ends = checks.finite_array("between", between)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"between is {between!r}, but must be a pair (low, high) with low < high.")
    return np.linspace(ends[0], ends[1], 2001)
