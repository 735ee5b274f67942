"""From what users hold to what algorithms take."""

import re
import sys
from importlib.util import find_spec
from typing import Any

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix, Operator
from cavity.operators.sources import Dense
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.matrix import SparseMatrix
from cavity.operators.tiled import TiledMatrix


def is_instance(x: object, module: str, name: str) -> bool:
    """`isinstance` without the import: an instance exists only once its library is loaded."""
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ()))


def _check(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"The input has shape {shape}, but a matrix has two axes. "
            "Give samples as rows and features as columns."
        )
    if dtype.kind not in "biuf":
        raise ValueError(
            f"The input holds {dtype} values, but entries must be real numbers. "
            "Convert them, with NaN for those that are missing."
        )


def _as_array(x: Any) -> Array:
    if is_instance(x, "numpy.ma", "MaskedArray") and x.dtype.kind in "biuf":
        x = x.astype(np.result_type(x.dtype, np.float32)).filled(np.nan)
    array = np.asarray(x)
    if array.dtype == object:
        try:
            array = array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Entries must be real numbers ({error}). Use NaN for those that are missing."
            ) from None
    _check(array.shape, array.dtype)
    return array


def as_matrix(x: Any) -> DataMatrix:
    """An array, sparse matrix, torch tensor or Dask array as a `DataMatrix`, without a copy."""
    if isinstance(x, DataMatrix):
        return x
    if is_instance(x, "torch", "Tensor"):
        from cavity.operators.gpu.placement import from_tensor

        return from_tensor(x)
    if is_instance(x, "dask.array", "Array"):
        from cavity.operators.out_of_core.cluster import from_dask

        _check(x.shape, x.dtype)
        return from_dask(x)
    if is_instance(x, "scipy.sparse", "sparray") or is_instance(x, "scipy.sparse", "spmatrix"):
        _check(x.shape, x.dtype)
        return SparseMatrix(Compressed.from_scipy(x))
    return TiledMatrix(Dense(_as_array(x)))


def on_device(matrix: DataMatrix, device: str | None) -> DataMatrix:
    """The matrix on a GPU such as "cuda" or "cuda:1". None and "cpu" leave it where it is."""
    if device is None or str(device) == "cpu":
        return matrix
    if not re.fullmatch(r"cuda(:[1-9]?\d)?", str(device)):
        raise ValueError(f"The device is {device!r}, but must be 'cpu', 'cuda' or like 'cuda:1'.")
    if find_spec("torch") is None:
        raise ValueError(
            f"The device {device!r} needs PyTorch. In your clone of Cavity, run: "
            "pip install '.[gpu]'"
        )
    return matrix.on_device(str(device))


class _FromScipy(Operator):
    def __init__(self, operator: Any, symmetric: bool) -> None:
        self.operator, self.shape, self.symmetric = operator, operator.shape, symmetric

    def matmat(self, block: Array) -> Array:
        return np.asarray(self.operator.matmat(block), dtype=float)

    def rmatmat(self, block: Array) -> Array:
        if self.symmetric:
            return self.matmat(block)
        return np.asarray(self.operator.rmatmat(block), dtype=float)


def as_operator(x: Any, symmetric: bool = False) -> Operator:
    """What `as_matrix` takes, or a SciPy `LinearOperator`, as an `Operator`.

    `symmetric` is a promise that lets products read one triangle only.
    """
    if isinstance(x, Operator):
        return x
    operator: Operator
    if is_instance(x, "scipy.sparse.linalg", "LinearOperator"):
        _check(x.shape, x.dtype)
        operator = _FromScipy(x, symmetric)
    else:
        operator = as_matrix(x)
    if symmetric and operator.shape[0] != operator.shape[1]:
        raise ValueError(f"A symmetric matrix is square, but this one has shape {operator.shape}.")
    return operator.symmetric() if symmetric and isinstance(operator, DataMatrix) else operator
