"""Datasets from the objects that Python users hold."""

import os
from typing import Any

from cavity.files.dataset import Dataset, strings
from cavity.numerics.optional import is_instance
from cavity.operators.convert import as_matrix


def as_dataset(x: Any, counts: bool | None = None) -> Dataset:
    """View an array, sparse matrix, DataFrame, AnnData, tensor, Dask array or path as a Dataset.

    A list of paths is one genotype file for each chromosome. With `counts`, an entry that a long
    table does not list is zero and not missing.
    """
    if isinstance(x, Dataset):
        return x
    if _is_path(x) or (isinstance(x, list | tuple) and x and all(map(_is_path, x))):
        from cavity.files.reading import read

        return read(x, counts=counts)
    if is_instance(x, "pandas", "DataFrame"):
        from cavity.files.frames import from_frame

        return from_frame(x)
    if is_instance(x, "anndata", "AnnData"):
        from cavity.files.h5ad import from_anndata

        return from_anndata(x)
    if is_instance(x, "polars", "DataFrame"):
        return Dataset(as_matrix(x.to_numpy()), feature_names=strings(x.columns))
    return Dataset(as_matrix(x))


def _is_path(x: object) -> bool:
    return isinstance(x, str | os.PathLike)
