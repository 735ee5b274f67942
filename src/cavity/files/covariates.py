"""Known effects on the samples, as a matrix of numbers."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cavity.files.annotations import by_heading, match_names, sample_columns
from cavity.files.dataset import Dataset, spellings, strings
from cavity.files.frames import column_values
from cavity.files.messages import counted, listed, quoted
from cavity.files.sizes import check_bytes
from cavity.files.tables.cells import MISSING, Numerals
from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array

_GROUPING = re.compile(
    r"batch|plate|site|cent(er|re)|\brun|lane|donor|cohort|chip|group|study|pool", re.IGNORECASE
)
# Whole numbers with this few values are more often codes than measurements. Taking a measurement
# for a code still removes its effect; the reverse does not.
_MAX_CODES = 12


def covariate_matrix(
    covariates: Any, dataset: Dataset, names: tuple[str, ...] | None = None
) -> tuple[Array, tuple[str, ...]]:
    """The n × c matrix of covariates, and the names of its columns.

    `covariates` is an array, a DataFrame, a Series, a dict of columns, a column of the data
    (AnnData's `obs`), a file, or a list of such columns and files. A category gets one column for
    each level, named `heading=level`. With `names`, those of an earlier call, the result has
    exactly those columns. None gives no columns.
    """
    if names and covariates is None:
        raise ValueError(
            f"The fit used covariates ({listed(names)}), so new rows need theirs: pass covariates= "
            "(--covariates)."
        )
    if names == () and covariates is not None:
        raise ValueError("The fit used no covariates, so new rows cannot have any: leave them out.")
    encoded: dict[str, Array] = {}
    for heading, (values, is_typed) in _columns(covariates, dataset).items():
        if len(values) != dataset.shape[0]:
            raise ValueError(
                f"The covariate {quoted(heading)} has {counted(len(values), 'value')} for "
                f"{counted(dataset.shape[0], 'sample')}. Give one row for each sample."
            )
        encoded |= _encode(heading, values, is_typed, dataset, names)
    if names is not None and (odd := sorted(set(names) ^ set(encoded))):
        raise ValueError(
            f"The covariates differ from those of the fit in {listed(odd)}. "
            f"The fit has {listed(names)}."
        )
    order = names or tuple(encoded)
    columns = [encoded[name] for name in order]
    return np.array(columns, dtype=float).reshape(len(order), dataset.shape[0]).T, order


def _columns(covariates: Any, dataset: Dataset) -> dict[str, tuple[Array, bool]]:
    """Each column, and whether its type was chosen by the user rather than by a file format."""
    if covariates is None:
        return {}
    sources = [covariates] if isinstance(covariates, str | os.PathLike) else covariates
    if (
        isinstance(sources, list | tuple)
        and all(isinstance(source, str | os.PathLike) for source in sources)
        and len(sources) != dataset.shape[0]
    ):
        found = (sample_columns(source, dataset) for source in sources)
        return by_heading((k, (v, v.dtype == object)) for each in found for k, v in each.items())
    if is_instance(covariates, "pandas", "Series"):
        covariates = covariates.to_frame("1" if covariates.name is None else covariates.name)
    if is_instance(covariates, "pandas", "DataFrame"):
        frame = in_sample_order(covariates, dataset, "The covariates")
        return by_heading((str(key), (column_values(c), True)) for key, c in frame.items())
    if isinstance(covariates, Mapping):
        return by_heading(
            (str(key), column)
            for key, values in covariates.items()
            for column in _columns(_vector(values), dataset).values()
        )
    array = np.asarray(covariates.toarray() if hasattr(covariates, "toarray") else covariates)
    if array.ndim not in (1, 2):
        raise ValueError(f"covariates has shape {array.shape}. Give one row for each sample.")
    columns = [np.array(c.tolist()) if c.dtype == object else c for c in np.atleast_2d(array.T)]
    return {str(at): (column, True) for at, column in enumerate(columns, 1)}


def _vector(values: Any) -> Any:
    """A column of a dict, whose text is never the name of a file."""
    return values if is_instance(values, "pandas", "Series") else np.atleast_1d(values)


def in_sample_order(frame: Any, dataset: Dataset, what: str) -> Any:
    """A DataFrame's or Series' rows, by name if its index names samples, or else as they stand."""
    if dataset.sample_names is None or type(frame.index).__name__ == "RangeIndex":
        return frame
    index = match_names(spellings(dataset.sample_names), spellings(strings(frame.index)))
    if (index < 0).all():
        return frame
    if (index < 0).any():
        raise ValueError(
            f"{what}: there is no row for {listed(dataset.sample_names[index < 0])}. "
            "Give one for each sample."
        )
    return frame.iloc[index]


def _encode(
    heading: str, values: Array, is_typed: bool, dataset: Dataset, names: tuple[str, ...] | None
) -> dict[str, Array]:
    cells = strings(values)
    levels, codes = np.unique(cells, return_inverse=True)
    parsed = [Numerals().value(level) for level in levels.tolist()]
    absent = np.array([level in MISSING for level in levels.tolist()])[codes]
    if values.dtype.kind not in "biuf" and is_typed:
        absent &= np.isin(cells, ("", "nan", "None", "<NA>"))
    absent |= np.isinf(np.array(parsed, float))[codes]
    if absent.any():
        rows = np.flatnonzero(absent)
        which = rows + 1 if dataset.sample_names is None else dataset.sample_names[rows]
        raise ValueError(
            f"The covariate {quoted(heading)} has no finite value for these samples: "
            f"{listed(which)}. Fill those in, or leave the samples out."
        )
    is_numeric = None not in parsed and (values.dtype.kind in "biuf" or not is_typed)
    if names is not None:
        is_numeric = None not in parsed and heading in names
    elif is_numeric and not is_typed:
        is_numeric = not _are_codes(heading, np.array(parsed), len(values))
    if is_numeric:
        return {heading: np.array(parsed)[codes]}
    texts = [level for level, number in zip(levels.tolist(), parsed, strict=True) if number is None]
    has_bad_cells = not is_typed and 0 < _MAX_CODES * len(texts) < len(levels)
    if names is None and (has_bad_cells or 2 * len(levels) > max(len(values), 4)):
        cause = f"{quoted(texts[0])} is not a number" if texts else "it is not numeric"
        raise ValueError(
            f"The covariate {quoted(heading)} is a category, since {cause}, but has "
            f"{len(levels):,} levels for {len(values):,} samples. Correct it or leave it out."
        )
    check_bytes(16 * len(levels) * len(values), f"The covariate {quoted(heading)}")
    columns = {f"{heading}={level}": codes == at for at, level in enumerate(levels.tolist())}
    fitted = [name for name in names or () if name.startswith(f"{heading}=")]
    if fitted and (unseen := sorted(set(columns) - set(fitted))):
        raise ValueError(
            f"The fit has not seen {listed(unseen)}, so that effect is unknown. "
            "Fit these samples together with the others."
        )
    return dict.fromkeys(fitted, np.zeros(len(values))) | columns


def _are_codes(heading: str, levels: Array, samples: int) -> bool:
    if len(levels) <= 2 or (levels != np.rint(levels)).any() or 2 * len(levels) > samples:
        return False
    is_few = len(levels) <= min(_MAX_CODES, samples / 10)
    return is_few or _GROUPING.search(heading) is not None
