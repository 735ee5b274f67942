"""Samples that are listed more than once.

A copy predicts its original without error, so held-out errors would say that there is no noise.
"""

from typing import NamedTuple

import numpy as np

from cavity.numerics.types import Array
from cavity.regression.design import Design
from cavity.regression.response import Response

# With more distinct responses than this for each column, no sample has much leverage.
_MAX_SAMPLES_PER_COLUMN = 10
# Fewer distinct rows, or more repeats of one, are the mark of coarse columns and not of copying.
_MIN_KEPT = 10
_MAX_REPEATS = 10


class Copies(NamedTuple):
    originals: Array
    """The rows to keep."""
    places: Array
    """Of every row's original among them."""


def find_copies(design: Design, response: Response) -> Copies | None:
    """None also if rows may repeat by chance: in classes, counts, or few and coarse columns."""
    (n, p), y = design.shape, response.values[:, 0]
    if response.family != "gaussian":
        return None
    enough = _MAX_SAMPLES_PER_COLUMN * p
    if len(np.unique(y[: 2 * enough])) > enough or len(np.unique(y)) in (1, n):
        return None
    rng, free = np.random.default_rng(0), design.free
    sketch = design.standard.matmat(rng.standard_normal((p, 4)) / np.sqrt(p))
    sketch += free @ rng.standard_normal((free.shape[1], 4)) * np.sqrt(n)
    cells = np.rint(sketch * 1e4).astype(np.int64)
    _, first, kinds = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    original, kept = first[kinds.ravel()], np.sort(first)
    is_coarse = len(kept) < _MIN_KEPT + free.shape[1] or np.bincount(original).max() > _MAX_REPEATS
    # Equal features with different responses show that these are different samples.
    if is_coarse or len(kept) >= min(n, enough) or (y != y[original]).any():
        return None
    return Copies(kept, np.searchsorted(kept, original))
