"""Public data as it comes, beside what an expert would do with it."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.neighbors import NearestNeighbors

import cavity
from benchmarks.whole_data import ancestry_axes, inflation, pruned_pca, standardised_pca, varying


@pytest.fixture(scope="module")
def people(shared):
    with np.load(shared / "data/kg_phase3.npz") as stored:
        return stored["X"], stored["labels"], stored["population"]


@pytest.mark.parametrize("continent", ["EUR", "EAS", "AFR"])
def test_unpruned_markers_beat_pruning_and_pca(people, continent):
    x, populations = (each[people[1] == continent] for each in (people[0], people[2]))
    scores = cavity.denoise(x, 5).scores
    assert ancestry_axes(scores, populations) > 1.05 * ancestry_axes(pruned_pca(x, 5), populations)
    assert inflation(x, scores, populations) <= inflation(x, standardised_pca(x, 5), populations)


@pytest.mark.parametrize("origin", ["YRI", "CHB"])
def test_one_person_from_elsewhere_is_named(people, origin):
    x, continents, populations = people
    rows = np.r_[np.argmax(populations == origin), np.flatnonzero(continents == "EUR")]
    named = cavity.denoise(x[rows]).outliers
    assert named[0] == 0 and len(named) <= 6


def test_ten_finns_are_a_component(people):
    x, _, populations = people
    others = np.flatnonzero(np.isin(populations, ["CEU", "GBR"]))
    rows = np.r_[np.flatnonzero(populations == "FIN")[:10], others]
    assert ancestry_axes(cavity.denoise(varying(x[rows])).scores, populations[rows] == "FIN") > 0.8


def test_subsets_of_one_study_get_about_one_rank(shared):
    x = np.load(shared / "data/hapmap3.npz")["X"]
    subsets = (np.sort(np.random.default_rng(seed).permutation(len(x))[:807]) for seed in range(4))
    assert np.ptp([cavity.denoise(x[rows]).rank for rows in subsets]) <= 2


def test_no_gene_is_dropped_from_blood_cells(shared):
    path = shared / "data/pbmc_facs.npz"
    counts, types = scipy.sparse.load_npz(path), np.load(path)["celltype"]
    fit = cavity.denoise(counts, counts=True)
    assert np.abs(fit.loadings[counts.getnnz(axis=0) > 0]).sum(axis=1).min() > 0
    nearest = NearestNeighbors(n_neighbors=10).fit(fit.scores).kneighbors(return_distance=False)
    assert np.mean(types[nearest] == types[:, None]) > 0.84
