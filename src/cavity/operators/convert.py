"""From what users hold to what algorithms take."""

import re
from importlib.util import find_spec
from typing import Any

import numpy as np

from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array
from cavity.operators.local import check_matrix, local_matrix
from cavity.operators.protocol import DataMatrix, Operator


def as_matrix(x: Any) -> DataMatrix:
    """An array, sparse matrix, torch tensor or Dask array as a `DataMatrix`, without a copy."""
    if is_instance(x, "dask.array", "Array"):
        from cavity.operators.out_of_core.cluster import from_dask

        check_matrix(x.shape, x.dtype)
        return from_dask(x)
    return local_matrix(x)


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
        check_matrix(x.shape, x.dtype)
        operator = _FromScipy(x, symmetric)
    else:
        operator = as_matrix(x)
    if symmetric and operator.shape[0] != operator.shape[1]:
        raise ValueError(f"A symmetric matrix is square, but this one has shape {operator.shape}.")
    return operator.symmetric() if symmetric and isinstance(operator, DataMatrix) else operator
