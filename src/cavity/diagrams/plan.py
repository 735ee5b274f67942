"""What an evaluation will cost, known before it runs."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from cavity.diagrams.coefficients import Coefficient, collect, is_symbolic, total_of
from cavity.diagrams.contraction import contract, contract_integers, moduli
from cavity.diagrams.matrices import over_common_denominator, typed
from cavity.diagrams.schedule import MATRIX, ContractionSchedule, schedule
from cavity.graphs.multigraphs import Multigraph
from cavity.graphs.quotients import moebius
from cavity.numerics.checks import fits_in_memory, positive
from cavity.numerics.types import Array

MAX_SECONDS = 60.0
MAX_PLANNED_PARTITIONS = 200_000

# The seconds of one nominal core. Only their order of magnitude matters.
_PER_FLOP, _PER_ENTRY, _PER_STEP, _PER_SYMBOLIC_PRODUCT = 1 / 30e9, 1e-9, 3e-6, 1e-4
_SURELY_FITS = 1e8


@dataclass(frozen=True, repr=False)
class Plan:
    """The cost of an evaluation in floating point on an n × n matrix.

    `contractions` counts the unrestricted sums and `treewidth` is the worst of theirs, so the cost
    grows as n^(treewidth + 1). `operations` counts additions and multiplications, `memory` is the
    peak in bytes beside the matrix, and `seconds` is an estimate for a core of 30 GFLOP/s.
    """

    n: int
    contractions: int
    treewidth: int
    operations: float
    memory: float
    seconds: float
    _weights: dict[Multigraph, Coefficient] = field(compare=False)
    _schedule: ContractionSchedule = field(compare=False)

    @property
    def matrix_products(self) -> float:
        """The operations in units of one product of n × n matrices."""
        return self.operations / (2 * self.n**3)

    def __repr__(self) -> str:
        return (
            f"Plan(n={self.n}: {self.contractions} contractions, treewidth {self.treewidth}, "
            f"{self.matrix_products:.3g} matrix products, {self.memory / 1e6:,.1f} MB, "
            f"about {self.seconds:.2g} s)"
        )


def make_plan(terms: Mapping[Multigraph, Coefficient], n: int) -> Plan:
    """The plan for a combination of injective sums."""
    parts, work = [], 0
    # The largest diagram is the likeliest to be refused, so it goes first.
    for graph in sorted((graph for graph in terms if graph.size <= n), reverse=True):
        quotients, partitions = moebius(graph, loops=False)
        parts += [(quotient, terms[graph] * count) for quotient, count in quotients.items()]
        if (work := work + partitions) > MAX_PLANNED_PARTITIONS:
            raise ValueError(
                f"The {len(terms):,} diagrams have over {MAX_PLANNED_PARTITIONS:,} quotients, "
                "which is the limit. Evaluate fewer terms, or run the function itself."
            )
    weights = collect(parts)
    steps = schedule(tuple(weights))
    operations, seconds = _work(steps, float(n))
    memory = 8 * _peak_entries(steps, float(n))
    return Plan(n, len(weights), steps.width, operations, memory, seconds, weights, steps)


def _work(steps: ContractionSchedule, n: float) -> tuple[float, float]:
    operations = seconds = 0.0
    for index in steps.order:
        step = steps.steps[index]
        repeats, entries = n if step.sliced else 1, n**step.indices
        # BLAS computes one triangle of the product of a matrix with its own transpose.
        halved = step.subscripts in ("ab,ac->bc", "ab,cb->ac") and len(set(step.operands)) == 1
        flops = 2 * entries if step.indices > step.rank and not halved else entries
        time = flops * _PER_FLOP if step.is_matrix_product else entries * _PER_ENTRY
        operations += repeats * flops
        seconds += repeats * (time + _PER_STEP)
    return operations, seconds


def _peak_entries(steps: ContractionSchedule, n: float) -> float:
    peak = held = n ** steps.steps[MATRIX].rank + n * len(steps.outputs)
    for index in steps.order:
        held += n ** steps.steps[index].rank
        peak = max(peak, held)
        held -= sum(n ** steps.steps[spent].rank for spent in steps.spent[index])
    return peak


def check_cost(plan: Plan, max_seconds: float, slowdown: float = 1, copies: float = 1) -> None:
    """Refuse a plan that would take too long or not fit."""
    if plan.seconds * slowdown > positive("max_seconds", max_seconds):
        exactly = " without rounding" if slowdown > 1 else ""
        raise ValueError(
            f"The evaluation{exactly} would take about {plan.seconds * slowdown:.2g} s, but the "
            f"time limit is {max_seconds:g} s: the worst quotient has treewidth {plan.treewidth}, "
            f"so it costs n^{plan.treewidth + 1} at n = {plan.n:,}. Use a smaller matrix or "
            "diagram, or raise max_seconds."
        )
    if plan.memory * copies > _SURELY_FITS:
        fits_in_memory("The evaluation", plan.memory * copies, "Use a smaller matrix or diagram.")


def run_plan(plan: Plan, matrix: Array, max_seconds: float) -> Array:
    """The planned combination, on a matrix from `symmetric_matrix`."""
    weights = list(plan._weights.values())
    if not weights:
        return np.zeros(plan.n, matrix.dtype)
    if matrix.dtype == np.float64:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = contract(plan._schedule, matrix)
            if not any(map(is_symbolic, weights)):
                return _finite(np.array([_rounded(weight) for weight in weights]) @ rows)
            _finite(rows)
    elif (rational := over_common_denominator(matrix)) is not None:
        integers, denominator = rational
        largest = max(int(integers.max()), -int(integers.min()), 1)
        bound = max(plan.n ** (g.size - 1) * largest ** len(g.edges) for g in plan._weights)
        coprime = moduli(max(bound, largest), plan.n)
        check_cost(plan, max_seconds, max(len(coprime), 1), copies=2)
        rows = contract_integers(plan._schedule, integers, coprime)
        if denominator > 1:
            weights = [
                w * Fraction(1, denominator ** len(g.edges)) for g, w in plan._weights.items()
            ]
    else:
        check_cost(plan, max_seconds, plan.operations * _PER_SYMBOLIC_PRODUCT / (plan.seconds or 1))
        rows = contract(plan._schedule, matrix)
    return _narrowed(np.array(weights, dtype=object) @ rows)


def _rounded(weight: Coefficient) -> float:
    return float(weight) if abs(weight) < sys.float_info.max else np.inf


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("The value overflows floating point. Divide the matrix by its norm first.")
    return values


def _narrowed(values: Array) -> Array:
    """An array of objects as int64 or float64, where that loses nothing."""
    entries: list[Any] = [v if type(v) is int else total_of([v]) for v in values]
    if all(type(entry) is int and abs(entry) < 2**63 for entry in entries):
        return np.array(entries, dtype=np.int64)
    return typed(entries)
