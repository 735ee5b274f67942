"""`denoise`: from what the user holds to a `Fit`."""

from dataclasses import replace
from typing import Any

from cavity.algorithms.loop import Progress
from cavity.denoising.assembly import assemble
from cavity.denoising.fit import Fit
from cavity.denoising.inference import completion, message_passing
from cavity.denoising.notes import notes
from cavity.denoising.preparation import prepare
from cavity.denoising.whitening.rounds import UnstableImputationError
from cavity.files.objects import as_dataset
from cavity.numerics import checks
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Seed
from cavity.operators.convert import on_device


def denoise(
    x: Any,
    rank: int | None = None,
    seed: Seed = 0,
    *,
    counts: bool | None = None,
    covariates: Any = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Estimate the low-rank signal in a matrix, and say how far off the estimate is.

    Parameters
    ----------
    x
        Samples in rows and features in columns, with NaN where an entry is missing: an array,
        sparse matrix, DataFrame, AnnData, torch tensor, Dask array or path. It is not changed.
        A symmetric matrix gets the symmetric model.
    rank
        The number of components. By default, as many as stand out of the noise.
    seed
        One seed gives one result.
    counts
        Whether the entries are raw counts with uneven depth. 10x files say so themselves.
    covariates
        Known effects to remove, such as batches: an array, DataFrame or Series with a row for each
        sample, a path, or names of columns in an AnnData's `obs`.
    device
        A torch device, such as "cuda", on which to hold and multiply the matrix.
    progress
        Called with the name of a stage, the steps done and the most that it may take.

    Returns
    -------
    Fit
        The scores and loadings, their predicted errors beside PCA's, and notes on the data.

    Examples
    --------
    >>> import numpy as np
    >>> import cavity
    >>> rng = np.random.default_rng(0)
    >>> groups = rng.choice([-1, 1], 300)
    >>> x = 0.2 * np.outer(groups, rng.normal(size=100)) + rng.normal(size=(300, 100))
    >>> fit = cavity.denoise(x)
    >>> fit.scores.shape
    (300, 1)
    >>> bool(fit.error[0] < fit.pca_error[0])
    True
    """
    dataset = as_dataset(x, counts)
    dataset = replace(dataset, matrix=on_device(dataset.matrix, device))
    rng = checks.generator(seed)
    with serial_blas():
        prepared = prepare(dataset, counts, covariates, rng)
        if rank is not None:
            rank = checks.whole_number("rank", rank, 0, prepared.table.largest_rank)
        method = completion if prepared.mostly_missing else message_passing
        try:
            solution = method.solve(prepared.table, rank, rng, progress)
        except UnstableImputationError:
            prepared = prepare(dataset, counts, covariates, rng, mostly_missing=True)
            solution = completion.solve(prepared.table, rank, rng, progress)
        fit = assemble(prepared, solution, rank)
    return replace(fit, notes=tuple(notes(fit, prepared, rank)))
