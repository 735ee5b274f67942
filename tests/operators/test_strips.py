"""The packed copy of a sparse matrix, against NumPy."""

import numpy as np
import pytest
import scipy.sparse

from cavity.operators.convert import as_matrix
from cavity.operators.protocol import LowRank

FORMS = scipy.sparse.csr_array, scipy.sparse.csc_array


def entries(rng, shape=(1100, 2100)):
    """Of both signs, with empty lines."""
    x = (rng.normal(size=shape) * (rng.random(shape) < 0.3)).astype(np.float32)
    x[7], x[:, 1030] = 0, 0
    return x


@pytest.mark.parametrize("form", FORMS)
def test_products_and_squares_agree_with_numpy(form):
    rng = np.random.default_rng(0)
    x = entries(rng)
    (n, p), stored = x.shape, form(x)
    stored.data[:2] = 0, 1e-44
    x, means, factors = stored.toarray(), 0.1 * rng.normal(size=p), rng.uniform(0.5, 2, p)
    matrix, z = as_matrix(stored).standardized(means, factors), (x - means) * factors
    fast = matrix.compact(1)
    assert fast.products.runs is matrix.source.strips
    for width in (1, 3, 8, 11, 40):
        block, weights = rng.normal(size=(p, width)), rng.random(n)
        image, back = fast.round_trip(block, weights, 1)
        for found, true in ((image, z @ block), (back, z.T @ (weights[:, None] * (z @ block)))):
            assert np.abs(found - true).max() < 1e-4 * np.abs(true).max()
    fit = LowRank(0.2 * rng.normal(size=(n, 3)), rng.normal(size=(p, 3)))
    weights, squares = (rng.random(n), rng.random(p)), (z - fit.left @ fit.right.T) ** 2
    rows, columns = matrix.squares(fit, *weights)
    np.testing.assert_allclose(rows, squares @ weights[1], 1e-4)
    np.testing.assert_allclose(columns, weights[0] @ squares, 1e-4)


def test_an_exact_fit_leaves_no_rounding_in_the_squares():
    rng = np.random.default_rng(0)
    left, right = (rng.integers(3, size=(1200, 1)) * 1.0 for _ in range(2))
    matrix = as_matrix(scipy.sparse.csr_array((left @ right.T).astype(np.float32)))
    assert matrix.source.strips
    for sums in matrix.squares(LowRank(left, right), np.ones(1200), np.ones(1200)):
        assert sums.max() < 1e-9
