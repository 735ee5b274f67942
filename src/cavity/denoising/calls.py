"""Genotypes in memory whose missing calls are a negative number, as many libraries give them."""

import numpy as np

from cavity.operators.protocol import DataMatrix, Summary

_CODES = (-1, -9)
# Fewer columns could be a rating scale. More missing calls could be losses in copy numbers.
_MIN_MARKERS, _MAX_MISSING = 50, 0.05
_CALLS_AT_ONCE = 1 << 21


def has_code(summary: Summary) -> bool:
    """Whether the entries range from a customary code for a missing call to at most 2."""
    return summary.whole_numbers and summary.minimum in _CODES and summary.maximum <= 2


def decoded(matrix: DataMatrix, code: float) -> DataMatrix | None:
    """The genotypes with `code` missing, unless another negative entry shows them not to be any."""
    from cavity.operators.genotypes import PackedGenotypes, pack

    (n, p), parts = matrix.shape, []
    step = max(1, _CALLS_AT_ONCE // n)
    for start in range(0, p, step):
        block = matrix.entries(np.arange(n), np.arange(start, min(start + step, p)))
        if ((block < 0) & (block > code)).any():
            return None
        parts.append(pack(block))
    return PackedGenotypes(np.concatenate(parts), n)


def recognised(matrix: DataMatrix, summary: Summary) -> tuple[DataMatrix, Summary, str] | None:
    """The matrix as genotypes with missing calls, its summary and a note, if that is what it is."""
    code = summary.minimum
    if not has_code(summary) or summary.maximum < 2 or matrix.shape[1] < _MIN_MARKERS:
        return None
    if (genotypes := decoded(matrix, code)) is None:
        return None
    called = genotypes.summary()
    share = 1 - called.row_counts.sum() / summary.row_counts.sum()
    as_value = "If it is a value, add 1 to every entry, which changes no score."
    if code == -1 and share > _MAX_MISSING:
        raise ValueError(
            f"The entries are 0, 1, 2 and -1, like genotypes in which -1 marks a missing call, but "
            f"{share:.0%} of them are -1. If it is missing, make it NaN or mask it. {as_value}"
        )
    note = f"The entries are like genotypes, so {code:.0f} was taken as a missing call. {as_value}"
    return genotypes, called, note
