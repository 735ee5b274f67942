"""Running a schedule on a matrix: in floating point, or without rounding."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cavity.diagrams.schedule import ContractionSchedule, ContractionStep
from cavity.numerics.types import Array

EXACT_FLOATS = 2**53

_DIRECT: dict[str, Callable[[Any, Any], Any]] = {
    "a,a->a": np.multiply,
    "ab,ab->ab": np.multiply,
    "ab,b->ab": np.multiply,
    "a,a->": np.matmul,
    "ab,b->a": np.matmul,
    "a,ab->b": np.matmul,
    "ab,bc->ac": np.matmul,
    "ab,a->b": lambda left, right: right @ left,
    "a,ba->b": lambda left, right: right @ left,
    "ab,ac->bc": lambda left, right: left.T @ right,
    "ab,cb->ac": lambda left, right: left @ right.T,
    "ab,ca->bc": lambda left, right: left.T @ right.T,
}


def contract(schedule: ContractionSchedule, matrix: Array, modulus: int | None = None) -> Array:
    """A row for each output of the schedule, in the matrix's own type."""
    n, steps = len(matrix), schedule.steps
    diagonal = matrix.diagonal().copy()
    if diagonal.any():
        matrix = matrix.copy()
        np.fill_diagonal(matrix, 0)
    arrays: list[Any] = [matrix, diagonal, np.ones(n, matrix.dtype), *[None] * len(schedule.order)]

    def run(order: list[int], i: int) -> None:
        for index in order:
            step = steps[index]
            if step.kind == "einsum":
                left, right = step.operands
                value = (_DIRECT.get(step.subscripts) or _einsum(step))(arrays[left], arrays[right])
                arrays[index] = value if modulus is None else _residue(value, modulus)
            elif step.kind == "take":
                arrays[index] = arrays[step.operands[0]][i]
            else:
                arrays[index] = np.eye(1, n, i, dtype=matrix.dtype)[0]
            for spent in schedule.spent[index]:
                arrays[spent] = None

    run([index for index in schedule.order if not steps[index].sliced], 0)
    rows = np.zeros((len(schedule.outputs), n), matrix.dtype)
    looped = []
    for row, output in enumerate(schedule.outputs):
        if steps[output].sliced:
            looped.append((row, output))
        else:
            rows[row] = arrays[output]
    if looped:
        order = [index for index in schedule.order if steps[index].sliced]
        for i in range(n):
            run(order, i)
            for row, output in looped:
                rows[row] += arrays[output]
    return rows


def _einsum(step: ContractionStep) -> Callable[[Any, Any], Any]:
    if step.subscripts.startswith(",") or ",->" in step.subscripts:
        return _scaled
    # The search for a BLAS call costs more than it saves on anything but a matrix product.
    return partial(np.einsum, step.subscripts, optimize=step.is_matrix_product)


def _scaled(left: Any, right: Any) -> Any:
    """Python's own product, since NumPy would turn two big integers into 64-bit ones."""
    return left * right


def _residue(value: Array, modulus: int) -> Array:
    """A congruent value within `modulus` of zero. This is many times faster than `%` on floats."""
    residue: Array = value - np.rint(value / modulus) * modulus
    return residue


def moduli(bound: int, n: int) -> list[int]:
    """Coprime numbers whose product is above `2 * bound`, or none if floats reach `bound`.

    Each is small enough that a sum of n products of two residues is exact in floating point.
    """
    chosen: list[int] = []
    product, candidate = 1, math.isqrt(EXACT_FLOATS // n)
    while bound >= EXACT_FLOATS and product <= 2 * bound:
        candidate -= 1
        if math.gcd(candidate, product) == 1:
            chosen.append(candidate)
            product *= candidate
    return chosen


def contract_integers(schedule: ContractionSchedule, matrix: Array, coprime: list[int]) -> Array:
    """`contract` as Python integers, at the speed of BLAS, by the Chinese remainder theorem."""

    def integers(entries: Array, modulus: int | None) -> Array:
        rows = contract(schedule, entries.astype(np.float64), modulus)
        return rows.astype(np.int64).astype(object)

    if not coprime:
        return integers(matrix, None)
    product = math.prod(coprime)
    total: Any = product // 2
    for modulus in coprime:
        others = product // modulus
        total = total + integers(matrix % modulus, modulus) * (others * pow(others, -1, modulus))
    centred: Array = total % product - product // 2
    return centred
