"""Samples that are listed more than once: exact copies, and technical replicates.

A copy predicts its original almost without error, so held-out errors would say that there is no
noise. Each group is therefore fitted as one sample, its mean.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cavity.files.dataset import Dataset
from cavity.files.selection import select
from cavity.numerics.compiled import kernel
from cavity.numerics.factors import row_squares
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.convert import as_matrix
from cavity.regression.design import Design

# With more distinct samples than this for each column, none has much leverage.
_MAX_SAMPLES_PER_COLUMN, _MAX_SAMPLES = 10, 30_000
# Fewer distinct rows, or more repeats of one, are the mark of coarse columns and not of copying.
_MIN_KEPT, _MAX_REPEATS = 10, 10
# Squared distances within a group, over that to the nearest outsider; and what counts as 0.
_NEAR, _EQUAL = 0.3, 1e-9
# Among few columns some samples are near by chance, but not this share of them.
_MIN_SHARE = 0.2
_SKETCH, _PROBED = 48, 400
_MAX_AVERAGED = 2**27


@dataclass(frozen=True)
class Copies:
    originals: Array
    """The first row of each group."""
    places: Array
    """Every row's group."""

    def means(self, values: Array) -> Array:
        """Of each group's rows, without the missing entries."""
        n, seen = len(self.places), values == values
        sums = sparse.csr_array((np.ones(n), (self.places, np.arange(n))))
        # Taken about the first row, the mean of equal rows is exactly that row.
        first = np.nan_to_num(values[self.originals])
        gaps = np.where(seen, values - first[self.places], 0)
        with np.errstate(invalid="ignore"):
            return np.asarray(first + (sums @ gaps) / (sums @ seen))

    def merged(self, dataset: Dataset) -> Dataset:
        (n, p), once = dataset.shape, select(dataset, samples=self.originals)
        if n * p > _MAX_AVERAGED:
            return once
        entries = dataset.matrix.entries(np.arange(n), np.arange(p))
        return replace(once, matrix=as_matrix(self.means(entries)))


def find_copies(design: Design, y: Array, are_numbers: bool) -> Copies | None:
    """None also if rows may be alike by chance. Classes and counts must be equal within a group."""
    (n, p), free, rng = design.shape, design.free, np.random.default_rng(0)
    if not _MIN_KEPT < n <= min(3 * _MAX_SAMPLES_PER_COLUMN * p, _MAX_SAMPLES):
        return None
    sketch = design.standard.matmat(rng.standard_normal((p, _SKETCH)))
    sketch += free[:, 1:] @ rng.standard_normal((free.shape[1] - 1, _SKETCH)) * np.sqrt(n)
    sketch /= np.sqrt(row_squares(sketch).mean()) + 1e-300
    probed = rng.permutation(n)[:_PROBED]
    if (_first_alike(sketch, probed) == probed).all():
        return None
    original = _first_alike(sketch, np.arange(n))
    kept, places, sizes = np.unique(original, return_inverse=True, return_counts=True)
    is_coarse = len(kept) < _MIN_KEPT + free.shape[1] or sizes.max() > _MAX_REPEATS
    if is_coarse or len(kept) >= _MAX_SAMPLES_PER_COLUMN * p or (original[kept] != kept).any():
        return None
    copies, is_common = Copies(kept, places), np.mean(sizes[places] > 1) >= _MIN_SHARE
    if (y == y[original]).all():
        is_exact = are_numbers and row_squares(sketch - sketch[original]).max() < _EQUAL
        return copies if np.ptp(y) and (is_common or is_exact) else None
    # Alike features with responses that are not alike show that these are different samples.
    within = np.sum((y - copies.means(y)[places]) ** 2, axis=0) / (n - len(kept))
    return (
        copies
        if are_numbers and is_common and np.mean(within / (y.var(axis=0) + 1e-300)) < 0.5
        else None
    )


def _first_alike(sketch: Array, rows: Array) -> Array:
    """For each of `rows`, the first of those that lie much nearer to it than all the others do."""
    squares, first = row_squares(sketch), rows.copy()
    for part in spans(len(rows), 2**18 // len(sketch) + 1):
        own = rows[part]
        first[part] = _first_within_gap(sketch[own] @ sketch.T, squares[own], squares)
    return first


@kernel
def _first_within_gap(products: Array, own: Array, squares: Array) -> Array:
    first, nearest = np.zeros(len(own), np.int64), np.empty(_MAX_REPEATS + 1)
    for row in range(len(own)):
        nearest[:], distances = np.inf, products[row]
        for j in range(len(squares)):
            distance = distances[j] = own[row] + squares[j] - 2 * distances[j]
            at = _MAX_REPEATS
            if distance < nearest[at]:
                while at and distance < nearest[at - 1]:
                    nearest[at], at = nearest[at - 1], at - 1
                nearest[at] = distance
        reach = _EQUAL
        for at in range(_MAX_REPEATS):
            if max(nearest[at], _EQUAL) < _NEAR * nearest[at + 1]:
                reach = max(reach, nearest[at])
        while first[row] < len(squares) - 1 and distances[first[row]] > reach:
            first[row] += 1
    return first
