"""What white noise does to the spectrum of a matrix, and what a spike beyond it implies.

The terms are those of `theory.spiked.bbp`. A symmetric matrix obeys the same formulas with n = p,
but for the edge's width.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cavity.numerics.types import Array
from cavity.theory.spiked import bbp

# The Tracy-Widom law exceeds this about 2 times in 1,000.
_MARGIN = 2.9
# Real noise is never exactly white. This least margin, in units of √(np), costs a large matrix only
# the spikes within 15% of the spectral threshold.
_MIN_MARGIN = 0.04
_BINS = 32


@dataclass(frozen=True)
class Bulk:
    """The noise of an n × p matrix."""

    n: float
    p: float
    symmetric: bool = False
    energy: float = 1.0
    """Its sum of squares over np. It is not 1 where p stands for more columns of less weight."""
    leftover: float = 0.0
    """The strongest spike that the noise itself may hold, in units of one column's variance."""

    def without(self, components: int) -> "Bulk":
        return replace(self, n=max(self.n - components, 1), p=max(self.p - components, 1))

    @cached_property
    def edge(self) -> float:
        return float(self.edges(np.zeros(1))[0])

    @cached_property
    def tracy_widom_scale(self) -> float:
        """The scale on which the largest value of pure noise varies about the edge."""
        return float(self._scales(np.zeros(1))[0])

    def _roots(self, taken: Array) -> tuple[Array, Array]:
        n, p = (np.sqrt(np.maximum(size - taken, 1) - 0.5) for size in (self.n, self.p))
        return n, p

    def _scales(self, taken: Array) -> Array:
        n, p = self._roots(taken)
        return np.asarray((n + p) * np.cbrt((1 / n + 1 / p) * (4 if self.symmetric else 1)))

    def edges(self, taken: Array) -> Array:
        """The edge once each of `taken` components is out."""
        return np.asarray(np.add(*self._roots(taken)) ** 2)

    def margins(self, taken: Array) -> Array:
        """How far past `edges` the next value must lie."""
        spike = max(self.leftover, (self.p / self.n) ** 0.5)
        past_the_edge = (spike * self.n**0.5 - self.p**0.5) ** 2 / spike
        least = max(_MIN_MARGIN * (self.n * self.p) ** 0.5, past_the_edge)
        return np.asarray(np.maximum(_MARGIN * self._scales(taken), least))

    def strengths(self, values: Array) -> Array:
        """d² for each value. Inside the bulk it is that of a spike at the edge."""
        return bbp.strengths_of(values, self.n, self.p)

    def squared_cosines(self, values: Array, axis: int) -> Array:
        """Between the singular vectors on `axis` and the true ones."""
        return bbp.squared_cosines(self.strengths(values), self.n, self.p, axis)


@dataclass(frozen=True)
class Profile:
    """The noise of n rows, in columns of which `counts` have each of the `variances` t.

    A direction of variance ℓ shows as the value ℓ (n + Σ t / (ℓ - t)) (Baik and Silverstein 2006).
    The least of those is the edge.
    """

    n: float
    variances: Array
    counts: Array

    @staticmethod
    def of(n: float, variances: Array) -> "Profile":
        bins = (variances * (_BINS / variances.max())).astype(int)
        counts, sums = np.bincount(bins), np.bincount(bins, variances)
        return Profile(n, sums[counts > 0] / counts[counts > 0], counts[counts > 0].astype(float))

    def inflated(self, factor: float) -> "Profile":
        """Correlated columns act as fewer, of larger variance."""
        return Profile(self.n, self.variances * factor, self.counts / factor)

    def values(self, population: Array) -> Array:
        terms = self.variances / (population[:, None] - self.variances)
        return np.asarray(population * (self.n + terms @ self.counts))

    @cached_property
    def _critical(self) -> Array:
        """The ℓ whose value is the edge."""
        grid = self.variances.max() * (1 + np.geomspace(1e-4, 1e4, 600))
        return np.asarray(grid[[self.values(grid).argmin()]])

    @property
    def edge(self) -> float:
        return float(self.values(self._critical)[0])

    def population(self, values: Array) -> Array:
        """ℓ for each value, by Newton's method from above. Inside the bulk it is the edge's."""
        values = np.maximum(values, 1.0001 * self.edge)
        found = values / self.n
        for _ in range(20):
            slopes = (
                self.n - (self.variances / (found[:, None] - self.variances)) ** 2 @ self.counts
            )
            found = found - (step := (self.values(found) - values) / slopes)
            if (step < 1e-9 * found).all():
                break
        return np.asarray(found)

    @property
    def effective_columns(self) -> float:
        return float((self.counts @ self.variances) ** 2 / (self.counts @ self.variances**2))
