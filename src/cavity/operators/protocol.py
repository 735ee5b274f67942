"""What algorithms may ask of a matrix.

Blocks are two-dimensional, with one column for each vector. Results are float64 NumPy arrays,
unless the block came from `Operator.hold`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cavity.numerics.types import Array

if TYPE_CHECKING:
    # It loads Numba, which a model and its theory do without.
    from cavity.operators.filters import Filter

Index: TypeAlias = slice | Array
"""A slice of an axis, or integer positions on it."""

Product: TypeAlias = Callable[[Array], Array]
"""A square matrix, as what it does to a block."""

EVERY = slice(None)


class Operator(ABC):
    """A matrix A that is known only through its products."""

    shape: tuple[int, int]

    @abstractmethod
    def matmat(self, block: Array) -> Array:
        """A @ block."""

    @abstractmethod
    def rmatmat(self, block: Array) -> Array:
        """Aᵀ @ block."""

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        """A product and the product back, in one pass where the storage allows it.

        `side` is the axis that `block` lives on. For side 1 the result is `B = A @ block` and
        `Aᵀ @ (weights[:, None] * B)`; for side 0 it is the same with A transposed.
        """
        image = self.product(block, side)
        return image, self.product(weights[:, None] * image, 1 - side)

    def gram(self, side: int, weights: Array) -> Product:
        """The product back of `round_trip`, for use on many blocks under the same weights."""
        return lambda block: self.round_trip(block, weights, side)[1]

    def filtered_gram(self, filter: "Filter", weights: Array, by_passes: Product) -> Product:
        """`gram` on side 0 of the filtered matrix, which `by_passes` gives in one way."""
        return by_passes

    def gram_product(self, block: Array, side: int) -> Array:
        """AᵀA @ block for side 1 and AAᵀ @ block for side 0, for a block that is not held."""
        return self.gram(side, np.ones(self.shape[1 - side]))(block)

    def product(self, block: Array, side: int) -> Array:
        """The product with a block that lives on axis `side`: `matmat` for 1, `rmatmat` for 0."""
        return self.matmat(block) if side else self.rmatmat(block)

    def hold(self, block: Array) -> Array:
        """The block, moved to where the products run. Products with it then stay there too."""
        return block

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape[0]:,} × {self.shape[1]:,})"


@dataclass(frozen=True)
class Summary:
    """The observed entries of a matrix, from one pass over it."""

    row_counts: Array
    column_counts: Array
    means: Array
    """Of each column; 0 where it has no entry."""
    variances: Array
    """Of each column, dividing by its count; exactly 0 where it is constant."""
    minimum: float
    maximum: float
    whole_numbers: bool


@dataclass(frozen=True)
class LowRank:
    """The matrix `left @ right.T`."""

    left: Array
    right: Array

    def select(self, rows: Index, columns: Index) -> "LowRank":
        return LowRank(self.left[rows], self.right[columns])

    def first(self, count: int) -> "LowRank":
        return LowRank(self.left[:, :count], self.right[:, :count])

    def scaled(self, row_factors: Array | float, column_factors: Array | float) -> "LowRank":
        return LowRank((self.left.T * row_factors).T, (self.right.T * column_factors).T)

    def plus(self, other: "LowRank | None") -> "LowRank":
        if other is None:
            return self
        return LowRank(np.hstack([self.left, other.left]), np.hstack([self.right, other.right]))

    def product(self, block: Array, side: int) -> Array:
        """As `Operator.product`."""
        near, far = (self.right, self.left) if side else (self.left, self.right)
        image: Array = np.dot(far, near.T @ block)
        return image


@dataclass(frozen=True)
class ScoreTable:
    """A piecewise linear function through `values` at even steps from -`reach` to `reach`.

    It is constant beyond them.
    """

    reach: float
    values: Array


class DataMatrix(Operator):
    """A matrix whose entries can be visited. A missing entry counts as 0 in every sum.

    No method changes the stored values. Those that return a matrix return a view.
    "Stored values" are those of the input, or of `log_counts`, whichever view is asked.
    """

    is_sparse = False
    """Whether absent entries are zeros that cost nothing, until a score makes them differ."""

    nbytes = 0
    """The memory that holds the stored values, where it is known."""

    @abstractmethod
    def summary(self) -> Summary:
        """Summarise the stored values, and refuse an infinite one with its position."""

    @abstractmethod
    def standardized(self, means: Array, factors: Array) -> "DataMatrix":
        """The view with entries y_ij = (x_ij - means[j]) * factors[j], x being what is stored."""

    @abstractmethod
    def select(self, rows: Index = EVERY, columns: Index = EVERY) -> "DataMatrix":
        """The view of some rows and columns, in the order given."""

    def rows(self, indices: Index) -> "DataMatrix":
        """The view of some rows."""
        return self.select(rows=indices)

    def columns(self, start: int, stop: int) -> "DataMatrix":
        """The view of a span of columns."""
        return self.select(columns=slice(start, stop))

    @abstractmethod
    def entries(self, rows: Array, columns: Array) -> Array:
        """A small dense block of y at sorted indices, with NaN where an entry is missing."""

    def rough_entries(self, rows: Array, columns: Array) -> Array:
        """`entries`, in float32 where that saves a copy."""
        return self.entries(rows, columns)

    @abstractmethod
    def squares(
        self, fit: LowRank | None, row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        """Sums of r_ij = (y_ij - fit_ij)² over observed entries.

        The result is Σ_j column_weights[j] r_ij for each row, and Σ_i row_weights[i] r_ij for each
        column.
        """

    @abstractmethod
    def filtered_squares(
        self, filter: "Filter", row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        """As `squares` with no fit, once the columns have been through `filter`."""

    @abstractmethod
    def residual(
        self,
        fit: LowRank | None,
        row_factors: Array,
        column_factors: Array,
        score: ScoreTable | None,
    ) -> "DataMatrix":
        """The view with entries score((y_ij - fit_ij) * row_factors[i] * column_factors[j]).

        Missing entries stay missing, and no score means the identity.
        """

    @abstractmethod
    def diagonal(self) -> Array:
        """The entries y_ii, with NaN where one is missing."""

    @abstractmethod
    def mask(self) -> Operator:
        """The matrix with 1 where an entry is observed and 0 where it is missing."""

    @abstractmethod
    def log_counts(self, row_factors: Array) -> "DataMatrix":
        """The matrix whose stored values are log(1 + x_ij * row_factors[i])."""

    @abstractmethod
    def row_hashes(self, places: Array | None = None) -> Array:
        """A uint64 for each row, from its stored values alone, whatever their storage or type.

        The hashes of sets of columns add up, modulo 2⁶⁴, when each is told its columns' `places`.
        """

    @abstractmethod
    def is_symmetric(self) -> bool:
        """Whether the stored values equal their transpose to rounding, NaN matching NaN."""

    def symmetric(self) -> "DataMatrix":
        """The same matrix, which must be symmetric, read from one triangle where that is faster."""
        return self

    @abstractmethod
    def on_device(self, device: str) -> "DataMatrix":
        """The stored values, copied to a torch device."""

    def stored(self) -> Any:
        """The array, SciPy matrix or `PackedGenotypes` with the stored values, if any."""
        return None

    def by_block(self, block: Array, edges: Sequence[int] | Array) -> Array:
        """The terms of A @ block from the columns between each two `edges`, on a new first axis."""
        return np.stack(list(self.block_products(block, edges)))

    def block_products(self, block: Array, edges: Sequence[int] | Array) -> Iterator[Array]:
        """The terms of `by_block` one at a time, in little memory and few passes over a file."""
        for start, stop in pairwise(edges):
            yield self.columns(start, stop).matmat(block[start:stop])

    def compact_beside(self, others: float, least: float) -> "DataMatrix":
        """`compact`, with a copy that leaves room for `others` bytes in 0.3 of a large input."""
        return self.compact(least)

    def compact(self, least: float = 3e7, copy: bool = True) -> "DataMatrix":
        """The form that is fastest for many products, at a rounding error far below its entries.

        From `least` entries on, products may round their block to 16 bits. With `copy` they may
        also read an 8-bit copy, of at most a quarter of the input's bytes, whose error is about 3%
        of the typical entry in its row and column. It speeds up `matmat`, `rmatmat`, `round_trip`
        and `columns`.
        """
        return self
