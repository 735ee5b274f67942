"""A matrix of which only some entries are known."""

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.sparse.compressed import Compressed
from cavity.operators.sparse.matrix import SparseMatrix


class ObservedEntries(SparseMatrix):
    """The matrix with `values` at `rows` and `columns`, and missing everywhere else."""

    def __init__(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> None:
        rows, columns, values = np.asarray(rows), np.asarray(columns), np.asarray(values)
        if not (rows.shape == columns.shape == values.shape == (values.size,)):
            raise ValueError(
                f"Rows, columns and values have shapes {rows.shape}, {columns.shape} and "
                f"{values.shape}. Give three lists of one length."
            )
        if values.dtype.kind not in "biuf":
            raise ValueError(f"The values are {values.dtype}, but must be real numbers.")
        for name, index, length in zip(("Row", "Column"), (rows, columns), shape, strict=True):
            if (wrong := ~((index >= 0) & (index < length) & (index % 1 == 0))).any():
                raise ValueError(f"{name} {index[wrong][0]} is not among 0 to {length - 1}.")
        places = rows.astype(np.int64) * shape[1] + columns.astype(np.int64)
        order = np.argsort(places)
        places = places[order]
        if len(repeats := places[1:][places[1:] == places[:-1]]):
            row, column = divmod(int(repeats[0]), shape[1])
            raise ValueError(
                f"Row {row}, column {column} is given more than once. Keep one of its values."
            )
        super().__init__(Compressed.from_places(places, values[order], shape, 0, np.nan))

    def triples(self) -> tuple[Array, Array, Array]:
        """The rows, columns and stored values of the known entries."""
        rows, columns = self.source.coordinates(np.arange(len(self.source.values)))
        return rows, columns, self.source.values

    def stored(self) -> None:
        """None, because SciPy would take the missing entries for zeros."""
