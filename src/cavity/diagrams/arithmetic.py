"""The operators that follow from a sum and a product."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from cavity.diagrams.coefficients import Coefficient, as_coefficient, reciprocal

MAX_EXPONENT = 1000


class Arithmetic(ABC):
    """A commutative ring of entrywise values that contains the coefficients."""

    # NumPy scalars then leave mixed arithmetic to the reflected operators below.
    __array_ufunc__: Any = None

    @abstractmethod
    def _constant(self, value: Coefficient) -> Any: ...

    @abstractmethod
    def _plus(self, other: Any) -> Any: ...

    @abstractmethod
    def _times(self, other: Any) -> Any: ...

    @abstractmethod
    def _check_products(self, other: Any, count: int) -> None:
        """Refuse `count` products that each cost at least as much as `self * other`."""

    def _lifted(self, other: object) -> Any:
        if isinstance(other, Arithmetic):
            return other if type(other)._plus is type(self)._plus else None
        value = as_coefficient(other)
        return None if value is None else self._constant(value)

    def __add__(self, other: object) -> Any:
        lifted = self._lifted(other)
        return NotImplemented if lifted is None else self._plus(lifted)

    def __mul__(self, other: object) -> Any:
        lifted = self._lifted(other)
        return NotImplemented if lifted is None else self._times(lifted)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Self:
        return self

    def __sub__(self, other: object) -> Any:
        lifted = self._lifted(other)
        return NotImplemented if lifted is None else self._plus(-lifted)

    def __rsub__(self, other: object) -> Any:
        return (-self).__add__(other)

    def __truediv__(self, other: object) -> Any:
        value = as_coefficient(other)
        if value is None:
            raise not_polynomial("Division by a vector")
        return self * reciprocal(value)

    def __pow__(self, exponent: object) -> Any:
        # The factor has few terms and the power many, so squaring would cost more than this.
        power = self._constant(1)
        for left in range(whole_exponent(exponent), 0, -1):
            power._check_products(self, left)
            power = power._times(self)
        return power

    def _sympy_(self) -> None:
        """Tell SymPy to leave `symbol * self` to the reflected operators."""
        from sympy import SympifyError

        raise SympifyError(type(self).__name__)


def whole_exponent(exponent: object) -> int:
    value = as_coefficient(exponent)
    if not isinstance(value, int | float) or value < 0 or value != int(value):
        raise not_polynomial(f"The power {exponent}")
    if value > MAX_EXPONENT:
        raise ValueError(f"The exponent is {exponent}, but may be at most {MAX_EXPONENT:,}.")
    return int(value)


def not_polynomial(step: str) -> ValueError:
    return ValueError(
        f"{step} is not a polynomial step, so it has no finite expansion in diagrams. Use +, -, *, "
        "whole powers, products with the matrix and averages; replace any other function by a "
        "polynomial that approximates it."
    )


def polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """The polynomial with these ascending coefficients at `x`, by Horner's rule."""
    value = x * 0
    for coefficient in reversed(coefficients):
        value = value * x + coefficient
    return value
