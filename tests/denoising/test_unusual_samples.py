"""The odd sample, the rare group and the sample in between keep their places."""

import numpy as np
import pytest
import scipy.sparse

import cavity
from benchmarks.planted import clusters, drifted, error, linked, mirrored, pca, planted


@pytest.mark.parametrize(("n", "p"), [(300, 1000), (2000, 250)])
@pytest.mark.parametrize("members", [3, 8])
@pytest.mark.parametrize("noise", ["Gaussian", "uneven rows and columns", "30% missing"])
def test_a_few_rows_that_agree_are_a_component(n, p, members, noise):
    group = (np.arange(n) < members)[:, None] * 1.0
    x, _ = planted(0, n, p, [2.6], noise, scores=lambda *_: group)
    fit = cavity.denoise(x)
    assert fit.rank == 1 and error(group, fit.scores) < 0.2
    assert not len(fit.diagnostics.repeated_rows)


@pytest.mark.parametrize("size", [0.8, 3, 100])
def test_a_lone_row_is_an_outlier_and_no_component(size):
    x, _ = planted(0, 300, 1000, [3], scores=clusters)
    x[7] += size * np.random.default_rng(1).standard_normal(1000)
    fit = cavity.denoise(x)
    assert (fit.rank, fit.outliers.tolist()) == (1, [7])
    assert fit.noise[7] == pytest.approx(np.hypot(1, size), rel=0.15)
    assert any(note.startswith("Outliers") and "number 8" in note for note in fit.notes)


def test_a_row_far_along_a_component_is_an_outlier():
    x, _ = planted(
        0, 400, 600, [4], scores=lambda rng, n, k: np.r_[[[9]], rng.normal(size=(n - 1, k))]
    )
    assert cavity.denoise(x).outliers.tolist() == [0]


@pytest.mark.parametrize(
    "noise",
    [
        "Gaussian",
        "uneven rows and columns",
        "Poisson",
        "linked genotypes",
        "rows up to 95% missing",
    ],
)
def test_ordinary_rows_are_seldom_named(noise):
    fits = [cavity.denoise(planted(seed, 300, 500, [4], noise)[0]) for seed in range(4)]
    assert sum(len(fit.outliers) for fit in fits) <= 1


def test_a_group_that_is_noisier_than_the_rest_is_not_named():
    x, truth = planted(0, 500, 800, [6], scores=lambda rng, n, k: 1.0 * (rng.random((n, k)) < 0.08))
    x += (truth > 0) * np.random.default_rng(1).normal(0, 0.6, x.shape)
    assert len(cavity.denoise(x).outliers) == 0


def test_a_row_whose_features_are_not_linked_like_the_others_is_named():
    rng = np.random.default_rng(0)
    x = linked(rng, 300, 1500, 0.7)
    x[5] = linked(rng, 1, 1500, 0.55)
    assert cavity.denoise(x).outliers.tolist() == [5]


def test_admixed_samples_keep_their_place_between_two_groups():
    shares, misses = np.r_[np.full(3, 0.5), np.zeros(200), np.ones(200)], []
    for rng in map(np.random.default_rng, range(6)):
        first, second = drifted(rng, 2, 5000, 0.005)
        x = rng.binomial(2, first + np.outer(shares, second - first))
        fit, plain = cavity.denoise(x), pca(x / x.std(axis=0), 1)
        for scores, deviations in ((fit.scores, fit.scores_sd), (plain, plain)):
            start, length = scores[3:203].mean(), scores[203:].mean() - scores[3:203].mean()
            misses.append(
                [(scores[:, 0] - start) / length - shares, deviations[:, 0] / abs(length)]
            )
    (ours, deviations), (theirs, _) = np.array(misses).reshape(6, 2, 2, -1).transpose(1, 2, 0, 3)
    assert np.linalg.norm(ours[:, :3]) < 2 * np.linalg.norm(theirs[:, :3])
    assert np.mean(np.abs(ours[:, :3]) < 1.645 * deviations[:, :3]) >= 0.7
    assert np.linalg.norm(ours[:, 3:]) < 0.35 * np.linalg.norm(theirs[:, 3:])


def test_a_small_population_is_not_taken_for_a_family():
    rng, group = np.random.default_rng(0), np.arange(400) < 7
    fit = cavity.denoise(rng.binomial(2, drifted(rng, 2, 4000, 0.15)[group * 1]))
    assert not len(fit.diagnostics.repeated_rows) and error(group[:, None], fit.scores) < 0.02


def cells(rng, n, genes, depth, effect=0.3):
    types = rng.integers(3, size=n)
    rates = rng.lognormal(0, 1.5, genes) * np.exp(effect * rng.standard_normal((3, genes)))
    rates /= rates.sum(axis=1, keepdims=True)
    return rng.poisson(rates[types] * depth * rng.lognormal(0, 0.4, (n, 1))), types, rates


def test_rare_genes_mark_a_rare_kind_of_cell():
    rng = np.random.default_rng(0)
    x = cells(rng, 1200, 5000, 800)[0]
    markers = rng.choice(np.flatnonzero(np.isin(x.sum(axis=0), range(1, 11))), 30, replace=False)
    x[:8, markers] = rng.poisson(3, (8, 30))
    fit = cavity.denoise(scipy.sparse.csr_array(x), counts=True)
    own = np.abs(fit.scores[:8].mean(axis=0) / fit.scores.std(axis=0)).argmax()
    assert fit.rank == 3 and set(np.argsort(-np.abs(fit.scores[:, own]))[:8]) == set(range(8))
    assert np.isin(np.argsort(-np.abs(fit.loadings[:, own]))[:30], markers).mean() > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_no_few_cells_take_a_component_of_very_shallow_counts(seed):
    x, types, _ = cells(np.random.default_rng(seed), 600, 5000, 300, effect=0.4)
    fit = cavity.denoise(scipy.sparse.csr_array(x), counts=True)
    measured = error(np.eye(3)[types, 1:], fit.scores)
    assert fit.rank == 2 and measured < 0.1
    assert fit.error.mean() == pytest.approx(measured, abs=0.02)


@pytest.mark.parametrize("ambient", [2, 20])
def test_empty_barcodes_are_named_and_leave_the_cells_their_components(ambient):
    rng = np.random.default_rng(0)
    x, types, rates = cells(rng, 400, 1000, 2000)
    empty = rng.poisson(rates.mean(axis=0) * ambient, (3000, 1000))
    barcodes = scipy.sparse.csr_array(np.vstack([empty, x]))
    fit, alone = (cavity.denoise(each, counts=True) for each in (barcodes, x))
    assert fit.rank == 2 and error(np.eye(3)[types, 1:], fit.scores[3000:]) < 0.01
    assert fit.diagnostics.empty_rows.tolist() == fit.outliers[:3000].tolist() == list(range(3000))
    assert not len(fit.diagnostics.repeated_rows) and "empty barcodes" in str(fit)
    assert fit.error == pytest.approx(alone.error, abs=0.002)
    assert fit.scores_sd[:3000].mean() > 10 * fit.scores_sd[3000:].mean()
    np.testing.assert_array_equal(fit.transform(barcodes[3000:]), fit.scores[3000:])


def test_a_sparse_graph_has_its_blocks_and_no_outliers():
    rng = np.random.default_rng(0)
    blocks = rng.integers(2, size=1000)
    edges = rng.random((1000, 1000)) < np.where(blocks[:, None] == blocks, 0.018, 0.002)
    fit = cavity.denoise(mirrored(np.triu(edges, 1) * 1.0))
    assert fit.rank == 2 and not len(fit.outliers)


def test_groups_that_take_turns_in_a_long_table_are_not_outliers():
    rng, groups = np.random.default_rng(0), np.arange(19_998) % 4
    x = rng.normal(size=(len(groups), 100)) * (1 + 0.6 * (groups[:, None] % 2))
    assert len(cavity.denoise(x + 0.5 * rng.normal(size=(4, 100))[groups]).outliers) < 5
