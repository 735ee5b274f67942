"""Centring, scaling, a low-rank fit and a score, applied to a source tile by tile."""

from functools import cached_property
from typing import Any

import numpy as np

from cavity.numerics.threads import parallel_fold
from cavity.numerics.types import Array
from cavity.operators.dense.products import Products, writable
from cavity.operators.dense.walking import Task, tasks
from cavity.operators.indexing import size
from cavity.operators.kernels.entries import adjust, apply_score
from cavity.operators.kernels.products import aligned
from cavity.operators.kernels.registers import SPAN
from cavity.operators.protocol import Index, LowRank, ScoreTable
from cavity.operators.sources import FLOATS, Derived, Source


class Adjusted(Derived):
    """score((x_ij - means[j]) · factors[0][i] · factors[1][j] - fit_ij), for a source x."""

    def __init__(
        self,
        base: Source,
        means: Array | None = None,
        factors: tuple[Array, Array] | None = None,
        fit: LowRank | None = None,
        score: ScoreTable | None = None,
        dtype: np.dtype[Any] | None = None,
    ) -> None:
        self.base, self.shape, self.major, self.nbytes = base, base.shape, base.major, base.nbytes
        self.means = np.zeros(self.shape[1]) if means is None else means
        self.factors = factors or (np.ones(self.shape[0]), np.ones(self.shape[1]))
        self.fit, self.score = fit if fit and fit.left.shape[1] else None, score
        if dtype is not None:
            self.dtype = dtype

    @property
    def origin(self) -> Source:
        """The source of the stored values."""
        return self.base.origin if isinstance(self.base, Adjusted) else self.base

    @property
    def is_plain(self) -> bool:
        """Whether it is only centred and scaled."""
        return self.fit is None and self.score is None

    def plain(self) -> "Adjusted":
        """The same entries as a view that is only centred and scaled."""
        return self if self.is_plain else Adjusted(self, dtype=self.dtype)

    @cached_property
    def typical(self) -> float:
        """The root mean square of a sample of the entries, before the fit and the score."""
        rows, columns = self.sample()
        sample = self.base.read(rows, columns) - self.means[columns]
        sample *= np.outer(self.factors[0][rows], self.factors[1][columns])
        sample = sample[np.isfinite(sample)]
        return float(np.hypot.reduce(sample) / np.sqrt(sample.size)) if sample.size else 0.0

    @cached_property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        """float32 where it holds the values, the means to spare, and the squares of the result."""
        if self.base.dtype != np.float32:
            return FLOATS[1]
        sizes = np.abs(np.concatenate([*self.factors, [self.typical]]))
        if not self.typical or sizes.max() > 1e10 or sizes[sizes > 0].min() < 1e-10:
            return FLOATS[1]
        lost = np.abs((self.means - self.means.astype(np.float32)) * self.factors[1]).max()
        return FLOATS[int(lost * np.abs(self.factors[0]).mean() > 1e-5 * self.typical)]

    def select(self, rows: Index, columns: Index) -> "Adjusted":
        factors = self.factors[0][rows], self.factors[1][columns]
        fit = self.fit and self.fit.select(rows, columns)
        base, dtype = self.base.select(rows, columns), vars(self).get("dtype")
        return Adjusted(base, self.means[columns], factors, fit, self.score, dtype)

    def less(self, fit: LowRank | None) -> "Adjusted":
        if fit is None:
            return self
        if (len(fit.left), len(fit.right)) != self.shape or fit.left.shape[1] != fit.right.shape[1]:
            raise ValueError(
                f"Factors of shapes {fit.left.shape} and {fit.right.shape} do not multiply to a "
                f"matrix of shape {self.shape}."
            )
        if self.score is not None:
            return Adjusted(self, fit=fit, dtype=self.dtype)
        dtype = vars(self).get("dtype")
        return Adjusted(self.base, self.means, self.factors, fit.plus(self.fit), None, dtype)

    def scaled(self, rows: Array, columns: Array, score: ScoreTable | None) -> "Adjusted":
        rows, columns = writable(rows, self.shape[0], 1), writable(columns, self.shape[1], 1)
        if self.score is not None:
            return Adjusted(self, None, (rows.copy(), columns.copy()), None, score)
        factors = self.factors[0] * rows, self.factors[1] * columns
        return Adjusted(
            self.base, self.means, factors, self.fit and self.fit.scaled(rows, columns), score
        )

    def unscored(self) -> "Adjusted":
        """The same entries as a view with no score of its own, as sums of squares need."""
        return self if self.score is None else Adjusted(self, dtype=self.dtype)

    def products(self, triangular: bool) -> Products:
        view = self.plain()
        triangular = triangular and not np.any(view.means != view.means[:1])
        centres = view.means.astype(view.dtype)
        return Products(view.base, view.dtype, centres, view.factors, triangular)

    @cached_property
    def _terms(self) -> tuple[Array, ...]:
        """The means, and the factors and the fit of the lines and of the positions."""
        fit = self.fit or LowRank(np.zeros((self.shape[0], 0)), np.zeros((self.shape[1], 0)))
        own, other = self.oriented((fit.left, fit.right))
        # Either factor alone may lie outside the range of float32.
        sizes = np.abs(other).max(axis=0, initial=0)
        position_fit = aligned((len(sizes), (len(other) + 31) // 32 * 32 + 16), self.dtype)
        position_fit[:, : len(other)] = (other / np.where(sizes, sizes, 1)).T
        line_fit = np.multiply(own, sizes, np.empty(own.shape, self.dtype), casting="same_kind")
        vectors = self.means, *self.oriented(self.factors)
        return *(vector.astype(self.dtype, "C") for vector in vectors), line_fit, position_fit

    def _run(self, rows: slice, columns: slice, out: Array, squares: tuple[Array, ...]) -> None:
        """`squares` are the weights of all lines and positions, and the sums of these ones."""
        means, line_factors, factors, line_fit, position_fit = self._terms
        lines, places = self.oriented((rows, columns))
        panel, centres, _ = self.base.operand(rows, columns, means[columns], np.nan)
        terms = (
            line_factors[lines],
            factors[places],
            line_fit[lines],
            position_fit,
            int(places.start),
        )
        adjust(panel, centres, terms, out, (squares[0][lines], squares[1][places], *squares[2:]))

    def read(self, rows: Index, columns: Index) -> Array:
        if not (isinstance(rows, slice) and isinstance(columns, slice)):
            return self.select(rows, columns).read(slice(0, size(rows)), slice(0, size(columns)))
        out = np.empty(self.oriented((size(rows), size(columns))), self.dtype)
        if out.size:
            weights, sums = np.empty(0, self.dtype), np.empty(0)
            self._run(rows, columns, out, (weights, weights, sums, sums))
        if self.score is not None:
            score_in_place(out.reshape(-1), self.score)
        return self.lines(out)

    def squares(self, weights: tuple[Array, Array]) -> tuple[Array, Array]:
        sizes = [np.abs(weight).max(initial=0) or 1.0 for weight in weights]
        rows, columns = ((weights[axis] / sizes[axis]).astype(self.dtype) for axis in (0, 1))
        own = self.oriented((rows, columns))
        totals, none = (
            (np.zeros(self.shape[0]), np.zeros(self.shape[1])),
            np.empty((0, 0), self.dtype),
        )

        def run(task: Task) -> tuple[int, Array]:
            across = np.zeros(self.shape[1 - task.axis])
            for span in task.tiles(operands=True):
                sums = (across, totals[1][span]) if task.axis else (totals[0][span], across)
                self._run(*task.ranges(span), none, own + self.oriented(sums))
            return 1 - task.axis, across

        parallel_fold(run, tasks(self.base), lambda part: totals[part[0]].__iadd__(part[1]))
        return totals[0] * sizes[1], totals[1] * sizes[0]

    def symmetric_squares(self, weights: Array) -> Array:
        """The sums of `squares` for a symmetric matrix with one set of weights, from a triangle."""
        largest = np.abs(weights).max(initial=0) or 1.0
        own, none = (weights / largest).astype(self.dtype), np.empty((0, 0), self.dtype)

        def run(task: Task) -> Array:
            sums, start = np.zeros(len(own)), task.span.start
            for lines in task.tiles(operands=True):
                # The square on the diagonal holds its own mirror image.
                for places, mirrored in (
                    (slice(0, start), sums),
                    (task.span, np.zeros(size(task.span))),
                ):
                    self._run(
                        *self.oriented((lines, places)), none, (own, own, sums[lines], mirrored)
                    )
            return sums

        total = np.zeros(len(own))
        parallel_fold(run, tasks(self.base, self.major)[::-1], total.__iadd__)
        return total * largest


def score_in_place(values: Array, score: ScoreTable) -> None:
    table = np.array(score.values, dtype=float)
    if table.ndim != 1 or len(table) < 2 or not score.reach > 0:
        raise ValueError(f"A score needs two or more values and a positive reach, not {score}.")
    slopes, cells = np.diff(table, append=table[-1]), np.empty(SPAN, dtype=np.uint32)
    table, slopes = table.astype(values.dtype), slopes.astype(values.dtype)
    apply_score(values, values.dtype.type(score.reach), table, slopes, cells)
