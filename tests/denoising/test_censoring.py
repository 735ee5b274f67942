"""Values that are missing because they are low."""

import numpy as np
import pytest
from scipy.special import expit

import cavity
from benchmarks.planted import error

CHANCES = {
    "logistic": lambda x, limit, rng: expit(1.5 * (limit - x)),
    "sharp": lambda x, limit, rng: x < limit,
    "partly at random": lambda x, limit, rng: 1 - 0.9 * expit(2 * (x - limit)),
    "limits vary": lambda x, limit, rng: expit(2 * (limit + rng.normal(size=x.shape[1]) - x)),
}
AT_RANDOM = {
    "evenly": lambda x, limit, rng: 0.3,
    "more in rare features": lambda x, limit, rng: expit(limit - x.mean(axis=0)),
    "more in one group": lambda x, limit, rng: 0.5 * (np.arange(len(x))[:, None] % 2),
}


def proteins(chances, n=50, p=800):
    """Log intensities of two groups, in which a tenth of the features differ by 3.4."""
    rng = np.random.default_rng(0)
    changes = (rng.random(p) < 0.1) * rng.choice([-3.4, 3.4], p)
    truth = 25 + 2 * rng.normal(size=p) + np.outer(np.arange(n) % 2 - 0.5, changes)
    x = truth + 0.6 * rng.normal(size=(n, p))
    return np.where(rng.random((n, p)) < chances(x, np.quantile(x, 0.3), rng), np.nan, x), truth


@pytest.mark.parametrize("name", CHANCES)
def test_missing_entries_are_unbiased_and_fold_changes_are_kept(name):
    x, truth = proteins(CHANCES[name])
    fit, missing = cavity.denoise(x), np.isnan(x) & np.isfinite(x).any(axis=0)
    found, changes = fit.reconstruct(), truth[1] - truth[0]
    hard = (changes != 0) & (missing.mean(axis=0) > 0.2)
    assert fit.rank == 1 and abs((found - truth)[missing].mean()) < 0.15
    assert 2.8 < ((found[1::2] - found[::2]).mean(axis=0) * np.sign(changes))[hard].mean() < 3.7
    assert any("Low values are more often missing" in note for note in fit.notes)
    assert fit.error[0] == pytest.approx(error(np.arange(50)[:, None] % 2, fit.scores), abs=0.002)


@pytest.mark.parametrize("option", ["batch", "covariates"])
def test_blocks_of_gaps_that_batches_make_are_still_low_values(option):
    rng, batch = np.random.default_rng(0), np.arange(12) // 6
    levels, effects = rng.normal(25, 2, 800), rng.normal(0, 1.5, 800)
    x = levels + np.outer(2 * batch - 1, effects) + rng.normal(0, 0.5, (12, 800))
    x[0.4 * rng.logistic(size=x.shape) > x - 23.7] = np.nan
    fit = cavity.denoise(x, **{option: batch})
    assert fit.calibration.projector.detection is not None


def test_rounding_in_the_input_is_not_magnified():
    x, _ = proteins(CHANCES["limits vary"], n=12, p=600)
    fit, again = (cavity.denoise(each) for each in (x, x + 1e-13 * np.cos(1e6 * x)))
    assert fit.calibration.projector.detection is not None
    np.testing.assert_allclose(again.reconstruct(), fit.reconstruct(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("n", [6, 12])
def test_a_few_samples_leave_no_bias(n):
    rng = np.random.default_rng(0)
    truth = rng.normal(22, 2, 1500) - 3.4 * np.outer(np.arange(n) % 2, np.arange(1500) < 150)
    truth += 0.3 * rng.normal(size=(n, 2)) @ rng.normal(size=(2, 1500))
    x = truth + 0.5 * rng.normal(size=truth.shape)
    x[0.7 * rng.logistic(size=x.shape) > x - 20] = np.nan
    missing = np.isnan(x) & np.isfinite(x).any(axis=0)
    assert abs((cavity.denoise(x).reconstruct() - truth)[missing].mean()) < 0.12


def test_a_limit_that_follows_each_features_level_is_partly_made_good():
    """Only the few features that differ between the groups show how sharp it is."""
    x, truth = proteins(lambda x, limit, rng: x < np.quantile(x, 0.3, axis=0))
    ignored = (np.nanmean(x, axis=0) - truth)[np.isnan(x)].mean()
    assert 0 < (cavity.denoise(x).reconstruct() - truth)[np.isnan(x)].mean() < 0.6 * ignored


def test_features_seen_in_a_few_of_the_samples_do_not_run_away():
    rng = np.random.default_rng(2)
    truth = 2 * rng.normal(size=1000) + np.outer(
        np.arange(200) % 2 - 0.5, 1.5 * rng.normal(size=1000)
    )
    for _ in range(3):
        x = truth + 0.6 * rng.normal(size=truth.shape)
        x[rng.random(x.shape) < expit(1.2 * (-1.2 - x))] = np.nan
        assert np.abs(cavity.denoise(x).reconstruct() - truth).max() < 8


@pytest.mark.parametrize("name", AT_RANDOM)
def test_entries_missing_at_random_are_taken_as_such(name):
    assert cavity.denoise(proteins(AT_RANDOM[name])[0]).calibration.projector.detection is None


def test_new_rows_also_if_they_lack_half_the_features(tmp_path):
    x, _ = proteins(CHANCES["logistic"], n=80)
    cavity.denoise(x[:50]).save(tmp_path / "fit.cavity")
    fit = cavity.load(tmp_path / "fit.cavity")
    expected = np.tile([fit.scores[::2].mean(), fit.scores[1::2].mean()], 15)
    for rows in (x[50:], np.where(np.arange(800) < 400, x[50:], np.nan)):
        misses = fit.transform(rows)[:, 0] - expected
        assert np.sqrt(np.mean(misses**2)) < 0.1 * expected.std()
