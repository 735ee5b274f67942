"""A prior as a curve of fixed points sees it: one overlap for each precision."""

import math
from dataclasses import astuple
from typing import Any

import numpy as np

from cavity.numerics.types import Array
from cavity.priors.channel import ChannelAverages, scalar_channel, vector_channel
from cavity.priors.mixture import Mixture
from cavity.theory.thresholds import NoCurveError

# E v² ≤ 48/γ² and Q ≥ E Θ² - 1/γ, so the curve can only rise once γ E Θ² is above 49.
_LAST_TURN = 50.0
_MAX_DIMENSIONS = 12
_MAX_STRENGTH = 1e20
# Rarer entries carry less information than the rounding error of its integral.
_MIN_SPARSITY = 1e-13
# The components of a power law end at a far quantile, which a channel misses below this γ · reach.
_WHOLE_TAIL = 2e3


def check_strength(snr: float, power_product: float) -> None:
    """Refuse a signal so strong that the noise is lost in its rounding error."""
    if snr * power_product > _MAX_STRENGTH:
        raise ValueError(
            f"snr is {snr:g}, which with this prior makes a signal of strength "
            f"{snr * power_product:g}. The limit is {_MAX_STRENGTH:g}: lower snr."
        )


def check_dimension(dimension: int) -> None:
    if dimension > _MAX_DIMENSIONS:
        raise ValueError(
            f"The prior has dimension {dimension}, but limits are computed up to "
            f"{_MAX_DIMENSIONS}. If its coordinates are independent, take them one at a time."
        )


def _grid(power: float, reach: float, least: float, density: int) -> Array:
    bend, last = 0.02 / reach, _LAST_TURN / power
    first = min(least / power, bend * math.sqrt(least))
    straight = np.geomspace(first, bend, math.ceil(2 * math.log10(bend / first)), endpoint=False)
    return np.append(
        straight, np.geomspace(bend, last, math.ceil(density * math.log10(last / bend)))
    )


class SideCurve:
    """A scalar prior."""

    rank = 1
    basis: Array = np.ones((1, 1))
    noise = 1e-11

    def __init__(self, prior: Mixture) -> None:
        self.prior, self.power = prior, prior.power
        if self.power < _MIN_SPARSITY * prior.reach and not self.has_power_tail:
            raise ValueError(
                f"{prior} has a mean square of {self.power / prior.reach:.3g} times that of its "
                f"largest values, but limits need {_MIN_SPARSITY:g} or more. Make it less sparse."
            )

    @property
    def has_power_tail(self) -> bool:
        """Whether entries beyond the last component still bend the curve, at the least γ."""
        return self.prior.tail_index < 6

    @property
    def is_heavy(self) -> bool:
        """Whether the tail falls more slowly than θ⁻⁴, so that Q(γ)/γ is infinite at γ = 0.

        The largest entries then show at any snr, and the curve of fixed points rises from 0.
        """
        return self.prior.tail_index < 3.99

    @property
    def grid(self) -> Array:
        grid = _grid(self.power, self.prior.reach, 1e-9, 8)
        first = min(_WHOLE_TAIL / self.prior.reach, 1e-2 / self.power)
        return grid[grid >= first] if self.has_power_tail else grid

    @property
    def departure(self) -> float:
        """d in Q = m²γ (1 - d mγ + ...), for a prior of mean zero and power m."""
        skew = self.prior.weights @ (
            self.prior.means * (self.prior.means**2 + 3 * self.prior.variances)
        )
        return float(1 - skew**2 / (2 * self.power**3))

    def at(self, gamma: Array) -> ChannelAverages:
        return scalar_channel(self.prior, gamma)

    def overlap(self, q: float) -> Any:
        """The overlap, as users see it, when each direction has overlap q."""
        return q


class IsotropicSide(SideCurve):
    """A vector prior of mean zero whose overlap is a multiple of the identity at every γ·I.

    Averages are for one of its `rank` directions.
    """

    noise = 1e-7
    departure = 1.0

    def __init__(self, prior: Mixture) -> None:
        values, vectors = np.linalg.eigh(prior.power)
        if not prior.is_centred or values[-1] == 0:
            raise no_curve(prior)
        self.basis = vectors[:, values > 1e-9 * values[-1]]
        self.rank, self.power = self.basis.shape[1], float(values[-1])
        if values[-self.rank] < (1 - 1e-9) * self.power:
            raise no_curve(prior)
        check_dimension(self.rank)
        variances = self.basis.T @ prior.variances @ self.basis
        self.prior = Mixture(prior.weights, prior.means @ self.basis, variances)
        reach = self.prior.reach
        # Cubature in many dimensions is itself not quite isotropic.
        slack = 1e-4 if self.rank <= 3 else 2e-2
        for gamma in np.geomspace(0.3 / reach, 3 / self.power, 4):
            overlap = np.linalg.eigvalsh(vector_channel(self.prior, np.array(gamma)).overlap)
            if overlap[0] < (1 - slack) * overlap[-1]:
                raise no_curve(prior)

    @property
    def grid(self) -> Array:
        return _grid(self.power, self.prior.reach, 1e-5, 5)

    def overlap(self, q: float) -> Any:
        return q * self.basis @ self.basis.T

    def at(self, gamma: Array) -> ChannelAverages:
        identity = np.eye(self.rank).ravel()
        rows = []
        for value in gamma:
            overlap, mmse, slope, psi, information = astuple(vector_channel(self.prior, value))
            rows.append(
                [overlap.trace(), mmse.trace(), identity @ slope @ identity, psi, information]
            )
        return ChannelAverages(*np.transpose(rows) / self.rank)


def no_curve(prior: Mixture) -> NoCurveError:
    return NoCurveError(
        f"{prior} does not treat its directions alike, so its fixed points do not lie on one "
        "curve. Use cavity.thresholds or cavity.phase_diagram, which search for them."
    )


def side(prior: Mixture) -> SideCurve:
    return IsotropicSide(prior) if prior.is_vector else SideCurve(prior)
