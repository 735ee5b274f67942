"""PLINK's .eigenvec files, which association tools take as covariates."""

from pathlib import Path

import numpy as np

from cavity.files.numerals import number_lines
from cavity.files.writing import text_file
from cavity.numerics.types import Array


def write_eigenvec(path: Path, families: Array | None, samples: Array, scores: Array) -> None:
    """Write scores as `plink2 --pca` does. Spaces in a name, which PLINK splits on, become `_`."""
    if not scores.shape[1]:
        # plink2 crashes on a file without covariates, but passes over a constant one.
        scores = np.zeros((len(scores), 1))
    ids = {"IID": samples} if families is None else {"FID": families, "IID": samples}
    columns = [f"PC{at + 1}" for at in range(scores.shape[1])]
    with text_file(path) as file:
        file.write("#" + "\t".join([*ids, *columns]) + "\n")
        names = [["_".join(name.split()) for name in each.tolist()] for each in ids.values()]
        for cells in zip(*names, number_lines(scores, 6, "\t"), strict=True):
            file.write("\t".join(cells) + "\n")
