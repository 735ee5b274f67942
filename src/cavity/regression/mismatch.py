"""How far the z-scores contradict a reference's correlations."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cavity.numerics.types import Array
from cavity.regression.reference import PROBED, Reference, signal, without_swaps

_PROBES = 3
# Correlations and z-scores in files are rounded, so no direction is taken to have less variance.
_ROUNDING = 1e-4
_REFUTED, _MIN_PEOPLE = 8.0, 10.0
# The n h² that makes as much mismatch as the noise does. Both figures come from simulations.
_NULL_STRENGTH, _HIDDEN = 100.0, 1.4
# A mismatch like that of a panel of so few people leaves nothing to find.
_USELESS = 50
# In nats: what another kind of test must gain over t.
_PREFERRED = 2.0


class Probes:
    """Some windows of markers, and the eigenvectors of their correlations.

    Along one of eigenvalue e, z has variance a e² + b e + c: signal, noise and mismatch.
    """

    def __init__(self, reference: Reference, starts: Iterable[int]) -> None:
        self.windows = [slice(start, start + PROBED) for start in starts]
        self.matrices = [reference.correlations(window) for window in self.windows]
        each, self.vectors = zip(*map(np.linalg.eigh, self.matrices), strict=True)
        values = np.concatenate(each)
        # Rounding shows in the negative eigenvalues, and blurs the least positive ones as much.
        self.values = np.abs(values) + _ROUNDING + max(-values.min(), 0)

    def fitted(self, z: Array, powers: tuple[int, ...] = (2, 1, 0)) -> tuple[Array, float]:
        """The weights of these powers of e, and the log likelihood."""
        from scipy.optimize import nnls

        pieces = zip(self.windows, self.vectors, strict=True)
        squares = np.concatenate([(z[at] @ vectors) ** 2 for at, vectors in pieces])
        terms = self.values[:, None] ** powers
        variances = terms.sum(axis=1)
        for _ in range(15):
            weights = nnls(terms / variances[:, None], squares / variances)[0]
            variances = np.sqrt(variances * np.maximum(terms @ weights, 0.1 * self.values))
        return weights, -0.5 * float(np.sum(np.log(variances) + squares / variances))


def peaks(z: Array) -> Iterator[int]:
    """The starts of windows that hold the most signal, and do not overlap."""
    totals, width = np.cumsum(np.append(0, z**2)), min(PROBED, len(z))
    sums = totals[width:] - totals[:-width]
    for _ in range(_PROBES):
        if sums[start := int(sums.argmax())] >= 0:
            yield start
            sums[max(start - width + 1, 0) : start + width] = -1


def as_own(reference: Reference, z: Array, samples: float) -> tuple[Array, bool]:
    """√n times the correlations r with the trait, and whether the reference could be the study's.

    The kind of test is the one that fits best. Its square over n is r²/(1 - r²) for t, which `z`
    assumes, r² for a score test, and about r²/(1 + r²) for a logistic regression's Wald test. Taken
    for t, the last two understate strong effects, which then contradict their proxies.
    """
    probes, squared = Probes(reference, peaks(z)), z**2 / samples
    kinds = [z, *(z / np.sqrt(1 - k * squared) for k in (1, 2) if (k + 1) * squared.max() < 1)]
    logs = np.array([probes.fitted(each)[1] for each in kinds])
    best = int(np.argmax(logs - _PREFERRED * (np.arange(len(logs)) > 0)))
    (_, noise), own = probes.fitted(kinds[best], (2, 1))
    is_noisy = noise > 1 + _REFUTED / np.sqrt(len(probes.values))
    return kinds[best], bool(logs[best] - own <= _REFUTED / 2 and not is_noisy)


class Mismatch(NamedTuple):
    variance: float
    """Of the part of each z-score that the correlations cannot account for."""
    people: float
    """So many of the study's own ancestry would misjudge the correlations as much."""
    is_hopeless: bool


def mismatch(reference: Reference, z: Array, people: float) -> Mismatch:
    """Of a panel of so many other people, once swapped alleles are put right."""
    starts = np.arange(0, max(len(z) - PROBED, 0) + 1, PROBED)
    strongest = starts[np.argsort(-np.add.reduceat(z**2, starts), kind="stable")[:_PROBES]]
    probes, z = Probes(reference, strongest), z.copy()
    pieces = list(zip(probes.matrices, probes.windows, strict=True))
    for matrix, at in pieces:
        shrunk = matrix + np.eye(len(matrix)) * 2 / people
        z[at] = without_swaps(shrunk, z[at], 1 + signal(matrix, z[at], people) / people)
    _, noise, alone = probes.fitted(z)[0]
    strength = float(np.mean([signal(matrix, z[at], people) for matrix, at in pieces]))
    excess = noise - 1 - _REFUTED / np.sqrt(len(probes.values))
    # Most of a mismatch lies along the large eigenvalues, where it passes for signal. The part
    # that shows grows with the signal, and the rest with the mean LD score too.
    hidden = _HIDDEN * float(np.mean(probes.values**2)) * (alone / (strength + _NULL_STRENGTH))
    error = max(excess / max(strength, 1), 1 / people, hidden)
    return Mismatch(
        float(alone / max(noise, 1)),
        max(1 / (error + 1e-12), min(_MIN_PEOPLE, people)),
        strength > _NULL_STRENGTH and error - 1 / people > 1 / _USELESS,
    )
