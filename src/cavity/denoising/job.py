"""`denoise`: from what the user holds to a `Fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.denoising.assay import Assay
from cavity.denoising.fit import Fit
from cavity.denoising.side.known import batch_labels, known_effects
from cavity.files.objects import are_paths, as_dataset
from cavity.numerics import checks
from cavity.numerics.optional import is_instance
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Seed


def denoise(
    x: Any,
    rank: int | None = None,
    seed: Seed = 0,
    *,
    counts: bool | Mapping[str, bool] | None = None,
    covariates: Any = None,
    batch: Any = None,
    neighbours: Any = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Estimate the low-rank signal in a matrix, and say how far off the estimate is.

    Parameters
    ----------
    x
        Samples in rows and features in columns, with NaN where an entry is missing: an array,
        sparse matrix, DataFrame, AnnData, torch tensor, Dask array or path. It is not changed.
        A symmetric matrix gets the symmetric model. A dict of such inputs is several assays of the
        same samples, which are matched by name, or else by position. So are a MuData, a list of
        files, and an .h5mu file or 10x output with several. Files with the same features of other
        samples, such as 10x runs, are stacked, and each is a batch unless `batch` names others.
    rank
        The number of components. By default, as many as stand out of the noise.
    seed
        One seed gives one result.
    counts
        Whether the entries are raw counts with uneven depth. 10x files say so themselves. With
        several assays, a dict can say it of each.
    covariates
        Known effects to remove, such as age: an array, DataFrame or Series with a row for each
        sample, a path, or names of columns in an AnnData's `obs`.
    batch
        The batch of each sample, in any form that `covariates` takes. Batches may hold the same
        groups in other proportions. A category among `covariates` is treated in the same way.
    neighbours
        Coordinates with a row for each sample, or a graph of the samples. Neighbours inform a
        sample's prior as far as they turn out to be alike.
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
    rng = checks.generator(seed)
    if are_paths(x):
        from cavity.denoising.side.pairing import measured_assays

        assays = measured_assays(x, counts)
        x = assays if len(assays) > 1 else next(iter(assays.values()))
    if isinstance(x, Mapping) or is_instance(x, "mudata", "MuData") or neighbours is not None:
        from cavity.denoising.side.orchestration import denoise_jointly

        given = covariates, batch, neighbours
        return denoise_jointly(x, rank, counts, given, device, rng, progress)
    if isinstance(counts, Mapping):
        raise ValueError("counts is a dict, but there is one matrix. Give True or False.")
    dataset = as_dataset(x, counts)
    labels, rows = batch_labels(batch, dataset), np.arange(dataset.shape[0])
    known = known_effects(dataset, covariates, labels, rows)
    with serial_blas():
        return Assay(dataset, counts, known, rank, device, rng, progress).fit()
