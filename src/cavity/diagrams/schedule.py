"""The unrestricted sums of several graphs as one list of array operations, none of them twice.

opt_einsum plans one contraction at a time. Here the quotients of a diagram are planned together,
so that they share products, a symmetric array is read either way round, and a vertex can be looped
over to save memory. Each step can also be reduced modulo a number, for exact results. On the path
and the cycle of five vertices, opt_einsum with its best paths and shared intermediates took 2.3 to
2.5 times as long at n = 1,000, and 5 to 7 times at n = 40.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from string import ascii_lowercase
from typing import Literal, NamedTuple

from cavity.diagrams.elimination import (
    best_elimination,
    eliminated,
    neighbours,
    vertex_to_slice,
    without,
)
from cavity.graphs.multigraphs import Multigraph

MAX_WIDTH = 12
MATRIX, DIAGONAL, ONES = range(3)


class ContractionStep(NamedTuple):
    """One array. A sliced one is made again for each value i of a vertex.

    `take` is row or entry i of its operand, `unit` is the i-th unit vector, and `einsum` has two
    operands. The matrix that edges read has a zero diagonal; loops read the diagonal.
    """

    kind: Literal["input", "take", "unit", "einsum"]
    rank: int
    operands: tuple[int, ...] = ()
    subscripts: str = ""
    sliced: bool = False

    @property
    def indices(self) -> int:
        return len(set(self.subscripts) - set(",->"))

    @property
    def is_matrix_product(self) -> bool:
        """Whether it sums over an index and each operand has an index of its own."""
        left, _, right = self.subscripts.partition("->")[0].partition(",")
        return self.indices > self.rank and bool(set(left) - set(right) and set(right) - set(left))


@dataclass(frozen=True)
class ContractionSchedule:
    """`order` runs the sliced steps last. `spent[s]` are the arrays not needed after step s."""

    steps: tuple[ContractionStep, ...]
    outputs: tuple[int, ...]
    order: tuple[int, ...]
    spent: dict[int, list[int]]
    width: int


class _Factor(NamedTuple):
    step: int
    axes: tuple[int, ...]


@lru_cache(maxsize=256)
def schedule(graphs: tuple[Multigraph, ...]) -> ContractionSchedule:
    builder = _Builder()
    outputs = tuple(builder.unrestricted_sum(graph) for graph in graphs)
    steps = tuple(builder.steps)
    order = tuple(sorted(range(ONES + 1, len(steps)), key=lambda index: steps[index].sliced))
    last_use = {operand: index for index in order for operand in steps[index].operands}
    spent: dict[int, list[int]] = {index: [] for index in order}
    kept = {MATRIX, DIAGONAL, ONES, *outputs}
    for operand, index in last_use.items():
        if operand not in kept and steps[operand].sliced == steps[index].sliced:
            spent[index].append(operand)
    return ContractionSchedule(steps, outputs, order, spent, builder.width)


class _Builder:
    def __init__(self) -> None:
        self.steps = [
            ContractionStep("input", 2),
            ContractionStep("input", 1),
            ContractionStep("input", 1),
        ]
        self.width = 0
        self._known: dict[ContractionStep, int] = {}
        self._symmetric = {MATRIX}

    def unrestricted_sum(self, graph: Multigraph) -> int:
        pairs = frozenset((u, v) for u, v in graph.edges if u != v)
        self.width = max(self.width, best_elimination(pairs)[0])
        if self.width > MAX_WIDTH:
            raise ValueError(
                f"The diagram has treewidth {self.width} and would cost n^{self.width + 1} "
                f"operations, but the limit is treewidth {MAX_WIDTH}."
            )
        factors = [
            self._power(_Factor(DIAGONAL, (u,)) if u == v else _Factor(MATRIX, (u, v)), count)
            for (u, v), count in graph.multiplicities.items()
        ]
        left = set(range(1, graph.size))
        if (cut := vertex_to_slice(pairs)) is not None:
            factors = [self._slice(factor, cut) for factor in factors]
            pairs, left = without(pairs, cut), left - {cut}
        while left:
            # Old operands first: their product is the likeliest to be shared with another graph.
            degree, _, vertex = min(
                (len(neighbours(pairs, v)), sum(f.step + 1 for f in factors if v in f.axes), v)
                for v in left
            )
            vertex = vertex if degree <= 2 else best_elimination(pairs)[1]
            summed = self._sum_out([f for f in factors if vertex in f.axes], vertex)
            factors = [*(f for f in factors if vertex not in f.axes), summed]
            pairs, left = eliminated(pairs, vertex), left - {vertex}
        if cut == 0:
            factors.append(_Factor(self._add(ContractionStep("unit", 1, sliced=True)), (0,)))
        elif not any(factor.axes for factor in factors):
            factors.append(_Factor(ONES, (0,)))
        return self._merged(factors, 1)[0].step

    def _power(self, base: _Factor, exponent: int) -> _Factor:
        if exponent == 1:
            return base
        half = exponent // 2
        return self._combine(self._power(base, half), self._power(base, exponent - half))

    def _slice(self, factor: _Factor, vertex: int) -> _Factor:
        if vertex not in factor.axes:
            return factor
        axes = tuple(axis for axis in factor.axes if axis != vertex)
        return _Factor(
            self._add(ContractionStep("take", len(axes), (factor.step,), sliced=True)), axes
        )

    def _sum_out(self, factors: list[_Factor], vertex: int) -> _Factor:
        ones = [_Factor(ONES, (vertex,))] * (2 - len(factors))
        left, right = self._merged(factors + ones, 2)
        return self._combine(left, right, vertex)

    def _merged(self, factors: Sequence[_Factor], count: int) -> list[_Factor]:
        """Multiply factors entrywise, smallest result first, until `count` are left."""
        rest = sorted(factors)
        while len(rest) > count:
            left, right = min(
                combinations(rest, 2),
                key=lambda two: (len({*two[0].axes, *two[1].axes}), two[0].step + two[1].step),
            )
            rest.remove(left)
            rest.remove(right)
            rest.append(self._combine(left, right))
        return rest

    def _combine(self, one: _Factor, other: _Factor, summed: int | None = None) -> _Factor:
        one, other = sorted((one, other))
        subscripts, axes = min(
            _spelling(left, right, summed)
            for left in self._readings(one)
            for right in self._readings(other)
        )
        operands = (one.step, other.step)
        sliced = any(self.steps[operand].sliced for operand in operands)
        step = self._add(ContractionStep("einsum", len(axes), operands, subscripts, sliced))
        is_gram = one.step == other.step and subscripts in ("ab,ac->bc", "ab,cb->ac")
        if is_gram or (subscripts == "ab,ab->ab" and self._symmetric.issuperset(operands)):
            self._symmetric.add(step)
        return _Factor(step, axes)

    def _readings(self, factor: _Factor) -> list[tuple[int, ...]]:
        return [factor.axes, factor.axes[::-1]] if factor.step in self._symmetric else [factor.axes]

    def _add(self, step: ContractionStep) -> int:
        if step not in self._known:
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]


def _spelling(
    left: tuple[int, ...], right: tuple[int, ...], summed: int | None
) -> tuple[str, tuple[int, ...]]:
    letter = dict(zip(dict.fromkeys(left + right), ascii_lowercase, strict=False))
    kept = tuple(axis for axis in letter if axis != summed)
    first, second, result = ("".join(letter[axis] for axis in axes) for axes in (left, right, kept))
    return f"{first},{second}->{result}", kept
