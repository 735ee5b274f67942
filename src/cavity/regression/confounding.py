"""Finding correlated columns, between which an effect cannot be assigned."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from cavity.algorithms.glm.beliefs import PriorEvidence
from cavity.numerics.factors import row_squares
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator

_NOTICEABLE = 0.1
_NEGLIGIBLE = 0.3
_PARTNERS = 6
# Chance correlations in a sketch of so many rows seldom pass for more than negligible.
_SKETCH_ROWS = 192
_MAX_CHECKED = 4000


def likely_effects(inclusion: Array, coef: Array, evidence: PriorEvidence) -> Array:
    """The columns that may have an effect, likeliest first.

    Near-identical columns can each get a low inclusion probability, so coefficients count too.
    """
    strength = np.maximum(inclusion, coef**2 * evidence.precision.max()).max(axis=1)
    return np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > _NOTICEABLE)]


def unit_columns(design: Array | Operator, rng: np.random.Generator) -> Array:
    """A few rows, in which the inner products of columns are about the design's correlations."""
    n = design.shape[0]
    if isinstance(design, Operator):
        sketch = design.rmatmat(rng.choice([-1.0, 1.0], (n, _SKETCH_ROWS))).T
    elif n > _SKETCH_ROWS:
        signs, rows = rng.choice([-1.0, 1.0], n), np.arange(n)
        sketch = sparse.csr_array((signs, (rows % _SKETCH_ROWS, rows))) @ design
    else:
        sketch = design
    return np.asarray(sketch / np.sqrt(row_squares(sketch.T) + 1e-300), dtype=np.float32)


def partners(ranked: Array, units: Array) -> Array:
    """The columns most correlated with each of `ranked`. A short row is padded with its own."""
    count = min(_PARTNERS, units.shape[1])
    found = np.repeat(ranked[:, None], count, axis=1)
    for part, close in _correlations(ranked[:_MAX_CHECKED], units):
        rows = np.arange(len(close))
        for column in found[part].T:
            best = close.argmax(axis=1)
            np.copyto(column, best, where=close[rows, best] > _NEGLIGIBLE)
            close[rows, best] = 0
    return found


def confounded(ranked: Array, units: Array, limit: float) -> Array:
    """Marks those of `ranked` that are correlated beyond `limit`, and their partners."""
    flagged = np.zeros(units.shape[1], dtype=bool)
    for part, close in _correlations(ranked, units):
        flagged |= close.max(axis=0) > limit
        flagged[ranked[part]] |= close.max(axis=1) > limit
        # With no pair among so many, the design has next to none, and the search is quadratic.
        if part.stop >= _MAX_CHECKED and not flagged.any():
            break
    return flagged


def _correlations(ranked: Array, units: Array) -> Iterator[tuple[slice, Array]]:
    """Absolute correlations between each block of `ranked` and every other column."""
    for part in spans(len(ranked), max(2**22 // units.shape[1], 16)):
        close = np.abs(units[:, ranked[part]].T @ units)
        close[np.arange(len(close)), ranked[part]] = 0
        yield part, close
