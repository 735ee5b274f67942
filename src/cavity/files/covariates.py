"""Known effects on the samples, as a matrix of numbers."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cavity.files.annotations import by_heading, match_names, sample_columns
from cavity.files.dataset import FRAME_INDEX, Dataset, spellings, strings
from cavity.files.frames import column_values, has_own_index
from cavity.files.messages import counted, listed, quoted
from cavity.files.missing_codes import outlying_code, without_codes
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
_MIN_BATCH = 10


def covariate_matrix(
    covariates: Any,
    dataset: Dataset,
    names: tuple[str, ...] | None = None,
    *,
    numbered: bool = False,
) -> tuple[Array, tuple[str, ...]]:
    """The n × c matrix of covariates, and the names of its columns.

    `covariates` is an array, a DataFrame, a Series, a dict of columns, a column of the data
    (AnnData's `obs`), a file, or a list of such columns and files. A category gets one column for
    each level, named `heading=level`. With `names`, those of an earlier call, the result has
    exactly those columns. None gives no columns. With `numbered`, integers that number batches
    are a category too.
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
        _check_length(f"The covariate {quoted(heading)}", values, dataset)
        if numbered and _number_batches(heading, values):
            values, is_typed = strings(values), True
        encoded |= _encode(heading, values, is_typed, dataset, names)
    if names is not None and (odd := sorted(set(names) ^ set(encoded))):
        raise ValueError(
            f"The covariates differ from those of the fit in {listed(odd)}. "
            f"The fit has {listed(names)}."
        )
    order = names or tuple(encoded)
    columns = [encoded[name] for name in order]
    return np.array(columns, dtype=float).reshape(len(order), dataset.shape[0]).T, order


def sample_labels(source: Any, dataset: Dataset, what: str = "The batch") -> Array:
    """One label for each sample, from anything that `covariate_matrix` takes.

    Every column is a category, whatever its type, and several are joined by "/".
    """
    parts = []
    for values, is_typed in _columns(source, dataset).values():
        _check_length(what, values, dataset)
        cells = strings(values)
        _refuse_absent(f"{what} has no label", _absent(cells, values, is_typed), dataset)
        plain = {cell: re.sub(r"^(-?\d+)\.0+$", r"\1", cell) for cell in set(cells.tolist())}
        parts.append([plain[cell] for cell in cells.tolist()])
    if not parts:
        raise ValueError(f"{what} has no column. Give one label for each sample.")
    return strings(map("/".join, zip(*parts, strict=True)))


def lack_covariates(covariates: Any, dataset: Dataset) -> Array:
    """Which samples `covariate_matrix` would refuse for want of a value."""
    absent = np.zeros(dataset.shape[0], bool)
    for values, is_typed in _columns(covariates, dataset).values():
        values = _without_named_codes(values, dataset)
        absent |= _absent(strings(values), values, is_typed)
    return absent


def _without_named_codes(values: Array, dataset: Dataset) -> Array:
    """A dose or a count may be 0 beside a matrix whose zeros are missing."""
    codes = [code for code in dataset.missing if Numerals().value(code) != 0]
    if len(codes) < len(dataset.missing):
        numbers = np.array(list(map(Numerals().value, strings(values).tolist())), float)
        codes += ["0"] if outlying_code(numbers, [0]) == 0 else []
    return without_codes(values, codes, are_levels=True) if codes else values


def _check_length(what: str, values: Array, dataset: Dataset) -> None:
    if len(values) != dataset.shape[0]:
        raise ValueError(
            f"{what} has {counted(len(values), 'value')} for "
            f"{counted(dataset.shape[0], 'sample')}. Give one row for each sample."
        )


def _absent(cells: Array, values: Array, is_typed: bool) -> Array:
    is_text = is_typed and values.dtype.kind not in "biuf"
    marks = ("", "nan", "None", "<NA>") if is_text else MISSING
    return np.isin(cells, strings([*marks, "inf", "-inf"]))


def _refuse_absent(what: str, absent: Array, dataset: Dataset) -> None:
    if len(rows := np.flatnonzero(absent)):
        which = rows + 1 if dataset.sample_names is None else dataset.sample_names[rows]
        raise ValueError(
            f"{what} for these samples: {listed(which)}. Fill those in, or leave the samples out "
            "(cavity regress: --drop-missing)."
        )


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
    if dataset.sample_names is None or not has_own_index(frame):
        return frame
    present = spellings(strings(frame.index))
    # The index of the data's own frame comes first: its numbers may be other samples' names.
    for names in (dataset.sample_annotations.get(FRAME_INDEX), dataset.sample_names):
        index = np.full(1, -1) if names is None else match_names(spellings(names), present)
        if (index >= 0).all():
            return frame.iloc[index]
    if (index < 0).all() or type(frame.index).__name__ == "RangeIndex":
        return frame
    raise ValueError(
        f"{what}: there is no row for {listed(dataset.sample_names[index < 0])}. "
        "Give one for each sample."
    )


def _encode(
    heading: str, values: Array, is_typed: bool, dataset: Dataset, names: tuple[str, ...] | None
) -> dict[str, Array]:
    what = f"The covariate {quoted(heading)}"
    cells = strings(values := _without_named_codes(values, dataset))
    levels, codes = np.unique(cells, return_inverse=True)
    parsed = [Numerals().value(level) for level in levels.tolist()]
    absent = _absent(cells, values, is_typed) | np.isinf(np.array(parsed, float))[codes]
    _refuse_absent(f"{what} has no finite value", absent, dataset)
    is_numeric = None not in parsed and (values.dtype.kind in "biuf" or not is_typed)
    if names is not None:
        is_numeric = None not in parsed and heading in names
    elif is_numeric and not is_typed:
        is_numeric = not _are_codes(heading, np.array(parsed), len(values))
    if is_numeric:
        unchecked = [code for code in dataset.missing if code == "none"]
        return {heading: without_codes(np.array(parsed)[codes], unchecked, what)}
    texts = [level for level, number in zip(levels.tolist(), parsed, strict=True) if number is None]
    has_bad_cells = not is_typed and 0 < _MAX_CODES * len(texts) < len(levels)
    if names is None and (has_bad_cells or 2 * len(levels) > max(len(values), 4)):
        cause = f"{quoted(texts[0])} is not a number" if texts else "it is not numeric"
        raise ValueError(
            f"{what} is a category, since {cause}, but has "
            f"{len(levels):,} levels for {len(values):,} samples. Correct it or leave it out."
        )
    check_bytes(16 * len(levels) * len(values), what)
    columns = {f"{heading}={level}": codes == at for at, level in enumerate(levels.tolist())}
    fitted = [name for name in names or () if name.startswith(f"{heading}=")]
    if fitted and (unseen := sorted(set(columns) - set(fitted))):
        raise ValueError(
            f"The fit has not seen {listed(unseen)}, so that effect is unknown. "
            "Fit these samples together with the others."
        )
    return dict.fromkeys(fitted, np.zeros(len(values))) | columns


def _number_batches(heading: str, values: Array) -> bool:
    """Whether integers have a batch's heading, or have none and count from 0 or 1 without a gap."""
    if values.dtype.kind not in "iu":
        return False
    levels = np.unique(values)
    if not 2 < len(levels) <= len(values) / _MIN_BATCH:
        return False
    is_counting = levels[0] in (0, 1) and bool((np.diff(levels) == 1).all())
    return is_counting if heading.isdecimal() else _GROUPING.search(heading) is not None


def _are_codes(heading: str, levels: Array, samples: int) -> bool:
    if len(levels) <= 2 or (levels != np.rint(levels)).any() or 2 * len(levels) > samples:
        return False
    is_few = len(levels) <= min(_MAX_CODES, samples / 10)
    return is_few or _GROUPING.search(heading) is not None
