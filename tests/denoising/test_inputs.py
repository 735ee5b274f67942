import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import cavity
from benchmarks.planted import clusters, error, mirrored, planted, sparse, with_gaps
from cavity.files.objects import as_dataset
from cavity.files.selection import with_features
from cavity.operators.convert import as_matrix
from cavity.operators.tiled import TiledMatrix

X = planted(0, 200, 300, [3, 2.5], scores=clusters)[0]
WHOLE = np.rint(X * 20 + 120).clip(0, 255)


@pytest.mark.parametrize(
    "form",
    [
        WHOLE.astype(np.uint8),
        (WHOLE + 10_000).astype(np.float32),
        np.asfortranarray(WHOLE),
        scipy.sparse.csr_array(WHOLE),
        WHOLE * 1e-140,
    ],
    ids=["uint8", "float32", "fortran", "csr", "tiny"],
)
def test_every_form_of_a_matrix_gives_one_result(form):
    before = form.copy()
    assert_allclose(cavity.denoise(form).scores, cavity.denoise(WHOLE).scores, atol=1e-3)
    assert not (form != before).sum()


def test_one_seed_gives_one_result_at_any_thread_count(monkeypatch):
    x, fits = planted(0, 1100, 1000, [3, 2.5], scores=clusters)[0], []
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fits.append(cavity.denoise(x))
    assert_array_equal(fits[0].scores, fits[1].scores)
    assert (fits[0].loadings.max(axis=0) == np.abs(fits[0].loadings).max(axis=0)).all()


def test_a_large_job_takes_few_passes_and_little_memory(monkeypatch):
    x = planted(0, 3000, 4000, [1.5], loadings=sparse)[0].astype(np.float32)
    cavity.denoise(x)
    trips, round_trip = [], TiledMatrix.round_trip
    monkeypatch.setattr(TiledMatrix, "round_trip", lambda *a: trips.append(1) or round_trip(*a))
    tracemalloc.start()
    fit = cavity.denoise(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.rank == 1 and 0 < len(trips) <= 16 and peak < 0.45 * x.nbytes


def test_covariates_are_removed_also_from_new_rows():
    x, truth = planted(0, 400, 600, [2], loadings=sparse)
    rng = np.random.default_rng(1)
    batches = rng.integers(3, size=400)
    y, names = x + 3 * rng.standard_normal((3, 600))[batches], batches.astype(str)
    fit = cavity.denoise(y[:300], covariates=names[:300])
    assert fit.rank == 1
    assert (
        error(truth[:300], fit.scores) < error(truth[:300], cavity.denoise(x[:300]).scores) + 0.02
    )
    assert error(truth[300:], fit.transform(y[300:], names[300:])) < fit.error[0] + 0.1
    with pytest.raises(ValueError, match="pass covariates="):
        fit.transform(y[300:])


def test_raw_counts_beat_normalise_log_pca_and_are_pointed_out():
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=600)
    rates = rng.lognormal(-1.5, 1.3, 1000) * np.exp(0.22 * rng.standard_normal((3, 1000)))
    counts = rng.poisson(rates[types] * rng.lognormal(0, 0.6, (600, 1)))
    fit, truth = cavity.denoise(scipy.sparse.csr_array(counts), counts=True), np.eye(3)[types, 1:]
    assert fit.rank == 2 and error(truth, fit.scores) < 0.5 * error(truth, fit.pca_scores)
    assert_array_equal(fit.loadings.any(axis=1), counts.any(axis=0))
    assert "counts=True" in cavity.denoise(counts).notes[0]


def spoilt(value):
    x = X.copy()
    x[17, 4] = value
    return x


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (spoilt(np.inf), {}, "17.*4|18.*5"),
        (X[:1], {}, "1 sample"),
        (X, {"rank": 200}, "from 0 to 199"),
        (X, {"rank": 1.5}, "whole number"),
        (X, {"counts": True}, "cannot be negative"),
        (np.log1p(WHOLE), {"counts": True}, "like logarithms"),
        (WHOLE % 4 - 1, {}, "-1 marks a missing call"),
        (X * 1e200, {}, "Divide"),
        (X * 1e-200, {}, "Multiply"),
        (np.ones((5, 4)), {}, "constant"),
        (np.full((5, 4), np.nan), {}, "missing"),
        (X[:5], {"covariates": np.eye(5)}, "all 5 samples"),
        (X @ X.T, {}, "Gram"),
        (np.corrcoef(X), {}, "correlation"),
        (np.corrcoef(X) - np.eye(200), {}, "leans to one side"),
        (cdist(X, X), {}, "distances"),
        (cdist(X[:, :3], X[:, :3], "cityblock"), {}, "distances"),
    ],
)
def test_bad_input_names_its_cause(x, options, message):
    with pytest.raises(ValueError, match=message):
        cavity.denoise(x, **options)


DEFECTS = {
    "none": lambda rng, x: x,
    "rounded": lambda rng, x: np.rint(x),
    "symmetric": lambda rng, x: mirrored(x[: min(x.shape), : min(x.shape)]),
    "smooth": lambda rng, x: x.cumsum(axis=1),
    "constant lines": lambda rng, x: np.pad(x, ((0, len(x) // 2), (0, 3))),
    "repeated lines": lambda rng, x: np.tile(x, (2, 2))[:, :-1],
    "units": lambda rng, x: x * 10 ** rng.uniform(-6, 6, x.shape[1]),
    "loud rows": lambda rng, x: x * 10 ** rng.uniform(-3, 3, (len(x), 1)),
    "tiny": lambda rng, x: x * 1e-140,
    "huge and offset": lambda rng, x: (x + 1e6) * 1e130,
    "sparse": lambda rng, x: scipy.sparse.csr_array(x * (np.abs(x) >= 1)),
}


@given(
    st.integers(2, 70),
    st.integers(2, 70),
    st.sampled_from([0, 0.3, 30]),
    st.sampled_from([0, 0, 0.05, 0.5, 0.9]),
    st.sampled_from([1.5, 50]),
    st.sampled_from(list(DEFECTS)),
    st.sampled_from([None, 1]),
)
def test_results_are_finite_and_consistent(n, p, strength, gaps, degrees, defect, rank):
    rng = np.random.default_rng(n * p)
    signal = strength * rng.standard_normal((n, 1)) * rng.standard_normal(p)
    x = with_gaps(rng, signal + rng.standard_t(degrees, (n, p)), gaps)
    x[:2, :2] = [[1, 2], [2, 5]]
    x = DEFECTS[defect](rng, x)
    fit = cavity.denoise(x, rank)
    parts = fit.scores, fit.scores_sd, fit.pca_scores, fit.reconstruct(), fit.transform(x * 1.1)
    assert all(np.isfinite(part).all() for part in parts)
    assert all(((each >= 0) & (each <= 1)).all() for each in (fit.error, fit.forecast(100)))
    assert_allclose(fit.loadings.T @ fit.loadings, np.eye(fit.rank), atol=1e-8)


def test_shallow_cells_get_the_error_that_they_have():
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=600)
    rates = rng.lognormal(-1, 1.3, 1000) * np.exp(0.2 * rng.standard_normal((3, 1000)))
    depths = np.where(np.arange(600) < 200, 0.02, 1)[:, None]
    fit = cavity.denoise(rng.poisson(rates[types] * depths), counts=True)
    assert fit.error.mean() == pytest.approx(error(np.eye(3)[types, 1:], fit.scores), rel=0.3)
    assert fit.scores_sd[:200].mean() > 3 * fit.scores_sd[200:].mean()


def test_multiplicative_noise_does_no_worse_than_pca():
    for seed in range(3):
        x, truth = planted(seed, 300, 1000, [2.5])
        fit = cavity.denoise(np.exp(x))
        assert error(truth, fit.scores) < 1.02 * error(truth, fit.pca_scores)


def test_a_network_with_hubs_is_reconstructed_within_its_range():
    rng = np.random.default_rng(0)
    sizes = rng.pareto(1.5, 400) + 0.3
    x = mirrored(rng.random((400, 400)) < 0.01 * np.outer(sizes, sizes)).astype(float)
    chances = cavity.denoise(x).reconstruct()
    assert chances.min() >= 0 and chances.max() <= 1
    assert np.sum((chances - x) ** 2) < np.sum((x - x.mean(axis=0)) ** 2)


@pytest.mark.parametrize("code", [-1, -9])
def test_a_code_for_a_missing_call_is_missing(code):
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.2, 0.8, (3, 200))[rng.integers(3, size=120)])
    gaps = rng.random(calls.shape) < 0.02
    coded, plain = np.where(gaps, code, calls).astype(np.int8), np.where(gaps, np.nan, calls)
    fit, expected = cavity.denoise(coded[:100]), cavity.denoise(plain[:100])
    assert f"{code} was taken as a missing call" in str(fit)
    assert_allclose(fit.scores, expected.scores, atol=1e-3)
    for each in (fit, expected):
        assert_allclose(each.transform(coded[95:]), expected.transform(plain[95:]), atol=1e-3)


def test_negative_whole_numbers_that_are_no_codes_stay_values():
    for low, p in ((-9, 80), (-1, 20)):
        x = np.random.default_rng(0).integers(low, 3, (60, p))
        assert cavity.denoise(x).diagnostics.missing_share == 0


@pytest.mark.parametrize(("genes", "effect"), [(12, 0), (30, 0), (30, 0.3), (60, 0.5)])
def test_a_small_panel_of_counts_gets_its_rank_and_an_honest_error(genes, effect):
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=1500)
    rates = rng.lognormal(0.5, 1, genes) * np.exp(effect * rng.standard_normal((3, genes)))
    fit = cavity.denoise(rng.poisson(rates[types] * rng.lognormal(0, 0.5, (1500, 1))), counts=True)
    assert fit.rank == (2 if effect else 0)
    if effect:
        assert 1 / 1.5 < fit.error.mean() / error(np.eye(3)[types, 1:], fit.scores) < 2


def test_depth_is_that_of_all_genes_when_some_are_chosen():
    rng = np.random.default_rng(0)
    active = rng.random((700, 1)) < 0.5
    # Every chosen gene rises in the active cells, which their own total would cancel.
    rates = rng.lognormal(0, 0.5, 400) * np.where(active & (np.arange(400) < 20), 2.5, 1)
    counts = pd.DataFrame(rng.poisson(rates * rng.lognormal(0, 0.4, (700, 1)))).add_prefix("g")
    fit = cavity.denoise(with_features(as_dataset(counts[:500]), np.arange(400) < 20), counts=True)
    assert fit.rank == 1 and error(active[:500], fit.scores) < 0.1
    new = fit.transform(counts.iloc[500:, ::-1])
    assert error(active[500:], new - new.mean()) < 0.1


def test_rows_with_one_total_make_no_components():
    amounts = np.random.default_rng(0).gamma(30, size=(3000, 12))
    assert cavity.denoise(amounts / amounts.sum(axis=1, keepdims=True)).rank == 0


def test_a_derived_column_adds_one_component_at_most():
    x = planted(0, 2000, 15, [6, 4])[0]
    assert all(cavity.denoise(np.c_[x, more]).rank <= 3 for more in (x[:, 0], x.sum(axis=1)))


@pytest.mark.parametrize("shape", [(40, 1000), (300, 60)])
def test_a_row_in_the_wrong_unit_does_not_hide_the_signal(shape):
    x, truth = planted(0, *shape, [4, 2.8])
    plain = error(truth, cavity.denoise(x).scores)
    x[0] *= 1000
    scores = cavity.denoise(x).scores[1:]
    assert scores.shape[1] <= 3
    assert error(truth[1:], scores[:, :2] - scores[:, :2].mean(axis=0)) < plain + 0.05


def test_one_abundant_noisy_gene_makes_no_component():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(0, 0.5, (1000, 1)) * rng.lognormal(0, 1, 200)
    rates[:, 0] = rates.sum(axis=1) * rng.gamma(2, 0.25, 1000)
    assert cavity.denoise(rng.poisson(rates), counts=True).rank == 0


def test_a_code_for_missing_values_is_refused_in_any_column():
    x = np.random.default_rng(0).normal(size=(30, 1200))
    x[::3, 1] = -999
    with pytest.raises(ValueError, match="--missing -999"):
        cavity.denoise(x)


def _with_peak(x):
    cavity.denoise(x)
    tracemalloc.start()
    fit = cavity.denoise(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return fit, peak


def test_a_tall_job_of_high_rank_holds_little_more_than_its_results(monkeypatch):
    rng = np.random.default_rng(0)
    u, v = rng.standard_normal((40_000, 40)), rng.standard_normal((40, 200))
    x = (0.06 * u @ v + rng.standard_normal((40_000, 200))).astype(np.float32)
    widths, product = [], TiledMatrix.product
    monkeypatch.setattr(
        TiledMatrix, "product", lambda *a: widths.append(a[1].shape[1]) or product(*a)
    )
    fit, peak = _with_peak(x)
    # Five arrays are the results. The rest is the 8-bit copy and vectors along the rows.
    assert fit.rank == 40 and peak < 9 * fit.scores.nbytes
    assert sum(width >= 40 for width in widths) <= 2 * 3


@pytest.mark.parametrize("shape", [(2000, 5000), (5000, 2000)])
def test_as_much_is_copied_to_bytes_as_leaves_room(shape, monkeypatch):
    monkeypatch.setattr("cavity.operators.tiled._MIN_LARGE", 0)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    view = as_matrix(x).standardized(np.zeros(shape[1]), np.ones(shape[1]))
    tracemalloc.start()
    fast = view.compact_beside(0.3 * x.nbytes - 0.7 * x.size, 0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.7 * x.size <= held < 0.8 * x.size
    for side, a in enumerate((x.T, x)):
        block = np.ones((a.shape[1], 3))
        assert np.std(fast.product(block, side) - a @ block) < 0.03 * np.std(a @ block)
        back = a.T @ (a @ block)
        assert np.std(fast.gram_product(block, side) - back) < 0.03 * 2**0.5 * np.std(back)
