"""Thin wrappers around any operator."""

from typing import TYPE_CHECKING

import numpy as np

from cavity.numerics.arrays import beside, is_on_host, scaled_rows, times
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank, Operator, Product

if TYPE_CHECKING:
    # It loads Numba, which a model and its theory do without.
    from cavity.operators.filters import Filter


class Sided(Operator):
    """An operator whose two products are one method."""

    def product(self, block: Array, side: int) -> Array:
        raise NotImplementedError

    def matmat(self, block: Array) -> Array:
        return self.product(block, 1)

    def rmatmat(self, block: Array) -> Array:
        return self.product(block, 0)


class _Wrapper(Sided):
    """It keeps its own `factors` where the operator multiplies."""

    def __init__(self, operator: Operator, *factors: Array) -> None:
        self.operator, self.shape = operator, operator.shape
        self.factors = [operator.hold(factor) for factor in factors]

    def hold(self, block: Array) -> Array:
        return self.operator.hold(block)

    def _near_and_far(self, block: Array, side: int) -> tuple[Array, Array]:
        return beside(block, self.factors[side]), beside(block, self.factors[1 - side])


class Scaled(_Wrapper):
    """diag(row_factors) @ operator @ diag(column_factors)."""

    def __init__(self, operator: Operator, row_factors: Array, column_factors: Array) -> None:
        # Rows are mostly the long side, and mostly alike.
        self._even = bool(len(row_factors) and (row_factors == row_factors[0]).all())
        if self._even:
            row_factors, column_factors = np.ones(len(row_factors)), column_factors * row_factors[0]
        super().__init__(operator, row_factors[:, None], column_factors[:, None])

    def product(self, block: Array, side: int) -> Array:
        near, far = self._near_and_far(block, side)
        block = block if self._even and not side else scaled_rows(block, near[:, 0])
        image = self.operator.product(block, side)
        return image if self._even and side else scaled_rows(image, far[:, 0], in_place=True)

    def gram(self, side: int, weights: Array) -> Product:
        near, far = self._near_and_far(weights, side)
        inner = self.operator.gram(side, weights * far[:, 0] ** 2)
        return lambda block: near * inner(near * block)


class Transposed(_Wrapper):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self.shape = operator.shape[::-1]

    def product(self, block: Array, side: int) -> Array:
        return self.operator.product(block, 1 - side)

    def gram(self, side: int, weights: Array) -> Product:
        return self.operator.gram(1 - side, weights)


class LessDiagonal(_Wrapper):
    """operator - diag(diagonal), for a square operator."""

    def product(self, block: Array, side: int) -> Array:
        diagonal = beside(block, self.factors[0])[:, None]
        image: Array = self.operator.product(block, side) - diagonal * block
        return image


class Filtered(_Wrapper):
    """operator @ filterᵀ. The filter is applied to thin blocks only, where they are."""

    def __init__(self, operator: Operator, filter: "Filter") -> None:
        super().__init__(operator)
        self.filter = filter

    def _through(self, block: Array, transposed: bool) -> Array:
        if is_on_host(block):
            return self.filter.times(block, transposed)
        links = self.filter
        self.factors = self.factors or [
            beside(block, own) for own in (links.children, links.parents, links.coefficients)
        ]
        ends, starts = self.factors[1::-1] if transposed else self.factors[:2]
        terms = self.factors[2][:, None] * block[starts]
        image: Array = block.index_add(0, ends, terms, alpha=-1)  # type: ignore[attr-defined]
        return image

    def product(self, block: Array, side: int) -> Array:
        if side:
            return self.operator.product(self._through(block, True), 1)
        return self._through(self.operator.product(block, 0), False)

    def gram(self, side: int, weights: Array) -> Product:
        if not side:
            return self.operator.filtered_gram(self.filter, weights, super().gram(side, weights))
        inner = self.operator.gram(side, weights)
        return lambda block: self._through(inner(self._through(block, True)), False)


class PlusLowRank(_Wrapper):
    """operator + term.left @ term.right.T."""

    def __init__(self, operator: Operator, term: LowRank) -> None:
        super().__init__(operator, term.left, term.right)
        self._crossed: tuple[int, Array, Array] | None = None

    def product(self, block: Array, side: int) -> Array:
        near, far = self._near_and_far(block, side)
        image: Array = self.operator.product(block, side) + times(far, near.T @ block)
        return image

    def gram(self, side: int, weights: Array) -> Product:
        near, far = self._near_and_far(weights, side)
        weighted = weights[:, None] * far
        # The term's own way back does not depend on the block, so each product stays one pass.
        known = self._crossed
        if known is None or known[0] != side or (beside(weights, known[1]) != weights).any():
            known = self._crossed = side, weights + 0, self.operator.product(weighted, 1 - side)
        crossed, own = beside(weights, known[2]), weighted.T @ far
        inner = self.operator.gram(side, weights)

        def product(block: Array) -> Array:
            mixed = near.T @ block
            along = crossed.T @ block + own @ mixed
            back: Array = inner(block) + times(crossed, mixed) + times(near, along)
            return back

        return product
