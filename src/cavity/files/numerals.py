"""Numbers as text, as printf's %g writes them, but ten times sooner than Python can."""

import math

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.types import Array

_ZERO, _POINT, _MINUS, _PLUS, _E, _NEWLINE = b"0.-+e\n"
_INFINITY = tuple(b"inf")
# A number is scaled in two steps, as one power of ten may be out of range.
_REACH = 170
_POWERS = np.array([float(f"1e{power}") for power in range(-_REACH, _REACH + 1)])
# Beside its figures, a cell has at most a sign, a point, an exponent such as e-308, and its end.
_OTHER_CHARACTERS = 8


def number_lines(matrix: Array, figures: int, separator: str) -> list[str]:
    """A line for each row, with up to nine `figures`. NaN is an empty cell, and -0 is 0."""
    values = np.array(matrix, float, order="C")
    text = np.empty(values.size * (figures + _OTHER_CHARACTERS), np.uint8)
    length = _write(values, figures, ord(separator), _POWERS, text)
    return text[:length].tobytes().decode().split("\n")[:-1]


@lean_kernel
def _write(values: Array, figures: int, separator: int, powers: Array, text: Array) -> int:
    at = 0
    for i in range(len(values)):
        for j in range(values.shape[1]):
            text[at] = _MINUS
            at, size = at + (values[i, j] < 0), abs(values[i, j])
            if size == 0:
                text[at], at = _ZERO, at + 1
            elif size == np.inf:
                text[at], text[at + 1], text[at + 2] = _INFINITY
                at += 3
            elif size == size:
                at = _positive(size, figures, powers, text, at)
            text[at], at = separator, at + 1
        text[at - 1] = _NEWLINE
    return at


@inlined
def _positive(size: float, figures: int, powers: Array, text: Array, at: int) -> int:
    exponent = math.floor(math.log10(size))
    shift = figures - 1 - exponent
    scaled = size * powers[_REACH + shift // 2] * powers[_REACH + shift - shift // 2]
    digits = int(np.rint(scaled))
    if digits >= powers[_REACH + figures]:
        digits, exponent = digits // 10, exponent + 1
    is_plain = -4 <= exponent < figures
    decimals = figures - 1 - exponent * is_plain
    while decimals and digits % 10 == 0:
        digits, decimals = digits // 10, decimals - 1
    point = at + 1 + max(exponent, 0) * is_plain
    digits = _last_digits(digits, text, point + 1, decimals)
    _last_digits(digits, text, at, point - at)
    text[point], at = _POINT, point + decimals + (decimals > 0)
    if is_plain:
        return at
    text[at], text[at + 1] = _E, _MINUS if exponent < 0 else _PLUS
    width = 2 + (abs(exponent) > 99)
    _last_digits(abs(exponent), text, at + 2, width)
    return at + 2 + width


@inlined
def _last_digits(number: int, text: Array, at: int, count: int) -> int:
    """Write `count` of them, and return the rest of the number."""
    rest, ten = np.uint64(number), np.uint64(10)
    for place in range(at + count - 1, at - 1, -1):
        text[place], rest = rest % ten + np.uint64(_ZERO), rest // ten
    return int(np.int64(rest))
