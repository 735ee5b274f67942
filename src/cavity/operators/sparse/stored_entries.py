"""The values of a view at the stored entries of a sparse matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from cavity.numerics.compiled import inlined, lean_kernel
from cavity.numerics.simd import Buffer, Emitter, Value, vector_code
from cavity.numerics.threads import parallel_fold, parallel_map
from cavity.numerics.types import Array
from cavity.operators.dense.adjusted import Adjusted, score_in_place
from cavity.operators.kernels.products import aligned
from cavity.operators.protocol import LowRank
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.products import SparseProducts
from cavity.operators.sparse.strips import Run

_LANES = 4
# A line's sum below this share of its background's has lost too many digits to trust rounded terms.
_MIN_LEFT = 5e-4


@vector_code
def _dot(emit: Emitter, left: Buffer, i: Value, right: Buffer, j: Value, out: Buffer) -> None:
    """out[0] = left[i] · right[j]. Numba's own loop takes longer to start than this to finish."""
    total = emit.sums(left.element, _LANES, 1)[0]
    with emit.loop(0, left.row_length, _LANES) as c:
        a, b = (emit.load(at, left.element, _LANES) for at in (left.at(c, i), right.at(c, j)))
        emit.accumulate(total, a, b)
    emit.store(emit.totals([emit.builder.load(total)]), out.at(0))


@inlined
def _entry(value: float, i: int, j: Any, terms: Any, scratch: Array) -> tuple[float, float]:
    """The scaled stored value, and the low-rank background at its place."""
    line_factors, factors, line_fit, fit = terms
    if fit.shape[1] == 1:
        background = line_fit[i, 0] * fit[j, 0]
    else:
        _dot((line_fit, i, fit, j, scratch))
        background = scratch[0]
    return value * line_factors[i] * factors[j], background


@lean_kernel
def _evaluate(run: Any, terms: Any, zeros: bool, out: Array, scratch: Array) -> None:
    starts, indices, values, first, last = run
    for i in range(first, last):
        for at in range(starts[i], starts[i + 1]):
            stored, background = _entry(values[at], i, np.uint64(indices[at]), terms, scratch)
            excess = stored if stored == stored else -background
            out[at - starts[first]] = excess if zeros else stored + background


@lean_kernel
def _add_squares(
    run: Any, terms: Any, zeros: bool, weights: Any, line_sums: Array, sums: Array, scratch: Array
) -> None:
    starts, indices, values, first, last = run
    line_weights, position_weights = weights
    for i in range(first, last):
        total, weight = 0.0, line_weights[i]
        for at in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j = np.uint64(indices[at])
            stored, background = _entry(values[at], i, j, terms, scratch)
            term = (stored + background) ** 2 if stored == stored else 0.0
            term -= background**2 if zeros else 0.0
            total += position_weights[j] * term
            sums[j] += weight * term
        line_sums[i] += total


def _padded(factor: Array) -> Array:
    rank = factor.shape[1]
    padded = aligned((len(factor), rank if rank == 1 else -(-rank // _LANES) * _LANES), float)
    padded[:, :rank] = factor
    return padded


class StoredEntries:
    """A view is its scaled stored values plus a low-rank `background`, before any score.

    Where absent entries are zeros, the background is what the view holds in their place.
    """

    def __init__(self, view: Adjusted) -> None:
        source = view.base
        if isinstance(source, Adjusted):
            source = StoredEntries(source).as_source()
        assert isinstance(source, Compressed)
        self.source, self.score, self.zeros = source, view.score, source.absent == 0
        rows, columns = view.factors
        centre = LowRank(-rows[:, None], (view.means * columns)[:, None])
        self.background = centre.plus(view.fit and view.fit.scaled(-1.0, 1.0))
        self.factors = view.factors

    @cached_property
    def terms(self) -> tuple[Array, ...]:
        fit = _padded(self.background.left), _padded(self.background.right)
        return self.source.oriented(self.factors) + self.source.oriented(fit)

    def as_source(self, dtype: Any = float) -> Compressed:
        """The view, less its background if absent entries are zeros."""
        values = np.empty(len(self.source.values), dtype)

        def fill(run: Run) -> None:
            own = values[self.source.span(run)]
            _evaluate(run, self.terms, self.zeros, own, np.empty(1))
            if self.score is not None:
                score_in_place(own, self.score)

        parallel_map(fill, self.source.runs())
        return self.source.holding(values, self.source.absent)

    def _background_squares(self, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        left, right = self.background.left, self.background.right
        rows = np.einsum("ic,ic->i", left @ ((right.T * weights[1]) @ right), left)
        return rows, np.einsum("ic,ic->i", right @ ((left.T * weights[0]) @ left), right)

    def squares_by_products(
        self, stored: SparseProducts, weights: tuple[Array, Array]
    ) -> tuple[Array, Array] | None:
        """From rounded products with the scaled stored values, unless the fit is nearly exact."""
        before, added = self._background_squares(weights), stored.squares(self.background, weights)
        sums = before[0] + added[0], before[1] + added[1]
        is_sure = all((sums[axis] >= _MIN_LEFT * np.abs(before[axis])).all() for axis in (0, 1))
        return sums if is_sure else None

    def squares(self, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        source = self.source
        if self.score is not None:
            return StoredEntries(Adjusted(self.as_source())).squares(weights)
        totals = np.zeros(source.shape[0]), np.zeros(source.shape[1])
        if self.zeros:
            totals = self._background_squares(weights)
        own, (line_sums, position_sums) = source.oriented(weights), source.oriented(totals)

        def add(run: Run) -> Array:
            sums = np.zeros(len(position_sums))
            _add_squares(run, self.terms, self.zeros, own, line_sums, sums, np.empty(1))
            return sums

        parallel_fold(add, source.runs(), position_sums.__iadd__)
        # Where the fit is exact, the two parts cancel to a rounding error of either sign.
        if min(weight.min(initial=0) for weight in weights) >= 0:
            return np.maximum(totals[0], 0), np.maximum(totals[1], 0)
        return totals
