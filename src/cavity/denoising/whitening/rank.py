"""How many of the leading singular values are signal.

The rank is the largest k whose k-th value stands past the edge of the Marchenko-Pastur law that has
the mean and the variance of the values after it. For white noise that is the usual edge. Whatever
the model of the noise has missed widens the law, and so cannot pass for components.
"""

from dataclasses import dataclass

import numpy as np

from cavity.denoising.bulk import Bulk
from cavity.numerics.types import Array

TRUSTED_FALL = 0.8
"""Taking components out lowers the noise of some columns more than others. Until that is evened out
again, the noise is believed to have fallen by no more than this."""

# The spectrum of correlated noise is more skewed than that law, by up to this factor in the excess.
_SKEW = 1.3


@dataclass(frozen=True)
class Ranking:
    """`count` values pass `threshold`, and leave noise of variance `level`."""

    count: int
    threshold: float
    level: float
    inflation: float = 1.0
    """The variance of the remaining values over that of white noise."""


@dataclass(frozen=True)
class Residue:
    """The sum of squares that is left after the `rank` leading components."""

    energy: float
    rank: int
    floor: float
    """The least noise variance that can be told from rounding."""
    trusted_fall: float = TRUSTED_FALL

    def level(self, bulk: Bulk) -> float:
        rest = bulk.without(self.rank)
        return max(self.energy / (rest.n * rest.p * bulk.energy), self.floor)


@dataclass(frozen=True)
class SpectralMoments:
    """The sums of the `size` values after the `rank` leading ones, and of their squares."""

    rank: int
    size: float
    total: float
    squares: float


def identifiable(side: float) -> int:
    """The most components that leave enough of a covariance to measure its noise (Ledermann)."""
    return max(int((2 * side + 1 - np.sqrt(8 * side + 1)) / 2), 1)


def rank(
    values: Array,
    bulk: Bulk,
    residue: Residue,
    most: int,
    moments: SpectralMoments | None = None,
    unseen: float = np.inf,
) -> Ranking:
    """How many of `values` are signal, and the threshold that they pass.

    Without `moments`, the values that remain are taken to vary as white noise's do.
    They are put down to noise only as far as the squared correlations of a feature with all others
    could sum to `unseen`.
    """
    most = most if moments is None else moments.rank
    values = values[: max(most, residue.rank) + 1]
    counts = np.arange(len(values) + 1)
    levels = _levels(values, bulk, residue)
    widening, inflations, believed = np.ones((3, len(counts)))
    if moments is not None:
        measured, white, sizes = _relative_variances(values, bulk, moments)
        at = slice(len(white))
        inflations[at] = np.maximum(measured / white, 1)
        believed[at] = np.minimum(inflations[at], 1 + unseen * sizes / (white * bulk.p))
        # With no gap to end them, components would go on until no values were left for the noise.
        half = int(min(bulk.n, bulk.p) + 1) // 2 + 1
        believed[half:] = inflations[half:]
        widening[at] = (
            (1 + np.sqrt(white * (1 + _SKEW * (believed[at] - 1)))) / (1 + np.sqrt(white))
        ) ** 2
    edges, margins = levels * bulk.edges(counts), levels * bulk.margins(counts)
    passes = values > edges[:-1] * widening[1:] + margins[:-1] * believed[1:]
    count = int(np.flatnonzero(np.r_[True, passes[:most]])[-1])
    threshold = edges[count] * widening[count] + margins[count] * believed[count]
    return Ranking(count, float(threshold), float(levels[count]), float(inflations[count]))


def _levels(values: Array, bulk: Bulk, residue: Residue) -> Array:
    """The noise variance once 0, 1, ... of `values` are out."""
    taken = np.concatenate([[0], np.cumsum(values[residue.rank :])])
    restored = np.cumsum(values[: residue.rank][::-1])[::-1]
    remaining = residue.energy + np.concatenate([restored, -taken])
    rough = residue.level(bulk)
    # A weak component takes more noise with it than the row and column that it is counted as.
    extra = np.concatenate([[0], np.cumsum(bulk.n * bulk.p / bulk.strengths(values / rough))])
    counts = np.arange(len(values) + 1)
    sizes = np.maximum(bulk.n - counts, 1) * np.maximum(bulk.p * bulk.energy - counts, 1)
    levels = remaining[: len(sizes)] / np.maximum(sizes - extra, sizes / 2)
    return np.asarray(np.maximum(levels, max(residue.trusted_fall * rough, residue.floor)))


def _relative_variances(values: Array, bulk: Bulk, moments: SpectralMoments) -> tuple[Array, ...]:
    """Of the values after 0, 1, ...: variance over mean², that of white noise, and their number."""
    counts, back = np.arange(moments.rank + 1), np.r_[values[: moments.rank], 0][::-1]
    totals = moments.total + np.cumsum(back)[::-1]
    squares = moments.squares + np.cumsum(back**2)[::-1]
    sizes = moments.size + moments.rank - counts
    n, p = np.maximum(bulk.n - counts, 1), np.maximum(bulk.p - counts, 1)
    white = np.maximum(sizes * (n + p + 1) / (n * p) - 1, 1 / np.maximum(n, p))
    return sizes * squares / totals.clip(1e-150) ** 2 - 1, white, sizes


def is_clear(values: Array, bulk: Bulk, ranking: Ranking) -> bool:
    """Whether a gap after the last component leaves no doubt, however the other values vary."""
    count = ranking.count
    if not 0 < count < len(values):
        return True
    margin = ranking.level * bulk.margins(np.array([count]))[0]
    return bool(values[count] < ranking.threshold < values[count - 1] - 4 * margin)


def clear_count(values: Array, ranking: Ranking) -> int:
    """The count up to the last gap that is too wide for any noise to leave."""
    below = np.maximum(np.r_[values[1:], 0][: ranking.count], ranking.threshold)
    return int(np.flatnonzero(np.r_[True, values[: ranking.count] > 2 * below])[-1])
