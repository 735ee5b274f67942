import numpy as np
import pytest

import cavity
from benchmarks.planted import NOISES, clusters, error, mirrored, pca, planted, signal, sparse
from cavity import priors


def test_sparse_loadings_reach_what_amp_does_when_told_the_priors():
    x, truth = planted(0, 1000, 2000, [1.4], loadings=sparse)
    snr = 1.4**2 * np.sqrt(1000 * 2000) / (2000 * 0.05)
    model = cavity.SpikedRectangular(priors.Gaussian(0, 1), priors.GaussBernoulli(0.05), snr, 2)
    told = cavity.amp(x, model).estimate[0][:, None]
    ours = error(truth, cavity.denoise(x).scores)
    assert ours < error(truth, told) + 0.01 < error(truth, pca(x, 1)) - 0.1


def test_clusters_are_found_with_a_fraction_of_the_error_of_pca():
    x, truth = planted(0, 1000, 2000, [2, 1.7, 1.5], scores=clusters)
    fit = cavity.denoise(x)
    assert fit.rank == 3
    assert error(truth, fit.scores) < 0.25 * error(truth, pca(x, 3))
    assert fit.error.mean() == pytest.approx(error(truth, fit.scores), abs=0.03)
    assert fit.pca_error.mean() == pytest.approx(error(truth, pca(x, 3)), abs=0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_symmetric_matrix_gets_the_symmetric_model_whatever_its_diagonal(sign):
    rng = np.random.default_rng(1)
    u = rng.choice([-1.0, 1.0], (1500, 1)) * (rng.random((1500, 1)) < 0.1)
    clean = sign * signal(u, u, [1.5])
    x = clean + mirrored(rng.standard_normal((1500, 1500)))
    np.fill_diagonal(x, 7 * rng.standard_normal(1500))
    fit = cavity.denoise(x)
    assert (fit.symmetric, fit.rank) == (True, 1)
    assert error(u, fit.scores - fit.scores.mean()) < 0.1 < 0.35 < fit.pca_error[0]
    assert np.linalg.norm(fit.reconstruct() - clean) < 0.45 * np.linalg.norm(clean)


@pytest.mark.parametrize("noise", NOISES)
def test_predicted_errors_and_intervals_hold_under_any_noise(noise):
    measured, predicted, covered = [], [], []
    for seed in range(2):
        x, truth = planted(seed, 400, 800, [2.8], noise, loadings=sparse)
        fit = cavity.denoise(x)
        assert fit.rank == 1
        measured.append(error(truth, fit.scores))
        predicted.append(fit.error[0])
        assert measured[-1] < error(truth, pca(x, 1))
        scaled = truth * (fit.scores.T @ fit.scores) / (truth.T @ fit.scores)
        covered.append(np.mean(np.abs(scaled - fit.scores) < 1.645 * fit.scores_sd))
    assert 1 / 1.3 < np.mean(predicted) / np.mean(measured) < 1.3
    assert 0.86 < np.mean(covered) < 0.94


@pytest.mark.parametrize(
    ("n", "strengths", "scores"),
    [
        (300, [2, 1.6], None),
        (300, [30, 4], None),
        (50, [2.5], None),
        (300, [3], lambda rng, n, k: rng.random((n, k))),
        (300, [3, 2.6, 2.2, 1.8], lambda rng, n, k: rng.exponential(size=(n, k))),
    ],
)
def test_never_worse_than_pca(n, strengths, scores):
    ours = theirs = 0
    for seed in range(1200 // n):
        x, truth = planted(seed, n, 500, strengths, scores=scores)
        ours += error(truth, cavity.denoise(x).scores)
        theirs += error(truth, pca(x, len(strengths)))
    assert ours <= 1.02 * theirs


def test_a_continuum_gets_no_gaps():
    x, _ = planted(0, 1000, 1000, [5], scores=lambda rng, n, k: np.linspace(0, 1, n)[:, None])
    scores = cavity.denoise(x).scores
    counts = np.histogram(scores, 12, np.quantile(scores, [0.1, 0.9]))[0]
    assert counts.min() > 0.5 * counts.mean()


@pytest.mark.parametrize(("n", "p", "members"), [(1500, 800, 15), (30_000, 100, 15)])
def test_a_rare_group_survives(n, p, members):
    x, _ = planted(0, n, p, [8], scores=lambda rng, n, k: rng.choice([-1.0, 1.0], (n, k)))
    x[:members] += np.random.default_rng(1).standard_normal(p) * (n / p) ** 0.25 * 0.6
    fit = cavity.denoise(x)
    assert fit.rank == 2 and not fit.local
    assert set(np.argsort(-np.abs(fit.scores[:, 1]))[:members]) == set(range(members))


def test_the_score_of_heavy_tails_beats_any_linear_method():
    x, truth = planted(0, 400, 800, [1.3], "Student, 3 degrees")
    gaussian, _ = planted(0, 400, 800, [1.3])
    fit = cavity.denoise(x)
    assert fit.diagnostics.score_gain == pytest.approx(2, rel=0.2)
    assert error(truth, fit.scores) < 0.7 * error(truth, pca(gaussian, 1))


def test_wild_entries_do_no_harm():
    x, truth = planted(0, 400, 800, [2])
    spoilt = np.where(np.random.default_rng(1).random(x.shape) < 0.002, 1e4, x)
    assert error(truth, cavity.denoise(spoilt).scores) < 1.15 * error(truth, pca(x, 1))


def test_a_forecast_from_a_quarter_holds_for_the_whole():
    x, truth = planted(0, 1200, 1200, [3.2])
    whole = cavity.denoise(x)
    for part in (x[:300], x[:, :300]):
        assert cavity.denoise(part).forecast(1200, 1200)[0] == pytest.approx(
            error(truth, whole.scores), rel=0.2
        )
    assert whole.forecast() == whole.error > whole.forecast(features=5000)


@pytest.mark.parametrize("seed", range(3))
def test_faint_components_of_a_wide_matrix_do_not_collapse(seed):
    rng, n, p = np.random.default_rng(seed), 200, 10_000
    groups = np.eye(4)[rng.integers(4, size=n)]
    centres = 2.6 * (n * p) ** -0.25 * rng.normal(size=(4, p)) * [[1.5], [1], [0.8], [0.8]]
    fit = cavity.denoise(groups @ centres + rng.normal(size=(n, p)))
    assert error(groups[:, 1:], fit.scores) < 0.8 * error(groups[:, 1:], fit.pca_scores)
    assert fit.explained_variance.min() > 0.01 * fit.explained_variance.max()
