"""The tables with a row for each sample, which `denoise` and `transform` both write."""

from pathlib import Path

import numpy as np

from cavity.denoising.frames import component_names
from cavity.denoising.samples import Projection, flags
from cavity.files.writing import write_csv
from cavity.numerics.types import Array


def write_samples(
    folder: Path, samples: Projection, names: Array, batches: Array | None = None
) -> None:
    header = ["sample", *component_names(samples.scores.shape[1])]
    for part in ("scores", "scores_sd", "field_scores", "field_sd"):
        write_csv(folder / f"{part}.csv", header, [names, getattr(samples, part)])
    # A fit that was saved in format 1 does not know what its own samples had observed.
    observed = np.where(samples.observed < 0, np.nan, samples.observed)
    columns = [names, samples.noise, observed, flags(samples).astype(int)]
    header = ["sample", "noise", "observed", "outlier"]
    if batches is not None:
        header, columns = [*header, "batch"], [*columns, batches]
    write_csv(folder / "samples.csv", header, columns)
