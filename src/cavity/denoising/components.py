"""From an estimate of the signal matrix to ordered components and their errors."""

import numpy as np

from cavity.denoising.locality import LocalDirection, local_directions
from cavity.denoising.table import Table
from cavity.numerics.arrays import crossed, in_blocks, times
from cavity.numerics.factors import row_squares
from cavity.numerics.types import Array


def principal_loadings(
    left: Array, right: Array, table: Table, local_axes: list[int]
) -> tuple[Array, list[LocalDirection]]:
    """Orthonormal loadings of `left @ right.T`, strongest first, and then the localised ones.

    `left` is overwritten.
    """
    if not left.shape[1]:
        return right, []
    (u, left_shape), (v, right_shape) = _thin_qr(left), _thin_qr(right.copy())
    if table.symmetric:
        values, rotation = np.linalg.eigh(left_shape @ (right.T @ u))
        return u @ rotation[:, np.argsort(-np.abs(values))], []
    left_turn, strengths, right_turn = np.linalg.svd(left_shape @ right_shape.T)
    u = times(u, left_turn, u) if 0 in local_axes else u
    v, count = times(v, right_turn.T, v), len(strengths)

    localised, taken = [], np.zeros((count, 0))
    for found in local_directions((u, v), (np.ones(count), np.ones(count)), local_axes):
        # The loading whose scores, u diag(strengths) direction, lie on those samples alone.
        direction = found.direction if found.axis else found.direction / strengths.clip(1e-150)
        direction = direction / np.linalg.norm(direction)
        direction = direction - taken @ (taken.T @ direction)
        if direction @ direction > 0.5:
            taken = np.column_stack([taken, direction / np.linalg.norm(direction)])
            localised.append(found)
    if not localised:
        return v, []
    rest = np.linalg.svd(taken)[0][:, len(localised) :]
    if rest.size:
        rest = rest @ np.linalg.svd(strengths[:, None] * rest, full_matrices=False)[2].T
    order = np.argsort(-np.linalg.norm(strengths[:, None] * taken, axis=0))
    return v @ np.hstack([rest, taken[:, order]]), [localised[index] for index in order]


def _thin_qr(tall: Array) -> tuple[Array, Array]:
    """Columns far from dependent can go by their Gram matrix, which is ten times faster."""
    gram = crossed(tall, tall)
    lengths = np.sqrt(np.diag(gram)).clip(1e-150)
    gram /= np.outer(lengths, lengths)
    if np.linalg.eigvalsh(gram)[0] < 0.01:
        return np.linalg.qr(tall)
    upper = np.linalg.cholesky(gram).T
    return times(tall, np.linalg.inv(upper) / lengths[:, None], tall), upper * lengths


def extended(loadings: Array, more: Array, varies: Array) -> Array:
    """Orthonormal columns, followed by `more` made orthonormal to them, in the rows that vary."""
    both: Array = np.hstack([loadings, more]) * varies[:, None]
    if more.shape[1]:
        k = loadings.shape[1]
        both[varies, k:] = np.linalg.qr(both[varies])[0][:, k:]
    return both


def mixing_past_the_cut(loadings: Array, lengths: Array, kept: int) -> Array:
    """The squared sine by which other features would turn each kept component into the rest.

    Where a forced rank cuts between components of like strength, which of them come first depends
    on the features that happened to be measured. This is the first-order variance of that turn.
    """
    overlaps = (loadings[:, :kept] ** 2).T @ loadings[:, kept:] ** 2
    inside, outside = lengths[:kept, None] ** 2, lengths[kept:] ** 2
    turns = overlaps * inside * outside / ((inside - outside) ** 2 + 1e-12 * inside**2)
    return np.asarray((turns / (1 + 2 * turns)).sum(axis=1).clip(0, 1))


def fixed_signs(loadings: Array) -> Array:
    """The sign that makes each column's largest entry positive, near ties going to the first."""
    sizes = np.abs(loadings)
    largest = (sizes >= sizes.max(axis=0, initial=0) * (1 - 1e-6)).argmax(axis=0)
    return np.where(loadings[largest, np.arange(loadings.shape[1])] < 0, -1.0, 1.0)


def squared_sines(vectors: Array, scores: Array, covariance: Array) -> Array:
    """The expected squared sine from each of `vectors` to the span of the true scores.

    `scores` are posterior means, and `covariance` is the posterior's, summed over rows. Then the
    truth M has Mᵀw ≈ scoresᵀw for any vector w made from the data, and MᵀM ≈ scoresᵀscores +
    covariance.
    """
    if not scores.size:
        return np.ones(vectors.shape[1])
    gram = crossed(scores, scores)
    lengths = np.sqrt(np.diag(gram + covariance)).clip(1e-150)
    gram, covariance = (each / np.outer(lengths, lengths) for each in (gram, covariance))
    within = np.linalg.pinv(gram, hermitian=True) @ (crossed(scores, vectors) / lengths[:, None])

    def squares(rows: slice) -> list[Array]:
        rest = vectors[rows] - np.dot(scores[rows], within / lengths[:, None])
        return [row_squares(rest.T), row_squares(vectors[rows].T)]

    # Two positive parts, so that a tiny error is not lost in a subtraction from 1.
    outside, whole = np.sum(in_blocks(squares, vectors), axis=0)
    doubt = gram @ np.linalg.pinv(gram + covariance, hermitian=True) @ covariance
    missed = outside + np.einsum("aj,ab,bj->j", within, doubt, within)
    return np.asarray((missed / whole.clip(1e-300)).clip(0, 1))
