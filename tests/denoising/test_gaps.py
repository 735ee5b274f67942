import numpy as np
import pytest

import cavity
from benchmarks.planted import error, mirrored, planted, with_gaps
from cavity.operators.sparse.observed import ObservedEntries


@pytest.mark.parametrize("share", [0.2, 0.35, 0.5])
@pytest.mark.parametrize("strength", [3, 40])
def test_a_missing_block_is_no_component_and_is_predicted(share, strength):
    whole, truth = planted(0, 300, 400, [1.5 * strength, strength])
    x, block = whole.copy(), np.s_[: int(300 * share), : int(400 * share)]
    x[block] = np.nan
    fit = cavity.denoise(x)
    assert fit.rank == 2
    assert fit.error.mean() == pytest.approx(error(truth, fit.scores), rel=0.3)
    assert np.mean((fit.reconstruct()[block] - whole[block]) ** 2) < 1.1


def test_a_mostly_missing_table_gives_one_result_in_either_form():
    whole, truth = planted(0, 400, 500, [14, 10])
    x = with_gaps(np.random.default_rng(1), whole, 0.93)
    rows, columns = np.nonzero(np.isfinite(x))
    fit = cavity.denoise(ObservedEntries(rows, columns, x[rows, columns], x.shape))
    assert (fit.rank, fit.diagnostics.edge_rule) == (2, "sparse")
    assert fit.error.mean() == pytest.approx(error(truth, fit.scores), rel=0.2)
    assert error(truth, fit.scores) < 0.8 * error(truth, fit.pca_scores)
    np.testing.assert_allclose(cavity.denoise(x).scores, fit.scores, atol=1e-6)


@pytest.mark.parametrize("strengths", [[], [8, 6]])
def test_a_few_columns_with_many_gaps_get_their_rank(strengths):
    whole, truth = planted(0, 2000, 15, strengths)
    fit = cavity.denoise(with_gaps(np.random.default_rng(5), whole, 0.4))
    assert (fit.rank, fit.diagnostics.edge_rule) == (len(strengths), "sparse")
    if strengths:
        assert fit.error.mean() == pytest.approx(error(truth, fit.scores), rel=0.2)


def test_empty_rows_and_constant_columns_keep_their_places():
    x, _ = planted(0, 200, 300, [3])
    padded = np.insert(np.insert(x, 5, np.nan, axis=0), [7, 7], [4.0, np.nan], axis=1)
    padded[5] = np.nan
    fit, plain = cavity.denoise(padded), cavity.denoise(x)
    assert not fit.loadings[7:9].any() and not fit.scores[5].any()
    assert fit.scores_sd[5] > 2 * fit.scores_sd[6] and (fit.reconstruct()[:, 7] == 4).all()
    assert error(plain.scores, np.delete(fit.scores, 5, axis=0)) < 1e-3
    assert len(fit.notes) == 2


def test_film_ratings_are_predicted(shared):
    table = np.loadtxt(shared / "data/movielens_small/ratings.csv", delimiter=",", skiprows=1)
    users, films = (np.unique(table[:, at], return_inverse=True)[1] for at in (0, 1))
    held = np.random.default_rng(0).random(len(table)) < 0.2
    shape = users.max() + 1, films.max() + 1
    fit = cavity.denoise(ObservedEntries(users[~held], films[~held], table[~held, 2], shape))
    misses = fit.reconstruct()[users[held], films[held]] - table[held, 2]
    assert np.sqrt(np.mean(misses**2)) < 0.84


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.8])
def test_a_noiseless_signal_is_completed(symmetric, share):
    rng = np.random.default_rng(0)
    u = rng.standard_normal((120, 3))
    clean = u @ (u if symmetric else rng.standard_normal((150, 3))).T
    x = with_gaps(rng, clean, share)
    fit = cavity.denoise(mirrored(x) if symmetric else x)
    assert fit.rank == 3
    np.testing.assert_allclose(fit.reconstruct(), clean, atol=0.01)


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("batches", [False, True])
def test_strong_covariates_and_gaps_do_not_hide_a_component(size, batches):
    rng, (x, truth) = np.random.default_rng(1), planted(0, 400, 800, [2])
    known = np.eye(4)[rng.integers(4, size=400), 1:] if batches else rng.normal(size=(400, 3))
    x = with_gaps(rng, x, 0.3)
    plain = cavity.denoise(x, covariates=known)
    fit = cavity.denoise(x + size * known @ rng.normal(size=(3, 800)), covariates=known)
    assert fit.rank == plain.rank == 1
    assert error(truth, fit.scores) < error(truth, plain.scores) + 0.03


def test_covariates_hide_no_component_of_a_mostly_missing_table():
    rng, (x, _) = np.random.default_rng(9), planted(0, 2000, 300, [12, 8])
    known = rng.normal(size=(2000, 3))
    x = with_gaps(rng, x, 0.95) + known @ rng.normal(size=(3, 300))
    assert cavity.denoise(x, covariates=known).rank == 2


def cohort(n, p, sizes, leaving):
    """Polynomial trends over six visits. `leaving` gives the chance to drop out after each."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(n, len(sizes)))
    trends = np.linalg.qr(np.vander(np.linspace(0, 1, p), len(sizes), True))[0] * p**0.5
    x = truth * sizes @ trends.T + rng.normal(size=(n, p))
    x[np.arange(p) // (p // 6) >= rng.geometric(leaving(x[:, 0]), n)[:, None]] = np.nan
    return x, truth


@pytest.mark.parametrize(
    ("n", "p", "sizes", "leaving"),
    [
        pytest.param(600, 24, [0, 2], lambda first: 0.05, id="a slope"),
        pytest.param(200, 24, [2, 1.4, 1], lambda first: 0.05, id="trends that some rows lack"),
        pytest.param(2000, 24, [0.5], lambda first: 0.35, id="most leave"),
        pytest.param(1000, 24, [1, 0.7], lambda first: 0.01 + 0.3 * (first > 0), id="the ill do"),
    ],
)
def test_errors_stay_honest_when_subjects_drop_out(n, p, sizes, leaving):
    x, truth = cohort(n, p, sizes, leaving)
    fit = cavity.denoise(x)
    assert fit.rank == np.count_nonzero(sizes) and fit.calibration.projector.detection is None
    assert fit.error.mean() == pytest.approx(error(truth, fit.scores), rel=0.2)


def at_random(rng, n, p):
    return rng.random((n, p)) < (0.93 if p > 100 else 0.4)


def two_arrays(rng, n, p):
    return np.arange(n)[:, None] % 2 == rng.integers(3, size=p)


@pytest.mark.parametrize(
    ("gaps", "n", "p"), [(at_random, 600, 500), (at_random, 60, 15), (two_arrays, 300, 900)]
)
@pytest.mark.parametrize("rank", [0, 1])
def test_the_columns_means_make_no_component_of_the_gaps(gaps, n, p, rank):
    for rng in map(np.random.default_rng, range(3)):
        truth = rng.normal(size=(n, rank))
        x = truth @ rng.normal(size=(rank, p)) + rng.normal(size=p) + rng.normal(size=(n, p))
        x[gaps(rng, n, p)] = np.nan
        fit = cavity.denoise(x)
        assert fit.rank == rank
        if rank:
            filled = np.nan_to_num(x - np.nanmean(x, axis=0))
            plain = np.linalg.svd(filled, full_matrices=False)[0][:, :1]
            assert error(truth, fit.pca_scores) < error(truth, plain) + 0.05


@pytest.mark.parametrize("rank", [0, 2])
def test_noisy_samples_of_a_wide_table_with_gaps_make_no_components(rank):
    for rng in map(np.random.default_rng, range(3)):
        noise = rng.normal(size=(30, 800)) * rng.lognormal(0, 0.5, (30, 1))
        x = 0.5 * rng.normal(size=(30, rank)) @ rng.normal(size=(rank, 800)) + noise
        fit = cavity.denoise(with_gaps(rng, x, 0.4))
        assert (fit.rank, fit.diagnostics.edge_rule) == (rank, "sparse")
