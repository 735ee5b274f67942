"""Numbers that programs write in place of a missing value: one rule for every kind of input.

A customary code is in doubt where it stands apart from the other values of a matrix, or of a
feature, target or covariate. It is then refused, unless many columns leave no doubt:

| The entries, in 50 columns or more       | The code is                        |
|------------------------------------------|------------------------------------|
| 0, 1, 2 and -1, -9 or 9                  | Missing; refused if over 5% are -1 |
| 0, far below fractions of about 15 to 45 | Missing; refused if they form runs |
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.files.dataset import Dataset, strings
from cavity.files.messages import quoted
from cavity.files.sizes import check_bytes
from cavity.files.tables.cells import Numerals
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.convert import as_matrix
from cavity.operators.genotypes import PackedGenotypes, pack
from cavity.operators.indexing import positions
from cavity.operators.protocol import DataMatrix
from cavity.operators.sparse.matrix import SparseMatrix
from cavity.operators.sparse.observed import ObservedEntries

SENTINELS = (-99, -999, -9999, -99999)
# Each code, and the nearest that other values may come for it to stand apart whatever their spread.
_CODES = {code: code / 3 for code in (*SENTINELS, -9, 99, 999, 9999)} | {-1: 5.0, 0: np.inf}
# Otherwise the gap must be this many standard deviations, of at least so many distinct values.
_GAP, _MIN_LEVELS = 3, 10

_MISSING_CALLS = (-1, -9, 9)
# Fewer columns could be a questionnaire. More entries of -1 could be losses in copy numbers.
_MIN_MARKERS, _MAX_MISSING = 50, 0.05
# The medians of log intensities, in bases 10 to 2. From the middle one on, they cannot be those of
# log counts per million, and a gap above 0 is not the step from no count to one.
_LEAST_LOG, _ABOVE_LOG_COUNTS, _GREATEST_LOG = 4, 15, 45
# Among many entries, a customary number can lie apart by chance once, but not several times.
_MIN_REPEATS = 3
_SAMPLED_LINES, _CORNER_LINES, _FIRST_LOOK, _SAMPLED_COLUMNS = 1000, 256, 4096, 32
_GLANCED_ENTRIES, _CALLS_AT_ONCE = 1 << 16, 1 << 21


def _option(code: int | str) -> str:
    return f"--missing {code} (in Python, cavity.files.as_dataset(x, missing={code!r}))"


ZEROS_NOTE = (
    "The zeros lie far below all other entries, as among log intensities, so they were taken as "
    f"not measured. If they are values, give {_option('none')}."
)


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


def _stands_apart(values: Array, code: int, least: int = 1) -> bool:
    """Whether `code` occurs `least` times, and lies beyond the rest or repeats as they do not."""
    if (count := np.count_nonzero(values == code)) < least:
        return False
    rest, sign = values[np.isfinite(values) & (values != code)], -1 if code > 0 else 1
    if not rest.size:
        return code <= -9
    if count < _MIN_REPEATS and _may_reach(rest, code):
        return False
    nearest = float(rest.max() if code > 0 else rest.min())
    # A long tail can reach 99 once from a third of that, but not from a ninth.
    if sign * nearest >= sign * _CODES[code] / (3 if code > 0 and count == 1 else 1):
        return True
    rest = rest[:: -(-rest.size // _FIRST_LOOK)].astype(float)
    levels, repeats = np.unique(rest, return_counts=True)
    if len(levels) < _MIN_LEVELS or np.abs(levels).max() > 1e150:
        return False
    if code == 0 and np.median(rest) < (_ABOVE_LOG_COUNTS if values.ndim == 1 else _LEAST_LOG):
        return False
    if sign * (nearest - code) > _GAP * rest.std():
        return bool(code <= -9 or count > 1)
    # Values pile up at 0, -1 or 99 for reasons of their own, such as the end of a scale.
    at = np.searchsorted(levels, code)
    usual = repeats[max(at - 5, 0) : at + 5].max() * (values.size - count) / rest.size
    return bool(code <= -9 and count >= 4 * usual and np.mean(rest % 1 != 0) > 0.5)


def _may_reach(rest: Array, code: int) -> bool:
    """Whether rounded numbers have a tail that comes halfway to `code`, and so may hit it."""
    if abs(code) < 9 or not (rest * code > 0).any():
        return False
    some = rest[:: -(-rest.size // _FIRST_LOOK)].astype(float)
    middle = np.median(some)
    reach = max(rest.max() - middle, middle - rest.min())
    return bool(2 * reach >= abs(code - middle) and np.allclose(some, some.round(1)))


def outlying_code(values: Array, codes: Sequence[int] = tuple(_CODES)) -> int | None:
    """The first of `codes` that stands apart from the other values of a column."""
    return next((code for code in codes if _stands_apart(values, code)), None)


def without_codes(
    column: Array, missing: Sequence[str], what: str = "The target", are_levels: bool = False
) -> Array:
    """A target or covariate, with NaN or "" where it holds one of the user's `missing` codes.

    Another code that stands apart is refused, unless the numbers `are_levels` of a category.
    """
    is_text, value = column.dtype.kind not in "biuf", Numerals().value
    if is_text:
        levels, places = np.unique(strings(column), return_inverse=True)
        numbers = np.array([value(level) for level in levels.tolist()], dtype=float)[places]
        coded = np.isin(np.strings.strip(levels), strings(set(missing) - {"none"}))[places]
    else:
        numbers, coded = column.astype(float), np.zeros(len(column), bool)
    codes = numeric_codes(missing)
    # The zeros of a matrix may be missing while those of a yes-or-no column beside it are not.
    if len(np.unique(numbers[numbers == numbers])) == 2:
        codes, coded = [code for code in codes if code not in (0, -1)], coded & (numbers != numbers)
    if (coded := coded | np.isin(numbers, codes)).any():
        column = np.where(coded, "" if is_text else np.nan, column)
    if "none" in missing or are_levels or (code := outlying_code(numbers[~coded])) is None:
        return column
    raise ValueError(
        f"{what} is {code} for some samples, far from its other values, like a code for a missing "
        f"value. If it is one, fill those in or leave them out (cavity regress: --missing {code} "
        f"--drop-missing). If it is a value, give {_option('none')}."
    )


def with_codes(dataset: Dataset, missing: Sequence[str]) -> Dataset:
    """The dataset after the rule, unless the user's `missing` codes include "none"."""
    dataset = replace(dataset, missing=tuple(missing))
    return dataset if "none" in missing else resolve_codes(dataset)


def resolve_codes(
    dataset: Dataset, fitted_range: tuple[float, float] | None = None, blank_zeros: bool = True
) -> Dataset:
    """Apply the rule to the entries that the user's own codes have left.

    For new rows, `fitted_range` is that of the fitted entries, if they were whole numbers. A number
    within it is a value, and the new rows of a fit of genotypes are genotypes however few they are.
    Their zeros are refused, not blanked, unless the fit's were blanked too (`blank_zeros`).
    """
    if isinstance(dataset.matrix, PackedGenotypes):
        return dataset
    if (dataset.kind == "genotypes" and dataset.alleles is not None) or 0 in dataset.shape:
        return dataset
    sample, (low, high) = _sample(dataset.matrix), fitted_range or (np.inf, -np.inf)
    are_genotypes, is_counts = fitted_range == (0, 2), dataset.kind == "counts"
    call = None if is_counts else _missing_call(dataset.matrix, sample, are_genotypes)
    if call and not low <= call <= high and (found := _as_genotypes(dataset, call, are_genotypes)):
        return found
    codes = [code for code in _CODES if not low <= code <= high and (code < 0 or not is_counts)]
    ends = [extreme.reduce(sample, axis=None).item() for extreme in (np.fmin, np.fmax)]
    # A code that is not the least or the greatest entry has to be common to be found.
    glance = sample[:: -(-sample.size // _GLANCED_ENTRIES)]
    for code in codes:
        is_end = code == ends[code > 0]
        is_there = is_end or (ends[0] <= code <= ends[1] and (glance == code).any())
        if not is_there or (subject := _holders(dataset, sample, code, is_end)) is None:
            continue
        if code == 0 and blank_zeros and _are_log_intensities(sample, dataset.matrix):
            return replace(dataset, matrix=_without_zeros(dataset.matrix)).noting(ZEROS_NOTE)
        raise _refusal(f"{subject} are {code}, far from the others, like a code", code)
    return dataset


def refuse_unseen_code(dataset: Dataset, least: float) -> None:
    """A sample of a large matrix can miss a rare code, but not the `least` entry of a full pass."""
    if least in SENTINELS and "none" not in dataset.missing:
        sample = _sample(dataset.matrix).ravel()
        if least not in sample and _stands_apart(np.append(sample, least), int(least)):
            raise _refusal(
                f"Some entries are {least:g}, far from the others, like a code", int(least)
            )


def _holders(dataset: Dataset, sample: Array, code: int, is_end: bool) -> str | None:
    """Which entries hold a code that stands apart: in the whole, or in most columns with it."""
    is_sparse = dataset.matrix.is_sparse and not isinstance(dataset.matrix, ObservedEntries)
    if code == 0 and (is_sparse or _has_real_zeros(sample, dataset.shape[1])):
        return None
    least = _MIN_REPEATS if dataset.shape[1] >= _MIN_MARKERS else 1
    if (is_end or code <= -9) and _stands_apart(sample, code, 1 if code < -9 else least):
        return "Some entries"
    if sample.ndim == 1 or len(sample) < _MIN_LEVELS:
        return None
    columns = np.flatnonzero((sample == code).any(axis=0))
    columns = columns[:: -(-len(columns) // _SAMPLED_COLUMNS)]
    # A short column seldom shows how far its tail reaches, but others of both signs do.
    is_signed = ((sample < 0) & (sample != code)).any(axis=0)
    signed = sample[:, is_signed]
    is_near = code < 0 and _may_reach(signed[np.isfinite(signed) & (signed != code)], code)
    needed = np.where(is_signed & is_near, _MIN_REPEATS, least)
    apart = [at for at in columns if _stands_apart(sample[:, at], code, needed[at])]
    if 2 * len(apart) < len(columns) or (sample[:, apart[0]] == code).all():
        return None
    at = apart[0] * (-(-dataset.shape[1] // _SAMPLED_LINES) if _is_dense(dataset.matrix) else 1)
    name = at + 1 if dataset.feature_names is None else dataset.feature_names[at]
    return f"Some entries of column {quoted(name)}"


def _has_real_zeros(sample: Array, width: int) -> bool:
    """Zeros are in doubt only among log intensities, or in a few columns of a narrow table."""
    rest, is_zero = sample[(sample > 0) & (sample < np.inf)], sample == 0
    if not rest.size:
        return True
    typical = np.median(rest)
    may_be_logs = _LEAST_LOG <= typical <= _GREATEST_LOG and np.mean(rest % 1 > 0) > 0.5
    if sample.ndim == 1:
        return not may_be_logs
    # Those of an empty line or a diagonal are values.
    is_zero &= np.outer(~is_zero.all(axis=1), ~is_zero.all(axis=0) | (len(sample) < _MIN_LEVELS))
    if len(sample) == sample.shape[1]:
        np.fill_diagonal(is_zero, False)
    if not 0 < is_zero.mean() <= 0.8:
        return True
    is_high = typical >= _ABOVE_LOG_COUNTS
    if may_be_logs and not (is_high and width >= _MIN_MARKERS) and _are_log_counts(sample):
        return True
    if (may_be_logs and is_high) or is_zero.any(axis=0).mean() > 0.5:
        return not may_be_logs
    # Far below the whole table, as an image's background is, they share its units.
    return width >= _MIN_MARKERS or _stands_apart(sample, 0)


def _are_log_intensities(sample: Array, matrix: DataMatrix) -> bool:
    """Beyond doubt: small entries may belong to another kind of column, whose zeros are values.

    So are those of an image's background, which lie in runs where failed measurements are strewn.
    """
    rest, (n, p) = sample[np.abs(sample) > 0], matrix.shape
    if p < _MIN_MARKERS or rest.min() <= 2 or np.median(rest) < _ABOVE_LOG_COUNTS:
        return False
    if _is_dense(matrix):
        sample = matrix.stored()[:: -(-n // _SAMPLED_COLUMNS)]
    is_zero = sample == 0
    shares, borders = is_zero.mean(axis=1), np.mean(is_zero[:, 1:] != is_zero[:, :-1])
    # In a random order there would be twice as many borders as this.
    return bool(borders >= np.mean(shares * (1 - shares)))


def _are_log_counts(rows: Array) -> bool:
    """Whether undoing log(1 + x) gives equal totals, or multiples of 1 or of each row's least."""
    rows = rows[:_SAMPLED_COLUMNS]
    rows = np.where(rows > 0, np.minimum(rows, _GREATEST_LOG), np.nan)[(rows > 0).any(axis=1)]
    for base in (np.e, 2.0, 10.0) if len(rows) else ():
        undone = base ** rows.astype(float) - 1
        totals = np.nansum(undone, axis=1)
        if len(rows) > 1 and np.ptp(totals) < 0.02 * totals.mean():
            return True
        for steps in (undone, undone / np.nanmin(undone, axis=1, keepdims=True)):
            # Rounding hides whether a large number is whole.
            small = steps[(steps != 1) & (steps < 1000)]
            if small.size and np.mean(np.abs(small - small.round()) < 0.05) > 0.6:
                return True
    return False


def _without_zeros(matrix: DataMatrix) -> DataMatrix:
    if _is_dense(matrix):
        return as_matrix(blanked([0], matrix.stored()))
    from cavity.operators.streaming import stream

    axis = getattr(matrix, "axis", 1)

    def read(start: int, stop: int) -> Any:
        return blanked([0], _lines(matrix, axis, slice(start, stop)))

    return stream(read, matrix.shape, axis, 8 * matrix.shape[1 - axis])


def _as_genotypes(dataset: Dataset, code: int, are_genotypes: bool) -> Dataset | None:
    if (decoded := _decoded(dataset.matrix, code)) is None:
        return None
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


def _refusal(found: str, code: int) -> ValueError:
    return ValueError(
        f"{found}. If {code} is missing, make it NaN or give {_option(code)}. If it is a value, "
        f"give {_option('none')}."
    )


def _in_memory(matrix: DataMatrix) -> Array | None:
    """The stored values, if they are in one array."""
    values = matrix.source.values if isinstance(matrix, SparseMatrix) else matrix.stored()
    return values if isinstance(values, np.ndarray) and values.size else None


def _is_dense(matrix: DataMatrix) -> bool:
    return np.ndim(_in_memory(matrix)) == 2  # type: ignore[arg-type]


def _sample(matrix: DataMatrix) -> Array:
    """Entries from all over the matrix, or from its start where that would take a pass."""
    if (values := _in_memory(matrix)) is None:
        return matrix.entries(*(np.arange(min(size, _CORNER_LINES)) for size in matrix.shape))
    if values.ndim == 1:
        return values[:: -(-values.size // _SAMPLED_LINES**2)]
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
    is_common = (sample == 9).sum() >= _MIN_REPEATS and np.isin((1, 2), sample).all()
    return 9 if is_common or are_genotypes else None


def _lines(matrix: DataMatrix, axis: int, span: slice) -> Array:
    index = positions(span), np.arange(matrix.shape[1 - axis])
    return matrix.entries(*(index[::-1] if axis else index))


def _decoded(matrix: DataMatrix, code: int) -> tuple[DataMatrix, float] | None:
    """The genotypes with `code` missing, and its share of the entries. None if some is no call."""
    (n, p), parts, coded, observed = matrix.shape, [], 0, 0
    check_bytes(n * p / 2, f"Without --missing {code}, packing these genotypes")
    # A matrix in parts is read in their order. Four rows share a byte.
    axis = getattr(matrix, "axis", 1)
    step = 4 * max(1, _CALLS_AT_ONCE // 4 // matrix.shape[1 - axis])
    for span in spans(matrix.shape[axis], step):
        if not _are_calls(block := _lines(matrix, axis, span), code):
            return None
        is_code = block == code
        coded += int(np.count_nonzero(is_code))
        observed += int(np.count_nonzero(block == block))
        parts.append(pack(np.where(is_code, np.nan, block)))
    return PackedGenotypes(np.concatenate(parts, axis=1 - axis), n), coded / observed
