"""Thin wrappers around any operator."""

from typing import TYPE_CHECKING

from cavity.numerics.arrays import beside, on_host, times
from cavity.numerics.types import Array
from cavity.operators.protocol import LowRank, Operator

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
        super().__init__(operator, row_factors[:, None], column_factors[:, None])

    def product(self, block: Array, side: int) -> Array:
        near, far = self._near_and_far(block, side)
        image: Array = far * self.operator.product(near * block, side)
        return image

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        near, far = self._near_and_far(block, side)
        image, back = self.operator.round_trip(near * block, weights * far[:, 0] ** 2, side)
        return far * image, near * back


class Transposed(_Wrapper):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self.shape = operator.shape[::-1]

    def product(self, block: Array, side: int) -> Array:
        return self.operator.product(block, 1 - side)

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        return self.operator.round_trip(block, weights, 1 - side)


class LessDiagonal(_Wrapper):
    """operator - diag(diagonal), for a square operator."""

    def product(self, block: Array, side: int) -> Array:
        diagonal = beside(block, self.factors[0])[:, None]
        image: Array = self.operator.product(block, side) - diagonal * block
        return image


class Filtered(_Wrapper):
    """operator @ filterᵀ. The filter is applied on the host, to thin blocks only."""

    def __init__(self, operator: Operator, filter: "Filter") -> None:
        super().__init__(operator)
        self.filter = filter

    def _through(self, block: Array, transposed: bool) -> Array:
        return beside(block, self.filter.times(on_host(block), transposed))

    def product(self, block: Array, side: int) -> Array:
        if side:
            return self.operator.product(self._through(block, True), 1)
        return self._through(self.operator.product(block, 0), False)

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        if not side:
            return super().round_trip(block, weights, side)
        image, back = self.operator.round_trip(self._through(block, True), weights, 1)
        return image, self._through(back, False)


class PlusLowRank(_Wrapper):
    """operator + term.left @ term.right.T."""

    def __init__(self, operator: Operator, term: LowRank) -> None:
        super().__init__(operator, term.left, term.right)
        self._crossed: tuple[int, Array, Array] | None = None

    def product(self, block: Array, side: int) -> Array:
        near, far = self._near_and_far(block, side)
        image: Array = self.operator.product(block, side) + times(far, near.T @ block)
        return image

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        near, far = self._near_and_far(block, side)
        weighted = weights[:, None] * far
        # The term's own way back does not depend on the block, so repeated trips stay one pass.
        known = self._crossed
        if known is None or known[0] != side or (beside(block, known[1]) != weights).any():
            known = self._crossed = side, weights + 0, self.operator.product(weighted, 1 - side)
        image, back = self.operator.round_trip(block, weights, side)
        mixed = near.T @ block
        image = image + times(far, mixed)
        return image, back + times(beside(block, known[2]), mixed) + times(near, weighted.T @ image)
