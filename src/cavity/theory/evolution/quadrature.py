"""State evolution by quadrature, for a scalar denoiser that reads only the newest field."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cavity.denoisers.state import State, evaluate
from cavity.numerics.adaptive import integrate
from cavity.numerics.quadrature import mixture_breaks, normal_density
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture
from cavity.theory.evolution.plan import AmpPlan
from cavity.theory.evolution.records import Moments
from cavity.theory.evolution.starts import Spectral, update_order

_GRID = np.linspace(-10, 10, 2**14, endpoint=False) + 10 / 2**14
_SPACING = float(_GRID[1] - _GRID[0])
_MASS = normal_density(_GRID) * _SPACING
_FREQUENCIES = 2 * np.pi * np.fft.rfftfreq(len(_GRID), _SPACING)


class NeedsParticles(Exception):
    """The denoiser has memory or couples its rows, so it is no function of one number."""


@dataclass(frozen=True, eq=False)
class _Estimator:
    """The estimate function(X), where X = mean · Θ + N(0, variance) is the field of `step`."""

    step: int
    function: Callable[[Array], Array]
    mean: float
    variance: float

    def deviations(self, prior: Mixture) -> Array:
        """Of X in each component of the prior."""
        return np.asarray(np.sqrt(self.mean**2 * prior.variances + self.variance))


class QuadratureEvolution:
    """The estimates of every step as functions of their fields."""

    def __init__(self, plan: AmpPlan) -> None:
        self._plan = plan
        self._latest: dict[int, _Estimator] = {}
        # For each axis and step, the estimate that made its field.
        self._inputs: list[list[_Estimator]] = [[] for _ in plan.layout.axes]

    def sweeps(self) -> Iterator[Sequence[Moments]]:
        plan, start = self._plan, self._plan.start
        if isinstance(start, Spectral):
            for axis in plan.layout.axes:
                mean, variance = plan.spectral_law(axis)
                gain = 1 / start.field_scale[axis].item() if variance.any() else 0.0
                linear = functools.partial(np.multiply, gain)
                self._latest[axis] = _Estimator(0, linear, mean.item(), variance.item())
            for axis in plan.layout.axes:
                self._inputs[axis].append(self._latest[plan.layout.source(axis)])
            first = [self._denoise(axis, 0, *plan.spectral_law(axis)) for axis in plan.layout.axes]
        else:
            assert start.constant is not None
            self._latest[0] = _constant(start.constant.item())
            self._inputs = [[_constant(0.0)] for _ in plan.layout.axes]
            first = plan.constant_start()
        yield from plan.sweeps(first, self._update)

    def covariances(self, count: int) -> list[Array]:
        """Between the noises of the first `count` steps, for each axis."""
        layout = self._plan.layout
        found = [np.zeros((count, count)) for _ in layout.axes]
        tabulate = functools.cache(_tabulate)
        for t in range(count):
            for axis in update_order(self._plan.start, layout):
                source = layout.source(axis)
                prior, late = layout.priors[source], self._inputs[axis][t]
                found[axis][t, t] = _moments(prior, late)[1] * layout.shares[source]
                for s, early in enumerate(self._inputs[axis][:t]):
                    shared = found[source][early.step, late.step]
                    if early.step == late.step:
                        shared = min(early.variance, late.variance)
                    tables = tabulate(prior, early)[0], tabulate(prior, late)[1]
                    product = _mean_product(prior, early, late, shared, *tables)
                    found[axis][s, t] = found[axis][t, s] = product * layout.shares[source]
        return found

    def _update(self, axis: int, step: int, mean: Array, variance: Array) -> Moments:
        self._inputs[axis].append(self._latest[self._plan.layout.source(axis)])
        return self._denoise(axis, step, mean, variance)

    def _denoise(self, axis: int, step: int, mean: Array, variance: Array) -> Moments:
        prior = self._plan.layout.priors[axis]
        state = State(step, variance[0, 0], prior, None, lambda: mean[0, 0], _refuse, _refuse)
        function = functools.partial(evaluate, self._plan.denoisers[axis], state=state)
        estimator = self._latest[axis] = _Estimator(step, function, mean.item(), variance.item())
        probe = estimator.deviations(prior).max() * np.linspace(-2.9, 3.1, 64)
        whole, part = function(probe)[-24:-4], function(probe[-24:-4])
        if not np.allclose(whole, part, rtol=1e-9, atol=0, equal_nan=True):
            raise NeedsParticles
        overlap, power = (np.array([[value]]) for value in _moments(prior, estimator))
        return Moments(overlap, power, self._plan.layout.power(axis), mean, variance)


def _refuse() -> Sequence[Array]:
    raise NeedsParticles


def _constant(value: float) -> _Estimator:
    return _Estimator(0, lambda x: np.full(x.shape, value), 0.0, 0.0)


def _moments(prior: Mixture, estimator: _Estimator) -> tuple[float, float]:
    """E ΘU and E U²."""
    if estimator.variance == 0:
        value = estimator.function(np.zeros(1))[0]
        return prior.mean * value, value * value
    centres, deviations = estimator.mean * prior.means, estimator.deviations(prior)
    pulls = estimator.mean * prior.variances / deviations

    def integrands(x: Array) -> Array:
        scores = (x - centres[:, None]) / deviations[:, None]
        masses = (prior.weights / deviations)[:, None] * normal_density(scores)
        signal = prior.means @ masses + pulls @ (masses * scores)
        estimate = estimator.function(x)
        return np.stack([signal * estimate, masses.sum(axis=0) * estimate * estimate])

    overlap, power = integrate(integrands, np.unique(mixture_breaks(centres, deviations)))
    # Rounding must not seed an overlap that the exact recursion keeps at zero.
    return 0.0 if estimator.mean == 0 and prior.is_centred else overlap, power


def _tabulate(prior: Mixture, estimator: _Estimator) -> tuple[Array, Array]:
    """The estimate on the standard grid of each component, and its Fourier transform."""
    x = estimator.mean * prior.means[:, None] + estimator.deviations(prior)[:, None] * _GRID
    values = estimator.function(x.ravel()).reshape(x.shape)
    return values, np.fft.rfft(values)


def _mean_product(
    prior: Mixture,
    early: _Estimator,
    late: _Estimator,
    shared: float,
    values: Array,
    transforms: Array,
) -> float:
    """E U U', where the noises of the two fields have covariance `shared`.

    In each component the fields are jointly Gaussian, so the mean of U' given the first field is U'
    blurred by a Gaussian.
    """
    spread = early.deviations(prior) * late.deviations(prior)
    together = early.mean * late.mean * prior.variances + shared
    total = 0.0
    for index, weight in enumerate(prior.weights):
        rho = min(max(together[index] / spread[index], -1), 1) if spread[index] else 0.0
        blur = np.exp(np.maximum(-0.5 * (1 - rho * rho) * _FREQUENCIES**2, -300))
        blurred = np.interp(rho * _GRID, _GRID, np.fft.irfft(transforms[index] * blur))
        total += weight * float(_MASS @ (values[index] * blurred))
    return total
