import numpy as np
import pytest
from numpy.testing import assert_allclose

import cavity
from benchmarks.planted import NOISES, error, mirrored, planted, with_gaps


@pytest.mark.parametrize("noise", NOISES)
def test_pure_noise_has_rank_0(noise):
    shapes = [(25, 1000), (200, 400), (400, 200)] * 4
    ranks = [
        cavity.denoise(NOISES[noise](np.random.default_rng(seed), *shape)).rank
        for seed, shape in enumerate(shapes)
    ]
    assert np.count_nonzero(ranks) <= (noise.startswith("linked"))


def test_pure_noise_has_rank_0_when_symmetric_mostly_missing_or_of_uneven_depth():
    rng = np.random.default_rng(0)
    assert cavity.denoise(mirrored(rng.standard_t(3, (300, 300)))).rank == 0
    assert cavity.denoise(with_gaps(rng, rng.standard_normal((300, 300)), 0.93)).rank == 0
    counts = rng.poisson(rng.lognormal(-1, 1.3, 600) * rng.lognormal(0, 0.5, (300, 1)))
    assert cavity.denoise(counts, counts=True).rank == 0
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True) * np.median(counts.sum(axis=1)))
    assert cavity.denoise(logs).rank > 0


def test_everything_works_at_rank_0(tmp_path):
    x = np.random.default_rng(0).standard_normal((40, 30)) + 5
    cavity.denoise(x).save(tmp_path / "fit")
    fit = cavity.load(tmp_path / "fit")
    assert fit.scores.shape == fit.scores_sd.shape == fit.transform(x + 1).shape == (40, 0)
    assert fit.forecast(100).shape == fit.error.shape == (0,)
    assert_allclose(fit.reconstruct(), np.tile(x.mean(axis=0), (40, 1)))


def test_many_components_are_all_counted():
    assert cavity.denoise(planted(0, 500, 700, np.linspace(4, 1.8, 20))[0]).rank == 20


def test_a_forced_rank_is_flagged_and_spoils_nothing():
    x, truth = planted(0, 300, 500, [3, 2])
    free, forced = cavity.denoise(x), cavity.denoise(x, rank=10)
    assert forced.detected.tolist() == [True] * 2 + [False] * 8
    assert (forced.error[2:] == 1).all() and "Components 3 to 10" in forced.notes[0]
    assert error(truth, forced.scores[:, :2]) == pytest.approx(error(truth, free.scores), abs=0.003)
    assert_allclose(forced.loadings.T @ forced.loadings, np.eye(10), atol=1e-10)


def test_a_forced_rank_raises_the_error_only_where_it_cuts_between_like_components():
    x = planted(0, 300, 500, [12, 4, 4])[0]
    free, apart, between = (cavity.denoise(x, rank).error for rank in (None, 1, 2))
    assert apart[0] == pytest.approx(free[0], abs=0.002)
    assert between[0] < free[0] + 0.002 and free[1] + 0.01 < between[1] < 0.6


@pytest.mark.parametrize("form", ["float64", "float32", "missing", "symmetric", "repeats"])
def test_a_noiseless_signal_comes_back_as_it_is(form):
    rng = np.random.default_rng(0)
    u, v = rng.standard_normal((60, 3)), rng.standard_normal((40, 3))
    clean = u @ {"symmetric": u, "repeats": np.repeat(v[:5], 8, axis=0)}.get(form, v).T
    x = {"float32": clean.astype(np.float32), "missing": with_gaps(rng, clean, 0.1)}
    fit = cavity.denoise(x.get(form, clean))
    assert fit.rank == 3 and fit.error.max() < 1e-6
    assert_allclose(fit.reconstruct(), clean, atol=1e-4)


def test_a_faint_component_is_found_under_a_huge_one():
    x, truth = planted(0, 300, 400, [1e5, 2])
    fit = cavity.denoise(x)
    assert fit.rank == 2
    assert fit.error.mean() == pytest.approx(error(truth, fit.scores), abs=0.03)


@pytest.mark.parametrize("rank", [None, 3])
def test_an_inversion_is_linkage_and_siblings_are_named_and_follow_ancestry(rank):
    rng = np.random.default_rng(0)
    groups, common = rng.integers(4, size=300), rng.uniform(0.2, 0.8, 8000)
    x = rng.binomial(2, (common + 0.03 * rng.standard_normal((4, 8000)))[groups]).astype(np.int8)
    groups[77], shared = groups[3], rng.random(8000) < 0.5
    x[77, shared] = x[3, shared]
    tagging = rng.random((300, 150)) < 0.8
    x[:, 3000:3150] = np.where(tagging, rng.binomial(2, 0.4, (300, 1)), x[:, 3000:3150])
    fit, ancestry = cavity.denoise(x, rank), np.eye(4)[groups, 1:]
    assert error(ancestry, fit.scores[:, :3]) < 0.1 < 0.3 < error(ancestry, fit.pca_scores[:, :3])
    assert fit.rank == (4 if rank is None else 3)
    found = fit.local if rank is None else fit.diagnostics.passed_over
    assert [(each.axis, each.members.tolist()) for each in found] == [("samples", [3, 77])]
    assert any("numbers 4, 78" in note for note in fit.notes)
    assert fit.diagnostics.linked_share > 140 / 8000


@pytest.mark.parametrize("shared", [0.5, 1])
def test_many_relatives_or_duplicates_are_scored_but_form_no_components(shared):
    rng = np.random.default_rng(0)
    groups = np.tile(rng.integers(3, size=300), 2)[:400]
    x = rng.binomial(2, (rng.uniform(0.2, 0.8, 3000) + 0.035 * rng.normal(size=(3, 3000)))[groups])
    x[300:] = np.where(rng.random((100, 3000)) < shared, x[:100], x[300:])
    fit, ancestry = cavity.denoise(x), np.eye(3)[groups, 1:]
    assert fit.rank == 2 and fit.diagnostics.repeated_rows.tolist() == list(range(300, 400))
    assert error(ancestry, fit.scores) < fit.error.mean() + 0.03 < error(ancestry, fit.pca_scores)
    assert_allclose(fit.transform(x), fit.scores)


def test_repeated_columns_far_apart_are_correlated_noise():
    x, truth = planted(0, 400, 500, [2])
    fit = cavity.denoise(np.tile(x, 2))
    assert fit.rank == 1
    assert fit.error[0] == pytest.approx(error(truth, fit.scores), rel=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_component_of_a_narrow_uneven_table_brings_no_others(seed):
    assert cavity.denoise(planted(seed, 20_000, 60, [6], "uneven rows and columns")[0]).rank == 1
