"""Numbers that programs write in place of a missing value: one rule for every kind of input.

| The entries                                    | The code is                           |
|------------------------------------------------|---------------------------------------|
| 0, 1, 2 and -1, -9 or 9, in 50 columns or more | Missing; refused if over 5% are -1    |
| 0, 1, 2 and -9 or 9, in fewer columns          | Refused                               |
| 0, 1, 2 and -1, in fewer columns               | A value, as in a rating scale         |
| -99, -999, ..., far below all the others       | Refused                               |
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.files.dataset import Dataset
from cavity.files.sizes import check_bytes
from cavity.files.tables.cells import Numerals
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.genotypes import PackedGenotypes, pack
from cavity.operators.indexing import positions
from cavity.operators.protocol import DataMatrix
from cavity.operators.sparse.matrix import SparseMatrix

SENTINELS = (-99, -999, -9999, -99999)

_MISSING_CALLS = (-1, -9, 9)
# Fewer columns could be a questionnaire. More entries of -1 could be losses in copy numbers.
_MIN_MARKERS, _MAX_MISSING = 50, 0.05
# Counts of 0, 1 and 2 could hold one 9 by chance, but not several and nothing in between.
_MIN_NINES = 3
_SAMPLED_LINES, _CORNER_LINES, _FIRST_LOOK = 1000, 256, 4096
_CALLS_AT_ONCE = 1 << 21


def numeric_codes(missing: Sequence[str]) -> list[float]:
    """The numbers among the codes that a user gave."""
    return [code for code in map(Numerals().value, missing) if code is not None]


def blanked(codes: list[float], values: Any) -> Any:
    """A copy of a dense or sparse array, with NaN for the codes."""
    if not isinstance(values, np.ndarray) and 0 in codes:
        raise ValueError(
            "--missing 0 does not apply to a sparse matrix. Give its entries as a long table, in "
            "which those that are not listed are missing."
        )
    values = values.astype(np.result_type(values.dtype, np.float32))
    stored = values if isinstance(values, np.ndarray) else values.data
    for code in codes:
        stored[stored == code] = np.nan
    return values


def outlying_code(values: Array, codes: Sequence[int] = SENTINELS) -> int | None:
    """The least of `values`, if it is one of `codes` and lies far below all the others."""
    low = np.fmin.reduce(values, axis=None).item()
    if low not in codes or not (rest := values[np.isfinite(values) & (values > low)]).size:
        return None
    nearest = float(rest.min())
    return int(low) if nearest >= low / 3 or nearest - low > 3 * rest.std(dtype=float) else None


def resolve_codes(dataset: Dataset, fitted_range: tuple[float, float] | None = None) -> Dataset:
    """Apply the rule to a dataset whose user has named no code.

    For new rows, `fitted_range` is that of the fitted entries, if they were whole numbers. A number
    within it is a value, and the new rows of a fit of genotypes are genotypes however few they are.
    """
    has_hard_calls = dataset.kind == "genotypes" and dataset.alleles is not None
    if has_hard_calls or isinstance(dataset.matrix, PackedGenotypes) or 0 in dataset.shape:
        return dataset
    matrix, (low, high) = dataset.matrix, fitted_range or (np.inf, -np.inf)
    sample, are_genotypes = _sample(matrix), fitted_range == (0, 2)
    if (code := outlying_code(sample)) is not None and not low <= code <= high:
        raise _refusal(f"Some entries are {code}, far below all the others, like a code", code)
    code = None if dataset.kind == "counts" else _missing_call(matrix, sample, are_genotypes)
    if code is None or low <= code <= high or (decoded := _decoded(matrix, code)) is None:
        return dataset
    found = (
        f"The entries are 0, 1, 2 and {code}, like genotypes in which {code} marks a missing call"
    )
    if not are_genotypes and dataset.shape[1] < _MIN_MARKERS:
        if code != -1:
            raise _refusal(found, code)
        return dataset.noting(
            "The entries are 0, 1, 2 and -1 in few columns, so -1 was taken as a value. If it is "
            f"missing, give {_option(code)}."
        )
    genotypes, share = decoded
    if not are_genotypes and code == -1 and share > _MAX_MISSING:
        raise _refusal(f"{found}, but {share:.0%} of them are -1", code)
    return replace(dataset, matrix=genotypes, kind="genotypes").noting(
        f"The entries are like genotypes, so {code} was taken as a missing call. If it is a value, "
        f"give {_option('none')}."
    )


def _option(code: int | str) -> str:
    return f"--missing {code} (in Python, cavity.files.as_dataset(x, missing={code!r}))"


def _refusal(found: str, code: int) -> ValueError:
    return ValueError(
        f"{found}. If {code} is missing, make it NaN or give {_option(code)}. If it is a value, "
        f"give {_option('none')}."
    )


def _in_memory(matrix: DataMatrix) -> Array | None:
    """The stored values, if they are in one array."""
    values = matrix.source.values if isinstance(matrix, SparseMatrix) else matrix.stored()
    return values if isinstance(values, np.ndarray) and values.size else None


def _sample(matrix: DataMatrix) -> Array:
    """Entries from all over the matrix, or from its start where that would take a pass."""
    if (values := _in_memory(matrix)) is None:
        return matrix.entries(*(np.arange(min(size, _CORNER_LINES)) for size in matrix.shape))
    if values.ndim == 1:
        return np.append(values[:: -(-values.size // _SAMPLED_LINES**2)], [0] * matrix.is_sparse)
    rows, columns = (slice(None, None, -(-size // _SAMPLED_LINES)) for size in values.shape)
    return values[rows, columns]


def _are_calls(values: Array, *codes: int) -> bool:
    return bool((np.isin(values, (0, 1, 2, *codes), kind="sort") | (values != values)).all())


def _missing_call(matrix: DataMatrix, sample: Array, are_genotypes: bool) -> int | None:
    """The code for a missing call that the range of the entries points to, if any."""
    if not _are_calls(sample.flat[:_FIRST_LOOK], *_MISSING_CALLS):
        return None
    if (values := _in_memory(matrix)) is None:
        # Most sparse counts start like genotypes, and a pass over a file is slow.
        if matrix.is_sparse and not np.isin(sample, _MISSING_CALLS).any():
            return None
        low, high = (summary := matrix.summary()).minimum, summary.maximum
    else:
        low, high = (extreme.reduce(values, axis=None).item() for extreme in (np.fmin, np.fmax))
    if low in (-1, -9) and (high == 2 or are_genotypes):
        return int(low)
    if low < 0 or high != 9:
        return None
    is_common = (sample == 9).sum() >= _MIN_NINES and np.isin((1, 2), sample).all()
    return 9 if is_common or are_genotypes else None


def _decoded(matrix: DataMatrix, code: int) -> tuple[DataMatrix, float] | None:
    """The genotypes with `code` missing, and its share of the entries. None if some is no call."""
    (n, p), parts, coded, observed = matrix.shape, [], 0, 0
    check_bytes(n * p / 2, f"Without --missing {code}, packing these genotypes")
    # A matrix in parts is read in their order. Four rows share a byte.
    axis = getattr(matrix, "axis", 1)
    step = 4 * max(1, _CALLS_AT_ONCE // 4 // matrix.shape[1 - axis])
    for part in map(positions, spans(matrix.shape[axis], step)):
        block = matrix.entries(np.arange(n), part) if axis else matrix.entries(part, np.arange(p))
        if not _are_calls(block, code):
            return None
        is_code = block == code
        coded += int(np.count_nonzero(is_code))
        observed += int(np.count_nonzero(block == block))
        parts.append(pack(np.where(is_code, np.nan, block)))
    return PackedGenotypes(np.concatenate(parts, axis=1 - axis), n), coded / observed
