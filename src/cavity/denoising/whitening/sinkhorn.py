"""Noise variances for each row and column, from the squares of the residuals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cavity.denoising.counts import drawn_to_depth
from cavity.denoising.table import Pair, Table, reciprocal
from cavity.numerics.types import Array

NOISE_FLOOR = 1e-10
"""The least noise variance of a standardised entry. Below it lies rounding error."""

# A line that the components fit exactly, such as a repeated column, would otherwise get all the
# weight. These are the least variances of a row and of a column, relative to the median one.
_QUIETEST = (1e-2, 1e-3)
_MAX_PASSES = 6
# Wrong weights cost a component the variance of their logarithm, as a share of its strength.
_NEGLIGIBLE_LOSS = 0.01
_MAX_SHRINKAGE = 3.0
# Two lines that agree each carry half of their component. One that carries much more stands alone.
_MAX_SHARE = 0.65


@dataclass(frozen=True)
class Leverages:
    """How a low-rank fit has eaten into the residuals."""

    rank: int
    precisions: Pair
    """Those that the fit was made under."""
    leverages: Pair
    """The share of each row's and column's noise that went into the fit."""
    absorbed: Pair
    """The same, less the signal that the fit has missed and so left among the residuals."""
    shares: Pair
    """How much of the components' signal each line carries, beyond an even share."""
    explained: Pair
    """The variance that the fit took from each line, over the noise that it was taken to have."""

    @staticmethod
    def none(table: Table) -> "Leverages":
        zeros = np.zeros(table.data.shape[0]), np.zeros(table.data.shape[1])
        return Leverages(0, table.ones, zeros, zeros, zeros, zeros)


@dataclass(frozen=True)
class Scaling:
    precisions: Pair
    """Their product is the reciprocal of an entry's noise variance, up to a common factor."""
    column_sums: Array
    """Of the squared residuals under `weights(precisions)`."""
    moved: bool
    row_variances: Array
    """As measured, before any is drawn towards the others, up to a common factor."""


def weights(table: Table, precisions: Pair) -> Pair:
    """Weights that even out the variance of all entries, the missing ones counting as zeros."""
    return precisions[0] / table.coverage[0], precisions[1] / table.coverage[1]


def moderated(logs: Array, freedom: Array) -> Array:
    """Log variances drawn towards their mean by as much as sampling explains their differences.

    Where the noise is even, weighting by the raw estimates would only add their error to it. None
    moves by more than a few standard errors, so that a single odd line stays odd.
    """
    sampling = 2 / np.maximum(freedom, 0.05)
    # The logarithm of an unbiased estimate falls short by about half its variance.
    logs = logs + np.minimum(sampling, 2) / 2
    trust = 1 / (sampling + logs.var())
    centre = np.average(logs, weights=trust)
    spread = max(np.average((logs - centre) ** 2 - sampling * (1 + sampling / 2), weights=trust), 0)
    return drawn_in(logs, sampling, float(centre), float(spread))


def drawn_in(logs: Array, sampling: Array, centre: float, spread: float) -> Array:
    limit = _MAX_SHRINKAGE * np.sqrt(sampling)
    return np.asarray(logs - ((logs - centre) * sampling / (sampling + spread)).clip(-limit, limit))


def first_precisions(table: Table) -> Pair:
    """From the variances of the columns alone."""
    rows, columns = (active.astype(float) for active in table.active)
    if not table.symmetric:
        active = table.active[1]
        logs = 2 * np.log(table.scale[active])
        columns[active] = np.exp(logs - moderated(logs, table.counts[1][active] - 1))
    return rows, columns


def scale(
    table: Table,
    squares: Callable[[Pair], Pair],
    precisions: Pair,
    fitted: Leverages,
    *,
    agreement: Callable[[Pair, Array], Array] | None = None,
    own_units: bool = True,
    elasticity: float = 1.0,
    least_energy: float = 0.0,
    slack: float = 1.0,
) -> Scaling:
    """Rescale rows and columns in turn until each has the same mean square (Sinkhorn's method).

    Args:
        squares: The weighted sums of squares of each row and column, under some precisions.
        agreement: For precisions and the rows' variances, the share of each that other rows repeat.
        own_units: Whether the columns are compared in the user's units.
        elasticity: The power of a line's precision that its sum grows with, which is below 1 where
            the residuals are clipped.
        least_energy: At or below this sum of squares, the precisions are left as they are.
        slack: A factor on the tolerance.
    """
    # Uneven variance moves the edge of the spectrum by about the variance of its logarithm.
    tolerance = slack * np.sqrt(0.5 * table.bulk.tracy_widom_scale / table.bulk.edge)
    shared = np.zeros(len(precisions[0]))
    for done in range(_MAX_PASSES):
        sums = squares(precisions)
        energy = float(sums[0].sum())
        variances = [measured_variances(table, axis, sums[axis], fitted) for axis in (0, 1)]
        row_variances = variances[0] * reciprocal(precisions[0])
        if done == _MAX_PASSES - 1 or energy <= (0 if done else least_energy):
            break
        if agreement is not None and not done:
            shared = agreement(precisions, row_variances)
        typical = np.median(row_variances[table.active[0]]) * precisions[0]
        variances[0] = np.maximum(variances[0] * (1 - shared), np.minimum(variances[0], typical))
        proposals = [
            _propose(table, axis, variances[axis], precisions[axis], fitted, own_units, elasticity)
            for axis in (0, 1)
        ]
        if own_units and not table.is_continuous:
            proposals = _within_totals(table, proposals, energy)
        proposals = list(map(_anchored, proposals, precisions, table.active))
        steps = [
            np.log(new[at] / old[at])
            for new, old, at in zip(proposals, precisions, table.active, strict=True)
        ]
        changes = [_change(table, axis, steps[axis], fitted, slack) for axis in (0, 1)]
        if max(changes) <= tolerance * (0.5 if done else 1):
            break
        if done > 1:
            # Variances that are a row's times a column's have settled by now. Others would swing.
            proposals = [np.sqrt(new * old) for new, old in zip(proposals, precisions, strict=True)]
        if changes[0] <= tolerance / 2 and not table.symmetric:
            # Rows that stay as they are leave the column means and a Gram matrix valid.
            proposals[0] = precisions[0]
        precisions = proposals[0], proposals[0 if table.symmetric else 1]
    return Scaling(precisions, sums[1], done > 0, row_variances)


def _freedom(table: Table, axis: int, rank: int, taken: Array) -> Array:
    counts, spent = table.counts[axis], rank + (table.design.shape[1] if axis else 0)
    return np.asarray(np.maximum(np.maximum(counts - spent, 0.1 * counts) * (1 - taken), 0.01))


def measured_variances(table: Table, axis: int, sums: Array, fitted: Leverages) -> Array:
    """Of each line's noise under the present precisions, with a median of 1."""
    variances = (
        sums * table.counts[axis] / _freedom(table, axis, fitted.rank, fitted.absorbed[axis])
    )
    seen = variances[table.active[axis]]
    return np.asarray(variances / max(np.median(seen), 1e-3 * seen.mean(), 1e-300))


def _least_identified(logs: Array, fitted: Leverages, axis: int, active: Array) -> Array:
    """The least log variance of a line that carries so much of the fit that it hides its noise.

    A line alone is no evidence of a component, and gets the variance at which it carries no more
    than `_MAX_SHARE`. Two that predict each other gain at most a double weight from that.
    """
    shares = fitted.shares[axis][active].clip(1e-6, 1 - 1e-9)
    assumed = -np.log(fitted.precisions[axis][active])
    assumed += np.median(logs - assumed)
    whole = np.log(np.exp(logs - assumed) + fitted.explained[axis][active]) + assumed
    alone = assumed + np.log(shares / (1 - shares) * (1 - _MAX_SHARE) / _MAX_SHARE)
    paired = np.median(logs) + np.log(2 * shares**2).clip(max=0)
    return np.asarray(np.minimum(whole, np.maximum(alone, paired)))


def _propose(
    table: Table,
    axis: int,
    variances: Array,
    precisions: Array,
    fitted: Leverages,
    own_units: bool,
    elasticity: float,
) -> Array:
    active = table.active[axis]
    freedom = _freedom(table, axis, fitted.rank, fitted.leverages[axis])[active]
    logs = np.log(np.maximum(variances[active], 1e-12))
    logs += (1 / elasticity - 1) * logs.clip(-1, 1)
    logs -= np.log(precisions[active])
    if table.totals is not None and not axis:
        logs = drawn_to_depth(logs, table.totals[active])
    if table.symmetric and not table.is_continuous:
        # A sparse graph's few edges make poor variances, and scaling by them makes a component of
        # every twig. The mean is added to each, as to the degrees of a regularised Laplacian.
        logs = np.logaddexp(logs, np.log(np.exp(logs).mean()))
    least = (
        _least_identified(logs, fitted, axis, active)
        if fitted.rank and elasticity == 1
        else -np.inf
    )
    units = 2 * np.log(table.scale[active]) if axis and own_units else 0
    # A column that is quiet only because a wild entry swelled its scale is ordinary in own units.
    typical = np.minimum(np.median(logs), np.median(logs + units) - units)
    logs = np.maximum(logs, typical + np.log(_QUIETEST[0 if table.symmetric else axis]))
    logs = np.maximum(moderated(logs + units, freedom * elasticity) - units, least)
    proposal = np.zeros(len(active))
    proposal[active] = np.exp(np.median(logs + np.log(precisions[active])) - logs)
    return proposal


def _anchored(new: Array, old: Array, active: Array) -> Array:
    """`new` on the scale of `old` and within the reach of rounding, so that it cannot run away."""
    logs = np.log(new[active])
    logs = logs.clip(*(np.median(logs) + np.log([NOISE_FLOOR, 1 / NOISE_FLOOR])))
    anchored = np.zeros(len(new))
    anchored[active] = np.exp(logs + np.median(np.log(old[active]) - logs))
    return anchored


def _within_totals(table: Table, precisions: list[Array], energy: float) -> list[Array]:
    """Raised where they would give a line much more noise than its entries hold in all.

    Where most entries are 0 and a few lines are hubs, no scaling evens out the squares. The search
    would drive the hubs' weights to nothing, and leave the fit free among them.
    """
    seen = [each[active] for each, active in zip(precisions, table.active, strict=True)]
    if min(each.min() / np.median(each) for each in seen) > 0.1:
        return precisions
    level = energy / (table.sizes[0] * table.sizes[1])
    # One line can hold nearly all the noise, and its few entries say little of the others' totals.
    variances = [np.sort(1 / each)[: max(199 * len(each) // 200, 1)].mean() for each in seen]
    return [
        np.maximum(
            precisions[axis],
            level
            * variances[1 - axis]
            * reciprocal(3 * table.mean_squares[axis])
            * table.ones[axis],
        )
        for axis in (0, 1)
    ]


def _change(table: Table, axis: int, steps: Array, fitted: Leverages, slack: float) -> float:
    """The typical change of a log precision, overall or where the components lie."""
    leverages = fitted.leverages[axis][table.active[axis]]
    where_it_matters = leverages @ steps**2 / max(leverages.sum(), 1e-12)
    where_it_matters *= where_it_matters > _NEGLIGIBLE_LOSS
    # A single line whose variance alone would stand out of the spectrum must not be left as it is.
    own, other = table.sizes[axis], table.sizes[1 - axis]
    if -steps.min() > slack * np.log1p(0.5 * np.sqrt(own / other)):
        return np.inf
    return float(np.sqrt(max(np.mean(steps**2), where_it_matters / 10)))
