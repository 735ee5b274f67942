"""Matrices in memory, side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.local import local_matrix
from cavity.operators.out_of_core.partitioned import InMemory, Partitioned
from cavity.operators.protocol import DataMatrix
from cavity.operators.sparse.observed import ObservedEntries


def stack_columns(inputs: Sequence[Any]) -> DataMatrix:
    """The columns of each of `inputs` in turn, such as one file for each chromosome. No copy."""
    matrices = [local_matrix(x) for x in inputs]
    heights = [matrix.shape[0] for matrix in matrices]
    if len(set(heights)) != 1:
        raise ValueError(
            f"The matrices have {heights} rows. Give one or more, all with the same samples."
        )
    if len(matrices) == 1:
        return matrices[0]
    ends = np.cumsum([matrix.shape[1] for matrix in matrices])
    places, shape = np.split(np.arange(ends[-1]), ends[:-1]), (heights[0], int(ends[-1]))
    sparse = any(matrix.is_sparse for matrix in matrices)
    return Partitioned(InMemory(matrices), places, shape, 1, sparse)


def take_columns(matrix: DataMatrix, indices: Array) -> DataMatrix:
    """The view of some columns, where index -1 stands for a column that is all missing."""
    if np.all(np.asarray(indices) >= 0):
        return matrix.select(columns=indices)
    none = np.zeros(0, dtype=int)
    blank = ObservedEntries(none, none, np.zeros(0), (matrix.shape[0], 1))
    return stack_columns([matrix, blank]).select(columns=indices)
