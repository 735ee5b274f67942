from itertools import pairwise

import numpy as np
import pytest

from cavity.operators.convert import as_matrix
from cavity.operators.filters import Filter
from cavity.operators.protocol import LowRank, ScoreTable


def _close(found, expected, tolerance):
    assert found.shape == expected.shape
    assert found.dtype == np.float64
    scale = np.nanmax(np.abs(expected), initial=0) or 1
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def _check_products(operator, y, tolerance, widths=(1, 6)):
    rng, y = np.random.default_rng(1), np.nan_to_num(y)
    assert operator.shape == y.shape
    for width in widths:
        for side, a in enumerate((y.T, y)):
            block, weights = rng.normal(size=(a.shape[1], width)), rng.random(len(a))
            # In a matrix of rank one, a random block can cancel to less than any rounding error.
            while np.linalg.norm(a @ block) < 0.5 * np.linalg.norm(a):
                block = rng.normal(size=block.shape)
            _close(
                operator.rmatmat(block) if side == 0 else operator.matmat(block),
                a @ block,
                tolerance,
            )
            image, back = operator.round_trip(block, weights, side)
            _close(image, a @ block, tolerance)
            for found in (back, operator.gram(side, weights)(block)):
                _close(found, a.T @ (weights[:, None] * (a @ block)), tolerance)


def _check_view(matrix, y, tolerance):
    rng, (n, p) = np.random.default_rng(2), y.shape
    _check_products(matrix, y, tolerance)
    rows, columns = np.arange(0, n, 3), np.arange(0, p, 2)
    _close(matrix.entries(rows, columns), y[np.ix_(rows, columns)], tolerance)
    _close(matrix.diagonal(), y.diagonal(), tolerance)
    left, right = rng.normal(size=(n, 3)), rng.normal(size=(p, 3))
    by_row, by_column = rng.random(n), rng.random(p)
    for fit, rest in ((None, y), (LowRank(left, right), y - left @ right.T)):
        found, squares = matrix.squares(fit, by_row, by_column), np.nan_to_num(rest) ** 2
        _close(found[0], squares @ by_column, tolerance)
        _close(found[1], by_row @ squares, tolerance)
    children = np.arange(1, max(p, 1))
    parents, slopes = rng.integers(children), rng.normal(size=len(children))
    squares = np.nan_to_num(y)
    squares[:, children] -= slopes * squares[:, parents]
    found = matrix.filtered_squares(Filter.of(children, parents, slopes, p), by_row, by_column)
    _close(found[0], squares**2 @ by_column, tolerance)
    _close(found[1], by_row @ squares**2, tolerance)


def _check_summary(summary, x):
    seen = ~np.isnan(x)
    counts = seen.sum(axis=0)
    means = np.nansum(x, axis=0) / np.maximum(counts, 1)
    np.testing.assert_array_equal(summary.row_counts, seen.sum(axis=1))
    np.testing.assert_array_equal(summary.column_counts, counts)
    _close(summary.means, means, 1e-12)
    _close(summary.variances, np.nansum((x - means) ** 2, axis=0) / np.maximum(counts, 1), 1e-9)
    assert (summary.minimum, summary.maximum) == (np.nanmin(x), np.nanmax(x))
    assert summary.whole_numbers == (x[seen] == np.rint(x[seen])).all()


def _check_matrix(matrix, x, tolerance, rounding=0.07):
    rng, (n, p) = np.random.default_rng(3), x.shape
    summary = matrix.summary()
    _check_summary(summary, x)
    _check_products(matrix, x, tolerance)
    _check_products(matrix.mask(), 1.0 - np.isnan(x), tolerance)
    np.testing.assert_array_equal(matrix.row_hashes(), as_matrix(x).row_hashes())
    factors = rng.uniform(0.5, 2, p)
    standard, y = matrix.standardized(summary.means, factors), (x - summary.means) * factors
    _check_view(standard, y, tolerance)
    rows, columns = rng.permutation(n)[: n // 2 + 1], rng.integers(p, size=p // 2 + 1)
    _check_view(standard.select(rows, columns), y[np.ix_(rows, columns)], tolerance)
    block, edges = rng.normal(size=(p, 2)), [0, p // 4, p // 4, p // 2, p]
    terms = [np.nan_to_num(y[:, a:b]) @ block[a:b] for a, b in pairwise(edges)]
    _close(np.stack(list(standard.block_products(block, edges))), np.stack(terms), tolerance)
    fit = LowRank(rng.normal(size=(n, 2)), rng.normal(size=(p, 2)))
    by_row, by_column = rng.uniform(0.5, 2, n), rng.uniform(0.5, 2, p)
    rest = (y - fit.left @ fit.right.T) * np.outer(by_row, by_column)
    _check_view(standard.residual(fit, by_row, by_column, None), rest, tolerance)
    grid = np.linspace(-3, 3, 17)
    scored = standard.residual(fit, by_row, by_column, ScoreTable(3.0, np.tanh(grid)))
    _check_view(scored, np.interp(rest, grid, np.tanh(grid)), 10 * tolerance)
    _check_products(
        scored.columns(p // 3, p), np.interp(rest, grid, np.tanh(grid))[:, p // 3 :], 10 * tolerance
    )
    _check_summary(scored.summary(), x)
    _check_products(standard.compact(least=0), y, rounding)
    if np.nanmin(x) >= 0:
        _check_view(matrix.log_counts(by_row), np.log1p(x * by_row[:, None]), max(tolerance, 1e-6))


@pytest.fixture(scope="session")
def check_products():
    """Compare every product of an operator with those of an array, where NaN counts as 0."""
    return _check_products


@pytest.fixture(scope="session")
def check_matrix():
    """Compare every method of a data matrix with the same work in NumPy."""
    return _check_matrix


@pytest.fixture(scope="session")
def counts():
    """Makes genotype-like counts, with a constant column and, if asked, missing entries."""

    def make(shape, missing=0.1, seed=0):
        rng = np.random.default_rng(seed)
        x = rng.binomial(2, rng.uniform(0.05, 0.6, shape[1]), shape).astype(float)
        x[:, -1] = 1
        x[rng.random(shape) < missing] = np.nan
        return x

    return make


@pytest.fixture
def planted():
    rng = np.random.default_rng(0)
    signal = rng.choice([-1.0, 1.0], (300, 2)) * [0.25, 0.15] @ rng.normal(size=(2, 200))
    return signal + rng.normal(size=signal.shape)
