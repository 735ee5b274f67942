"""Products with a dense source, with centring and scaling folded in."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.numerics.simd import VECTOR_BYTES
from cavity.numerics.threads import parallel_fold
from cavity.numerics.types import Array
from cavity.operators.dense.walking import Task, pass_axis, tasks
from cavity.operators.indexing import size
from cavity.operators.kernels.products import pack, sweep, vectors
from cavity.operators.protocol import LowRank
from cavity.operators.sources import Selection, Source
from cavity.operators.views import Sided

INTEGERS = np.dtype(np.int16)


def writable(values: Any, length: int, axes: int) -> Array:
    """A block or a vector as the one type of array that kernels are compiled for."""
    array: Array = np.require(values, float, ["C", "W", "E"])
    if array.ndim != axes or len(array) != length:
        wanted = f"({length}, vectors)" if axes == 2 else f"({length},)"
        raise ValueError(f"Got an array of shape {array.shape} where the matrix needs {wanted}.")
    return array


class Sweeping(Sided):
    """diag(factors[0]) @ S @ diag(factors[1]) plus other terms, where S is swept by a kernel."""

    factors: tuple[Array, Array]

    def _axis(self) -> int:
        """The axis that a single product walks along."""
        raise NotImplementedError

    def _fuses(self, axis: int) -> bool:
        """Whether to walk along `axis` for the sake of making two products in one pass."""
        return axis == self._axis()

    def _sweep(self, axis: int, block: Array, image: Array, source: Array, weights: Array) -> Array:
        """Add the scaled S @ block to `image`, on `axis`, and return Sᵀ @ (weights · source).

        An empty `image` or `source` leaves that product out.
        """
        raise NotImplementedError

    def _other_terms(self, block: Array, side: int) -> Array:
        raise NotImplementedError

    def _outward(self, block: Array, side: int, weights: Array | None) -> tuple[Array, Array]:
        image, none = self._other_terms(block, side), block[:0]
        if weights is None:
            return image, self._sweep(1 - side, block, image, none, self.factors[1 - side])
        return image, self._sweep(1 - side, block, image, image, weights * self.factors[1 - side])

    def _finish(self, back: Array, block: Array, side: int) -> Array:
        result = self._other_terms(block, side)
        result += self.factors[1 - side][:, None] * back
        return result

    def product(self, block: Array, side: int) -> Array:
        block = writable(block, self.shape[side], 2)
        if side != self._axis():
            return self._outward(block, side, None)[0]
        none = block[:0]
        return self._finish(self._sweep(side, none, none, block, self.factors[side]), block, side)

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        if not self._fuses(1 - side):
            return super().round_trip(block, weights, side)
        weights = writable(weights, self.shape[1 - side], 1)
        image, back = self._outward(writable(block, self.shape[side], 2), side, weights)
        return image, self._finish(back, weights[:, None] * image, 1 - side)


@dataclass(frozen=True, repr=False, eq=False)
class Products(Sweeping):
    """The matrix (source - centres), scaled on both sides, plus `low_rank` and `outliers`."""

    source: Source
    arithmetic: np.dtype[Any]
    centres: Array | None
    """One for each column. Integer arithmetic takes none."""
    factors: tuple[Array, Array]
    triangular: bool = False
    """Whether source - centres is symmetric, so that each line is read up to the diagonal only."""
    low_rank: LowRank | None = None
    outliers: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.source.shape)

    def columns(self, span: slice) -> "Products":
        rows = slice(0, self.shape[0])
        return replace(
            self,
            source=self.source.select(rows, span),
            centres=None if self.centres is None else self.centres[span],
            factors=(self.factors[0], self.factors[1][span]),
            low_rank=self.low_rank and self.low_rank.select(rows, span),
            outliers=self.outliers and self.outliers.columns(span),
        )

    def _axis(self) -> int:
        return pass_axis(self.source)

    def _fuses(self, axis: int) -> bool:
        # A strip across lines of 2-bit codes has too few bytes of each to fetch them well.
        short = self.shape[1 - axis] <= 2**15 and not self.source.coded
        return not self.triangular and (short or axis == self._axis())

    def _other_terms(self, block: Array, side: int) -> Array:
        terms = [term.product(block, side) for term in (self.low_rank, self.outliers) if term]
        if not terms:
            return np.zeros((self.shape[1 - side], block.shape[1]))
        return np.ascontiguousarray(sum(terms[1:], terms[0]))

    def product(self, block: Array, side: int) -> Array:
        if not self.triangular:
            return super().product(block, side)
        block = writable(block, self.shape[side], 2)
        image = self._other_terms(block, side)
        back = self._sweep(1 - side, block, image, block, self.factors[side])
        image += self.factors[1 - side][:, None] * back
        return image

    def _strip(self, of_lines: bool) -> int:
        if not of_lines:
            return 4096 // max(self.arithmetic.itemsize, 4)
        return 128 if self.arithmetic == INTEGERS else 64

    def _walked(self, count: int) -> Source:
        """Without AVX-512, codes are decoded once into tiles, and not for each four vectors."""
        if self.source.coded and self.arithmetic == INTEGERS and count > 4 and VECTOR_BYTES < 64:
            return Selection(self.source, slice(0, self.shape[0]), slice(0, self.shape[1]))
        return self.source

    def _sweep(self, axis: int, block: Array, image: Array, source: Array, weights: Array) -> Array:
        count, across = block.shape[1], self.shape[1 - axis]
        walk = self.source.major if self.triangular else axis
        of_lines = walk == self.source.major
        step = self._strip(of_lines)
        packed, scales = vectors(count, len(block), self.arithmetic), np.zeros(count + 3)
        pack(block, self.factors[1 - axis], 0, len(block), packed, scales)
        factors, length = self.factors[axis], across if len(source) or not len(image) else 0

        def run(task: Task) -> Array:
            back = vectors(count, length, float)
            strips = vectors(count, step, float), vectors(count, step, self.arithmetic)
            scratch = (*strips, np.zeros(count + 3))
            least = 16 if count <= 4 else 64
            for own in task.tiles(True, least, 2 if self.centres is None else 4):
                rows, columns = task.ranges(own)
                if self.triangular:
                    rows, columns = self.source.oriented((own, slice(0, own.stop)))
                centres = None if self.centres is None else self.centres[columns]
                sweep(
                    *task.source.operand(rows, columns, centres),
                    of_lines,
                    min(step, size(own)),
                    own.start if self.triangular else -1,
                    (packed, scales, factors[own], image[own]),
                    (source[own], weights[own], back),
                    scratch,
                )
            return back[:count, :length]

        total = np.zeros((count, length))
        # From the end, so that the longest lines of a triangle do not come last.
        work = tasks(self._walked(count), walk)[::-1] if count else []
        parallel_fold(run, work, total.__iadd__)
        return total.T
