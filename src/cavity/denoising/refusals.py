"""Symmetric matrices whose noise is not that of independent entries."""

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

_SAMPLE = 400
_FEWEST = 12
_WAY_OUT = (
    "Its entries are sums over the same features, so its noise is not independent and the errors "
    "would be wrong. Pass the matrix of samples by features that it was computed from."
)


def check_symmetric_noise(matrix: DataMatrix) -> None:
    """Refuse a Gram, correlation or distance matrix, judging by a principal submatrix."""
    n = matrix.shape[0]
    if n < _FEWEST:
        return
    picked = np.unique(np.linspace(0, n - 1, min(n, _SAMPLE)).astype(int))
    block = matrix.entries(picked, picked)
    size = np.nanmax(np.abs(block), initial=0)
    # Missing entries would tilt the spectrum too, and a computed matrix has next to none.
    if not size or np.isnan(block[np.triu_indices(len(block), 1)]).mean() > 0.02:
        return
    block = np.nan_to_num(block / size)
    values = np.linalg.eigvalsh(block)
    tiny = 1e-5 * np.abs(values).max()
    if np.count_nonzero(np.abs(values) > tiny) <= min(len(block) // 4, 100) and _is_exact(values):
        return
    if values[0] > -tiny:
        raise ValueError(
            "The matrix is symmetric and has no negative eigenvalue, so it is a Gram, covariance, "
            f"correlation or kernel matrix. {_WAY_OUT}"
        )
    centred = block - block.mean(axis=0) - block.mean(axis=1, keepdims=True) + block.mean()
    hollow = not block.diagonal().any() and block.min() >= 0
    if hollow and (np.linalg.eigvalsh(centred)[-1] < tiny or _obeys_triangle_rule(block)):
        raise ValueError(f"The matrix is symmetric and holds distances. {_WAY_OUT}")
    if _is_lopsided(block):
        raise ValueError(
            "The matrix is symmetric, but the bulk of its eigenvalues leans to one side, as that "
            f"of a similarity, correlation or distance matrix does. {_WAY_OUT}"
        )


def _is_exact(values: Array) -> bool:
    """Whether the eigenvalues drop to rounding error at once, as those of a noiseless signal do."""
    sizes = np.sort(np.abs(values))[::-1].clip(1e-9 * np.abs(values).max())
    return bool((sizes[:-1] / sizes[1:]).max() > 100)


def _obeys_triangle_rule(block: Array) -> bool:
    part = block[:40, :40]
    detours = (part[:, :, None] + part[None]).min(axis=1)
    apart = part[np.triu_indices(len(part), 1)]
    # Entries within a factor 2 of each other obey the rule whatever they are.
    return bool(apart.max() > 4 * apart.min() > 0 and (part <= detours + 1e-6).all())


def _is_lopsided(block: Array) -> bool:
    """Independent noise has as much of its spectrum above the middle as below."""
    values = np.linalg.eigvalsh(block - np.diag(block.diagonal()))
    low, middle, high = np.quantile(values, [0.15, 0.5, 0.85])
    slack = 0.12 + 8 / len(block)
    return bool(abs(high + low - 2 * middle) > slack * (high - low) + 1e-9 * np.abs(values).max())
