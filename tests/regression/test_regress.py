import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import cavity
from benchmarks.regression import planted
from cavity.operators.genotypes import PackedGenotypes, pack
from cavity.regression import columns, sampler


def relative_error(estimate, truth):
    return np.sum((estimate - truth) ** 2) / np.sum(truth**2)


def respond(design, rng, noise=0.1):
    coef = rng.standard_normal(design.shape[1]) * (rng.random(design.shape[1]) < 0.1)
    coef[0] = 1
    z = design @ coef
    return z + noise * z.std() * rng.standard_normal(len(z))


@pytest.mark.parametrize(("correlation", "most"), [(0, 0.0056), (0.8, 0.02)])
def test_planted_coefficients_are_recovered(correlation, most):
    design, y, coef = planted(1000, 2000, correlation)
    fit = cavity.regress(design, y)
    assert relative_error(fit.coef, coef) < most
    assert (fit.method, fit.prior) == ("Gibbs sampling", "sparse")
    assert fit.noise == pytest.approx(0.001, rel=0.25)


@pytest.mark.parametrize(
    ("n", "p", "correlation"), [(500, 1000, 0), (500, 1000, 0.7), (2000, 150, 0.5)]
)
def test_intervals_inclusion_and_test_error_are_calibrated(n, p, correlation):
    covered, ratios, stated, true = [], [], [], []
    for seed in range(4):
        design, y, coef = planted(n + 1000, p, correlation, seed)
        fit = cavity.regress(design[:n], y[:n])
        low, high = fit.interval(design[n:]).T
        covered.append(np.mean((low < y[n:]) & (y[n:] < high)))
        ratios.append(fit.test_error / np.mean((fit.predict(design[n:]) - y[n:]) ** 2))
        stated, true = np.append(stated, fit.inclusion), np.append(true, coef != 0)
    assert 0.87 < np.mean(covered) < 0.93
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)
    for low, high in ((0, 0.1), (0.1, 0.9), (0.9, 1)):
        inside = (low <= stated) & (stated <= high)
        slack = 0.015 + 3 * np.sqrt(np.sum(stated[inside] * (1 - stated[inside]))) / inside.sum()
        assert true[inside].mean() == pytest.approx(stated[inside].mean(), abs=slack)


def ill_conditioned(rng, n, p):
    left, right = (np.linalg.qr(rng.standard_normal((size, min(n, p))))[0] for size in (n, p))
    return left * np.geomspace(1, 1e-6, min(n, p)) @ right.T


DESIGNS = {
    "large means": lambda rng: 1 + 0.3 * rng.standard_normal((300, 150)),
    "huge means": lambda rng: 1e8 + rng.standard_normal((300, 150)),
    "duplicates": lambda rng: np.tile(rng.standard_normal((300, 60)), 2),
    "constants": lambda rng: np.hstack([rng.standard_normal((300, 60)), np.full((300, 20), 0.1)]),
    "ill-conditioned": lambda rng: ill_conditioned(rng, 300, 150),
    "tall": lambda rng: rng.standard_normal((20_000, 8)),
    "wide": lambda rng: rng.standard_normal((120, 4)) @ rng.standard_normal((4, 1500)),
    "single precision": lambda rng: rng.standard_normal((300, 200), dtype=np.float32) + 5,
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", DESIGNS)
def test_awkward_designs_predict_as_well_as_the_lasso(name):
    rng = np.random.default_rng(0)
    design = DESIGNS[name](rng)
    y, n = respond(design.astype(float), rng), len(design) // 2
    ours = cavity.regress(design[:n], y[:n])
    theirs = LassoCV(
        alphas=np.geomspace(1, 1e-3, 12) * y.std() * design.std(axis=0).mean(), cv=3, tol=1e-3
    )
    error, bar = (
        np.mean((fit.predict(design[n:]) - y[n:]) ** 2)
        for fit in (ours, theirs.fit(design[:n], y[:n]))
    )
    assert error < 1.15 * bar
    assert error / 2 < ours.test_error < 2 * error


@pytest.mark.parametrize(
    ("n", "p", "correlation"), [(60, 100, 0.5), (500, 600, 0), (2500, 20, 0.5)]
)
def test_units_change_nothing_else(n, p, correlation):
    design, y, _ = planted(n, p, correlation)
    plain, units = cavity.regress(design, y), np.geomspace(1e-4, 1e4, p)
    for factor in (1e-8, 1e8):
        scaled = cavity.regress(design * units, factor * y)
        assert scaled.coef * units / factor == pytest.approx(plain.coef, abs=1e-7)
        assert scaled.inclusion == pytest.approx(plain.inclusion, abs=1e-6)
        assert scaled.test_r2 == pytest.approx(plain.test_r2)


@pytest.mark.parametrize("value", [0.0, 0.1, -3e200])
def test_a_constant_response_gives_the_intercept_alone(value):
    design = planted(30, 50)[0]
    fit = cavity.regress(design, np.full(30, value))
    assert (fit.intercept, fit.coef.any(), fit.inclusion.any()) == (value, False, False)
    assert (fit.interval(design) == value).all()


def test_noise_alone_selects_nothing():
    rng = np.random.default_rng(0)
    fit = cavity.regress(rng.standard_normal((200, 100)), rng.standard_normal(200))
    assert fit.inclusion.mean() < 0.1
    assert fit.test_r2 < 0.05


def test_identical_columns_share_an_effect_however_far_apart():
    design, y, coef = planted(200, 300)
    strongest = np.abs(coef).argmax()
    fit = cavity.regress(np.column_stack([design, design[:, strongest]]), y)
    assert fit.inclusion[[strongest, 300]] == pytest.approx(0.55, abs=0.2)
    assert fit.coef[strongest] + fit.coef[300] == pytest.approx(coef[strongest], rel=0.1)
    assert {strongest, 300} in [set(each.features) for each in fit.credible_sets]


@pytest.mark.parametrize(("p", "correlation"), [(120, 0.88), (300, 0)])
def test_a_likely_inclusion_is_true_as_often_as_stated(p, correlation):
    stated, true = [], []
    for seed in range(12):
        design, _, coef = planted(100, p, correlation, seed)
        coef[120:] = 0
        z = design @ coef
        y = z + 0.3 * z.std() * np.random.default_rng(seed + 100).standard_normal(100)
        stated, true = np.append(stated, cavity.regress(design, y).inclusion), np.append(true, coef)
    assert (stated > 0.99).sum() > 15
    assert true[stated > 0.99].all()
    assert np.mean(true[stated > 0.5] != 0) == pytest.approx(stated[stated > 0.5].mean(), abs=0.05)


def test_with_few_samples_noise_is_not_taken_for_skill():
    rng, claimed = np.random.default_rng(0), []
    for _ in range(15):
        claimed.append(cavity.regress(rng.standard_normal((30, 60)), rng.normal(size=30)).test_r2)
    assert np.mean(claimed) < 0.03


def test_near_twins_that_fit_exactly_predict_exactly():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(11)
    design = y[:, None] + 1e-7 * rng.standard_normal((11, 30))
    assert cavity.regress(design, y).predict(design) == pytest.approx(y, abs=1e-4)


def test_effects_of_one_size_leave_no_doubt_about_the_other_columns():
    design, _, coef = planted(250, 200, 0.7)
    y = design @ np.sign(coef) + 0.05 * np.random.default_rng(1).standard_normal(250)
    assert cavity.regress(design, y).inclusion[coef == 0].sum() < 0.5


def test_few_exact_samples_give_exact_coefficients():
    design, _, coef = planted(80, 160)
    fit = cavity.regress(design, design @ coef)
    assert relative_error(fit.coef, coef) < 1e-6
    assert np.array_equal(fit.inclusion > 0.5, coef != 0)


def test_a_constant_count_gives_the_intercept_alone():
    fit = cavity.regress(planted(30, 10)[0], np.full(30, 3), "poisson")
    assert not fit.coef.any()
    assert fit.intercept == pytest.approx(np.log(3), abs=0.02)


def test_copied_samples_count_once():
    design, y, _ = planted(60, 80)
    rows = np.append(np.arange(60), np.arange(0, 60, 2))
    once, twice = cavity.regress(design, y), cavity.regress(design[rows], y[rows])
    assert twice.interval(design) == pytest.approx(once.interval(design), abs=1e-6)
    assert twice.held_out == pytest.approx(once.held_out[rows], abs=1e-6)
    assert "copies" in twice.notes[-1]
    y = np.random.default_rng(0).permutation(y[rows])
    assert not any("copies" in note for note in cavity.regress(design[rows], y).notes)


def test_a_named_response_is_matched_by_name():
    design, y, _ = planted(60, 10)
    names = [f"s{row}" for row in range(60)]
    fit = cavity.regress(pd.DataFrame(design, index=names), pd.Series(y, index=names)[::-1])
    assert fit.coef == pytest.approx(cavity.regress(design, y).coef, abs=1e-8)
    with pytest.raises(ValueError, match="no row for 's0'"):
        cavity.regress(pd.DataFrame(design, index=names), pd.Series(y, index=["S0", *names[1:]]))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_covariates_are_not_shrunk(family):
    rng = np.random.default_rng(0)
    design, age = rng.standard_normal((400, 30)), rng.normal(50, 10, 400)
    z = design[:, 0] + 0.05 * (age - 50) + rng.logistic(size=400)
    y = z > 0 if family == "binomial" else z
    apart = cavity.regress(design, y, family, covariates=age)
    inside = cavity.regress(pd.DataFrame(design).assign(age=age), y, family, unshrunk=["age"])
    assert inside.coef == pytest.approx([*apart.coef, *apart.covariate_coef], abs=1e-6)
    assert apart.covariate_coef[0] == pytest.approx(0.05, abs=0.025)
    fitted = apart.linear_predictor(design, covariates=age)
    assert fitted == pytest.approx(apart.intercept + design @ apart.coef + age * inside.coef[-1])
    if family == "gaussian":
        assert np.column_stack([age, age**0]).T @ (y - fitted) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_category_of_one_sample_or_one_outcome_does_not_spoil_the_fit(family):
    rng = np.random.default_rng(0)
    design, batch = rng.standard_normal((80, 5)), np.array(["lone"] + ["zeros"] * 5 + ["rest"] * 74)
    y = rng.poisson(np.exp(design[:, 0])) * (batch != "zeros")
    y = np.minimum(y, 1) if family == "binomial" else y
    fit = cavity.regress(design, y, family, covariates={"batch": batch})
    assert np.abs(fit.covariate_coef).max() < 30
    assert fit.predict(design, {"batch": batch})[1:6].max() < 0.1
    assert fit.coef == pytest.approx(cavity.regress(design[6:], y[6:], family).coef, abs=0.1)


def test_every_storage_gives_one_fit():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, 0.3, (120, 150)).astype(np.int8)
    y, dense = respond(calls, rng), calls.astype(float)
    expected = cavity.regress(dense, y)
    forms = calls, scipy.sparse.csr_array(dense), aslinearoperator(dense)
    for form in (*forms, PackedGenotypes(pack(dense), 120)):
        fit = cavity.regress(form, y)
        assert fit.coef == pytest.approx(expected.coef, abs=1e-3)
        assert fit.predict(form) == pytest.approx(expected.predict(dense), abs=1e-2)


@pytest.mark.parametrize("p", [40, 400])
@pytest.mark.parametrize("wrap", [np.asarray, aslinearoperator])
def test_a_design_too_large_to_copy_needs_only_products(wrap, p, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_COPY", 0)
    monkeypatch.setattr(columns, "_MAX_COPIED", 0)
    design, y, coef = planted(300, p, 0.5)
    fit = cavity.regress(wrap(design + 1), y, covariates=np.arange(300.0))
    assert relative_error(fit.coef, coef) < 0.01
    assert relative_error(fit.predict(wrap(design + 1), np.arange(300.0)), y) < 0.02


def test_the_columns_of_a_large_operator_may_have_any_units(monkeypatch):
    monkeypatch.setattr(columns, "_MAX_COPIED", 0)
    design, y, _ = planted(300, 150, 0.5)
    design = (design + 1) * np.logspace(-4, 4, 150)
    design[:, 7] = 3
    ours, theirs = (cavity.regress(x, y, unshrunk=[2]) for x in (aslinearoperator(design), design))
    assert ours.coef[7] == 0
    assert ours.predict(design) == pytest.approx(theirs.predict(design), abs=0.01)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_thin_matrix_gives_the_fit_of_its_dense_form(family):
    rng = np.random.default_rng(0)
    x = (rng.random((900, 300)) < 0.05) * rng.uniform(1, 3, (900, 300))
    age = rng.standard_normal(900) + x[:, 1]
    y = x[:, 1:7].sum(axis=1) + age + rng.standard_normal(900) / 2
    x[:, 0], x[5, 2] = 0, np.nan
    y = y if family == "gaussian" else y > 1
    dense, thin = (
        cavity.regress(form(x), y, family, covariates={"age": age})
        for form in (np.asarray, scipy.sparse.csr_array)
    )
    assert relative_error(thin.coef, dense.coef) < 0.005
    assert thin.coef_sd[1:7] == pytest.approx(dense.coef_sd[1:7], rel=0.2)
    assert thin.test_error == pytest.approx(dense.test_error, rel=0.03)


def test_sampling_ends_sooner_where_the_posterior_is_simple():
    def rounds(correlation):
        done = []
        design, y, _ = planted(3000, 60, correlation)
        cavity.regress(design, y, progress=lambda stage, step, most: done.append(step))
        return max(done)

    assert rounds(0) < min(rounds(0.995), sampler.rounds_for(1) / 4)


def test_strong_effects_on_classes_have_the_errors_of_maximum_likelihood():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((10_000, 5))
    chances = 1 / (1 + np.exp(-4 * x[:, :3].sum(axis=1)))
    fit = cavity.regress(x, rng.random(len(x)) < chances, "binomial")
    errors = np.sqrt(np.linalg.inv(x.T * chances * (1 - chances) @ x).diagonal())
    assert fit.coef_sd[:3] == pytest.approx(errors[:3], rel=0.25)


def test_a_rare_outcome_of_a_skewed_feature_does_not_overshoot():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, (10_000, 5))
    y = rng.random(len(x)) < 1 / (1 + np.exp(6 - 0.1 * x[:, 0]))
    assert cavity.regress(x[:5000], y[:5000], "binomial").coef[0] == pytest.approx(0.1, rel=0.3)


def test_separable_classes_give_finite_and_confident_answers():
    design = np.random.default_rng(0).standard_normal((200, 5))
    design[:, 0] += 3 * np.sign(design[:, 0])
    labels = np.where(design[:, 0] > 0, "case", "control")
    fit = cavity.regress(design[:100], labels[:100], "binomial")
    assert np.abs(fit.coef).max() < 100
    assert (fit.classify(design[100:]) == labels[100:]).all()
    assert np.abs(fit.predict(design[100:]) - (labels[100:] == "control")).max() < 0.05


def test_counts():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((900, 40))
    y = rng.poisson(np.exp(3 + 0.5 * design[:, 0] - 0.3 * design[:, 1]))
    fit = cavity.regress(design[:300], y[:300], "poisson")
    assert [fit.intercept, *fit.coef] == pytest.approx([3, 0.5, -0.3, *[0] * 38], abs=0.04)
    low, high = fit.interval(design[300:]).T
    assert 0.88 < np.mean((low <= y[300:]) & (y[300:] <= high)) < 0.96


def test_a_saved_fit_matches_features_by_name(tmp_path):
    design, y, _ = planted(60, 10)
    frame = pd.DataFrame(design).add_prefix("gene")
    fit = cavity.regress(frame, y)
    fit.save(tmp_path / "fit.cavity")
    loaded = cavity.load(tmp_path / "fit.cavity")
    assert loaded.interval(frame.iloc[:, ::-1]) == pytest.approx(fit.interval(design))
    assert loaded.predict(np.full((1, 10), np.nan))[0] == pytest.approx(y.mean())


DEGENERATE = [
    lambda design, rng: np.round(design / 2),
    lambda design, rng: design[:, :1] + 1e-7 * design,
    lambda design, rng: design[rng.integers(len(design) // 2 + 1, size=len(design))],
    lambda design, rng: rng.standard_cauchy(design.shape) ** 3,
    lambda design, rng: design * (rng.random(design.shape) < 0.05),
    lambda design, rng: np.where(rng.random(design.shape) < 0.6, np.nan, design),
]


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["gaussian", "multinomial", "poisson"]),
    st.sampled_from(DEGENERATE),
    st.sampled_from([1, 1e-120, 1e120]),
    st.sampled_from([np.asarray, scipy.sparse.csr_array]),
)
def test_small_degenerate_tables_give_finite_results(seed, family, spoil, scale, form):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([2, 3, 5, 11, 12, 25]), rng.choice([1, 2, 6, 40])
    design = form(scale * spoil(rng.standard_normal((n, p)), rng))
    fit = cavity.regress(design, np.append([0, 1], rng.integers(0, 3, n - 2)), family)
    assert np.isfinite(fit.predict(design)).all()
    assert np.isfinite([fit.test_error, *fit.coef_sd.ravel()]).all()
    assert not (np.abs(fit.inclusion - 0.5) > 0.5 + 1e-9).any()
    assert family == "multinomial" or np.isfinite(fit.interval(design)).all()


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e200, 1), (1e-200, 1), (1, 1e200), (1, 1e-200)])
def test_units_that_cannot_be_squared_are_refused(x_scale, y_scale):
    design, y, _ = planted(20, 5)
    with pytest.raises(ValueError, match="Rescale"):
        cavity.regress(x_scale * design, y_scale * y)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.ones(5), {}, "6 samples .* but 5"),
        (None, {}, "None"),
        ([1, 2, np.nan, 4, 5, 6], {}, "missing .* row 3"),
        ([1, 2, None, 4, 5, 6], {}, "missing .* row 3"),
        ([1, 2, np.inf, 4, 5, 6], {}, "finite"),
        (list("12x456"), {}, "'x' in row 3, which is not a number"),
        (["a", "b", "N/A"] * 2, {"family": "multinomial"}, "missing .* row 3"),
        (np.ones((2, 6)), {}, "a column for each trait"),
        (np.ones(6), {"family": "binomial"}, "one class"),
        (np.arange(6), {"family": "binomial"}, "6 classes"),
        (np.arange(6) - 1, {"family": "poisson"}, "counts"),
        (np.arange(6), {"family": "gamma"}, "must be one of"),
        (np.arange(6), {"unshrunk": ["age"]}, "no names"),
        (np.arange(6), {"covariates": np.eye(6)}, "More samples"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        cavity.regress(planted(6, 3)[0], y, **options)


@pytest.mark.parametrize(("name", "best_peer"), [("riboflavin", 0.663), ("wheat", 0.276)])
def test_real_data_keep_up_with_ridge_and_the_lasso(shared, name, best_peer):
    stored = np.load(shared / "data" / f"{name}.npz")
    x, y = stored["X"].astype(float), stored["y"]
    predicted = np.empty(len(y))
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        predicted[test] = cavity.regress(x[train], y[train]).predict(x[test])
    assert 1 - np.mean((predicted - y) ** 2) / y.var() > best_peer - 0.01


def test_a_trait_that_follows_faint_ancestry_is_predicted_as_ridge_does():
    rng = np.random.default_rng(0)
    side = rng.choice([-1.0, 1.0], 1500)
    x = 0.065 * np.outer(side, rng.standard_normal(3000)) + rng.standard_normal((1500, 3000))
    y = 0.7 * side + rng.standard_normal(1500)
    fit = cavity.regress(x[:500], y[:500])
    gram = x @ x[:500].T
    ridges = (
        gram[500:] @ np.linalg.solve(gram[:500] + k * np.eye(500), y[:500]) for k in (1e3, 3e3)
    )
    error = np.mean((fit.predict(x[500:]) - y[500:]) ** 2)
    assert error < 1.03 * min(np.mean((ridge - y[500:]) ** 2) for ridge in ridges)
    assert fit.noise == pytest.approx(1, abs=0.3)
