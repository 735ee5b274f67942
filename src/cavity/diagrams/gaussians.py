"""Polynomials in the Gaussian variables that products with the matrix create.

A state has about as many trees as its function has ways to branch, but few such variables: one for
each product. Expectations are taken here, by Isserlis' formula, and need no tree.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import count
from typing import TypeAlias

from cavity.diagrams.coefficients import Coefficient, collect, total_of
from cavity.graphs.trees import Tree

MAX_PRODUCTS = 1_000_000
MAX_DEGREE = 2000

_SERIALS = count()


class GaussianVariable(int):
    """X⁺ for the polynomial X in `source`: centred, with E X⁺Y⁺ = E XY.

    It is its serial number, so that monomials sort and hash at the speed of integers.
    """

    source: "Polynomial"
    moments: dict["Monomial", Coefficient]
    """The known expectations of the monomials whose newest variable this is."""
    trees: dict[Tree, Coefficient] | None
    is_linear: bool

    def __new__(cls, source: "Polynomial") -> "GaussianVariable":
        self = super().__new__(cls, next(_SERIALS))
        self.source, self.moments, self.trees = source, {}, None
        self.is_linear = is_linear(source)
        return self

    def __reduce__(self) -> tuple[type["GaussianVariable"], tuple["Polynomial"]]:
        return GaussianVariable, (self.source,)


Monomial: TypeAlias = tuple[GaussianVariable, ...]
"""Its variables in ascending order, each as often as its exponent."""
Polynomial: TypeAlias = dict[Monomial, Coefficient]


def is_linear(terms: Polynomial) -> bool:
    """Whether it was made without multiplying two vectors, so that all its trees are paths."""
    return all(not m or (len(m) == 1 and m[0].is_linear) for m in terms)


def check_products(left: Polynomial, right: Polynomial, count: int = 1) -> None:
    degree = sum(max(map(len, factor), default=0) for factor in (left, right))
    if degree > MAX_DEGREE:
        raise ValueError(
            f"The state would have degree {degree:,} in its Gaussian variables, but the limit is "
            f"{MAX_DEGREE:,}. Take fewer steps or a lower degree."
        )
    # Long monomials take longer to merge.
    _check_work(count * len(left) * len(right) * (1 + degree // 20))


def product(left: Polynomial, right: Polynomial) -> Polynomial:
    check_products(left, right)
    return collect(
        (tuple(sorted(one + other)), a * b) for one, a in left.items() for other, b in right.items()
    )


def mean_gradient(terms: Polynomial) -> dict[GaussianVariable, Coefficient]:
    """E ∂X/∂g for each variable g: the Onsager coefficients."""
    lowered = [
        (variable, rest, value * power)
        for monomial, value in terms.items()
        if len(monomial) % 2
        for variable, power, rest in _derivatives(monomial)
    ]
    _solve(rest for _, rest, _ in lowered)
    return collect((variable, value * _known(rest)) for variable, rest, value in lowered)


def expectation(terms: Polynomial) -> Coefficient:
    _solve(terms)
    return total_of(value * _known(monomial) for monomial, value in terms.items())


def with_linear_part_merged(terms: Polynomial) -> Polynomial:
    """The same state with one variable in place of those that it holds only linearly."""
    nonlinear = {variable for monomial in terms if len(monomial) > 1 for variable in monomial}
    linear = {m: value for m, value in terms.items() if len(m) == 1 and m[0] not in nonlinear}
    if len(linear) < 2:
        return terms
    source = collect((m, a * b) for (g,), a in linear.items() for m, b in g.source.items())
    return {m: value for m, value in terms.items() if m not in linear} | {
        (GaussianVariable(source),): 1
    }


def _derivatives(monomial: Monomial) -> Iterator[tuple[GaussianVariable, int, Monomial]]:
    start = 0
    for variable, power in Counter(monomial).items():
        yield variable, power, monomial[:start] + monomial[start + 1 :]
        start += power


def _known(monomial: Monomial) -> Coefficient:
    """The expectation, or None before `_solve` has found it."""
    if not monomial or len(monomial) % 2:
        return 0 if monomial else 1
    return monomial[-1].moments.get(monomial)


def _moment(monomial: Monomial) -> Generator[Monomial, None, Coefficient]:
    """The expectation of a monomial. It first yields each monomial that it needs."""
    if len(monomial) == 2:
        sources = product(monomial[0].source, monomial[1].source)
        yield from sources
        return total_of(value * _known(part) for part, value in sources.items())
    parts = []
    for variable, power, rest in _derivatives(monomial[:-1]):
        yield (pair := (variable, monomial[-1]))
        if (covariance := _known(pair)) != 0:
            yield rest
            parts.append(power * covariance * _known(rest))
    return total_of(parts)


def _solve(monomials: Iterable[Monomial]) -> None:
    # The stack is explicit because a covariance reaches back through every step of an iteration.
    stack: list[tuple[Monomial, Iterator[Monomial]]] = [((), iter(monomials))]
    work = 0
    while stack:
        monomial, needs = stack[-1]
        try:
            needed = next(needs)
        except StopIteration as finished:
            stack.pop()
            if monomial:
                monomial[-1].moments[monomial] = finished.value
            continue
        _check_work((work := work + 1) // 2)
        if _known(needed) is None:
            stack.append((needed, _moment(needed)))


def _check_work(products: int) -> None:
    if products > MAX_PRODUCTS:
        raise ValueError(
            f"The next step of the expansion needs over {MAX_PRODUCTS:,} products of terms, which "
            "is the limit. Take fewer steps, a lower degree or a lower moment. With its Onsager "
            "correction an iteration stays far smaller: see `diagrams.derive`."
        )


def ancestors(terms: Polynomial) -> list[GaussianVariable]:
    """Every variable that the polynomial rests on, oldest first."""
    found: set[GaussianVariable] = set()
    waiting = [terms]
    while waiting:
        new = {variable for monomial in waiting.pop() for variable in monomial} - found
        found |= new
        waiting += [variable.source for variable in new]
    return sorted(found)
