"""The correlations between markers, from a panel's genotypes or from a matrix."""

from dataclasses import dataclass

import numpy as np

from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY, DataMatrix

PROBED = 250
# Linkage has ended where the mean r² is this far above chance.
_FADED, _MIN_FLANK, _MAX_FLANK = 0.004, 16, 500
# A z-score is checked against its neighbours' from this size on, and refuted by this χ².
_CHECKED, _CONTRADICTED = 4.0, 30.0


@dataclass(frozen=True)
class Reference:
    """Of the columns `markers`, in order. `matrix` is standardised genotypes, or correlations."""

    matrix: DataMatrix
    markers: Array
    people: int | None
    """None for a matrix of correlations."""
    kept: Array | None = None
    """The people who count, if not all."""

    def correlations(self, rows: slice | Array, columns: slice | Array | None = None) -> Array:
        if self.people is None:
            first = self.markers[rows]
            second = first if columns is None else self.markers[columns]
            return np.nan_to_num(self.matrix.entries(first, second), copy=False)
        left = self.unit_rows(rows)
        return np.asarray(left @ (left if columns is None else self.unit_rows(columns)).T)

    def unit_rows(self, at: slice | Array) -> Array:
        """Those markers' genotypes, with mean 0 and length 1, or 0 where they are constant."""
        calls = self.matrix.entries(EVERY, self.markers[at]).T  # type: ignore[arg-type]
        np.copyto(calls, 0, where=np.isnan(calls))
        if self.kept is not None:
            calls = calls[:, self.kept]
            calls -= calls.mean(axis=1, keepdims=True)
        return np.asarray(calls / np.sqrt(np.maximum(row_squares(calls), 1e-6))[:, None])

    def chance(self) -> float:
        """The mean r² of unlinked markers: 1 over the number of people."""
        return self.distant() if self.people is None else 1 / self.people

    def distant(self) -> float:
        """The mean r² between the first markers and the last."""
        p = len(self.markers)
        count = max(min(p // 8, PROBED), 1)
        return float(np.mean(self.correlations(slice(count), slice(p - count, p)) ** 2))

    def flank(self, part: slice) -> int:
        """Over how many markers linkage reaches, in that part of the genome."""
        starts = np.linspace(part.start, max(part.stop - _MAX_FLANK - 16, part.start), 8).astype(
            int
        )
        sums, counts = np.zeros((2, _MAX_FLANK))
        for start in np.unique(starts):
            near = slice(start, start + _MAX_FLANK + 16)
            for at, row in enumerate(self.correlations(slice(start, start + 16), near)):
                squares = row[at : at + _MAX_FLANK] ** 2
                sums[: len(squares)] += squares
                counts[: len(squares)] += 1
        floor = min(self.chance(), 0.01) + _FADED
        excess = np.cumsum(sums - floor * counts)
        return max(int(excess.argmax()), _MIN_FLANK)


def signal(correlations: Array, z: Array, people: float) -> float:
    """About n h², for the variance h² that a window explains, from the markers' LD scores."""
    scores = np.maximum(row_squares(correlations) - len(z) / people, 1)
    return max(float(np.sum((z**2 - 1) / scores)), float(np.max(z**2)) - 1, 0)


def without_swaps(correlations: Array, z: Array, noise: float) -> Array:
    """A z-score whose neighbours imply its negative has swapped alleles, and takes their value."""
    if np.abs(z).max() < _CHECKED:
        return z
    precision, z = np.linalg.inv(correlations), z.copy()
    own = precision.diagonal()
    for _ in range(len(z) // 10):
        gaps = precision @ z / own
        evidence, swapped = own * gaps**2 / noise, own * (2 * z - gaps) ** 2 / noise
        evidence[swapped > np.minimum(evidence / 9, 9)] = 0
        if evidence[worst := evidence.argmax()] < _CONTRADICTED:
            break
        z[worst] -= gaps[worst]
    return z
