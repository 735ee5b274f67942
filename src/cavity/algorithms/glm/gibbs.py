"""A Gibbs sampler for y = Xβ + noise, where a coefficient is 0 or drawn from N(centre, slab).

The share of effects, the slab and the noise are sampled too. Message passing settles on one value
of each and on one of several similar columns, and is then too sure of them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.numerics.compiled import kernel
from cavity.numerics.types import Array

STRIDE = 4
"""Besides the likely columns, a sweep visits one column in this many."""

# The share of effects is Beta(½, 3) a priori.
_EFFECTS, _ZEROS = 0.5, 3.0
# The first guess of the noise counts as this many samples. With none, a wide design would explain
# all of y, since the likelihood stays flat as the noise falls to 0.
_NOISE_SAMPLES = 4.0
_BURN_IN = 0.2
# As a share of the mean square of y: columns are kept in single precision.
_MIN_NOISE = 1e-10


class Centres(NamedTuple):
    """Effects gather around one of two values."""

    first: float = 0.0
    second: float = 0.0
    odds: float = 0.0
    """The log odds of the first."""


@dataclass(frozen=True)
class Chain:
    """Columns of averages over the sweeps, each of a coefficient's law given the others."""

    inclusion: Array
    mean: Array
    variance: Array
    noise: float


@dataclass(frozen=True)
class Gibbs:
    """Each of the `likely` columns is drawn jointly with one from its row of `partners`.

    That lets an effect move between similar columns. A column that is its own partner goes alone.
    """

    likely: Array
    partners: Array
    noise: float
    """A first guess, better too high than too low."""
    rng: np.random.Generator
    centres: Centres = Centres()  # noqa: RUF009

    def run(
        self, design: Array, y: Array, start: Array, sweeps: int, freedom: float, rest: float = 0.0
    ) -> Chain:
        """The noise has `freedom` dimensions, and y the squared length `rest` outside the rows.

        With infinite `freedom` the noise is known.
        """
        columns, coef = np.ascontiguousarray(design.T, np.float32), start.astype(float)
        residual = y - design @ start
        least = _MIN_NOISE * (y @ y + rest) / freedom
        settings = max(self.noise, least), least, float(freedom), float(rest), sweeps, self.centres
        totals, noise = _chain(
            columns, residual, coef, self.likely, self.partners, *settings, self.rng
        )
        inclusion, mean, square = (totals[1:] / totals[0])[..., None]
        return Chain(inclusion, mean, np.maximum(square - mean**2, 0), noise)


@kernel
def _chain(
    columns: Array,
    residual: Array,
    coef: Array,
    likely: Array,
    partners: Array,
    guess: float,
    least: float,
    freedom: float,
    rest: float,
    sweeps: int,
    centres: Centres,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    p, burnt = len(coef), int(_BURN_IN * sweeps)
    squares, totals = np.empty(p), np.zeros((4, p))
    for j in range(p):
        squares[j] = _dot(columns[j], columns[j])
    # An effect is Cauchy a priori, with its standard error for a scale.
    width, noise, noises = guess / (squares.mean() + 1e-300), guess, 0.0
    slab = width
    for sweep in range(sweeps):
        effects, size = 0, 0.0
        for j in range(p):
            if coef[j] != 0:
                effects += 1
                size += (coef[j] - _centre(coef[j], centres, slab, rng)) ** 2
        slab = (size + width) / (2 * rng.standard_gamma((effects + 1) / 2))
        odds = math.log(rng.standard_gamma(effects + _EFFECTS) + 1e-300)
        odds -= math.log(rng.standard_gamma(p - effects + _ZEROS))
        # The noise is held high at first, so that the chain can leave an overfitted start.
        if freedom < math.inf and 3 * sweep >= burnt:
            squares_left = _dot(residual, residual) + rest + _NOISE_SAMPLES * guess
            noise = max(
                squares_left / (2 * rng.standard_gamma((freedom + _NOISE_SAMPLES) / 2)), least
            )
        for visit in range(len(likely) + (p - sweep % STRIDE + STRIDE - 1) // STRIDE):
            a = b = sweep % STRIDE + STRIDE * (visit - len(likely))
            if visit < len(likely):
                a, b = likely[visit], partners[visit, sweep % partners.shape[1]]
            own, centre = squares[a] / noise, _centre(coef[a], centres, slab, rng)
            field = _dot(columns[a], residual) / noise + own * coef[a]
            if a != b:
                cross, other = _dot(columns[a], columns[b]) / noise, squares[b] / noise
                other_field = _dot(columns[b], residual) / noise + other * coef[b] + cross * coef[a]
                field += cross * coef[b]
                # First whether a has an effect, with b summed out. Then b, with a's size unknown.
                log_bayes, mean, spread = _effect(field, own, centre, slab)
                its_centre = _centre(coef[b], centres, slab, rng)
                alone = _effect(other_field, other, its_centre, slab)
                beside = _effect(
                    other_field - cross * mean,
                    max(other - cross * cross * spread, 0.0),
                    its_centre,
                    slab,
                )
                log_bayes += _softplus(odds + beside[0]) - _softplus(odds + alone[0])
                log_bayes, mean, spread = (
                    beside if rng.random() < _expit(odds + log_bayes) else alone
                )
                _set(columns, residual, coef, b, _draw(_expit(odds + log_bayes), mean, spread, rng))
                field -= cross * coef[b]
            log_bayes, mean, spread = _effect(field, own, centre, slab)
            inclusion = _expit(odds + log_bayes)
            _set(columns, residual, coef, a, _draw(inclusion, mean, spread, rng))
            if sweep >= burnt:
                totals[0, a] += 1
                totals[1, a] += inclusion
                totals[2, a] += inclusion * mean
                totals[3, a] += inclusion * (mean**2 + spread)
        noises += noise * (sweep >= burnt)
    return totals, noises / (sweeps - burnt)


@kernel
def _centre(coef: float, centres: Centres, slab: float, rng: np.random.Generator) -> float:
    """The one that a coefficient came from, or would come from if it is 0."""
    first, second, odds = centres
    if first == second:
        return first
    if coef != 0:
        odds += ((coef - second) ** 2 - (coef - first) ** 2) / (2 * slab)
    return first if rng.random() < _expit(odds) else second


@kernel
def _effect(
    field: float, precision: float, centre: float, slab: float
) -> tuple[float, float, float]:
    """The log likelihood of an effect over that of 0, and its mean and variance."""
    shrink = 1 / (1 + slab * precision)
    mean = shrink * (centre + slab * field)
    log_bayes = field * mean + shrink * centre * (field - precision * centre) + math.log(shrink)
    return log_bayes / 2, mean, slab * shrink


@kernel
def _draw(inclusion: float, mean: float, variance: float, rng: np.random.Generator) -> float:
    return mean + math.sqrt(variance) * rng.standard_normal() if rng.random() < inclusion else 0.0


@kernel
def _expit(x: float) -> float:
    return 1 / (1 + math.exp(min(max(-x, -300.0), 300.0)))


@kernel
def _softplus(x: float) -> float:
    return x if x > 30 else math.log(1 + math.exp(max(x, -300.0)))


@kernel
def _dot(first: Array, second: Array) -> float:
    """In double precision, since the products of near-identical columns almost cancel."""
    total = 0.0
    for i in range(len(first)):
        total += np.float64(first[i]) * second[i]
    return total


@kernel
def _set(columns: Array, residual: Array, coef: Array, j: int, value: float) -> None:
    if value != coef[j]:
        change, coef[j] = value - coef[j], value
        for i in range(len(residual)):
            residual[i] -= change * columns[j, i]
