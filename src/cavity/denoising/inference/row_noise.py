"""The noise in each row's field, measured and not assumed.

The field is a sum over features. Its spread over long blocks of them holds whatever the noise
is: uneven between groups of samples, or correlated between neighbouring features.
"""

from itertools import pairwise

import numpy as np

from cavity.denoising.whitening.whitened import Whitened
from cavity.numerics.types import Array

# Enough to give a row's variance to 30%, and few enough for a block to span any linked region.
BLOCKS = 24
_ROWS_PER_COMPONENT = 20


def row_noises(
    matrix: Whitened, block: Array, explained: Array, groups: list[slice], rows: list[Array]
) -> list[Array]:
    """For each group of columns, the noise covariances of its `rows` in `matrix @ block`.

    `explained` spans what is not noise: the field, and the Onsager term. Where the
    matrix is too small to measure on, the noise is taken to be white.
    """
    mass = np.cumsum(np.einsum("ij,ij->i", block, block))
    inner = np.searchsorted(mass, mass[-1] * np.arange(1, BLOCKS) / BLOCKS)
    edges = np.unique(np.r_[0, inner, len(block)])
    if len(edges) <= 4 or len(explained) < _ROWS_PER_COMPONENT * explained.shape[1]:
        sizes = (at.stop - at.start for at in groups)
        return [np.tile(np.eye(k), (len(at), 1, 1)) for k, at in zip(sizes, rows, strict=True)]
    wanted = np.unique(np.concatenate(rows))
    if matrix.diagonal is None and len(wanted) < len(explained) / 4:
        matrix, explained = matrix.rows(wanted), explained[wanted]
        rows = [np.searchsorted(wanted, chosen) for chosen in rows]
    explained = explained / np.linalg.norm(explained, axis=0).clip(1e-150)
    inverse = np.linalg.pinv(explained.T @ explained, hermitian=True, rcond=1e-10)
    seen = [explained[chosen] for chosen in rows]
    parts: list[list[Array]] = [[] for _ in groups]
    kept = np.eye(block.shape[1])
    for (start, stop), part in zip(
        pairwise(edges), matrix.block_products(block, edges), strict=True
    ):
        slopes = inverse @ (explained.T @ part)
        weight = block[start:stop].T @ block[start:stop]
        kept -= weight @ weight
        for index, at in enumerate(groups):
            parts[index].append(part[rows[index], at] - seen[index] @ slopes[:, at])
    return [
        _restored(np.stack(part, axis=1), kept[at, at])
        for part, at in zip(parts, groups, strict=True)
    ]


def _restored(parts: Array, kept: Array) -> Array:
    """Covariances from rows × blocks × k deviations, which hold the share `kept` of the noise.

    Where a direction lies within one block nothing is left to measure, and it is taken as white.
    """
    shares, axes = np.linalg.eigh(kept)
    seen = shares > 0.4
    parts = parts @ ((axes[:, seen] / np.sqrt(shares[seen])) @ axes[:, seen].T)
    return np.asarray(parts.swapaxes(1, 2) @ parts + axes[:, ~seen] @ axes[:, ~seen].T)
