"""Sums as text and as pictures."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from cavity.diagrams.coefficients import Coefficient, is_symbolic, total_of
from cavity.graphs.drawing import Drawing, Label, Shape
from cavity.numerics.checks import whole_number

MAX_SHOWN = 40


@dataclass(frozen=True, repr=False)
class PolynomialInN:
    """A coefficient that depends on n, as (power, coefficient) pairs. Call it with n."""

    terms: tuple[tuple[int, Coefficient], ...]

    def __call__(self, n: Coefficient) -> Coefficient:
        base = n if is_symbolic(n) else Fraction(whole_number("n", n, 1))
        return total_of(value * base**power for power, value in self.terms)

    def __repr__(self) -> str:
        return " ".join(_with_n(*term, index == 0).text for index, term in enumerate(self.terms))


def _signed(value: Coefficient, first: bool, bare: bool) -> Label:
    """A coefficient with its sign, as it stands in a sum. A 1 is written only if `bare`."""
    if isinstance(value, PolynomialInN):
        if len(value.terms) == 1:
            return _with_n(*value.terms[0], first)
        parts = [_with_n(*term, index == 0) for index, term in enumerate(value.terms)]
        negative = False
        size = Label(*(f"({' '.join(forms)})" for forms in zip(*parts, strict=True)))
    elif is_symbolic(value):
        from sympy import latex

        negative = value.could_extract_minus_sign() and not value.is_Add
        shown, pattern = -value if negative else value, "({})" if value.is_Add else "{}"
        size = Label(pattern.format(shown), pattern.format(latex(shown)))
    else:
        negative = value < 0
        size = Label("", "") if abs(value) == 1 and not bare else _number(abs(value))
    sign = ("-" if negative else "") if first else ("- " if negative else "+ ")
    return Label(sign + size.text, sign + size.tex)


def _with_n(power: int, value: Coefficient, first: bool) -> Label:
    text, tex = _signed(value, first, bare=power <= 0)
    if power == 0:
        return Label(text, tex)
    if isinstance(value, Fraction):
        text = text.replace(str(abs(value)), f"({abs(value)})")
    link = "/" if power < 0 else " " if text.strip("+- ") else ""
    if abs(power) == 1:
        return Label(f"{text}{link}n", f"{tex}{link}n")
    return Label(f"{text}{link}n^{abs(power)}", f"{tex}{link}n^{{{abs(power)}}}")


def _number(value: Coefficient) -> Label:
    if isinstance(value, Fraction):
        return Label(str(value), rf"\frac{{{value.numerator}}}{{{value.denominator}}}")
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    digits, _, exponent = text.partition("e")
    return Label(text, rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else text)


def written(terms: Iterable[tuple[str, Coefficient]], most: int | None = None) -> str:
    """A sum such as `3 - 2 x + y`. The constant's name is empty."""
    listed = list(terms)
    parts = []
    for index, (name, value) in enumerate(listed[:most]):
        factor = _signed(value, index == 0, not name).text
        parts.append(f"{factor} {name}" if name and factor.strip("+- ") else factor + name)
    if len(listed) > len(parts):
        parts.append(f"+ {len(listed) - len(parts):,} more")
    return " ".join(parts) or "0"


def drawn(terms: Sequence[tuple[Shape, Coefficient]], count: int) -> list[Label | Shape]:
    """A row of a figure: the first `terms` of a sum that has `count`."""
    row: list[Label | Shape] = []
    for index, (shape, value) in enumerate(terms):
        row += [_signed(value, index == 0, False), shape]
    if count > len(terms):
        rest = f"{count - len(terms):,} more"
        row.append(Label(f"+ {rest}", rf"+ \mbox{{{rest}}}"))
    return row or [Label("0", "0")]


class Drawable(ABC):
    """Something that draws itself in a notebook, as SVG and as TikZ."""

    @abstractmethod
    def _rows(self, most: int) -> list[list[Label | Shape]]: ...

    def to_svg(self, most: int = MAX_SHOWN) -> str:
        """An SVG document with the first `most` terms. The root is the red square."""
        return Drawing(self._rows(whole_number("most", most, 1))).to_svg()

    def to_tikz(self, most: int = MAX_SHOWN) -> str:
        """A `tikzpicture` with the first `most` terms. It needs no TikZ library."""
        return Drawing(self._rows(whole_number("most", most, 1))).to_tikz()

    def _repr_svg_(self) -> str | None:
        try:
            return self.to_svg()
        except ValueError:
            # The notebook then shows the text, which says that there are too many trees.
            return None
