"""Bounds on the least error, for degrees too high for a full solve."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb

from cavity.lowdegree import max_degrees
from cavity.lowdegree.float_projection import float_recursion
from cavity.lowdegree.problem import Model, SideMoments, per_side, priors_of, read_sides
from cavity.lowdegree.rationals import as_result
from cavity.lowdegree.recursion import Level, run_recursion
from cavity.lowdegree.reduced_projection import ReducedProjection
from cavity.lowdegree.solvers import PrecisionLost
from cavity.lowdegree.targets import Tabulated, Target, signal_polynomial
from cavity.numerics import checks
from cavity.numerics.quadrature import gauss_hermite, mixture_rule
from cavity.priors.channel import scalar_channel
from cavity.priors.mixture import Mixture

MAX_FACTORS = 20
SOLVED_DEGREE = 18
_MARGIN = 1e-10
_FITTED_MARGIN = 1e-3
# A Bayes error is the mean square of differences of targets, each rounded by this share.
_ROUNDING = 1e-14
# Above this precision the channel tells the nodes of a tabulated target apart.
_MAX_TABULATED_PRECISION = 200
_MAX_TABULATED_NODES = 20_000


@dataclass(frozen=True)
class Bounds:
    """The least error of this degree lies from `lower` to `upper`. Neither is the error itself."""

    degree: int
    lower: float
    upper: float

    def __repr__(self) -> str:
        return f"Bounds(degree={self.degree}, lower={self.lower:.10g}, upper={self.upper:.10g})"


def bounds(model: Model, degree: int, *, target: Target = None, solved: int = SOLVED_DEGREE) -> Any:
    """Bounds on the limit of `mmse`, for degrees that are too high to solve in full.

    The upper bound is the error of a polynomial from a smaller space, and the lower bound is that
    of Bayes AMP with one product for each degree beyond `solved`. Both are widened by about 1e-10
    to cover rounding. Where AMP works with a mixture fitted to the prior, as for a sample, the
    lower bound is widened by 1e-3.

    At very high degrees the upper bound levels off above AMP's error, and under a strong signal the
    two bounds stay apart. With a fitted mixture the lower bound is not rigorous.

    Parameters
    ----------
    model, target
        As in `mmse`.
    degree
        At most 512.
    solved
        Degrees up to this one, which is at most 26, are computed in full.

    Returns
    -------
    Bounds
        The lower and the upper bound. The rectangular model gives a pair (u, v).

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> model = SpikedWigner(priors.Discrete([1, -1], [0.75, 0.25]), snr=1)
    >>> found = lowdegree.bounds(model, 16, solved=8)
    >>> round(found.lower, 2), round(found.upper, 2)
    (0.53, 0.53)
    """
    return bounds_by_degree(model, degree, target=target, solved=solved)[-1]


def bounds_by_degree(
    model: Model, degree: int, *, target: Target = None, solved: int = SOLVED_DEGREE
) -> list[Any]:
    """`bounds` at each degree from 0, at the cost of the last.

    Parameters
    ----------
    model, degree, target, solved
        As in `bounds`.

    Returns
    -------
    list
        The `degree + 1` results of `bounds`.

    Examples
    --------
    >>> from cavity import SpikedWigner, lowdegree, priors
    >>> model = SpikedWigner(priors.Discrete([1, -1], [0.75, 0.25]), snr=1)
    >>> [round(each.upper, 3) for each in lowdegree.bounds_by_degree(model, 2)]
    [0.75, 0.632, 0.58]
    """
    degree = max_degrees.check_bounds(degree)
    solved = min(checks.whole_number("solved", solved, 0, max_degrees.FLOAT), degree)
    sides = read_sides(model, 2 * max(min(MAX_FACTORS, degree), solved), target)
    return bounds_beyond(priors_of(model), sides, solved_levels(sides, solved), degree)


def solved_levels(sides: tuple[SideMoments, ...], degree: int) -> list[list[Level]]:
    """The levels from degree 0, as far towards `degree` as they keep ten digits."""
    known = []
    with contextlib.suppress(PrecisionLost):
        for levels, _ in float_recursion(sides, degree):
            known.append(levels)
    return known


def bounds_beyond(
    priors: tuple[Mixture, ...],
    sides: tuple[SideMoments, ...],
    known: list[list[Level]],
    degree: int,
) -> list[Any]:
    """The bounds at each degree from 0. The sides need moments to 2 · min(MAX_FACTORS, degree)."""
    lowers = bayes_errors(priors, sides, known, degree)
    uppers = (
        known if len(known) > degree else _reduced(sides, known, degree, min(MAX_FACTORS, degree))
    )
    fitted = any(prior.is_fitted for prior in priors)
    found = []
    for at, both in enumerate(zip(lowers, uppers, strict=True)):
        margin = _FITTED_MARGIN if fitted and at >= len(known) else _MARGIN
        widened = []
        for side, lower, level in zip(sides, *both, strict=True):
            upper = as_result(level.error)
            if at >= len(known):
                lower = (
                    max(math.sqrt(lower) - _ROUNDING * float(arb(side.target_power).sqrt()), 0) ** 2
                )
            widened.append(Bounds(at, min(lower, upper) * (1 - margin), upper * (1 + _MARGIN)))
        found.append(per_side(widened))
    return found


def _reduced(
    sides: tuple[SideMoments, ...], known: list[list[Level]], degree: int, factors: int
) -> list[list[Level]]:
    projections = [
        ReducedProjection(
            side, sides[side.source], degree, factors, [levels[index] for levels in known]
        )
        for index, side in enumerate(sides)
    ]
    try:
        return list(run_recursion(sides, projections, degree))
    except PrecisionLost:
        # Rounded moments can make the matrix indefinite. With no factors it is only a constant.
        return _reduced(sides, known, degree, factors // 2)


def bayes_errors(
    priors: tuple[Mixture, ...],
    sides: tuple[SideMoments, ...],
    known: list[list[Level]],
    degree: int,
) -> list[list[float]]:
    """The sum of the x_j is sufficient, so no polynomial beats the posterior mean given it."""
    errors = [[as_result(level.error) for level in levels] for levels in known]
    overlaps = [float(level.overlap) for level in known[-1]]
    while len(errors) <= degree:
        gammas = [float(side.gain) * overlaps[side.source] for side in sides]
        overlaps = [scalar_channel(*each).overlap for each in zip(priors, gammas, strict=True)]
        errors.append([target_error(*each) for each in zip(priors, sides, gammas, strict=True)])
    return errors


def target_error(prior: Mixture, side: SideMoments, gamma: float) -> float:
    """E Var(ψ(Θ) | √γ Θ + G)."""
    if not side.target_variance:
        return 0.0
    if side.table is not None:
        return _tabulated_error(prior, side.table, gamma)
    if side.target == signal_polynomial():
        return float(scalar_channel(prior, gamma).mmse)
    psi = np.polynomial.Polynomial([float(value) for value in side.target.coeffs()])
    centres, widths = np.sqrt(gamma) * prior.means, 1 + gamma * prior.variances
    x, masses = mixture_rule(prior.weights, centres, np.sqrt(widths))
    spreads = (prior.variances / widths)[:, None]
    located = prior.means[:, None] + np.sqrt(gamma) * spreads * (x - centres[:, None])
    nodes, weights = gauss_hermite(psi.degree() + 1)
    values = psi(located[..., None] + np.sqrt(spreads)[..., None] * nodes)
    means = (masses * (values @ weights)).sum(axis=0) / np.maximum(masses.sum(axis=0), 1e-300)
    return float((masses * (np.square(values - means[:, None]) @ weights)).sum())


def _tabulated_error(prior: Mixture, table: Tabulated, gamma: float) -> float:
    nodes, weights, values = (each[table.weights * (1 + table.values**2) > 1e-20] for each in table)
    precision = gamma * prior.variances.max()
    if precision > _MAX_TABULATED_PRECISION or len(nodes) > _MAX_TABULATED_NODES:
        raise ValueError(
            "The Bayes error of a target that is no polynomial cannot be found under so strong a "
            "signal, or for so large a prior. Use lowdegree.mmse, which does not need it."
        )
    _, masses = mixture_rule(weights, math.sqrt(gamma) * nodes, np.ones(len(nodes)))
    means = values @ masses / np.maximum(masses.sum(axis=0), 1e-300)
    return float((masses * np.square(values[:, None] - means)).sum())
