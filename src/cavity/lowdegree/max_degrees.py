"""The highest degree of each method, and the errors for higher ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from cavity.graphs.trees import count_trees
from cavity.lowdegree.partitions import count_indices
from cavity.numerics import checks

EXACT = 11
FLOAT = 26
BOUNDS = 512
TREES = 9
EXACT_TREES = 8
FINITE = 4
PILOT = 4
"""The degree whose exact limit shows how long those of higher degrees will be."""

# The digits of an exact result that takes about a minute.
_MAX_DIGITS = 120_000
_MAX_DIGITS_BY_RECURSION = {10: 70_000, 11: 40_000}
_MAX_DIGITS_BY_TREES = {8: 40_000}
_MAX_FINITE_DIGITS = 60_000
_DIGITS_PER_DEGREE = 1 + math.sqrt(2)
_COUNTED = 200
_MULTIGRAPHS_AT_NEXT_DEGREE = 1519


def check_limit(degree: object, exact: bool) -> int:
    """For the degree recursion."""
    degree = checks.whole_number("degree", degree)
    if degree <= FLOAT:
        instead = "leave out exact for a float"
    elif degree <= BOUNDS:
        instead = "use lowdegree.bounds for a lower and an upper bound"
    else:
        instead = f"use lowdegree.bounds to degree {BOUNDS} and cavity.limits beyond"
    method, most = ("exact fractions", EXACT) if exact else ("floats", FLOAT)
    return _within(degree, most, method, f"{_count(count_indices, degree)} equations", instead)


def check_estimator(degree: object) -> int:
    degree = checks.whole_number("degree", degree)
    size = f"{_count(count_indices, degree)} terms"
    return _within(degree, FLOAT, "estimators", size, "use cavity.amp, whose error is no larger")


def check_bounds(degree: object) -> int:
    degree = checks.whole_number("degree", degree)
    instead = "use cavity.limits for the error of AMP, to which high degrees tend"
    return _within(degree, BOUNDS, "bounds", f"about {20 * degree:,} equations", instead)


def check_trees(degree: object, exact: bool, name: str = "degree") -> int:
    degree = checks.whole_number(name, degree)
    method, most = ("exact solves over trees", EXACT_TREES) if exact else ("trees", TREES)
    instead = "use the default method of lowdegree.mmse and lowdegree.estimator, which needs none"
    return _within(degree, most, method, f"{_count(count_trees, degree)} trees", instead, name)


def check_finite(degree: object) -> int:
    degree = checks.whole_number("degree", degree)
    size = "over " * (degree > FINITE + 1) + f"{_MULTIGRAPHS_AT_NEXT_DEGREE:,} multigraphs"
    return _within(degree, FINITE, "results at finite n", size, "leave out n for the limit")


def check_digits(overlaps: Sequence[Any], degree: int, trees: bool) -> None:
    """Refuse an exact limit that would be too long, from the overlaps at `PILOT`."""
    digits = max(overlap.q.bit_length() for overlap in overlaps) * math.log10(2)
    limits = _MAX_DIGITS_BY_TREES if trees else _MAX_DIGITS_BY_RECURSION
    for at in range(PILOT + 1, degree + 1):
        digits *= _DIGITS_PER_DEGREE
        _check_length(digits, limits.get(at, _MAX_DIGITS), at, degree)


def check_finite_digits(correlations: Sequence[Any], degree: int) -> None:
    """Refuse an exact solve at finite n. Its result has about the digits of all its data."""
    digits = sum(value.height_bits() for value in correlations) * math.log10(2)
    _check_length(digits, _MAX_FINITE_DIGITS, degree, degree)


def _check_length(digits: float, most: int, at: int, degree: int) -> None:
    if digits > most:
        raise ValueError(
            f"degree is {degree}, but this model's exact error of degree {at} would have about "
            f"{digits:,.0f} digits, and at most {most:,} are computed. Lower it to {at - 1}, give "
            "parameters with fewer digits, or leave out exact for a float."
        )


def _within(
    degree: int, most: int, method: str, size: str, instead: str, name: str = "degree"
) -> int:
    if degree > most:
        raise ValueError(
            f"{name} is {degree:,}, but {method} reach degree {most}: this one needs {size}. "
            f"Lower it to {most}, or {instead}."
        )
    return degree


def _count(counter: Callable[[int], int], degree: int) -> str:
    count = counter(min(degree, _COUNTED))
    text = f"{count:,}" if count < 10**12 else f"{count:.1e}"
    return text if degree <= _COUNTED else f"over {text}"
