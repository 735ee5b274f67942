import numpy as np
import pytest

import cavity
from benchmarks.planted import clusters, error, pca, planted, sparse


@pytest.mark.parametrize(
    ("n", "p", "rank", "share"),
    # Components that fill a quarter of the space crowd each other: a third of those 75 have
    # singular values no larger than the noise's own.
    [(300, 300, 40, 0.7), (800, 200, 25, 0.7), (100, 1000, 15, 0.7), (300, 300, 75, 0.5)],
)
def test_many_components_of_graded_strength_are_found(n, p, rank, share):
    x, truth = planted(0, n, p, np.linspace(1.5, 3, rank))
    fit = cavity.denoise(x)
    assert share * rank <= fit.rank <= rank
    assert error(truth, fit.scores) < error(truth, pca(x, fit.rank)) + 0.02


def test_many_small_groups_are_found_by_the_gap_after_them():
    assert cavity.denoise(planted(0, 500, 250, [10] * 55, scores=clusters)[0]).rank == 55


def test_many_components_with_sparse_loadings_are_found():
    x, _ = planted(0, 700, 500, np.linspace(1.5, 3.5, 35), loadings=sparse)
    assert 28 <= cavity.denoise(x).rank <= 35


def test_a_continuum_leaves_half_the_values_to_measure_the_noise_on():
    walks = np.random.default_rng(0).standard_normal((1500, 40)).cumsum(axis=1)
    assert 5 < cavity.denoise(walks).rank <= 20
    assert cavity.denoise(walks, rank=25).rank == 25


@pytest.mark.parametrize("types", [10, 15])
def test_types_with_markers_of_their_own_are_not_taken_for_linkage(types):
    rng = np.random.default_rng(types)
    labels, x = rng.integers(types, size=1000), rng.standard_normal((1000, 800))
    x[:, : 30 * types] += 3 * np.repeat(np.eye(types)[labels], 30, axis=1)
    assert cavity.denoise(rng.permutation(x, axis=1)).rank == types - 1


def test_the_scales_of_a_questionnaire_of_yes_and_no_are_components():
    rng = np.random.default_rng(0)
    traits = np.repeat(rng.standard_normal((1000, 8)), 10, axis=1)
    assert cavity.denoise(1.0 * (traits + rng.standard_normal(traits.shape) > 0)).rank == 8


@pytest.mark.parametrize("seed", range(3))
def test_a_small_table_keeps_its_components(seed):
    assert cavity.denoise(planted(seed, 100, 10, [4, 3])[0]).rank == 2
