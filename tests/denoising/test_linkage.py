"""Noise that features share with a few others, in any order and any units."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cavity
from benchmarks.genotypes import haplotype_blocks
from benchmarks.planted import clusters, error, linked, linked_genotypes, pca, signal, with_gaps
from cavity.denoising.bulk import Bulk
from cavity.denoising.whitening import partners, rank, vecchia
from cavity.operators.convert import as_matrix
from cavity.operators.genotypes import PackedGenotypes
from cavity.operators.streaming import stream


def blocks(rng, n, p, width=4, correlation=0.6):
    shared = rng.standard_normal((n, p))[:, np.arange(p) // width]
    return correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.standard_normal((n, p))


def disguised(rng, x):
    return rng.permutation(x, axis=1) * rng.lognormal(size=x.shape[1]) + rng.normal(size=x.shape[1])


def study(seed, n, p, noise, strength=4):
    rng = np.random.default_rng(seed)
    truth = clusters(rng, n, 2)
    return signal(truth, rng.standard_normal((p, 2)), [strength] * 2) + noise(rng, n, p), truth


NOISES = [partial(linked, correlation=0.45), partial(linked, correlation=0.7), blocks]


@pytest.mark.parametrize(("n", "p"), [(300, 300), (800, 200), (100, 1000)])
@pytest.mark.parametrize("noise", [*NOISES, linked_genotypes])
def test_correlated_columns_in_any_order_are_not_components(n, p, noise):
    rng = np.random.default_rng(0)
    assert cavity.denoise(noise(rng, n, p)[:, rng.permutation(p)]).rank == 0


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("n", "p", "missing"), [(300, 600, 0), (1500, 160, 0), (600, 300, 0.2)])
def test_the_rank_depends_on_neither_order_nor_units(n, p, missing, noise):
    (x, truth), rng = study(0, n, p, noise), np.random.default_rng(1)
    x = with_gaps(rng, x, missing)
    for fit in map(cavity.denoise, (x, disguised(rng, x))):
        assert fit.rank == 2 and fit.diagnostics.linked_share > 0.5
        assert error(truth, fit.scores) < 0.6 * error(truth, pca(x, 2))


@pytest.mark.parametrize(
    ("n", "p", "missing"), [(2000, 3000, 0), (2000, 3000, 0.05), (12_000, 1500, 0.01)]
)
def test_dense_haplotypes_leave_no_component_in_a_large_sample(n, p, missing):
    blocks = haplotype_blocks(np.arange(n) % 4, p, 0.02, missing)
    assert cavity.denoise(PackedGenotypes(np.vstack([*blocks]), n)).rank == 3


@pytest.mark.parametrize(
    ("n", "p", "spike", "count"),
    [(40_000, 3000, 0.7, 0), (40_000, 3000, 1.1, 1), (3000, 3000, 1.4, 1)],
)
def test_what_a_dense_filter_can_leave_is_not_counted(n, p, spike, count):
    values = np.array([(1 + spike) * (n + p / spike), Bulk(n, p).edge])
    residue = rank.Residue(n * (p + spike), 0, 1e-9)
    assert rank.rank(values, Bulk(n, p), residue, 1).count == 1
    assert rank.rank(values, Bulk(n, p, leftover=1), residue, 1).count == count


def test_a_window_of_candidates_adds_few_parents_by_chance():
    x = linked(np.random.default_rng(0), 200, 1500, 0.6)
    given = as_matrix(x), np.ones(200), np.ones(1500), vecchia.LinkRates(1, 0, 0, is_dense=True)
    found = vecchia.learn(*given, np.random.default_rng(0), has_signal=False)
    assert 1499 <= np.count_nonzero(found.filter.times(np.eye(1500))) - 1500 < 1.1 * 1500


@pytest.mark.parametrize("seed", [1, 5, 7])
@pytest.mark.parametrize(("n", "p"), [(300, 100), (800, 200)])
def test_a_narrow_shuffled_chain_is_not_taken_to_be_in_order(n, p, seed):
    rng = np.random.default_rng(seed)
    assert cavity.denoise(linked(rng, n, p, 0.85)[:, rng.permutation(p)]).rank == 0


def test_loadings_stay_in_the_terms_of_the_features():
    rng = np.random.default_rng(0)
    clean = signal(clusters(rng, 600, 2), rng.standard_normal((300, 2)), [12, 10])
    fit = cavity.denoise(clean + linked(rng, 600, 300, 0.7))
    assert fit.diagnostics.linked_share > 0.9
    assert ((fit.reconstruct() - clean) ** 2).sum() < 0.04 * (clean**2).sum()


def test_the_regressions_of_a_chain_are_recovered():
    x = linked(np.random.default_rng(0), 4000, 60, 0.7)
    given = as_matrix(x), np.ones(4000), np.ones(60), vecchia.LinkRates(1, 0, 0)
    found = vecchia.learn(*given, np.random.default_rng(0), has_signal=False)
    assert_allclose(found.filter.times(np.eye(60)), np.eye(60) - 0.7 * np.eye(60, k=-1), atol=0.07)
    assert_allclose(found.innovations[1:], 0.51, atol=0.04)


def test_distant_partners_are_found_without_comparing_all_pairs(monkeypatch):
    rng, pairs, search = np.random.default_rng(0), [], partners.earlier_partners

    def counted(lines, places, prices, reach=None, window=0):
        pairs.append(len(places) * (2 * reach if reach else len(places) / 2))
        return search(lines, places, prices, reach, window)

    monkeypatch.setattr(partners, "earlier_partners", counted)
    monkeypatch.setattr(vecchia, "_BUCKET", 500)
    x = rng.permutation(blocks(rng, 100, 12_000, width=2, correlation=0.9), axis=1)
    given = as_matrix(x), np.ones(100), np.ones(12_000), vecchia.LinkRates(0, 0, 1)
    found = vecchia.learn(*given, rng, has_signal=False)
    assert np.count_nonzero(found.innovations < 0.4) > 0.8 * 6000
    assert sum(pairs) < 0.3 * 12_000**2 / 2


def test_a_sparing_search_follows_partners_at_a_fixed_distance():
    """As in the pixels of an image, whose rows are 200 long."""
    x = np.random.default_rng(0).standard_normal((2200, 100))
    units = partners.unit_lines(x[200:] + x[:-200], np.ones(100))[0]
    lines, places = partners.UnitLines.of(units, units[:96], 100), np.arange(2000)
    found = partners.earlier_partners(lines, places, np.array([16.0]), reach=256)
    assert np.mean(found.lines[256:, 0] == places[256:] - 200) > 0.8
    assert_allclose(found.band[1:, 0], (units[1:] * units[:-1]).sum(axis=1), atol=1e-6)
    assert np.mean(found.band[:, 100] == 0) > 0.5


def test_unlinked_data_learn_no_filter(monkeypatch):
    monkeypatch.setattr(vecchia, "learn", None)
    for n, p in ((200, 100), (2000, 100), (200, 5000)):
        x, _ = study(0, n, p, lambda rng, *shape: rng.standard_normal(shape), strength=2.5)
        assert cavity.denoise(x).rank == 2


@pytest.mark.parametrize("axis", [0, 1])
def test_a_streamed_matrix_gets_the_same_filter(axis):
    x = disguised(np.random.default_rng(1), study(0, 600, 700, NOISES[1])[0])
    lines = np.moveaxis(x, axis, 0)
    streamed = stream(
        lambda start, stop: np.moveaxis(lines[start:stop], 0, axis),
        x.shape,
        axis,
        lines[0].nbytes,
        4e6,
    )
    assert len(streamed.places) > 2
    assert_allclose(cavity.denoise(streamed).scores, cavity.denoise(x).scores, atol=1e-3)


def test_a_contrast_in_a_tenth_of_the_features_is_no_linkage_where_low_values_are_missing():
    rng, is_second = np.random.default_rng(1), np.arange(60) >= 30
    x = rng.normal(22, 2, 1500) - 3.4 * np.outer(is_second, np.arange(1500) < 150)
    x += 0.3 * rng.normal(size=(60, 2)) @ rng.normal(size=(2, 1500))
    x += 0.5 * rng.standard_normal(x.shape)
    x[0.7 * rng.logistic(size=x.shape) > x - 20] = np.nan
    assert cavity.denoise(x[:, np.isfinite(x).any(axis=0)]).rank == 3


def test_rows_in_a_time_series_are_not_components():
    x, _ = study(0, 400, 600, lambda rng, n, p: linked(rng, p, n, 0.6).T)
    assert cavity.denoise(x).rank == 2


def test_the_scales_of_a_questionnaire_are_components():
    answers = np.rint(3 + blocks(np.random.default_rng(0), 1000, 50, 10, 0.35)).clip(1, 5)
    assert cavity.denoise(answers).rank == 5
