"""Extreme scales, offsets, and the forms in fewer bits."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from cavity.numerics.threads import thread_count
from cavity.operators.convert import as_matrix, as_operator
from cavity.operators.dense import walking
from cavity.operators.dense.products import INTEGERS
from cavity.operators.genotypes import PackedGenotypes, pack
from cavity.operators.protocol import LowRank, ScoreTable


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def standard(matrix):
    summary = matrix.summary()
    deviations = np.sqrt(summary.variances)
    return matrix.standardized(summary.means, 1 / np.where(deviations, deviations, np.inf))


def dense(matrix):
    return matrix.entries(np.arange(matrix.shape[0]), np.arange(matrix.shape[1]))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("f4", 1e4, 1), ("f4", 0, 1e-30), ("f4", 0, 1e30), ("f8", 0, 1e-150), ("f8", 1e3, 1e150)],
)
def test_offsets_and_scales_do_not_show(form, dtype, offset, scale, check_products):
    x = ((normal(200, 30) + offset) * scale).astype(dtype)
    x[5, 7] = np.nan
    y = x.astype(float) / scale
    y = (y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0)
    view = standard(as_matrix(form(x)))
    check_products(view, y, 1e-6)
    np.testing.assert_allclose(view.squares(None, np.ones(200), np.ones(30))[1][:7], 200, 1e-6)


@pytest.mark.parametrize("shape", [(301, 203), (130, 130)])
def test_genotypes_in_double_precision(shape, counts, check_products):
    x, (n, p) = counts(shape), shape
    if n == p:
        x = np.tril(x) + np.tril(x, -1).T
    for factor, tolerance in ((1.0, 1e-5), (1e-20, 1e-12)):
        view = PackedGenotypes(pack(x), n).standardized(np.full(p, 0.7), np.full(p, factor))
        view, y = view.symmetric(), (x - 0.7) * factor
        check_products(view, y, tolerance)
        found = view.squares(None, np.ones(n), np.ones(p))[0]
        np.testing.assert_allclose(found, np.nansum(y**2, axis=1), tolerance)


def test_a_constant_column_has_no_variance_at_all():
    x = np.full((3000, 400), 0.1)
    x[::7] = np.nan
    for form in (x, np.asfortranarray(x), scipy.sparse.csr_array(x)):
        summary = as_matrix(form).summary()
        assert not summary.variances.any()
        assert (summary.means == 0.1).all()


@given(st.integers(1, 140), st.integers(1, 140), st.integers(0, 35), st.sampled_from("fB"))
def test_any_shape_and_width(n, p, width, dtype):
    x = np.random.default_rng(n).integers(0, 256, (n, p)).astype(dtype)
    block = normal(p, width)
    exact = x.astype(float) @ block
    scale = np.abs(exact).max(initial=0) + 256
    for stored in (x, np.asfortranarray(x)):
        matrix = as_matrix(stored)
        np.testing.assert_allclose(matrix.matmat(block), exact, atol=1e-5 * scale)
        if x.itemsize == 1:
            np.testing.assert_allclose(matrix.compact(0).matmat(block), exact, atol=1e-3 * scale)


def test_integer_sums_do_not_overflow():
    matrix = as_matrix(np.full((300, 20000), 255, dtype=np.uint8)).compact(0)
    assert matrix.products.arithmetic == INTEGERS
    image, back = matrix.round_trip(np.ones((20000, 1)), np.ones(300), 1)
    np.testing.assert_allclose(image, 255 * 20000, 1e-6)
    np.testing.assert_allclose(back, 255**2 * 20000 * 300, 1e-6)
    assert np.isnan(matrix.matmat(np.full((20000, 1), np.nan))).all()


@pytest.mark.parametrize("order", "CF")
def test_the_rounded_copy_keeps_outliers_and_uneven_scales(order, check_products):
    scales = np.outer(np.geomspace(0.1, 10, 300), np.geomspace(1e-3, 1e3, 200))
    x = np.random.default_rng(0).standard_t(3, (300, 200)) * scales
    x[17, 104], x[3, 3] = 40 * scales[17, 104], np.nan
    compact = as_matrix(np.asarray(x, order=order)).compact(0)
    assert compact.products.arithmetic == INTEGERS
    rounded = compact.matmat(np.eye(200))
    assert rounded[17, 104] == pytest.approx(x[17, 104])
    assert np.nanmedian(np.abs(rounded - x) / scales) < 0.05
    np.testing.assert_allclose(compact.columns(3, 90).matmat(np.eye(87)), rounded[:, 3:90])
    check_products(compact, x, 0.05)


@pytest.mark.parametrize("order", "CF")
def test_equal_entries_share_no_rounding_error(order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.binomial(2, rng.uniform(0.05, 0.5, 500), (700, 500)), "f4", order)
    view = standard(as_matrix(x))
    errors = view.compact(0).matmat(np.eye(500)) - dense(view)
    assert 0.01 < errors.std() < 0.03
    assert np.linalg.norm(errors, 2) < 2 * errors.std() * (700**0.5 + 500**0.5)


def test_one_huge_row_does_not_coarsen_the_rounding_of_the_others():
    """In standardised columns it sets the size of the other entries, and hides that size."""
    x = np.random.default_rng(0).normal(size=(300, 200))
    x[7] *= 1e4
    x /= x.std(axis=0)
    errors = np.delete(as_matrix(x).compact(0).matmat(np.eye(200)) - x, 7, axis=0)
    assert (errors.std(axis=0) / np.delete(x, 7, axis=0).std(axis=0)).max() < 0.05


def test_the_rounded_copy_holds_the_fit_and_the_score(check_products):
    fit = LowRank(normal(150, 2) * 1e3, normal(90, 2))
    noise = normal(150, 90, seed=1)
    matrix = as_matrix(fit.left @ fit.right.T + noise)
    compact = matrix.residual(
        fit, np.ones(150), np.ones(90), ScoreTable(1.0, np.array([-1, 1]))
    ).compact(0)
    assert compact.products.arithmetic == INTEGERS
    check_products(compact, noise.clip(-1, 1), 0.04)


@pytest.mark.parametrize("missing", [0, 0.005])
def test_genotypes_less_a_fit_need_no_copy(missing, counts, check_products):
    x = counts((301, 203), missing)
    fit = LowRank(normal(301, 2), normal(203, 2))
    view = standard(PackedGenotypes(pack(x), 301)).residual(
        fit, np.ones(301), np.full(203, 2), None
    )
    assert view.compact(0).products.arithmetic == INTEGERS
    check_products(view.compact(0), dense(view), 1e-3)
    check_products(view.compact(0).columns(7, 99), dense(view)[:, 7:99], 1e-3)


@pytest.mark.parametrize("order", "CF")
def test_symmetric_products_read_one_triangle(order, check_products, monkeypatch):
    monkeypatch.setattr(walking, "_MIN_TASK", 2**10)
    half = np.random.default_rng(0).standard_t(3, (700, 700))
    x = np.asarray(half + half.T, order=order)
    view = as_matrix(x).standardized(np.full(700, 0.5), np.full(700, 2.0)).symmetric()
    check_products(view, 2 * x - 1, 1e-12)
    check_products(view.columns(5, 300), 2 * x[:, 5:300] - 1, 1e-12)
    left, weights = normal(700, 2), np.linspace(1, 2, 700)
    for right in (left * [1, -2], normal(700, 2, seed=1)):
        squares = (2 * x - 1 - left @ right.T) ** 2
        found = view.squares(LowRank(left, right), weights, weights)
        np.testing.assert_allclose(found, [squares @ weights, weights @ squares], 1e-12)
    assert view.compact(0).products.triangular
    assert view.compact(0).products.source.nbytes < 0.8 * x.size
    check_products(view.compact(0), 2 * x - 1, 0.04)
    spoilt = x.copy(order=order)
    (spoilt if order == "C" else spoilt.T)[np.triu_indices(700, 128)] = 1e9
    check_products(as_operator(spoilt, symmetric=True), x, 1e-12)


def test_passes_make_no_large_copy():
    x = np.random.default_rng(0).random((3000, 3000), dtype=np.float32)
    ones = np.ones(3000)

    def work():
        matrix = as_matrix(x)
        view = standard(matrix).residual(
            LowRank(normal(3000, 3), normal(3000, 3)), ones, ones, None
        )
        matrix.row_hashes(), matrix.mask(), matrix.log_counts(ones).summary()
        view.squares(None, ones, ones), view.rmatmat(normal(3000, 2))
        return view

    work().compact(0)
    tracemalloc.start()
    view = work()
    plain = tracemalloc.get_traced_memory()[1]
    view.compact(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Each thread holds a few tiles.
    tiles = 4e6 * min(thread_count(), 8)
    assert plain < tiles
    assert x.nbytes / 4 < peak < x.nbytes / 4 + 1e6 + tiles


def test_the_thread_count_changes_no_bit(monkeypatch):
    x = normal(2100, 1100).astype(np.float32)
    results = []
    for threads in "15":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        for form in (x, scipy.sparse.csr_array(x * (x > 1))):
            view = standard(as_matrix(form))
            trip = view.compact(0).round_trip(normal(1100, 5), np.ones(2100), 1)
            results += [*trip, *view.squares(None, np.ones(2100), np.ones(1100))]
    for one, five in zip(results[:8], results[8:], strict=True):
        np.testing.assert_array_equal(one, five)


def test_hashes_tell_rows_apart_and_ignore_the_others():
    x = np.vstack([np.eye(4), -np.eye(4), 2 * np.eye(4), np.zeros(4), np.full(4, np.nan)])
    hashes = as_matrix(x).row_hashes()
    assert len(set(hashes)) == len(x)
    np.testing.assert_array_equal(as_matrix(x[::-3]).row_hashes(), hashes[::-3])
    assert as_matrix(-x[-2:]).row_hashes().tolist() == hashes[-2:].tolist()
