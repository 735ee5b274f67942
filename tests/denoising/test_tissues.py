"""Neighbours inform a sample's prior, as far as they are alike."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from sklearn.neighbors import kneighbors_graph

import cavity
from benchmarks import side_information
from benchmarks.planted import error, pca


def tissue(seed=0, n=2000, fold=0.45, strays=0.0):
    """Four types in patches, on a panel of 300 genes with about 50 counts a cell."""
    rng = np.random.default_rng(seed)
    places, is_stray = rng.random((n, 2)), rng.random(n) < strays
    types = (KDTree(rng.random((10, 2))).query(places)[1] + is_stray) % 4
    rates = np.exp(0.8 * rng.normal(size=300) + fold * rng.normal(size=(4, 300)))
    depths = 50 * rng.lognormal(0, 0.3, (n, 1))
    counts = rng.poisson((rates / rates.sum(axis=1, keepdims=True))[types] * depths)
    return counts, places, types, is_stray


def indicators(types):
    return np.eye(4)[types][:, 1:]


def test_coordinates_or_any_graph_halve_the_error():
    counts, places, types, _ = tissue()
    alone = error(indicators(types), cavity.denoise(counts, counts=True).scores)
    matrix = kneighbors_graph(places, 6)
    graph = nx.Graph(zip(*(each[::-1].tolist() for each in matrix.nonzero()), strict=True))
    for neighbours in (places, matrix, graph):
        fit = cavity.denoise(counts, counts=True, neighbours=neighbours)
        measured = error(indicators(types), fit.scores)
        assert measured < alone / 2 and fit.error.mean() == pytest.approx(measured, abs=0.04)


def test_shuffled_neighbours_change_nothing_and_a_note_says_so():
    counts, places, _, _ = tissue()
    fit = cavity.denoise(
        counts, counts=True, neighbours=np.random.default_rng(1).permutation(places)
    )
    assert_allclose(fit.scores, cavity.denoise(counts, counts=True).scores, atol=1e-9)
    assert any("no more alike" in note for note in fit.notes)


def test_a_graph_from_the_same_data_leaves_the_error_true():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(1000, 12)) * np.geomspace(0.5, 0.12, 12)
    x = truth @ rng.normal(size=(12, 400)) + rng.normal(size=(1000, 400))
    graph = kneighbors_graph(pca(x, 50), 15)
    fit = cavity.denoise(x, neighbours=graph)
    assert fit.error.mean() == pytest.approx(error(truth, fit.scores), rel=0.15)
    assert any("the data themselves suggest" in note for note in fit.notes)
    assert_allclose(fit.transform(x + 1e-9, neighbours=graph), fit.transform(x + 1e-9))


def test_a_note_counts_the_components_that_rest_on_the_neighbours():
    rng = np.random.default_rng(0)
    places = rng.random((500, 2))
    x, pattern = rng.normal(size=(500, 200)), np.outer(places[:, 0] > 0.5, rng.normal(size=200))
    faint, clear = (cavity.denoise(x + size * pattern, neighbours=places) for size in (0.09, 0.3))
    assert faint.rank == clear.rank == 1
    assert any("does not show 1 component of" in note and "UMAP" in note for note in faint.notes)
    assert not any("UMAP" in note for note in clear.notes)


def test_a_network_that_is_no_map_is_still_heard():
    rng, types = np.random.default_rng(0), np.arange(1200) // 300
    x = 0.14 * rng.normal(size=(4, 150))[types] + rng.normal(size=(1200, 150))
    graph = nx.planted_partition_graph(4, 300, 0.03, 0.002, seed=0)
    alone, helped = (cavity.denoise(x, neighbours=each).scores for each in (None, graph))
    assert error(indicators(types), helped) < error(indicators(types), alone) / 2


@pytest.mark.parametrize("features", [8, 200])
def test_side_information_adds_no_components_to_exact_data(features):
    rng = np.random.default_rng(13)
    types = rng.integers(3, size=300)
    x = 1e3 * rng.normal(size=(3, features))[types]
    placed = cavity.denoise(x, neighbours=rng.random((300, 2)) + types[:, None])
    assert placed.rank == 2
    assert_allclose(placed.reconstruct(), x, atol=0.1)
    both = cavity.denoise({"exact": x, "noisy": x[:, :3] + rng.normal(size=(300, 3))})
    assert both.assays["exact"].rank == 2


def test_a_cell_unlike_its_neighbours_stays_so():
    counts, places, types, is_stray = tissue(fold=0.6, strays=0.02)
    scores = cavity.denoise(counts, counts=True, neighbours=places).scores
    centres = [scores[types == each].mean(axis=0) for each in range(4)]
    assert np.mean((KDTree(centres).query(scores)[1] == types)[is_stray]) > 0.9


def test_neighbours_bring_out_components_under_the_noise_edge():
    counts, places, types, _ = tissue(fold=0.19)
    fit = cavity.denoise(counts, counts=True, neighbours=places)
    assert cavity.denoise(counts, counts=True).rank < fit.rank == 3
    assert error(indicators(types), fit.scores) < 0.3


@pytest.mark.parametrize("has_places", [False, True])
def test_twenty_counts_a_cell_give_no_false_component(has_places):
    counts, places, types = side_information.tissue(
        np.random.default_rng(5), 5000, depth=20, domains=8, strays=0
    )
    fit = cavity.denoise(counts, counts=True, neighbours=places if has_places else None)
    assert fit.error.mean() == pytest.approx(error(np.eye(8)[types][:, 1:], fit.scores), abs=0.1)
    assert np.abs(fit.loadings).max() < 0.7 and fit.error[0] < 0.7


def test_noise_stays_noise_on_any_graph():
    rng = np.random.default_rng(2)
    for neighbours in (rng.random((600, 2)), nx.gnp_random_graph(600, 0.005, seed=0)):
        assert cavity.denoise(rng.normal(size=(600, 200)), neighbours=neighbours).rank == 0


def test_new_rows_with_and_without_their_neighbours(tmp_path):
    counts, places, types, _ = tissue(n=3600)
    cavity.denoise(counts[:1800], counts=True, neighbours=places[:1800]).save(tmp_path / "fit")
    fit, truth = cavity.load(tmp_path / "fit"), indicators(types[1800:])
    alone, helped = (
        fit.transform(counts[1800:], neighbours=each) for each in (None, places[1800:])
    )
    assert error(truth, helped) < error(truth, alone) / 2
    assert_array_equal(fit.transform(counts[:5]), fit.scores[:5])
    assert_allclose(fit.transform(counts[:1800], neighbours=places[:1800]), fit.scores)


def test_a_sample_without_neighbours_has_its_own_evidence_only():
    counts, places, _, _ = tissue()
    matrix = kneighbors_graph(places, 6).tolil()
    matrix[:100], matrix[:, :100] = 0, 0
    fit = cavity.denoise(counts, counts=True, neighbours=matrix.tocsr())
    assert np.median(fit.scores_sd[:100]) > 1.3 * np.median(fit.scores_sd[100:])


def test_the_coordinates_of_two_slides_may_overlap():
    counts, places, types, _ = tissue(n=3600)
    slides = np.arange(3600) % 2
    places[slides == 1] = 1 - places[slides == 1]
    fit = cavity.denoise(counts, counts=True, batch=slides, neighbours=places)
    assert error(indicators(types), fit.scores) < 0.04


@pytest.mark.parametrize(
    ("neighbours", "message"),
    [
        (np.random.default_rng(0).random((39, 2)), "39 rows for 40 samples"),
        (np.full((40, 2), np.nan), "neighbours"),
        (1 - np.eye(40), "links most pairs"),
        (np.eye(40, k=1) + np.eye(40, k=-1) - np.eye(40, k=2) - np.eye(40, k=-2), "negative"),
        (nx.path_graph("abc"), "cannot be matched"),
    ],
)
def test_refusals(neighbours, message):
    with pytest.raises(ValueError, match=message):
        cavity.denoise(np.random.default_rng(0).normal(size=(40, 9)), neighbours=neighbours)
