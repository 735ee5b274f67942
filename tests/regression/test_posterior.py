"""What `regress` says of the effects, beside its predictions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import cavity
from benchmarks.markers import linked, trait
from benchmarks.regression import planted


@pytest.mark.parametrize(
    ("switch", "p", "least"), [(0.02, 200, 24), (0.004, 200, 9), (0.02, 700, 22)]
)
def test_credible_sets_are_right_and_small(switch, p, least):
    rng, right, sizes = np.random.default_rng(0), [], []
    x = linked(1000, p, rng, switch)
    causal = [rng.choice(p, 3, replace=False) for _ in range(10)]
    y = np.column_stack(
        [x[:, at] @ (rng.choice([-0.3, 0.3], 3) / x[:, at].std(0)) for at in causal]
    )
    fits = cavity.regress(x, y + rng.standard_normal(y.shape))
    for fit, truth in zip(fits, causal, strict=True):
        assert np.isfinite(fit.inclusion).all()
        for found in fit.credible_sets:
            right.append(np.isin(truth, found.features).any())
            sizes.append(len(found.features))
            correlations = np.abs(np.corrcoef(x[:, found.features].T))
            assert found.purity == pytest.approx(correlations.min(), abs=1e-4)
            assert found.probability >= 0.95 and found.purity >= 0.5
    assert sum(right) >= max(least, 0.9 * len(right))
    assert np.median(sizes) <= 6


def test_sets_count_constant_and_unshrunk_columns_in_their_positions():
    x = np.random.default_rng(0).standard_normal((200, 6))
    y = x[:, 1] + x[:, 4] + x[:, 0]
    x[:, 0] = 1
    assert [s.features.tolist() for s in cavity.regress(x, y, unshrunk=[1]).credible_sets] == [[4]]


@pytest.mark.parametrize("share", [1, 0.3, 0.03])
def test_a_rare_feature_does_not_take_credit_for_an_outlier(share):
    rng = np.random.default_rng(0)
    x, y = rng.random((1000, 200)) < 0.005, rng.lognormal(size=(1000, 4))
    fits = cavity.regress(x * 1.0, y * (rng.random(y.shape) < share))
    assert max(fit.inclusion.max() for fit in fits) < 0.5


@pytest.mark.parametrize("seed", [2, 4, 6])
def test_a_few_ordinary_responses_among_many_zeros_make_no_sure_effect(seed):
    rng = np.random.default_rng(0)
    x, y = rng.random((1000, 200)) < 0.005, rng.lognormal(size=(1000, 4))
    fits = cavity.regress(x * 1.0, y * (rng.random(y.shape) < 0.3), seed=seed)
    assert max(fit.inclusion.max() for fit in fits) < 0.5


@pytest.mark.parametrize("responding", [2, 60])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_features_that_one_sample_sets_do_not_predict_wildly(responding, form):
    rng = np.random.default_rng(responding)
    x = (rng.random((1060, 150)) < 0.03) * rng.lognormal(0, 1.5, (1060, 150))
    y = rng.lognormal(size=60) * (np.arange(60) < responding)
    assert cavity.regress(form(x[:60]), y).predict(x[60:]).std() < 0.5 * y.std()


def test_a_held_out_sample_stays_unseen_when_the_others_are_fitted_exactly():
    rng = np.random.default_rng(0)
    x, y = (rng.random((60, 40)) < 0.1) * 1.0, 1.0 * (np.arange(60) == 7)
    x[:, 0] = y
    assert abs(cavity.regress(x, y).held_out[7]) < 0.5


def test_effects_are_found_through_heavy_tailed_noise():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 50))
    fit = cavity.regress(x, x[:, :3].sum(axis=1) + rng.standard_cauchy(300))
    assert np.flatnonzero(fit.inclusion > 0.9).tolist() == [0, 1, 2]
    assert "heavy tails" in fit.notes[-1]


def test_zeros_among_many_effects_are_not_included():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 16))
    y = x[:, :8] @ rng.standard_normal((8, 32)) + rng.standard_normal((60, 32))
    zeros = np.array([fit.inclusion[8:] for fit in cavity.regress(x, y)])
    assert zeros.min(axis=1).max() < 0.5
    assert np.mean(zeros > 0.9) < 0.02


@pytest.mark.parametrize(("n", "p", "effects"), [(210, 250, 10), (300, 60, 60)])
def test_intervals_cover_the_effects_and_the_heritability(n, p, effects):
    rng = np.random.default_rng(0)
    x, coef = rng.standard_normal((n, p)), np.zeros((p, 32))
    coef[:effects] = rng.standard_normal((effects, 32))
    coef *= np.sqrt(0.6) / (x @ coef).std(axis=0)
    fits = cavity.regress(x, x @ coef + np.sqrt(0.4) * rng.standard_normal((n, 32)))
    low, high = np.array([fit.coef_interval() for fit in fits]).T
    assert 0.86 < np.mean(((low < coef) & (coef < high))[:effects]) < 0.97
    low, high = np.array([fit.heritability_interval() for fit in fits]).T
    assert np.mean((low < 0.6) & (high > 0.6)) > 0.78
    assert np.mean(high - low) < 0.3
    assert np.mean([fit.heritability for fit in fits]) == pytest.approx(0.6, abs=0.04)


def test_several_traits_give_what_each_gives_alone():
    rng = np.random.default_rng(0)
    x = linked(300, 400, rng)
    traits = pd.DataFrame({"a": trait(x, 3, 0.6, rng)[0], "b": 1.0, "c": trait(x, 30, 0.6, rng)[0]})
    for fit, name in zip(cavity.regress(x, traits), traits, strict=True):
        alone = cavity.regress(x, traits[name])
        assert np.std(fit.predict(x) - alone.predict(x)) < 0.06
        assert fit.heritability == pytest.approx(alone.heritability, abs=0.03)


def test_the_covariates_earn_the_features_no_credit():
    rng = np.random.default_rng(0)
    x, age = rng.standard_normal((300, 20)), rng.standard_normal(300)
    y = 3 * age + rng.logistic(size=300)
    assert abs(cavity.regress(x, y, covariates=age).test_r2) < 0.03
    assert abs(cavity.regress(x, y > 0, "binomial", covariates=age).test_r2) < 0.05


def test_technical_replicates_do_not_narrow_the_intervals():
    rng, rows = np.random.default_rng(0), np.r_[np.tile(np.arange(80), 3), 80:1080]
    x = rng.standard_normal((1080, 200))
    y = (0.5 * x[:, :4].sum(axis=1) + rng.standard_normal(1080))[rows] + rng.normal(0, 0.2, 1240)
    x = x[rows] + rng.normal(0, 0.1, (1240, 200))
    fit = cavity.regress(x[:240], y[:240])
    low, high = fit.interval(x[240:]).T
    assert 0.83 < np.mean((low < y[240:]) & (y[240:] < high)) < 0.96
    assert "replicates" in fit.notes[-1]


def test_a_column_of_text_is_used_as_a_category():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(list("abc"), 200), "dose": rng.standard_normal(200)})
    y = 3 * (frame.site == "b") + frame.dose + rng.normal(0, 0.1, 200)
    fit = cavity.regress(frame[:150], y[:150])
    assert np.std(fit.predict(frame[150:]) - y[150:]) < 0.15


def test_the_method_names_what_made_the_fit():
    x, y, _ = planted(400, 300)
    assert cavity.regress(x, y).method == "Gibbs sampling"
    assert cavity.regress(x, np.ones(400)).method == "no shrinkage"
    rng = np.random.default_rng(0)
    x = rng.standard_normal((150, 400))
    assert "ridge" in cavity.regress(x, x @ rng.standard_normal(400)).method


def test_sets_and_intervals_are_saved(tmp_path):
    fit = cavity.regress(*planted(100, 20)[:2])
    fit.save(tmp_path / "fit.cavity")
    loaded = cavity.load(tmp_path / "fit.cavity")
    assert repr(loaded.credible_sets) == repr(fit.credible_sets) != "()"
    assert np.array_equal(loaded.coef_interval(), fit.coef_interval())
    assert np.array_equal(loaded.heritability_interval(), fit.heritability_interval())


@pytest.mark.parametrize("tied", [0.6, 0.85])
@pytest.mark.parametrize("has_covariate", [False, True])
def test_among_many_zeros_effects_on_presence_and_on_size_are_both_found(tied, has_covariate):
    rng = np.random.default_rng(0)
    x = np.hstack([rng.standard_normal((800, 20)), rng.random((800, 60)) < 0.01])
    is_present = rng.logistic(size=800) + x[:, 0] > np.log(tied / (1 - tied))
    y = rng.lognormal(0.8 * x[:, 1]) * is_present
    fit = cavity.regress(x, y, covariates=rng.standard_normal(800) if has_covariate else None)
    assert np.flatnonzero(fit.inclusion > 0.9).tolist() == [0, 1]
    assert sorted(found.features[0] for found in fit.credible_sets) == [0, 1]
