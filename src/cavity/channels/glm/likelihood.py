"""The channel of the user's own likelihood, which may jump or have kinks in z."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cavity.channels.glm.integrated import DEPTH, MIN_VARIANCE, ROWS, from_moments
from cavity.channels.glm.likelihood_blur import blur_matrices, step_strength
from cavity.channels.glm.protocol import OutputChannel, Score, in_blocks, refuse_responses
from cavity.numerics import checks
from cavity.numerics.adaptive import integrate, integrate_each, refined_breaks, turning_points
from cavity.numerics.quadrature import normal_density, panels
from cavity.numerics.spans import spans
from cavity.numerics.types import Array

LogLikelihood = Callable[[Array, Array], Array]

_MIN_LOG = -1e250
_TOLERANCE = 1e-9
# In deviations of z: how far the likelihood is followed, and the widest panel that holds a jump.
_REACH, _JUMP = 8.0, 1e-9
# Under this share of z's variance, the averages follow their leading power of the variance.
_RESOLVED = 1e-11
# In deviations of z, the least blur under which a density's table shows a jump well.
_FINEST = 0.03
# The z at which the likelihood's form is read: up to ±110, in steps of 0.1% of |z|.
_SURVEY = 0.01 * np.sinh(np.linspace(-10, 10, 20_000))
_SURVEYED_PAIRS = 400_000


class _Table(NamedTuple):
    """Of a density: the masses and widths of the responses that are likely enough, at each z."""

    z: Array
    masses: Array
    widths: Array
    steps: float
    """The `step_strength`."""


class _Shape(NamedTuple):
    """Of a discrete channel, as a function of z."""

    breaks: Array
    """Between them it is smooth."""
    jumps: Array


class Likelihood(OutputChannel):
    """The channel with log P(y | z) = `log_likelihood(y, z)`, a function of arrays that broadcast.

    `values` lists the possible responses of a discrete channel. Otherwise P is a density, on the
    real line or on the interval `between`. Sampling and theory need P to be normalised.

    With `values`, thresholds have six digits, if no response is confined to a window narrower than
    0.1% of |z|. A density is tabulated, which gives two, and predictions resolve its noise down to
    a variance of 10⁻⁴ E z².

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
        self._shape = functools.lru_cache(maxsize=2)(self._find_shape)
        z = _SURVEY[:: math.ceil(len(self._responses) * len(_SURVEY) / _SURVEYED_PAIRS), None]
        here, mirrored = (self._surveyed(self._responses, each) for each in (z, -z))
        known = ~np.isnan(here + mirrored)
        self.is_even = np.allclose(here[known], mirrored[known], rtol=1e-9)  # type: ignore[misc]
        self._is_certain = bool(np.isin(here[known], (0, 1)).all())

    @property
    def classes(self) -> Array | None:
        return self._responses if self._discrete else None

    @property
    def is_noiseless(self) -> bool:
        return self._discrete and self._is_certain

    @property
    def digits(self) -> int:
        return 6 if self._discrete else 2

    def _surveyed(self, y: Array, z: Array) -> Array:
        """P(y | z). Far out, a formula that serves for every likely z may give NaN."""
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(self._log(y, z, np.abs(z) < 4)))

    @functools.cached_property
    def _turns(self) -> Array:
        """For each response, the z at which its chance peaks or dips, padded with infinity."""
        chances = (self._surveyed(y, _SURVEY) for y in self._responses[:, None])
        rows = [turning_points(_SURVEY, 1 + each) for each in chances]
        most = max(map(len, rows))
        return np.array([np.pad(row, (0, most - len(row)), constant_values=np.inf) for row in rows])

    def _log(self, y: Array, z: Array, needed: Array | bool = True) -> Array:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            logs = np.asarray(self._function(y, z), dtype=float)
        if logs.shape != np.broadcast_shapes(y.shape, z.shape):
            raise ValueError(
                f"log_likelihood gave shape {logs.shape} for y of shape {y.shape} and z of shape "
                f"{z.shape}. It must work entry by entry, as NumPy's functions do."
            )
        if (unknown := np.isnan(logs) & needed).any() and np.isfinite(z).all():
            at = tuple(np.argwhere(unknown)[0])
            y, z = np.broadcast_arrays(y, z)
            raise ValueError(
                f"log_likelihood is NaN at y = {y[at]:.6g}, z = {z[at]:.6g}. Return -inf where y "
                "is impossible, or give the range of y as values= or between=."
            )
        return logs

    def _masses(self, z: Array, counted: Array | bool = True) -> Array:
        """The probability of each response, in a row for each z."""
        masses: Array = np.exp(self._log(self._responses, z[:, None])) * self._widths
        if (odd := np.abs(masses.sum(axis=1) - 1) > 0.02).any():
            # At the very point of a jump, a formula like y z > 0 allows no response at all.
            beside = z[odd, None] + 1e-13 * (1 + np.abs(z[odd, None]))
            masses[odd] = np.exp(self._log(self._responses, beside)) * self._widths
        totals = masses.sum(axis=1)
        misses = np.where(counted, np.abs(totals - 1), 0)
        if not misses[worst := misses.argmax()] < 0.02:
            raise ValueError(
                f"The likelihood sums to {totals[worst]:.4g} over y at z = {z[worst]:.3g}, but "
                "must sum to 1. Include its normalising constant, list the responses of a discrete "
                "channel in values=, or give a range that resolves a narrow density in between=."
            )
        return np.asarray(masses / np.maximum(totals, 1e-300)[:, None])

    def sample(self, z: Array, rng: np.random.Generator) -> Array:
        cells, draws = np.empty(len(z), dtype=int), rng.random((len(z), 1))
        for rows in spans(len(z), ROWS):
            cells[rows] = (self._masses(z[rows]).cumsum(axis=1)[:, :-1] <= draws[rows]).sum(axis=1)
        within = 0 if self._discrete else rng.uniform(-0.5, 0.5, len(z))
        return np.asarray(self._responses[cells] + within * self._widths[cells])

    def score(self, y: Array, mean: Array, variance: Array | float) -> Score:
        variance = np.maximum(variance, MIN_VARIANCE)
        return in_blocks(self._score, ROWS, y, mean, variance)

    def _score(self, *parts: Array | float) -> Score:
        """Grids close in on the posterior of z, and adaptive panels then integrate it."""
        arrays = np.broadcast_arrays(*parts)
        y, mean, variance = (array.ravel() for array in arrays)

        def logs(gaps: Array, at: Array | slice) -> Array:
            found = self._log(y[at], mean[at] + gaps)
            return np.asarray(np.maximum(found, _MIN_LOG) - gaps**2 / (2 * variance[at]))

        high = 12 * np.sqrt(variance)
        low, turns = -high, np.zeros((0, len(y)))
        if self._discrete:
            turns = self._turns[np.searchsorted(self._responses[:-1], y)].T - mean
            turns = np.sort(np.where(np.abs(turns) < high, turns, np.inf), axis=0)
            turns = turns[np.isfinite(turns).any(axis=1)]

        def grid(nodes: int) -> Array:
            return np.vstack([np.linspace(low, high, nodes), turns.clip(low, high)])

        for nodes in (160, 40):
            gaps, cell = grid(nodes), (high - low) / (nodes - 1)
            on_grid = logs(gaps, slice(None))
            live = on_grid >= (peak := on_grid.max(axis=0)) - DEPTH
            low = gaps.min(axis=0, where=live, initial=np.inf) - cell
            high = gaps.max(axis=0, where=live, initial=-np.inf) + cell
        middle = (low + high) / 2

        def terms(gaps: Array, at: Array) -> Array:
            weights, apart = np.exp((logs(gaps, at) - peak[at]).clip(-300, 300)), gaps - middle[at]
            return np.array([weights, weights * apart, weights * apart**2])

        moments = integrate_each(terms, np.sort(grid(5).T), _TOLERANCE)
        slope, curvature, log_partition = from_moments(peak, moments, middle, variance)
        # A response that is impossible throughout the window says nothing of which way to move.
        told = peak > _MIN_LOG / 2
        found = told * slope, told * curvature, log_partition
        return Score(*(part.reshape(arrays[0].shape) for part in found))

    def outcomes(self, mean: Array, variance: float) -> tuple[Array, Array]:
        return self._responses, self._widths

    def _tabulate(self, deviation: float) -> _Table:
        z = deviation * np.linspace(-7, 7, 1400)
        masses = self._masses(z, np.abs(z) < 4 * deviation)
        likely = np.exp(-0.5 * (z / deviation) ** 2) @ masses > 1e-12
        y, widths = self._responses[likely], self._widths[likely]
        steps = step_strength(self._surveyed, y, widths, z, deviation)
        return _Table(z, np.where(masses > 1e-100, masses, 0)[:, likely], widths, steps)

    def _find_shape(self, deviation: float) -> _Shape:
        def masses(z: Array) -> Array:
            # With the constant, a response that is all but impossible needs no digits of its own.
            return np.asarray(self._masses(z, np.abs(z) < 4 * deviation).T + 1e-3)

        even = deviation * np.linspace(-_REACH, _REACH, 17) + 1e-3 * deviation
        even = np.union1d(even, self._turns[np.abs(self._turns) < _REACH * deviation])
        fine = refined_breaks(masses, even, 1e-14)
        steps = np.abs(np.diff(masses(fine))).max(axis=0)
        at = np.flatnonzero((np.diff(fine) < _JUMP * deviation) & (steps > 1e-7))
        known = np.union1d(even, fine[np.r_[at, at + 1]])
        return _Shape(refined_breaks(masses, known, 1e-10), fine[at])

    def _means(self, overlap: float, variance: float) -> tuple[Array, Array]:
        if overlap <= 0:
            return np.zeros(1), np.ones(1)
        root, (means, widths) = math.sqrt(overlap), panels(self._mean_breaks(overlap, variance), 8)
        return means, widths * normal_density(means / root) / root

    def _mean_breaks(self, overlap: float, variance: float) -> Array:
        root, blur = math.sqrt(overlap), math.sqrt(variance)
        breaks = np.linspace(-7, 7, 15 if self._discrete else 11) * root
        if self._discrete:
            shape = self._shape(_deviation(overlap, variance))
            near = np.add.outer(shape.jumps, blur * np.array([-8, -5, -3, -1.5, 0, 1.5, 3, 5, 8]))
            # Detail that the blur wipes out needs no panels.
            smooth = np.unique(np.round(shape.breaks / (2 * blur))) * 2 * blur
            breaks = np.unique(np.r_[breaks, near.ravel(), smooth].clip(-7 * root, 7 * root))
        elif self._table(deviation := _deviation(overlap, variance)).steps:
            panel = 8 * max(blur, _FINEST * deviation)
            breaks = np.linspace(-5, 5, max(math.ceil(10 * root / panel), 8) + 1) * root
        return breaks

    def _blurred(
        self, means: Array, variance: float, deviation: float
    ) -> tuple[Array, Array, Array]:
        """For each mean, each response's chance and its derivative; and their widths."""
        if self._discrete:
            z, kernel, slopes = blur_matrices(
                means, math.sqrt(variance), self._shape(deviation).breaks
            )
            masses = self._masses(z, counted=False)
            return kernel @ masses, slopes @ masses, self._widths
        z, masses, widths, _ = self._table(deviation)
        # A narrower Gaussian would fall between the points of the table.
        variance, gaps = max(variance, (z[1] - z[0]) ** 2), z - means[:, None]
        kernel = np.exp(np.maximum(-0.5 * gaps**2 / variance, -300))
        kernel /= kernel.sum(axis=1, keepdims=True)
        return kernel @ masses, (kernel * gaps / variance) @ masses, widths

    def averages(self, overlap: float, variance: float) -> tuple[float, float]:
        deviation = _deviation(overlap, variance)
        steps = 0.0 if self._discrete else self._table(deviation).steps
        resolved = max(variance, (_FINEST**2 if steps else _RESOLVED) * deviation**2)
        means, weights = self._means(overlap, resolved)
        chances, slopes, widths = self._blurred(means, resolved, deviation)
        chances += 1e-200
        squares = float(weights @ (slopes**2 / chances).sum(axis=1))
        logs = float(weights @ (chances * np.log(chances / widths)).sum(axis=1))
        if not (self._discrete and len(self._shape(deviation).jumps)):
            # E log Z grows at half the rate E g² as the variance falls.
            blur, finest = math.sqrt(variance), math.sqrt(resolved)
            return squares + steps * (1 / blur - 1 / finest), logs + steps * (finest - blur)
        # Only the means within a deviation of a jump count, and each in proportion to 1/V.
        sharper = math.sqrt(resolved / variance)
        return squares * sharper, logs / sharper if self.is_noiseless else logs

    def test_error(self, overlap: float, variance: float) -> float:
        if variance < (resolved := _RESOLVED * overlap):
            # Near a jump, the error grows as the root of the variance.
            near, far = (self.test_error(overlap, times * resolved) for times in (1, 4))
            return max(near + (far - near) * (math.sqrt(variance / resolved) - 1), 0.0)
        if len(self._responses) != 2 or overlap <= 0:
            return super().test_error(overlap, variance)
        root, deviation = math.sqrt(overlap), _deviation(overlap, variance)

        def wrong(means: Array) -> Array:
            """It has a kink wherever the likelier class changes."""
            chances = self._blurred(means, variance, deviation)[0]
            return np.asarray(chances.min(axis=1) * normal_density(means / root) / root)

        return float(integrate(wrong, self._mean_breaks(overlap, variance), _TOLERANCE)[0])

    def check(self, y: Array) -> None:
        if self._discrete:
            refuse_responses(y, ~np.isin(y, self._responses), self, "only those in values=.")

    def __repr__(self) -> str:
        return f"Likelihood({getattr(self._function, '__name__', 'function')})"


def _deviation(overlap: float, variance: float) -> float:
    """That of z, rounded so that all the points of one curve share their tables."""
    return float(f"{math.sqrt(overlap + variance):.9g}")


def _cell_edges(between: tuple[float, float] | None) -> Array:
    if between is None:
        return 2 * np.sinh(np.linspace(-7.5, 7.5, 2001))
    ends = checks.finite_array("between", between)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"between is {between!r}, but must be a pair (low, high) with low < high.")
    return np.linspace(ends[0], ends[1], 2001)
