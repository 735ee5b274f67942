"""Testing for symmetry where an entry and its mirror image are not read together."""

import numpy as np

from cavity.operators.protocol import DataMatrix


def is_symmetric_by_probes(matrix: DataMatrix) -> bool:
    """Compare a corner with its transpose, and then the products with random vectors."""
    n = matrix.shape[0]
    if n != matrix.shape[1]:
        return False
    few = np.arange(min(n, 64))
    corner = matrix.standardized(np.zeros(n), np.ones(n)).entries(few, few)
    finite = corner[np.isfinite(corner)]
    centre = float(np.median(finite)) if finite.size else 0.0
    spread = np.abs(finite - centre).max(initial=0)
    if not np.allclose(corner, corner.T, 1e-6, 1e-5 * spread, equal_nan=True):
        return False
    probes = np.random.default_rng(0).standard_normal((n, 2))
    for operator in (matrix.standardized(np.full(n, centre), np.ones(n)), matrix.mask()):
        there, back = operator.matmat(probes), operator.rmatmat(probes)
        if not np.abs(there - back).max(initial=0) <= 1e-5 * np.abs(there).max(initial=0):
            return False
    return True
