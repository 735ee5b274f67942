"""The error of a given polynomial of the recursion, in high precision.

A weak mean under a strong signal leaves an error that is a small difference of large terms, so a
solve in floats gets few of its digits. But the error is least at the solution, so that of the
rounded solution is off only by the square of the rounding.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from flint import arb, arb_mat, arb_poly

from cavity.lowdegree.head import HEAD, Head, HermiteMoments, squared_slopes
from cavity.lowdegree.partitions import Index, lowered, trimmed
from cavity.lowdegree.rationals import centre
from cavity.lowdegree.solvers import working_precision
from cavity.numerics.types import Array


def explained_by(
    head: Head,
    tail: Sequence[Index],
    corrections: Array,
    target: int,
    moments: HermiteMoments,
    deltas: Sequence[Any],
) -> Any:
    """E target² less the error of an estimate, as a fraction.

    The estimate is the projection on the head plus Σ corrections[a, t] P_a He_α/√α!, α = tail[t].
    """
    count, degree = len(corrections), len(deltas)
    with working_precision(moments.working_bits(deltas, degree)):
        weights = arb_mat(corrections.tolist())
        for a in range(count):
            weights[a, 0] += head.precise_coordinates[target][a]
        to_hermite = arb_mat([row[:count] for row in head.precise_polynomials[:count]])
        combined = (to_hermite.transpose() * weights).mid().transpose().tolist()
        heads = head.exponents[:count].tolist()
        terms: dict[Index, Any] = {}
        for index, values in zip(tail, combined, strict=True):
            scale = arb(_factorial(index)).rsqrt()
            for exponents, value in zip(heads, values, strict=True):
                if not value.is_zero():
                    terms[trimmed((*exponents, *index[HEAD:]))] = value * scale
        slopes = [arb(square).sqrt() for square in squared_slopes(deltas, moments.variance)]
        given_signal = _shifted(terms, slopes)
        square = sum((_factorial(index) * f * f for index, f in given_signal.items()), arb_poly())
        correlation = _mean(given_signal.get((), arb_poly()), moments.values[1 + target])
        return centre(2 * correlation - _mean(square, moments.values[0]))


def _shifted(terms: dict[Index, Any], slopes: list[Any]) -> dict[Index, Any]:
    """Σ terms[α] He_α(ξ + z · slopes) in the He_α(ξ), with polynomials in z as coefficients."""
    series: dict[Index, list[Any]] = defaultdict(list)
    order = 0
    while terms:
        derivative: dict[Index, Any] = defaultdict(int)
        for index, value in terms.items():
            series[index] += [*[0] * (order - len(series[index])), value]
            for j, power in enumerate(index):
                if power:
                    derivative[lowered(index, j)] += value * slopes[j] * power / (order + 1)
        terms, order = derivative, order + 1
    return {index: arb_poly(values) for index, values in series.items()}


def _mean(polynomial: Any, moments: list[Any]) -> Any:
    pairs = zip(polynomial.coeffs(), moments, strict=False)
    return sum((value * moment for value, moment in pairs), arb(0))


def _factorial(index: Index) -> int:
    return math.prod(map(math.factorial, index))
