import numpy as np
import pytest
from numpy.testing import assert_allclose

from cavity.operators.convert import as_matrix
from cavity.operators.filters import Filter
from cavity.operators.views import Filtered


def random_filter(rng, size):
    """A filter, and the matrix I - B."""
    slopes = np.tril(
        rng.uniform(-0.5, 0.5, (size, size)) * (rng.random((size, size)) < 4 / size), -1
    )
    children, parents = np.nonzero(slopes)
    return Filter.of(children, parents, slopes[children, parents], size), np.eye(size) - slopes


@pytest.mark.parametrize("transposed", [False, True])
def test_products_and_solutions_are_those_of_the_matrix(transposed):
    rng = np.random.default_rng(0)
    (filter, dense), block = random_filter(rng, 50), rng.normal(size=(50, 3))
    dense = dense.T if transposed else dense
    assert_allclose(filter.times(block, transposed), dense @ block)
    assert_allclose(filter.solve(block, transposed), np.linalg.solve(dense, block))
    factors = rng.lognormal(size=50)
    scaled = filter.rescaled(factors).times(factors[:, None] * block)
    assert_allclose(scaled, factors[:, None] * filter.times(block))


def test_the_share_of_a_span_is_the_product_with_its_rows_alone():
    rng = np.random.default_rng(0)
    (filter, dense), block = random_filter(rng, 50), rng.normal(size=(50, 3))
    for span in (slice(0, 7), slice(30, 32), slice(20, 50)):
        first, found = filter.share_of(block, span)
        whole = np.pad(found, ((first, 50 - span.stop), (0, 0)))
        assert_allclose(whole, dense[span].T @ block[span], atol=1e-14)


@pytest.mark.parametrize("side", [0, 1])
def test_a_filtered_operator_is_the_filtered_matrix(side):
    rng = np.random.default_rng(0)
    (filter, dense), x = random_filter(rng, 50), rng.normal(size=(30, 50))
    expected = x @ dense.T if side else dense @ x.T
    block, weights = rng.normal(size=(expected.shape[1], 2)), rng.random(len(expected))
    image, back = Filtered(as_matrix(x), filter).round_trip(block, weights, side)
    assert_allclose(image, expected @ block)
    assert_allclose(back, expected.T @ (weights[:, None] * image))


@pytest.mark.parametrize("order", "CF")
def test_the_gram_matrix_of_a_wide_filtered_matrix_is_formed_in_one_pass(order, monkeypatch):
    rng = np.random.default_rng(0)
    (filter, dense), x = random_filter(rng, 1200), rng.normal(size=(20, 1200))
    x = np.array(np.where(rng.random(x.shape) < 0.1, np.nan, x), order=order)
    weights, filtered = rng.random(1200), np.nan_to_num(x) @ dense.T
    operator = Filtered(as_matrix(x).compact(1, copy=False), filter)
    monkeypatch.setattr(Filtered, "product", None)
    assert_allclose(
        operator.gram(0, weights)(np.eye(20)), filtered * weights @ filtered.T, atol=0.2
    )


@pytest.mark.parametrize("order", "CF")
def test_squares_are_summed_over_many_tiles(order):
    rng = np.random.default_rng(0)
    (filter, dense), x = (
        random_filter(rng, 700),
        np.array(rng.normal(size=(1500, 700)), order=order),
    )
    x[rng.random(x.shape) < 0.1] = np.nan
    rows, columns, squares = rng.random(1500), rng.random(700), (np.nan_to_num(x) @ dense.T) ** 2
    found = as_matrix(x).filtered_squares(filter, rows, columns)
    assert_allclose(found[0], squares @ columns)
    assert_allclose(found[1], rows @ squares)
