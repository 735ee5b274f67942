"""Reading the user's target as one column, and finding what is missing from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cavity.files.dataset import Dataset, strings
from cavity.files.frames import column_values
from cavity.files.messages import quoted
from cavity.files.missing_codes import SENTINELS, outlying_code
from cavity.files.tables.cells import MISSING, Numerals
from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array

# "None" is a common name for a class, as in a column of treatments.
_NO_LABEL = MISSING - {"None"}


def target_column(y: Any, samples: int, dataset: Dataset | None) -> Array:
    """Numbers or text, in the order of the samples."""
    if y is None:
        raise ValueError("The target y is None. Give one value for each sample.")
    if is_instance(y, "pandas", "DataFrame") and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if is_instance(y, "pandas", "Series") and dataset is not None:
        from cavity.files.covariates import in_sample_order

        y = in_sample_order(y, dataset, "The target")
    if is_instance(y, "numpy.ma", "MaskedArray"):
        y = y.astype(object).filled(np.nan)
    column = column_values(y) if is_instance(y, "pandas", "Series") else np.asarray(y)
    if column.shape[1:] == (1,):
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(
            f"The target has shape {column.shape}, but must have one value for each sample. "
            "Fit several targets one at a time."
        )
    if len(column) != samples:
        raise ValueError(
            f"There are {samples:,} samples (rows of x) but {len(column):,} values of the target. "
            "Give one for each row."
        )
    if column.dtype.kind == "O":
        cells = ["" if cell is None or cell != cell else cell for cell in column.tolist()]
        column = np.array(cells) if not any(isinstance(c, str) for c in cells) else strings(cells)
    if column.dtype.kind not in "biufTUS":
        raise ValueError(f"The target holds {column.dtype} values. Give real numbers or labels.")
    return column if column.dtype.kind in "biuf" else strings(column)


def missing_targets(column: Array) -> Array:
    """Which of some numbers or labels stand for no value."""
    if column.dtype.kind in "biuf":
        return np.asarray(column != column)
    labels, codes = np.unique(column, return_inverse=True)
    return np.array([label.strip() in _NO_LABEL for label in labels.tolist()])[codes]


def without_codes(column: Array, codes: Sequence[str]) -> Array:
    """A target from a file, blank where it holds one of the user's `codes` for a missing value.

    Without any, a customary code such as PLINK's -9 is refused if it stands apart from the rest.
    """
    levels, places = np.unique(strings(column), return_inverse=True)
    value = Numerals().value
    numbers = np.array([value(level) for level in levels.tolist()], dtype=float)
    if codes:
        named = np.array([level.strip() in set(codes) - {"none"} for level in levels.tolist()])
        coded = named | np.isin(numbers, np.array([value(code) for code in codes], dtype=float))
        return np.where(coded[places], "", levels[places]) if coded.any() else column
    if (low := outlying_code(numbers[places], (-9, *SENTINELS))) is not None:
        raise ValueError(
            f"Some targets are {low:g}, far below all the others, as if that were a code for a "
            f"missing value. Give --missing {low:g} --drop-missing if it is, or --missing none if "
            "it is a value."
        )
    return column


def refuse_missing(missing: Array) -> None:
    if missing.any():
        raise ValueError(
            f"The target is missing for {missing.sum():,} of {len(missing):,} samples, first in "
            f"row {missing.argmax() + 1}. Leave those samples out (--drop-missing)."
        )


def as_numbers(column: Array) -> Array:
    if column.dtype.kind == "T":
        cells = list(map(Numerals().value, column.tolist()))
        if None in cells:
            row = cells.index(None)
            raise ValueError(
                f"The target is {quoted(column[row])} in row {row + 1}, which is not a number. "
                "If it holds classes, use the family binomial or multinomial."
            )
        column = np.array(cells)
    values = column.astype(float)
    refuse_missing(np.isnan(values))
    if np.isinf(values).any():
        row = np.isinf(values).argmax()
        raise ValueError(f"The target is {values[row]} in row {row + 1}, but must be finite.")
    spread = float(values.max()) - float(values.min())
    if spread and not 1e-150 < spread < 1e150:
        raise ValueError(f"The target spans {spread:g}, which cannot be squared. Rescale it.")
    return values
