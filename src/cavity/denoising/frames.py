"""The arrays of a fit with their names."""

import re
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np

from cavity.files.dataset import strings
from cavity.files.extras import require
from cavity.numerics.types import Array

if TYPE_CHECKING:
    from cavity.denoising.fit import Fit

Part: TypeAlias = Literal[
    "scores", "scores_sd", "field_scores", "field_sd", "pca_scores", "loadings"
]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def component_names(rank: int) -> list[str]:
    return [f"PC{number}" for number in range(1, rank + 1)]


def names_or_numbers(names: Array | None, count: int) -> Array:
    """Names for a table that people read, where rows without names count from 1."""
    return strings(np.arange(1, count + 1)) if names is None else names


def variance_ratios(fit: "Fit") -> Array:
    """Each component's share of the variance of the standardised data."""
    return np.asarray(fit.explained_variance / np.count_nonzero(fit.scale))


def to_frame(fit: "Fit", part: Part = "scores") -> Any:
    """One array of a fit as a pandas DataFrame, indexed by sample or by feature."""
    if part not in get_args(Part):
        raise ValueError(f"part is {part!r}, but must be one of {', '.join(get_args(Part))}.")
    names = fit.feature_names if part == "loadings" else fit.sample_names
    index: list[Any] | None = None if names is None else names.tolist()
    # Names are kept as text, but a frame with an index of integers should join with its source.
    if index and all(map(_INTEGER.fullmatch, index)):
        index = list(map(int, index))
    frame = require("pandas", "tables").DataFrame
    return frame(getattr(fit, part), index=index, columns=component_names(fit.rank), copy=True)
