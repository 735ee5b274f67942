"""The data of a spiked model, checked, as the matrix A = Y/√n that AMP multiplies by."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity.models.layout import Layout
from cavity.numerics import checks
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator

_ROWS_COMPARED, _ENTRIES_READ, _LEAST_ROWS = 16, 1 << 16, 30


@dataclass(frozen=True)
class ScaledMatrix:
    operator: Operator
    layout: Layout
    """With the shape that the data have, which rounding makes differ from the model's."""
    entries: Array | None = None
    """Of Y, where it came as an array."""

    @staticmethod
    def of(data: Any, layout: Layout, any_scale: bool = False) -> "ScaledMatrix":
        """Unless the noise may have `any_scale`, stored entries must have the model's."""
        symmetric, entries, stored = len(layout.axes) == 1, None, None
        if not isinstance(data, Operator):
            from cavity.operators.convert import as_operator

            if hasattr(data, "nnz"):
                _check_sparse(stored := data, symmetric)
            elif not hasattr(data, "matvec"):
                data = entries = stored = checked_entries(data, symmetric)
            data = as_operator(data, symmetric)
        n, p = data.shape
        alpha = layout.shares[-1]
        if symmetric and n != p:
            raise ValueError(_not_square(data.shape))
        if abs(p - alpha * n) > 1 + 0.02 * p:
            raise ValueError(
                f"data has shape {data.shape}, so p/n is {p / n:.4g}, but the model has alpha = "
                f"{alpha:.4g}. Set alpha to columns over rows, or transpose the data."
            )
        if stored is not None and not any_scale:
            check_scale(stored, layout.snr * layout.power(0).trace() * layout.power(-1).trace() / n)
        return ScaledMatrix(data, replace(layout, shares=(1.0, p / n)[: len(layout.axes)]), entries)

    def size(self, axis: int) -> int:
        return self.operator.shape[axis]

    def product(self, axis: int, block: Array) -> Array:
        """The product that lands on `axis`."""
        multiply = self.operator.rmatmat if axis else self.operator.matmat
        return multiply(block / math.sqrt(self.size(0)))


def checked_entries(data: Any, symmetric: bool, missing: bool = False) -> Array:
    """The data as a finite matrix, or one with NaN if entries may be `missing`."""
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" or array.ndim != 2 or not array.size:
        raise ValueError(
            f"data is of type {type(data).__name__} with shape {array.shape}, but must be a matrix "
            "of real numbers, such as model.sample(n).data."
        )
    if symmetric and array.shape[0] != array.shape[1]:
        raise ValueError(_not_square(array.shape))
    with np.errstate(all="ignore"):
        # A product is the fastest pass over floats. Whole numbers need none.
        sums = array @ np.ones(array.shape[1], array.dtype) if array.dtype.kind == "f" else 0
    doubtful = np.flatnonzero(~np.isfinite(sums))
    for row in doubtful:
        bad = np.isinf(array[row]) if missing else ~np.isfinite(array[row])
        if bad.any():
            raise ValueError(
                f"data[{row}, {bad.argmax()}] is {array[row, bad.argmax()]}, but must be finite. "
                "For missing entries use NaN and cavity.EntrywiseNoise with channels.Missing."
            )
    if symmetric:
        check_symmetry(array)
    return array


def check_scale(values: Any, spike: float) -> None:
    """Of noise of variance 1, plus a signal whose entries have the mean square `spike`.

    On another scale AMP settles all the same, at a posterior that is wrong.
    """
    if (n := values.shape[0]) < _LEAST_ROWS:
        return
    step = min(1 + math.prod(values.shape) // _ENTRIES_READ, n // 2)
    rows = values.tocsr()[::step] if hasattr(values, "nnz") else values[::step]
    size, most = math.prod(rows.shape), 1.2 + 10 * spike
    with np.errstate(over="ignore"):
        squares = np.square(rows.data if hasattr(rows, "nnz") else rows, dtype=float).ravel()
        found, chance = squares.sum() / size, 4 * math.sqrt(squares @ squares) / size
    # Heavy tails or a sparse signal can raise the mean, and sparse noise can lower the median.
    if found + chance < 1 / 2 or 2 * np.count_nonzero(squares > most) > size + 4 * size**0.5:
        raise ValueError(
            f"The data have mean square {found:.3g}, but the model gives them {1 + spike:.3g}. "
            "Check snr, and scale the noise to variance 1: pass Y, not Y/√n."
        )


def check_symmetry(array: Array) -> None:
    """Products may read one triangle only, so the wrong model would otherwise pass unseen."""
    rows = np.linspace(0, len(array) - 1, _ROWS_COMPARED).astype(int)
    across, down = array[rows].astype(float), array[:, rows].T.astype(float)
    slack = 1e-5 * np.abs(np.nan_to_num(across)).mean()
    differs = ~np.isclose(across, down, rtol=1e-5, atol=slack, equal_nan=True)
    if differs.any():
        index, j = np.argwhere(differs)[0]
        i = rows[index]
        raise ValueError(
            f"data[{i}, {j}] is {array[i, j]:.6g} and data[{j}, {i}] is {array[j, i]:.6g}, but "
            "this model needs a symmetric matrix. Use SpikedRectangular for any other."
        )


def _check_sparse(data: Any, symmetric: bool) -> None:
    if not np.isfinite(data.sum()):
        raise ValueError("data holds NaN or an infinite entry, but all must be finite.")
    square = data.shape == data.shape[::-1]
    if symmetric and square and abs(data - data.T).max() > 1e-5 * abs(data).max():
        raise ValueError(
            "data differs from its transpose, but this model needs a symmetric matrix. Fill in "
            "both triangles, or use SpikedRectangular."
        )


def _not_square(shape: tuple[int, ...]) -> str:
    return (
        f"data has shape {shape}, but this model needs a square, symmetric matrix. "
        "Use SpikedRectangular for any other."
    )


def signal_rows(signal: Array | None, size: int) -> Array | None:
    """The truth as a matrix with a row for each of `size` coordinates."""
    if signal is None:
        return None
    values = checks.finite_array("signal", signal)
    if values.shape[:1] != (size,):
        raise ValueError(f"signal has shape {values.shape}, but the data need {size:,} rows.")
    return values.reshape(size, -1)
