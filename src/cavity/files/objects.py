"""Datasets from the objects that Python users hold."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cavity.files.dataset import Dataset, strings
from cavity.files.missing_codes import blanked, numeric_codes, resolve_codes
from cavity.files.options import Options
from cavity.numerics.optional import is_instance
from cavity.operators.convert import as_matrix


def as_dataset(
    x: Any, counts: bool | None = None, *, missing: float | str | Sequence[float | str] = ()
) -> Dataset:
    """Decide what an input is: its storage, its names, its kind of values and its missing entries.

    Every job calls this first. The same numbers give the same dataset in memory and in a file.

    Parameters
    ----------
    x
        An array, sparse matrix, DataFrame, AnnData, torch tensor, Dask array or path, with samples
        in rows. A list of paths is one genotype file for each chromosome.
    counts
        Whether the entries are raw counts. An entry that a long table does not list is then zero,
        and not missing. By default only 10x files hold counts.
    missing
        One or more numbers that stand for a missing value, or "none" if all numbers are values.
        By default -1, -9 or 9 among genotypes is missing, and a code such as -999 is refused.
        It has no effect on a `Dataset`, whose missing entries are already decided.

    Returns
    -------
    Dataset
        A view of `x`. The entries are copied only to replace a code.

    Examples
    --------
    >>> import numpy as np
    >>> from cavity.files import as_dataset
    >>> x = np.array([[1.5, -999], [0.5, 2.0], [1.0, 3.0]])
    >>> dataset = as_dataset(x, missing=-999)
    >>> dataset
    Dataset(3 samples, 2 features, values)
    >>> dataset.matrix.stored()[0].tolist()
    [1.5, nan]
    """
    if isinstance(x, Dataset):
        return x.with_counts(counts)
    options = Options(counts=counts, missing=missing)  # type: ignore[arg-type]
    if _is_path(x) or (isinstance(x, list | tuple) and x and all(map(_is_path, x))):
        from cavity.files.reading import read_with

        return read_with(x, options)
    dataset = _viewed(x).with_counts(counts)
    if not options.missing:
        return resolve_codes(dataset)
    if not (codes := numeric_codes(options.missing)):
        return dataset
    if not hasattr(values := dataset.matrix.stored(), "astype"):
        raise ValueError(
            f"missing= does not apply to a {type(x).__name__}. Replace the code by NaN in it."
        )
    return replace(dataset, matrix=as_matrix(blanked(codes, values)))


def _viewed(x: Any) -> Dataset:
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
