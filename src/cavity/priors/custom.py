"""Priors of the user's own: two methods, a `scipy.stats` distribution, or a sample."""

from fractions import Fraction
from typing import Any

import numpy as np

from cavity.numerics import checks
from cavity.numerics.laws import classic, is_law
from cavity.numerics.types import Array, Seed
from cavity.priors.exact import as_fraction
from cavity.priors.mixture import Mixture
from cavity.priors.named import Gaussian
from cavity.priors.plugin import Plugin
from cavity.priors.summary import summarise_draws


def as_prior(prior: Any, name: str = "prior") -> Mixture:
    """The `Mixture` that stands for `prior`. Models call this, so they accept all of these:

    - an object with `sample(n, seed)` and `posterior(h, gamma)`, and if it likes `moment(order)`;
    - a `scipy.stats` distribution of finite variance;
    - a sample, as n numbers or n × k, which stands for its empirical law.

    A law gets a fitted mixture of 50 to 150 components. A discrete law or a sample with at most 128
    values is kept exactly, and in a larger one a value that makes up 1% or more stays an atom. The
    two methods are compared on 200,000 draws, and `posterior` may divide by γ.
    """
    if isinstance(prior, Mixture):
        return prior
    if isinstance(prior, type):
        raise ValueError(f"{name} is the class {prior.__name__}. Call it: {prior.__name__}(...).")
    if hasattr(prior, "posterior") and hasattr(prior, "sample"):
        return Plugin(prior)
    if type(prior).__name__ == "multivariate_normal_frozen":
        return Gaussian(prior.mean, prior.cov)
    if is_law(prior):
        from cavity.priors.distribution import from_scipy

        return from_scipy(classic(name, prior))
    if callable(prior):
        raise ValueError(
            f"{name} is a function. If it is a density, give priors.Density(function)."
        )
    if isinstance(prior, list | tuple) or np.ndim(prior) > 0:
        return Empirical(checks.finite_array(name, prior))
    raise ValueError(
        f"{name} is {prior!r}, but must be a prior such as priors.Rademacher(), a scipy.stats "
        "distribution of one variable, an array of draws, or an object with sample(n, seed) and "
        "posterior(h, gamma)."
    )


class Empirical(Mixture):
    """The law of a random entry of a sample. Its components are a close fit, for the posterior."""

    def __init__(self, values: Array) -> None:
        if values.ndim not in (1, 2) or len(values) < 2 or not values.size:
            raise ValueError(
                f"The sample has shape {values.shape}, but must be n numbers or n × k, with n of 2 "
                "or more."
            )
        self.values = (values[:, 0] if values.shape[1:] == (1,) else values).copy()
        self._fit = summarise_draws(self.values)
        super().__init__(self._fit.weights, self._fit.means, self._fit.variances)
        self.is_fitted = bool(self.variances.any())

    def sample(self, n: int, seed: Seed = 0) -> Array:
        return checks.generator(seed).choice(self.values, self._sample_size(n))

    def nodes(self, order: int | None = None) -> tuple[Array, Array]:
        if self.is_vector or not self.is_fitted:
            return super().nodes(order)
        return self.values, np.full(len(self.values), 1 / len(self.values))

    def _high_moment(self, order: int) -> float:
        return float(np.mean(self.values**order))

    def rational_moments(self, order: int) -> tuple[list[Fraction], Fraction]:
        if self.is_vector or not self.is_fitted:
            return self._fit.rational_moments(order)
        return [as_fraction(self.moment(j)) for j in range(order + 1)], Fraction(1)

    def __repr__(self) -> str:
        return f"Empirical({' × '.join(f'{size:,}' for size in self.values.shape)} values)"
