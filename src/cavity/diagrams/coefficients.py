"""Finite sums with exact, floating-point or symbolic coefficients."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any, TypeAlias, TypeVar

import numpy as np

Coefficient: TypeAlias = Any
"""An int, a Fraction, a float or a SymPy expression."""

Key = TypeVar("Key", bound=Hashable)

# Python refuses to print an integer of more than 4,300 digits.
MAX_DIGITS = 4000
_MAX_BITS = int(MAX_DIGITS * math.log2(10))
_CANCELLED = 1e-13


def as_coefficient(value: object) -> Coefficient | None:
    """The value as a coefficient, or None if it is not one."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if is_symbolic(value):
        return _tidy(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Rational):
        return _tidy(Fraction(int(value.numerator), int(value.denominator)))
    if isinstance(value, Real | Decimal):
        return _tidy(float(value))
    return None


def is_symbolic(value: object) -> bool:
    return hasattr(value, "free_symbols")


def total_of(values: Iterable[Coefficient]) -> Coefficient:
    return collect((None, value) for value in values).get(None, 0)


def reciprocal(value: Coefficient) -> Coefficient:
    if value == 0:
        raise ValueError("The function divides by zero, or by an average whose limit is zero.")
    return _tidy(Fraction(1, value) if isinstance(value, int) else 1 / value)


def raised(base: Coefficient, exponent: int | Fraction) -> Coefficient:
    """The power. One that would be too long is refused before it is computed."""
    base = reciprocal(base) if exponent < 0 else base
    if isinstance(base, int | Fraction) and (_bits(base) - 1) * abs(float(exponent)) > _MAX_BITS:
        raise _too_long()
    return base if base == 1 else _tidy(base ** abs(exponent))


def collect(terms: Iterable[tuple[Key, Coefficient]]) -> dict[Key, Coefficient]:
    """Add the coefficients of equal keys, and drop the zeros."""
    sums: dict[Key, Coefficient] = {}
    try:
        for key, value in terms:
            earlier = sums.get(key)
            total = value if earlier is None else earlier + value
            # Floats that cancel up to rounding give 0, so that the term goes.
            cancels = type(total) is float and abs(total) < _CANCELLED * abs(value)
            sums[key] = 0 if cancels else total
    except OverflowError:
        raise _overflow() from None
    return {key: tidy for key, value in sums.items() if (tidy := _tidy(value)) != 0}


def bilinear(
    left: Mapping[Key, Coefficient],
    right: Mapping[Key, Coefficient],
    rule: Callable[[Key, Key], Iterable[tuple[Key, int]]],
) -> dict[Key, Coefficient]:
    """The product of two sums, given `rule` for the product of two keys."""
    return collect(
        (key, a * b * count)
        for one, a in left.items()
        for other, b in right.items()
        for key, count in rule(one, other)
    )


def _tidy(value: Coefficient) -> Coefficient:
    if type(value) is int and value.bit_length() <= _MAX_BITS:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _overflow()
        return value
    if is_symbolic(value):
        value = value.expand()
        if not value.is_Rational:
            return 0 if value.is_zero else value
        value = Fraction(int(value.p), int(value.q))
    if _bits(value) > _MAX_BITS:
        raise _too_long()
    return value.numerator if value.denominator == 1 else value


def _bits(value: int | Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


@contextmanager
def refusing_overflow(what: str) -> Iterator[None]:
    try:
        with np.errstate(over="raise", invalid="raise"):
            yield
    except (OverflowError, FloatingPointError):
        raise ValueError(f"{what} overflows floating point. Rescale it.") from None


def _too_long() -> ValueError:
    return ValueError(
        f"An exact coefficient has passed the limit of {MAX_DIGITS:,} digits. Take fewer "
        "steps, or start from `1.0 * one` to work in floating point."
    )


def _overflow() -> ValueError:
    return ValueError(
        "A coefficient is infinite or NaN, but must be finite. If the iteration diverges, "
        "rescale it or take fewer steps."
    )
