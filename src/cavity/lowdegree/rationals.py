"""Numbers into FLINT's fractions, which all methods compute with, and out again for users."""

from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq

from cavity.numerics.types import Array
from cavity.priors.exact import as_fraction

_PRINTABLE_BITS = 14_000


class LongFraction(Fraction):
    """A Fraction that can be printed, although Python writes no integer of over 4,300 digits."""

    __slots__ = ()

    def __str__(self) -> str:
        return str(rational(self))

    def __repr__(self) -> str:
        return f"Fraction({fmpq(self.numerator)}, {fmpq(self.denominator)})"


def rational(value: Any) -> Any:
    """The number that was meant: 0.02 is 1/50."""
    return fmpq(*as_fraction(value).as_integer_ratio())


def dyadic(value: float) -> Any:
    """The very number that a float holds."""
    return fmpq(*float(value).as_integer_ratio())


def centre(ball: Any) -> Any:
    """The midpoint of a ball."""
    mantissa, exponent = ball.mid().man_exp()
    return fmpq(mantissa) * fmpq(2) ** int(exponent)


def as_result(value: Any, exact: bool = False) -> Any:
    """A result in the type that users get."""
    if exact:
        terms = int(value.numerator), int(value.denominator)
        long = max(term.bit_length() for term in terms) > _PRINTABLE_BITS
        return (LongFraction if long else Fraction)(*terms)
    try:
        return float(value)
    except OverflowError:
        raise ValueError(
            "A result is too large for a float. Rescale the prior or the target."
        ) from None


def as_result_array(values: Any, exact: bool = False) -> Array:
    array = np.asarray(values)
    if array.dtype != object and not exact:
        return array.astype(float)
    return np.reshape([as_result(value, exact) for value in array.ravel().tolist()], array.shape)
