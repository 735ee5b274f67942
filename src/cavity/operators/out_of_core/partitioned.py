"""A matrix in parts, which may lie in memory, on disk or on other machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from cavity.numerics.memory import budget
from cavity.numerics.types import Array
from cavity.operators.dense.products import writable
from cavity.operators.filters import Filter
from cavity.operators.indexing import checked, positions, size
from cavity.operators.probing import is_symmetric_by_probes
from cavity.operators.protocol import (
    EVERY,
    DataMatrix,
    Index,
    LowRank,
    Operator,
    Product,
    ScoreTable,
    Summary,
)
from cavity.operators.summaries import InfiniteEntry, joined
from cavity.operators.views import Sided

Arguments: TypeAlias = Iterable[tuple[Any, ...]]
"""One tuple for each part."""


class Parts(ABC):
    """Matrices whose methods are called by name, wherever they are."""

    is_local = True
    """Whether they are read by this process."""

    @abstractmethod
    def call(self, method: str, arguments: Arguments) -> Iterator[Any]:
        """The result of a method on each part, in order."""

    @abstractmethod
    def view(self, method: str, arguments: Arguments) -> "Parts":
        """The same for a method that returns a matrix, which stays where its part is."""

    @abstractmethod
    def subset(self, numbers: Sequence[int]) -> "Parts": ...


class InMemory(Parts):
    def __init__(self, matrices: Sequence[Any]) -> None:
        self.matrices = matrices

    def call(self, method: str, arguments: Arguments) -> Iterator[Any]:
        for matrix, own in zip(self.matrices, arguments, strict=True):
            yield getattr(matrix, method)(*own)

    def view(self, method: str, arguments: Arguments) -> Parts:
        return InMemory(list(self.call(method, arguments)))

    def subset(self, numbers: Sequence[int]) -> Parts:
        return InMemory([self.matrices[number] for number in numbers])


class PartitionedOperator(Sided):
    """Parts that each hold the whole rows (axis 0) or columns at their `places`."""

    def __init__(
        self, parts: Parts, places: Sequence[Array], shape: tuple[int, int], axis: int
    ) -> None:
        self.parts, self.places, self.shape, self.axis = parts, places, shape, axis

    def _each(self, arguments: Callable[[Index, Index], tuple[Any, ...]]) -> Arguments:
        """`arguments(rows, columns)` of each part."""
        return (arguments(EVERY, at) if self.axis else arguments(at, EVERY) for at in self.places)

    def _assemble(self, results: Iterable[Sequence[Array]], *totals: tuple[Array, int]) -> None:
        """Add each part's results to `totals`, each given with the axis that it lives on."""
        for at, result in zip(self.places, results, strict=True):
            for (total, axis), term in zip(totals, result, strict=True):
                total[at if axis == self.axis else EVERY] += term

    def product(self, block: Array, side: int) -> Array:
        block = writable(block, self.shape[side], 2)
        own = ((block[at] if side == self.axis else block, side) for at in self.places)
        image = np.zeros((self.shape[1 - side], block.shape[1]))
        self._assemble(zip(self.parts.call("product", own)), (image, 1 - side))
        return image

    def round_trip(self, block: Array, weights: Array, side: int) -> tuple[Array, Array]:
        if side == self.axis:
            return super().round_trip(block, weights, side)
        block = writable(block, self.shape[side], 2)
        image, back = np.zeros((self.shape[1 - side], block.shape[1])), np.zeros(block.shape)
        results = self.parts.call("round_trip", ((block, weights[at], side) for at in self.places))
        self._assemble(results, (image, 1 - side), (back, side))
        return image, back

    def gram(self, side: int, weights: Array) -> Product:
        if side == self.axis or self.parts.is_local:
            return super().gram(side, weights)
        # The weights then cross the network once, and the long image never does.
        grams = self.parts.view("gram", ((side, weights[at]) for at in self.places))

        def product(block: Array) -> Array:
            block = writable(block, self.shape[side], 2)
            terms = grams.call("__call__", [(block,)] * len(self.places))
            return sum(terms, np.zeros(block.shape))

        return product


class Partitioned(PartitionedOperator, DataMatrix):
    def __init__(
        self,
        parts: Parts,
        places: Sequence[Array],
        shape: tuple[int, int],
        axis: int,
        is_sparse: bool = False,
    ) -> None:
        super().__init__(parts, places, shape, axis)
        self.is_sparse = is_sparse

    def _view(self, method: str, arguments: Callable[[Index, Index], Any]) -> "Partitioned":
        parts = self.parts.view(method, self._each(arguments))
        return Partitioned(parts, self.places, self.shape, self.axis, self.is_sparse)

    def standardized(self, means: Array, factors: Array) -> "Partitioned":
        return self._view("standardized", lambda _, columns: (means[columns], factors[columns]))

    def residual(
        self,
        fit: LowRank | None,
        row_factors: Array,
        column_factors: Array,
        score: ScoreTable | None,
    ) -> "Partitioned":
        return self._view(
            "residual",
            lambda i, j: (fit and fit.select(i, j), row_factors[i], column_factors[j], score),
        )

    def log_counts(self, row_factors: Array) -> "Partitioned":
        return self._view("log_counts", lambda rows, _: (row_factors[rows],))

    def on_device(self, device: str) -> DataMatrix:
        if self.parts.is_local:
            from cavity.operators.gpu.placement import upload_whole

            moved = self.parts.call("on_device", self._each(lambda *_: (device,)))
            if whole := upload_whole(moved, self.places, self.shape, self.axis):
                return whole
        return self._view("on_device", lambda *_: (device,))

    def compact(self, least: float = 3e7, copy: bool = True) -> "Partitioned":
        # Each part is held to its share of the bound, so that cutting a matrix changes nothing.
        shares = [len(at) / max(self.shape[self.axis], 1) for at in self.places]
        parts = self.parts.view("compact", ((least * share, copy) for share in shares))
        return Partitioned(parts, self.places, self.shape, self.axis, self.is_sparse)

    def mask(self) -> Operator:
        parts = self.parts.view("mask", self._each(lambda *_: ()))
        return PartitionedOperator(parts, self.places, self.shape, self.axis)

    def select(self, rows: Index = EVERY, columns: Index = EVERY) -> "Partitioned":
        chosen = checked(rows, self.shape[0]), checked(columns, self.shape[1])
        owners, offsets = np.empty((2, self.shape[self.axis]), dtype=np.intp)
        for number, at in enumerate(self.places):
            owners[at], offsets[at] = number, np.arange(len(at))
        owners, offsets = owners[chosen[self.axis]], offsets[chosen[self.axis]]
        order = np.argsort(owners, kind="stable")
        numbers, firsts = np.unique(owners[order], return_index=True)
        places = np.split(order, firsts[1:]) if len(order) else [order]
        own = [_as_slice(offsets[at]) for at in places]
        arguments = ((chosen[0], at) if self.axis else (at, chosen[1]) for at in own)
        parts = self.parts.subset(numbers.tolist() or [0]).view("select", arguments)
        shape = size(chosen[0]), size(chosen[1])
        return Partitioned(parts, places, shape, self.axis, self.is_sparse)

    def entries(self, rows: Array, columns: Array) -> Array:
        chosen = self.select(rows, columns)
        block = np.zeros(chosen.shape)
        arguments = chosen._each(lambda *_: (EVERY, EVERY))
        results = (
            part.T if self.axis else part for part in chosen.parts.call("entries", arguments)
        )
        chosen._assemble(zip(results), (block.T if self.axis else block, self.axis))
        return block

    def diagonal(self) -> Array:
        own = [np.flatnonzero(at < min(self.shape)) for at in self.places]
        pairs = [(_as_slice(i), _as_slice(at[i])) for i, at in zip(own, self.places, strict=True)]
        squares = self.parts.view("select", (pair[::-1] if self.axis else pair for pair in pairs))
        diagonal = np.zeros(min(self.shape))
        results = squares.call("diagonal", self._each(lambda *_: ()))
        for i, at, result in zip(own, self.places, results, strict=True):
            diagonal[at[i]] = result
        return diagonal

    def squares(
        self, fit: LowRank | None, row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        rows, columns = np.zeros(self.shape[0]), np.zeros(self.shape[1])
        own = self._each(lambda i, j: (fit and fit.select(i, j), row_weights[i], column_weights[j]))
        self._assemble(self.parts.call("squares", own), (rows, 0), (columns, 1))
        return rows, columns

    def filtered_squares(
        self, filter: Filter, row_weights: Array, column_weights: Array
    ) -> tuple[Array, Array]:
        (n, p), done = self.shape, np.ones(self.shape[1], bool)

        def arguments(i: Index, j: Index) -> tuple[Any, ...]:
            own, done[j] = filter.among(j) if isinstance(j, np.ndarray) else (filter, True)
            return own, row_weights[i], column_weights[j] * done[j]

        rows, columns = np.zeros(n), np.zeros(p)
        results = self.parts.call("filtered_squares", self._each(arguments))
        self._assemble(results, (rows, 0), (columns, 1))
        # Columns with a parent in another part are brought here, as many as fit at a time.
        left = np.flatnonzero(~done)
        entries = n * (len(left) + np.diff(filter.starts)[left].sum())
        for some in np.array_split(left, int(32 * entries / min(budget(), 2**30)) + 1):
            if len(needed := filter.with_parents(some)):
                block, at = self.entries(np.arange(n), needed), needed.searchsorted(some)
                weights = np.zeros(len(needed))
                weights[at] = column_weights[some]
                own = filter.among(needed)[0]
                sums = own.squares(_reader(block), 1, row_weights, weights)
                rows += sums[0]
                columns[some] = sums[1][at]
        return rows, columns

    def by_block(self, block: Array, edges: Sequence[int] | Array) -> Array:
        terms = np.zeros((len(edges) - 1, self.shape[0], block.shape[1]))
        if self.axis == 0:
            results = self.parts.call("by_block", self._each(lambda *_: (block, edges)))
            for at, result in zip(self.places, results, strict=True):
                terms[:, at] = result
            return terms
        # A part's places increase, so its columns in one span are neighbours too.
        cuts = [np.unique(np.searchsorted(at, edges), return_index=True) for at in self.places]
        used = [number for number, cut in enumerate(cuts) if len(cut[0]) > 1]
        arguments = ((block[self.places[number]], cuts[number][0]) for number in used)
        results = self.parts.subset(used).call("by_block", arguments)
        for number, result in zip(used, results, strict=True):
            terms[cuts[number][1][1:] - 1] += result
        return terms

    def block_products(self, block: Array, edges: Sequence[int] | Array) -> Iterator[Array]:
        room = min(budget() / 4, 2**28)
        count = max(int(room // (8 * self.shape[0] * block.shape[1] + 1)), 1)
        for first in range(0, len(edges) - 1, count):
            yield from self.by_block(block, edges[first : first + count + 1])

    def row_hashes(self, places: Array | None = None) -> Array:
        numbers = np.arange(self.shape[1]) if places is None else places
        hashes = np.zeros(self.shape[0], dtype=np.uint64)
        results = self.parts.call("row_hashes", self._each(lambda _, columns: (numbers[columns],)))
        self._assemble(zip(results), (hashes, 0))
        return hashes

    def summary(self) -> Summary:
        whole: Summary | None = None
        done = 0
        try:
            for part in self.parts.call("summary", self._each(lambda *_: ())):
                whole, done = part if whole is None else joined([whole, part], self.axis), done + 1
        except InfiniteEntry as error:
            where = [error.row, error.column]
            where[self.axis] = self.places[done][where[self.axis]]
            raise InfiniteEntry(*where) from None
        assert whole is not None
        order = np.argsort(np.concatenate(self.places))
        fields = ("column_counts", "means", "variances") if self.axis else ("row_counts",)
        return replace(whole, **{name: getattr(whole, name)[order] for name in fields})

    def is_symmetric(self) -> bool:
        return is_symmetric_by_probes(self)


def _reader(block: Array) -> Callable[[slice, Index], Array]:
    return lambda rows, columns: block[rows, columns]


def _as_slice(index: Array) -> Index:
    """A slice where the positions follow each other, since that selects without a copy."""
    span = slice(int(index[0]), int(index[0]) + len(index)) if len(index) else slice(0, 0)
    return span if np.array_equal(index, positions(span)) else index
