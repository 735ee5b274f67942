"""Programmes find planted sets of features, with rates and p-values that hold."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import cavity
from cavity.denoising.varimax import varimax

SIZE = 50


def planted(rng, pool=600, shared=0.0):
    """Four programmes among the first `pool` of 600 features, and their activities."""
    loadings = np.zeros((600, 4))
    for column in loadings.T:
        column[rng.choice(pool, SIZE, replace=False)] = rng.uniform(0.2, 0.5, SIZE)
    return rng.standard_normal((600, 4)) + shared * rng.standard_normal((600, 1)), loadings


def matched(found, loadings):
    return linear_sum_assignment(-np.abs(loadings.T @ found.loadings))[1]


def as_counts(signal, rng):
    return rng.poisson(np.exp(rng.normal(0, 0.7, 600) + signal) * rng.lognormal(0, 0.3, (600, 1)))


def with_gaps(signal, rng):
    x = (signal + rng.standard_normal(signal.shape)) * rng.lognormal(0, 1, 600)
    return np.where(rng.random(x.shape) < rng.uniform(0, 0.4, 600), np.nan, x)


def as_assays(signal, rng):
    x = signal + rng.standard_normal(signal.shape)
    return {"first": x[:, :350], "second": 5 * x[:, 350:]}


@pytest.mark.parametrize("observe", [with_gaps, as_counts, as_assays])
def test_planted_features_are_found_and_false_signs_are_as_rare_as_promised(observe):
    rng = np.random.default_rng(0)
    activities, loadings = planted(rng)
    x = observe(activities @ loadings.T, rng)
    found = cavity.denoise(x, counts=observe is as_counts).programmes()
    order = matched(found, loadings)
    rates, is_false = found.false_sign_rate[:, order], found.loadings[:, order] * loadings <= 0
    assert np.mean(rates[loadings > 0] < 0.05) > 0.9
    assert is_false[rates < 0.05].mean() < 0.02
    assert is_false[rates < 0.5].sum() == pytest.approx(rates[rates < 0.5].sum(), abs=6)
    assert found.selection is None


def test_programmes_may_share_features_and_go_together():
    rng = np.random.default_rng(0)
    activities, loadings = planted(rng, pool=150, shared=0.6)
    x = 2 * activities @ loadings.T + rng.standard_normal((600, 600))
    fit = cavity.denoise(x[:500])
    found = fit.programmes()
    order = matched(found, loadings)
    assert (found.false_sign_rate[:, order][loadings == 0] < 0.05).sum() <= 3
    assert np.allclose(np.linalg.norm(found.loadings, axis=0), 1)
    assert (np.diff(found.scores.var(axis=0)) <= 0).all()
    signal = fit.scores @ fit.loadings.T
    assert np.linalg.norm(found.scores @ found.loadings.T - signal) < 0.15 * np.linalg.norm(signal)
    new = fit.programmes(fit.project(x[500:])).scores[:, order]
    assert np.diag(np.corrcoef(new.T, activities[500:].T), 4).min() > 0.95


def test_varimax_undoes_a_turn_of_sparse_loadings():
    rng = np.random.default_rng(0)
    sparse = np.eye(5)[np.arange(200) % 5] * rng.normal(size=(200, 1))
    turn = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    assert np.abs(turn @ varimax(sparse @ turn)).max(axis=0).min() > 0.9999


def test_rates_hold_for_dense_loadings():
    rng = np.random.default_rng(0)
    loadings = 0.08 * rng.standard_normal(3000)
    x = np.outer(rng.standard_normal(300), loadings) + rng.standard_normal((300, 3000))
    found = cavity.denoise(x).programmes()
    is_false = found.loadings[:, 0] * loadings * np.sign(found.loadings[:, 0] @ loadings) < 0
    assert is_false.mean() == pytest.approx(found.false_sign_rate.mean(), abs=0.02)


@pytest.mark.parametrize("drift", [0.01, 0.1])
def test_the_test_for_selection_is_calibrated_and_finds_selected_markers(drift, tmp_path):
    rng = np.random.default_rng(0)
    ancestral, size = rng.uniform(0.02, 0.98, 4000), 1 / drift - 1
    frequencies = rng.beta(ancestral * size, (1 - ancestral) * size, (3, 4000))
    frequencies[:, :10] = [[0.05], [0.5], [0.95]]
    x = rng.binomial(2, frequencies[np.arange(240) % 3])
    cavity.denoise(x).save(tmp_path / "fit.cavity")
    p_values = cavity.load(tmp_path / "fit.cavity").programmes().selection
    minor = 0.5 - abs(x.mean(axis=0) / 2 - 0.5)
    assert np.isnan(p_values[minor < 0.049]).all() and np.isfinite(p_values[minor > 0.051]).all()
    neutral = p_values[10:][np.isfinite(p_values[10:])]
    assert p_values[:10].max() < 1e-3
    assert np.mean(neutral < 0.5) == pytest.approx(0.5, abs=0.04)
    assert 0.025 < np.mean(neutral < 0.05) < 0.065 and np.mean(neutral < 0.001) < 0.003


@pytest.mark.parametrize("rank", [None, 2])
def test_noise_has_no_sure_loading(rank):
    fit = cavity.denoise(np.random.default_rng(0).standard_normal((80, 40)), rank)
    found = fit.programmes()
    assert np.array_equal(found.scores, fit.scores) and (found.false_sign_rate == 1).all()


def test_a_fit_of_an_earlier_release_is_turned_but_has_no_rates():
    fit = cavity.load(Path(__file__).parents[1] / "files/saved/fit-2.cavity")
    found = fit.programmes()
    assert np.allclose(found.scores @ found.loadings.T, fit.scores @ fit.loadings.T)
    assert np.isnan(found.false_sign_rate).all() and len(fit.groups().labels) == len(fit.scores)
