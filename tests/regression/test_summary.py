import numpy as np
import pandas as pd
import pytest

import cavity
from benchmarks.markers import linked, r_squared, trait, z_scores
from cavity.regression import summary, windows


@pytest.fixture(scope="module")
def people():
    return linked(6000, 900, np.random.default_rng(0))


@pytest.mark.parametrize("form", ["genotypes", "correlations", "rounded"])
def test_with_the_studys_own_reference_it_agrees_with_regress(people, form):
    x = people[:1000, :200]
    y = trait(x, 3, 0.3, np.random.default_rng(0))[0]
    matrix = np.corrcoef(x.T)
    reference = {"genotypes": x, "correlations": matrix, "rounded": matrix.round(4)}[form]
    ours, theirs = cavity.regress_summary(z_scores(x, y), reference, 1000), cavity.regress(x, y)
    coef = ours.coef * y.std() / (1 if form == "genotypes" else x.std(axis=0))
    assert np.std(x @ (coef - theirs.coef)) < 0.02
    assert ours.inclusion == pytest.approx(theirs.inclusion, abs=0.12)
    assert ours.heritability == pytest.approx(theirs.heritability, abs=0.01)
    assert "own" in ours.notes[-1]


@pytest.mark.parametrize("held", [windows._HELD, 3e5], ids=["at once", "in stretches"])
def test_a_panel_of_other_people_invents_no_sets(people, held, monkeypatch):
    monkeypatch.setattr(windows, "_HELD", held)
    rng, right = np.random.default_rng(0), []
    for _ in range(4):
        y, value, causal = trait(people, 4, 0.3, rng)
        fit = cavity.regress_summary(z_scores(people[:5000], y[:5000]), people[5500:], 5000)
        right += [np.isin(causal, found.features).any() for found in fit.credible_sets]
        assert (
            r_squared(fit.coef, people[5000:5500], value[5000:5500]) > 0.85 * value[5000:5500].var()
        )
        assert fit.heritability == pytest.approx(0.3, abs=0.06)
    assert all(right) and len(right) >= 8


def test_a_swapped_allele_is_no_effect(people):
    x = people[:, :300]
    y = 0.4 * x[:, 150] + np.random.default_rng(0).standard_normal(6000)
    z = z_scores(x[:5000], y[:5000])
    partner = np.argsort(-np.abs(np.corrcoef(x.T)[150]))[2]
    z[partner] *= -1
    fit = cavity.regress_summary(z, x[5500:], 5000)
    assert [150 in found.features for found in fit.credible_sets] == [True]
    assert any("swapped: 1 z-score" in note for note in fit.notes)


def test_a_correlation_of_minus_one_is_no_missing_call():
    signs = np.array([1.0, -1, 1, 0])
    correlations = np.outer(signs, signs) + np.diag([0, 0, 0, 1])
    fit = cavity.regress_summary(9 * signs, correlations, 1000)
    assert [sorted(found.features) for found in fit.credible_sets] == [[0, 1, 2]]


def test_markers_are_matched_by_name_and_those_without_a_result_get_zero(people):
    panel = pd.DataFrame(people[:500, :30]).add_prefix("rs").assign(rs1=1.0)
    z = pd.Series(z_scores(people[:, :30], people[:, 9] + people[:, 800]), panel.columns)
    z["rs0"], z["elsewhere"] = np.nan, 50
    fit = cavity.regress_summary(z[::-1].drop("rs2"), panel, 6000)
    assert not fit.coef[:3].any()
    assert 9 in fit.credible_sets[0].features


@pytest.mark.parametrize(
    ("z", "reference", "samples", "message"),
    [
        (np.ones(3), np.eye(4), 100, "3 z-scores, but the reference has 4"),
        (np.ones(3), 2 * np.eye(3), 100, "not one of correlations"),
        (np.ones(3), np.triu(0.5 + 0.5 * np.eye(3)), 100, "not one of correlations"),
        ([1, np.inf, 1], np.eye(3), 100, "finite"),
        (np.ones((3, 3)), np.eye(3), 100, "for each marker"),
        (pd.DataFrame({"A1": list("ACG"), "Z": 1.0}), np.eye(3), 100, "z is a table"),
        (np.full(3, np.nan), np.eye(3), 100, "No marker"),
        (np.ones(3), np.eye(3), None, "size of the study"),
        (np.ones(3), np.eye(3), 1, "at least 3"),
        (np.ones(3), np.ones((9, 3)), 100, "constant"),
        (np.ones(9), 2 * np.eye(9) - 1, 100, "far from a correlation matrix"),
    ],
)
def test_bad_input_is_refused(z, reference, samples, message):
    with pytest.raises(ValueError, match=message):
        cavity.regress_summary(z, reference, samples)


def test_a_small_panel_does_not_take_many_small_effects_for_noise():
    rng = np.random.default_rng(0)
    x = linked(10_200, 750, rng, switch=0.15)
    y = trait(x, 250, 0.2, rng)[0]
    fit = cavity.regress_summary(z_scores(x[200:], y[200:]), x[:200], 10_000)
    assert fit.heritability == pytest.approx(0.2, abs=0.08)


def test_a_panel_of_another_ancestry_counts_for_less_or_is_refused(people):
    rng = np.random.default_rng(0)
    y, value, _ = trait(people, 20, 0.2, rng)
    z, others = z_scores(people[:5000], y[:5000]), linked(1000, 900, np.random.default_rng(1))
    fit = cavity.regress_summary(z, np.vstack([people[5000:], others]), 5000)
    assert fit.heritability < 0.3
    assert r_squared(fit.coef, people[5000:], value[5000:]) > 0.08
    with pytest.raises(ValueError, match="a panel of the study's ancestry"):
        cavity.regress_summary(z, others, 5000)


@pytest.mark.parametrize("caution", [0.15, 5.0])
def test_a_misjudged_noise_neither_runs_away_nor_hides_all_effects(caution, monkeypatch):
    monkeypatch.setattr(windows, "_CAUTION", caution)
    rng = np.random.default_rng(0)
    x = linked(8000, 700, rng, switch=0.005)
    y, value, _ = trait(x, 15, 0.1, rng)
    fit = cavity.regress_summary(z_scores(x[500:], y[500:]), x[:100], 7500)
    assert 0.025 < fit.heritability < 0.25
    assert r_squared(fit.coef, x[100:500], value[100:500]) > 0


@pytest.mark.parametrize("foreign", [0, 100, 900])
def test_a_mixed_panel_is_cut_to_the_studys_ancestry(people, foreign):
    x, others = people[:, :300], linked(900, 300, np.random.default_rng(1))
    y, _, causal = trait(x, 3, 0.2, np.random.default_rng(0))
    panel = np.vstack([x[5600:], others[:foreign]])
    fit = cavity.regress_summary(z_scores(x[:5000], y[:5000]), panel, 5000)
    assert any("another ancestry" in note for note in fit.notes) == (foreign > 0)
    assert fit.heritability == pytest.approx(0.2, abs=0.04)
    assert fit.mean == pytest.approx(x[5600:].mean(axis=0), abs=0.05)
    assert {np.isin(causal, found.features).any() for found in fit.credible_sets} == {True}


def test_a_study_of_two_ancestries_keeps_both_in_its_panel(people):
    rng = np.random.default_rng(0)
    x = rng.permutation(np.vstack([people[:1500, :300], linked(1500, 300, rng)]))
    fit = cavity.regress_summary(z_scores(x[600:], trait(x, 3, 0.2, rng)[0][600:]), x[:600], 2400)
    assert not any("another ancestry" in note for note in fit.notes)


def test_a_poor_panel_widens_the_heritabilitys_interval_about_the_same_mean(people, monkeypatch):
    x = people[:, :300]
    z = z_scores(x[:5000], trait(x, 20, 0.2, np.random.default_rng(0))[0][:5000])
    mixed = np.corrcoef(np.vstack([x[5600:], linked(100, 300, np.random.default_rng(1))]).T)
    fit = cavity.regress_summary(z, mixed, 5000, reference_samples=500)
    monkeypatch.setattr(summary, "_DOUBT", 0.0)
    plain = cavity.regress_summary(z, mixed, 5000, reference_samples=500)
    assert fit.heritability == pytest.approx(plain.heritability)
    assert np.ptp(fit.heritability_interval()) > 1.25 * np.ptp(plain.heritability_interval())


def _wald(x, ill):
    design = np.stack([x.T, np.ones_like(x.T)], axis=2)
    coef = np.zeros((x.shape[1], 2, 1))
    for _ in range(8):
        risk = 1 / (1 + np.exp(-design @ coef))
        covariance = np.linalg.inv((design * risk * (1 - risk)).swapaxes(1, 2) @ design)
        coef += covariance @ design.swapaxes(1, 2) @ (ill[:, None] - risk)
    return coef[:, 0, 0] / np.sqrt(covariance[:, 0, 0])


@pytest.mark.parametrize("test", ["Wald", "score"])
def test_the_kind_of_test_in_a_small_case_control_study_changes_little(people, test):
    x = people[:300, :200]
    ill = 1.0 * (trait(x, 2, 0.5, np.random.default_rng(0))[0] > 0)
    t = z_scores(x, ill)
    z = _wald(x, ill) if test == "Wald" else t * np.sqrt(300 / (298 + t**2))
    fit, linear = cavity.regress_summary(z, x, 300), cavity.regress_summary(t, x, 300)
    assert "own" in fit.notes[-1]
    assert len(fit.credible_sets) == len(linear.credible_sets) > 0
    assert fit.heritability == pytest.approx(linear.heritability, rel=0.06)


@pytest.mark.parametrize("excess", [1 + 1e-6, 1.03])
def test_the_own_reference_may_have_more_markers_than_people(excess):
    rng = np.random.default_rng(0)
    x = rng.binomial(2, 0.4, (120, 300))
    y, _, causal = trait(x, 1, 0.5, rng)
    fit = cavity.regress_summary(excess * z_scores(x, y), x, 120)
    assert [found.features[0] for found in fit.credible_sets] == causal.tolist()
