"""Arrays, sparse matrices and tensors that this process holds, as a `DataMatrix`."""

from typing import Any

import numpy as np

from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix
from cavity.operators.sources import Dense
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.matrix import SparseMatrix
from cavity.operators.tiled import TiledMatrix


def check_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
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
    check_matrix(array.shape, array.dtype)
    return array


def local_matrix(x: Any) -> DataMatrix:
    """An array, sparse matrix or torch tensor as a `DataMatrix`, without a copy."""
    if is_instance(x, "torch", "Tensor"):
        from cavity.operators.gpu.placement import from_tensor

        x = from_tensor(x)
    if isinstance(x, DataMatrix):
        return x
    if is_instance(x, "scipy.sparse", "sparray") or is_instance(x, "scipy.sparse", "spmatrix"):
        check_matrix(x.shape, x.dtype)
        return SparseMatrix(Compressed.from_scipy(x))
    return TiledMatrix(Dense(_as_array(x)))
