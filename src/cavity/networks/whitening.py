"""Making correlated attributes independent, as the contextual block model assumes them to be."""

import numpy as np

from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import Operator
from cavity.operators.views import Sided

_PROBES, _MIN_WEIGHT = 16, 0.05
_MAX_SIDE, _COLUMNS_AT_ONCE = 4000, 64


class _Whitened(Sided):
    """A matrix times a symmetric `root`, on the left for side 0 and on the right for side 1."""

    def __init__(self, matrix: Operator, root: Array, side: int) -> None:
        self.matrix, self.root, self.side, self.shape = matrix, root, side, matrix.shape

    def product(self, block: Array, side: int) -> Array:
        if side == self.side:
            return self.matrix.product(self.root @ block, side)
        return np.asarray(self.root @ self.matrix.product(block, side))


def whitened(matrix: Operator, rng: np.random.Generator) -> Operator | None:
    """X (wS + 1 - w)^(-1/2), S = XᵀX/n. None if the standardised columns of X are independent.

    The weight w is the share of the variance of S's eigenvalues that sampling does not explain
    (Ledoit and Wolf 2004). S is taken over all nodes: within the groups of a fit, it would confirm
    that fit.
    """
    n, p = matrix.shape
    size, side = min(n, p), int(p <= n)
    if size > _MAX_SIDE:
        return None
    probes = rng.choice([-1.0, 1.0], (p, _PROBES))
    spread = float(np.mean((matrix.gram_product(probes, 1) / n - probes) ** 2))
    if (1 - _MIN_WEIGHT) * spread <= p / n:
        return None
    # A few strong factors would take w to 1, and then a wide matrix could fit any labels.
    weight = min(1 - p / n / spread, n / (n + p))
    identity = np.eye(size)
    gram = [matrix.gram_product(identity[:, at], side) for at in spans(size, _COLUMNS_AT_ONCE)]
    values, axes = np.linalg.eigh(np.hstack(gram) / n)
    factors = 1 / (weight * values.clip(0) + 1 - weight)
    factors *= p / (values @ factors)
    return _Whitened(matrix, axes * np.sqrt(factors) @ axes.T, side)
