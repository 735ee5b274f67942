"""A `scipy.stats` distribution as a prior."""

import functools
import math
import warnings
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from cavity.numerics import checks
from cavity.numerics.laws import describe
from cavity.numerics.quadrature import normal_density, panels
from cavity.numerics.types import Array, Seed
from cavity.priors.density import Density
from cavity.priors.fitted import DEPTH, Fitted, tail_index
from cavity.priors.mixture import Mixture
from cavity.priors.summary import summarise

_TAILS = ndtr(np.arange(-DEPTH, 0.01, 0.25))
_MAX_VALUES = 10**6
_UNDERFLOW_DEPTH = 37


def from_scipy(law: Any) -> Mixture:
    """A law without quantiles or a sampler is tabulated: SciPy would solve for every draw."""
    kind, generic = type(getattr(law, "dist", law)), stats.rv_continuous
    if issubclass(kind, generic) and kind._ppf is generic._ppf and kind._rvs is generic._rvs:
        low, high = law.support()
        return Density(law.pdf, low, high, describe(law))
    return Distribution(law)


class Distribution(Fitted):
    """`law` has the methods of a frozen distribution."""

    def __init__(self, law: Any) -> None:
        self.law = law
        with np.errstate(all="ignore"):
            mean, variance = law.mean(), law.var()
        if np.ndim(mean):
            raise ValueError(f"{self} has an array of parameters. Give one number for each.")
        self._centre = law.median()
        self._is_discrete = hasattr(law, "pmf") and law.pmf(self._centre) > 0
        # SciPy integrates some infinite moments to finite nonsense.
        self.tail_index = self._measure_tails() if math.isfinite(variance) else 0.0
        if not math.isfinite(mean) or self.tail_index <= 2:
            raise ValueError(
                f"{self} has mean {mean} and variance {variance}, but a prior needs both to be "
                "finite. Check its parameters, or choose lighter tails."
            )
        if not self._is_discrete and math.sqrt(variance) <= 1e-13 * abs(mean):
            raise ValueError(f"{self} is too narrow for floating point. Give priors.Discrete.")
        fit = self._discrete_fit() if self._is_discrete else self._continuous_fit()
        super().__init__(fit, mean, variance)

    def sample(self, n: int, seed: Seed = 0) -> Array:
        draws = self.law.rvs(size=self._sample_size(n), random_state=checks.generator(seed))
        return np.asarray(draws, dtype=np.float64)

    def nodes(self, order: int | None = None) -> tuple[Array, Array]:
        """The rule is empty where SciPy's search for the far quantiles fails."""
        return self._rule

    @functools.cached_property
    def _rule(self) -> tuple[Array, Array]:
        law = self.law
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if self._is_discrete:
                values = self._centre + np.arange(-_MAX_VALUES / 10, _MAX_VALUES / 10 + 1)
                weights = law.pmf(values)
            else:
                z, lengths = panels(np.arange(0, _UNDERFLOW_DEPTH + 0.1, 0.5))
                try:
                    values = np.append(law.ppf(ndtr(-z)), law.isf(ndtr(-z)))
                except (ArithmeticError, ValueError, RuntimeError):
                    return np.zeros(0), np.zeros(0)
                weights = np.tile(lengths * normal_density(z), 2)
                # A failed search can also end far beyond the quantile, where there is no density.
                tails = law.pdf(values) * np.abs(values - self._centre)
                is_open = np.where(values < self._centre, *np.isinf(law.support()))
                weights[is_open & ~(tails > 1e-6 * weights)] = 0
        kept = np.isfinite(values) & (weights > 0)
        return values[kept], weights[kept]

    def _high_moment(self, order: int) -> float:
        """Without a formula SciPy integrates, and is 50 times off by order 24 of `expon`."""
        formula = getattr(type(getattr(self.law, "dist", self.law)), "_munp", None)
        has_formula = order <= 4 or formula not in (None, stats.rv_continuous._munp)
        if has_formula or not len(self._rule[0]):
            with warnings.catch_warnings(action="ignore"):
                if math.isfinite(value := float(self.law.moment(order))):
                    return value
        return super()._high_moment(order)

    def _continuous_fit(self) -> Mixture:
        quantiles = np.append(self.law.ppf(_TAILS), self.law.isf(_TAILS[-2::-1]))
        edges = np.maximum.accumulate(quantiles)
        nodes, lengths = panels(np.linspace(edges[:-1], edges[1:], 9, axis=1), 6)
        with np.errstate(all="ignore"):
            mass = np.nan_to_num(self.law.pdf(nodes), posinf=0) * lengths + 1e-300
        # The mass between quantiles is known, which tames a density that is infinite at an edge.
        between = np.append(np.diff(_TAILS), np.diff(_TAILS)[::-1])
        mass *= (between / mass.sum(axis=1))[:, None]
        return summarise(nodes.ravel(), mass.ravel(), most_atoms=0)

    def _discrete_fit(self) -> Mixture:
        listed = getattr(self.law, "dist", self.law)
        if hasattr(listed, "xk"):
            return summarise(listed.xk.astype(np.float64), listed.pk)
        (low, high), centre = self.law.support(), self._centre
        # Quantiles of a heavy tail are found by summing up to them, so widen a window instead.
        for reach in np.geomspace(_MAX_VALUES / 1e4, _MAX_VALUES, 5).round():
            values = np.arange(max(low, centre - reach), min(high, centre + reach) + 1, dtype=float)
            mass = self.law.pmf(values)
            if mass.sum() > 1 - 1e-13:
                break
        if mass.sum() < 1 - 1e-8:
            raise ValueError(
                f"{self} spreads over more than {2 * _MAX_VALUES:,} values. Give a sample of it."
            )
        return summarise(values[mass > 1e-18], mass[mass > 1e-18])

    def _measure_tails(self) -> float:
        distances = np.exp2(np.arange(50) if self._is_discrete else np.arange(-99, 400))
        ends = filter(math.isinf, self.law.support())
        rays = (self._centre + np.copysign(distances, end) for end in ends)
        with warnings.catch_warnings(action="ignore"):
            return tail_index(self.law.logpmf if self._is_discrete else self.law.logpdf, rays)

    def __repr__(self) -> str:
        return describe(self.law)
