"""The symmetric and the rectangular model in one form."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.numerics.types import Array
from cavity.priors.mixture import Mixture


@dataclass(frozen=True)
class Layout:
    """For each axis of the matrix, a prior and the axis's length over n.

    A symmetric matrix has one axis, whose estimate makes its own next field. A rectangular one has
    two, and the estimate of each makes the field of the other.
    """

    priors: tuple[Mixture, ...]
    shares: tuple[float, ...]
    snr: float

    @staticmethod
    def of(model: SpikedWigner | SpikedRectangular) -> "Layout":
        if isinstance(model, SpikedWigner):
            return Layout((model.prior,), (1.0,), model.snr)
        return Layout((model.prior_u, model.prior_v), (1.0, model.alpha), model.snr)

    @property
    def axes(self) -> range:
        return range(len(self.priors))

    @property
    def is_centred(self) -> bool:
        return all(prior.is_centred for prior in self.priors)

    @property
    def is_vector(self) -> bool:
        return self.priors[0].is_vector

    def source(self, axis: int) -> int:
        """The axis whose estimate is multiplied to make the field of `axis`."""
        return (axis + 1) % len(self.priors)

    def power(self, axis: int) -> Array:
        """E ΘΘᵀ, as a matrix."""
        return np.atleast_2d(self.priors[axis].power)

    def field_law(self, axis: int, overlap: Array, power: Array) -> tuple[Array, Array]:
        """(M, Σ) of the field MΘ + N(0, Σ), from E UΘᵀ and E UUᵀ of the estimate that makes it."""
        share = self.shares[self.source(axis)]
        return math.sqrt(self.snr) * share * overlap, share * power

    def split(self, name: str, value: Any, shared: bool = False) -> tuple[Any, ...]:
        """One value for each axis. None, or any value if it may be `shared`, serves both."""
        if len(self.priors) == 1:
            return (value,)
        if isinstance(value, tuple | list) and len(value) == 2:
            return tuple(value)
        if shared or value is None:
            return value, value
        raise ValueError(
            f"{name} is of type {type(value).__name__}, but the rectangular model needs a pair: "
            "one for the rows (u) and one for the columns (v)."
        )
