"""Iterations written as text, for the command line. The text is parsed and never executed."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from cavity.diagrams.arithmetic import not_polynomial, whole_exponent
from cavity.diagrams.coefficients import as_coefficient, raised, reciprocal
from cavity.diagrams.tracing.matrix import TracedMatrix
from cavity.diagrams.tracing.running import Iteration
from cavity.numerics.checks import whole_number

MAX_CHARACTERS = 10_000
MAX_STEPS = 1000

_NUMBER = int | Fraction | float


def _divide(left: Any, right: Any) -> Any:
    return left * reciprocal(right) if isinstance(right, _NUMBER) else left / right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, TracedMatrix):
        raise ValueError(
            "A power of the matrix can mean two things. Write A @ A for the matrix product, or "
            "A * A for the entrywise one."
        )
    if not isinstance(base, _NUMBER):
        return base**exponent
    if not isinstance(exponent, _NUMBER):
        raise not_polynomial("An exponential")
    return raised(reciprocal(base) if exponent < 0 else base, whole_exponent(abs(exponent)))


def _root(value: Any) -> Any:
    if isinstance(value, _NUMBER) and not 0 <= value < 1e300:
        raise ValueError("sqrt needs a number from 0 to 1e300.")
    return value**0.5


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"mean": np.mean, "sum": np.sum, "sqrt": _root}


def parse_iteration(text: str, steps: int = 1) -> Iteration:
    """The function of `(a, one)` that a formula such as `A @ (A @ 1)^3` stands for.

    The formula is applied `steps` times. In it `x` is the last result, at first all ones, and
    `previous` is the one before, at first zero. Decimals are exact.
    """
    steps = whole_number("steps", steps, 1, MAX_STEPS)
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"The formula has {len(text):,} characters, but the limit is {MAX_CHARACTERS:,}."
        )
    try:
        tree = ast.parse(re.sub(r"\s+", " ", text).strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(
            f"{text!r} is neither a diagram such as '0-1 1-2' nor a formula such as "
            f"'A @ (A @ 1)^3': {getattr(error, 'msg', 'it nests too deeply')}."
        ) from None

    def iteration(a: Any, one: Any) -> Any:
        names = {"A": a, "a": a, "one": one, "n": one.size, "x": one, "previous": 0 * one}
        for _ in range(steps):
            names["previous"], names["x"] = names["x"], _value(tree, names)
        return names["x"]

    return iteration


def parse_coefficients(text: str) -> list[Fraction]:
    """The numbers of a list such as `0,1/2,-0.25`."""
    parts = [part.strip() for part in text.split(",")]
    if not all(
        re.fullmatch(r"[+-]?[0-9]{1,99}(\.[0-9]{1,99}|/[1-9][0-9]{0,99})?", p) for p in parts
    ):
        raise ValueError(f"The step is {text!r}, but must list its coefficients, such as 0,1/2,-3.")
    return [Fraction(part) for part in parts]


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    def vector(operand: ast.expr) -> Any:
        value = _value(operand, names)
        return (
            value * names["one"]
            if isinstance(value, _NUMBER) or getattr(value, "scalar", False)
            else value
        )

    match node:
        case ast.Constant(value=int() | float() as number):
            return as_coefficient(Fraction(repr(as_coefficient(number))))
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.Name(id=name):
            raise ValueError(
                f"The formula has the name {name!r}, but knows only {', '.join(names)}."
            )
        case ast.BinOp(left=left, op=ast.MatMult(), right=right):
            return vector(left) @ vector(right)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, names), _value(right, names))
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, names))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_value(argument, names) if name == "sqrt" else vector(argument))
    raise not_polynomial(repr(ast.unparse(node)))
