"""Numbers that programs write in place of a missing value."""

import numpy as np

from cavity.numerics.types import Array

_MISSING_CALLS = (-1, -9, 9)
_SENTINELS = (-99, -999, -9999, -99999)
_SAMPLED_LINES = 1000
# Counts of 0, 1 and 2 could hold one 9 by chance, but not several and nothing in between.
_MIN_NINES = 3


def refuse_missing_codes(values: Array) -> None:
    """Refuse a matrix in which a customary code for a gap would pass for a value."""
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iuf":
        return
    rows, columns = (slice(None, None, -(-size // _SAMPLED_LINES)) for size in values.shape)
    sample = values[rows, columns]
    if (code := _missing_call(values, sample)) is not None:
        found = f"The entries are 0, 1, 2 and {code}, like genotypes in which {code} is"
    elif (code := _sentinel(sample)) is not None:
        found = f"Some entries are {code}, far below all the others, as if {code} were"
    else:
        return
    raise ValueError(
        f"{found} a code for a missing value. Give --missing {code} if it is, or --missing none "
        "if it is a value."
    )


def _missing_call(values: Array, sample: Array) -> int | None:
    if not np.isin(values[:64, :64], (0, 1, 2, *_MISSING_CALLS)).all():
        return None
    low, high = values.min(), values.max()
    if low in (-1, -9) and high == 2:
        return int(low)
    is_nine = low == 0 and high == 9 and np.isin(sample, (0, 1, 2, 9)).all()
    return 9 if is_nine and (sample == 9).sum() >= _MIN_NINES else None


def _sentinel(sample: Array) -> int | None:
    low = np.fmin.reduce(sample, axis=None).item()
    if low in _SENTINELS and not ((sample > low) & (sample < low / 3)).any():
        return int(low)
    return None
