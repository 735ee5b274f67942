"""The correlations between markers, from a panel's genotypes or from a matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array
from cavity.operators.protocol import EVERY, DataMatrix

_PROBES, _PROBED = 3, 250
# Linkage has ended where the mean r² is this far above chance.
_FADED, _MIN_FLANK, _MAX_FLANK = 0.004, 16, 500
# Correlations and z-scores in files are rounded, so no direction is taken to have less variance.
_ROUNDING = 1e-4
# A z-score is checked against its neighbours' from this size on, and refuted by this χ².
_CHECKED, _CONTRADICTED = 4.0, 30.0
_REFUTED, _MIN_PEOPLE = 8.0, 10.0
# The n h² that makes as much mismatch as the noise does. Both figures come from simulations.
_NULL_STRENGTH, _HIDDEN = 100.0, 1.4
# A mismatch like that of a panel of so few people leaves nothing to find.
_USELESS = 50


@dataclass(frozen=True)
class Reference:
    """Of the columns `markers`, in order. `matrix` is standardised genotypes, or correlations."""

    matrix: DataMatrix
    markers: Array
    people: int | None
    """None for a matrix of correlations."""

    def correlations(self, rows: slice | Array, columns: slice | Array | None = None) -> Array:
        first = self.markers[rows]
        second = first if columns is None else self.markers[columns]
        if self.people is None:
            return np.nan_to_num(self.matrix.entries(first, second), copy=False)
        left = self._unit_rows(first)
        return np.asarray(left @ (left if columns is None else self._unit_rows(second)).T)

    def _unit_rows(self, markers: Array) -> Array:
        calls = self.matrix.entries(EVERY, markers).T  # type: ignore[arg-type]
        np.copyto(calls, 0, where=np.isnan(calls))
        return np.asarray(calls / np.sqrt(row_squares(calls))[:, None])

    def chance(self) -> float:
        """The mean r² of distant markers: 1 over the number of people, if nothing links them."""
        if self.people is not None:
            return 1 / self.people
        p = len(self.markers)
        count = max(min(p // 8, _PROBED), 1)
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


class Mismatch(NamedTuple):
    variance: float
    """Of the part of each z-score that the correlations cannot account for."""
    is_refuted: bool
    """Whether that part is real, so that the correlations are not those of the study itself."""
    people: float
    """So many of the study's own ancestry would misjudge the correlations as much."""
    is_hopeless: bool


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


def mismatch(reference: Reference, z: Array, people: float | None = None) -> Mismatch:
    """Along an eigenvector of eigenvalue e, the z-scores have variance a e² + b e + c.

    The terms are signal, noise and mismatch. They are fitted where the z-scores are largest. Given
    the `people` of a panel, swapped alleles are first put right.
    """
    from scipy.optimize import nnls

    starts = np.arange(0, max(len(z) - _PROBED, 0) + 1, _PROBED)
    strongest = starts[np.argsort(-np.add.reduceat(z**2, starts), kind="stable")[:_PROBES]]
    windows = [slice(start, start + _PROBED) for start in strongest]
    matrices = [reference.correlations(window) for window in windows]
    if people is not None:
        z = z.copy()
        for matrix, at in zip(matrices, windows, strict=True):
            shrunk = matrix + np.eye(len(matrix)) * 2 / people
            z[at] = without_swaps(shrunk, z[at], 1 + signal(matrix, z[at], people) / people)
    pairs = list(map(np.linalg.eigh, matrices))
    values = np.concatenate([each[0] for each in pairs])
    # Rounding shows in the negative eigenvalues, and blurs the least positive ones as much.
    values = np.abs(values) + _ROUNDING + max(-values.min(), 0)
    squares = np.concatenate(
        [(z[at] @ each[1]) ** 2 for at, each in zip(windows, pairs, strict=True)]
    )

    def fitted(powers: list[int]) -> tuple[Array, float]:
        terms = values[:, None] ** powers
        variances = terms.sum(axis=1)
        for _ in range(15):
            weights = nnls(terms / variances[:, None], squares / variances)[0]
            variances = np.sqrt(variances * np.maximum(terms @ weights, 0.1 * values))
        return weights, -0.5 * float(np.sum(np.log(variances) + squares / variances))

    (weights, free), (own_weights, own) = fitted([2, 1, 0]), fitted([2, 1])
    is_noisy = own_weights[1] > 1 + _REFUTED / np.sqrt(len(values))
    pieces = zip(matrices, windows, strict=True)
    strength = float(np.mean([signal(m, z[at], people or np.inf) for m, at in pieces]))
    excess = weights[1] - 1 - _REFUTED / np.sqrt(len(values))
    error = max(excess, 0) / max(strength, 1)
    if people is not None:
        # Most of a mismatch lies along the large eigenvalues, where it passes for signal. The part
        # that shows grows with the signal, and the rest with the mean LD score too.
        shown = weights[2] / (strength + _NULL_STRENGTH)
        error = max(error, 1 / people, _HIDDEN * float(np.mean(values**2)) * shown)
    return Mismatch(
        float(weights[2] / max(weights[1], 1)),
        bool(free - own > _REFUTED / 2 or is_noisy),
        max(1 / (error + 1e-12), min(_MIN_PEOPLE, people or np.inf)),
        strength > _NULL_STRENGTH and error - 1 / (people or np.inf) > 1 / _USELESS,
    )
