"""The Gram matrix of a dense view, formed in one pass."""

import numpy as np
import pytest

from cavity.numerics.threads import using_threads
from cavity.operators.convert import as_matrix
from cavity.operators.dense.adjusted import Adjusted
from cavity.operators.dense.gram import formed
from cavity.operators.sources import Dense
from cavity.operators.tiled import TiledMatrix


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e20])
def test_it_equals_the_product_in_any_units_and_with_gaps(side, order, dtype, unit):
    rng = np.random.default_rng(0)
    x = rng.standard_t(4, (1537, 71)) * rng.lognormal(0, 2, 71) * unit
    x[rng.random(x.shape) < 0.1], x[:, 5] = np.nan, 0
    weights, seen = rng.random(len(x)) / unit, np.nan_to_num(x)
    view = Adjusted(Dense(np.array(x if side else x.T, dtype, order=order)))
    expected = seen.T @ (weights[:, None] * seen)
    sizes = np.sqrt(np.diag(expected))
    assert (np.abs(formed(view, side, weights) - expected) <= 3e-4 * np.outer(sizes, sizes)).all()


def test_the_largest_sums_do_not_overflow():
    signs = np.tile([1.0, -1.0, 1.0], (4096, 1))
    np.testing.assert_allclose(
        formed(Adjusted(Dense(signs)), 1, np.ones(4096)), signs.T @ signs, 1e-6
    )


def test_the_number_of_threads_changes_no_bit():
    view, found = Adjusted(Dense(np.random.default_rng(0).normal(size=(9000, 40)))), []
    for threads in (1, 3):
        with using_threads(threads):
            found.append(formed(view, 1, np.ones(9000)))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(("shape", "passes"), [((4000, 50), 0), ((2400, 600), 3), ((600, 600), 9)])
def test_it_is_formed_once_that_saves_passes(monkeypatch, shape, passes):
    rng, trips, round_trip = np.random.default_rng(0), [], TiledMatrix.round_trip
    monkeypatch.setattr(TiledMatrix, "round_trip", lambda *a: trips.append(1) or round_trip(*a))
    x, block = rng.standard_normal(shape, np.float32), rng.normal(size=(shape[1], 8))
    product = as_matrix(x).compact(0, copy=False).gram(1, np.ones(len(x)))
    for _ in range(9):
        np.testing.assert_allclose(product(block), x.T @ (x @ block), atol=4e-3 * x.size**0.5)
    assert len(trips) == passes


def test_it_is_formed_again_only_for_other_weights(monkeypatch):
    made, x = [], np.random.default_rng(0).normal(size=(4000, 50))
    monkeypatch.setattr(
        "cavity.operators.dense.gram.formed", lambda *a: made.append(1) or formed(*a)
    )
    matrix = as_matrix(x).compact(0)
    for weight in (1, 1, 2):
        found = matrix.gram(1, np.full(4000, weight))(np.eye(50))
        np.testing.assert_allclose(found, weight * x.T @ x, atol=1)
    assert len(made) == 2


def test_a_matrix_that_may_not_be_rounded_keeps_exact_products():
    x, block = np.random.default_rng(0).normal(size=(4000, 50)), np.eye(50)
    np.testing.assert_allclose(as_matrix(x).gram(1, np.ones(4000))(block), x.T @ x, atol=1e-9)
