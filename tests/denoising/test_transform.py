import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cavity
from benchmarks.planted import clusters, drifted, error, linked, planted, signal, with_gaps


def test_new_groups_lie_as_far_apart_as_fitted_ones():
    ratios = []
    for seed in range(4):
        x, truth = planted(seed, 300, 5000, [2.4], scores=clusters)
        fit, upper = cavity.denoise(x[:100]), truth[:, 0] > 0
        scores = np.r_[fit.scores, fit.transform(x[100:])][:, 0]
        apart = [
            scores[at][upper[at]].mean() - scores[at][~upper[at]].mean()
            for at in (np.s_[:100], np.s_[100:])
        ]
        ratios.append(apart[1] / apart[0])
    assert np.mean(ratios) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("noise", ["Student, 3 degrees", "uneven rows and columns", "30% missing"])
def test_new_rows_are_scored_as_well_as_fitted_ones(noise):
    x, truth = planted(0, 800, 500, [5, 3], noise)
    fit = cavity.denoise(x[:400])
    new = fit.transform(x[400:])
    assert error(truth[400:], new - new.mean(axis=0)) == pytest.approx(fit.error.mean(), rel=0.25)
    assert_allclose(new.std(axis=0), fit.scores.std(axis=0), rtol=0.15)


def test_fitted_rows_are_recognised_and_features_matched_by_name():
    x = with_gaps(np.random.default_rng(0), planted(0, 120, 200, [4, 3])[0], 0.05)
    frame = pd.DataFrame(x).add_prefix("gene ")
    fit = cavity.denoise(frame[:100])
    mixed = fit.transform(frame.iloc[90:, ::-1])
    assert_array_equal(mixed[:10], fit.scores[90:])
    assert_allclose(mixed[10:], fit.transform(x[100:]))
    gapped = np.where(np.arange(200) < 50, np.nan, x[100:])
    with pytest.warns(UserWarning, match="50 had no match"):
        assert_allclose(fit.transform(frame.iloc[100:, 50:]), fit.transform(gapped))
    with pytest.raises(ValueError, match="150 features"):
        fit.transform(x[:, 50:])


def test_a_block_is_reconstructed_by_position_mask_or_name():
    fit = cavity.denoise(pd.DataFrame(planted(0, 50, 40, [4])[0]).add_prefix("g"))
    block = fit.reconstruct()[np.ix_([3, 4], [9, 2])]
    assert_allclose(fit.reconstruct(rows=slice(3, 5), columns=["g9", "g2"]), block)
    assert_allclose(fit.reconstruct(np.isin(np.arange(50), [3, 4]), [9, 2]), block)
    for wrong in (["g99"], [40]):
        with pytest.raises(ValueError, match="column"):
            fit.reconstruct(columns=wrong)


def test_a_projection_has_what_the_fit_has_of_its_own_rows():
    x, _ = planted(0, 260, 400, [4, 3], scores=clusters)
    x[[3, 250]] *= 2
    x[255] = np.nan
    fit = cavity.denoise(x[:200])
    found = fit.project(x[::-1])
    for name in ("scores", "scores_sd", "field_scores", "field_sd", "noise", "observed"):
        assert_array_equal(getattr(found, name)[60:], getattr(fit, name)[::-1])
    assert found.outliers.tolist() == [259 - 250, 259 - 3]
    assert (found.observed[4], found.observed[5]) == (0, 400) and np.isinf(found.field_sd[4]).all()
    assert_array_equal(found.scores, fit.transform(x[::-1]))
    assert_allclose(fit.project(x[[230]]).field_scores[0], found.field_scores[29])


@pytest.mark.parametrize("correlation", [0, 0.8])
@pytest.mark.parametrize("missing", [0, 0.2, 0.9])
def test_field_intervals_hold_for_fitted_and_new_rows(correlation, missing):
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((1000, 1))
    x = signal(truth, rng.standard_normal((800, 1)), [8]) + linked(rng, 1000, 800, correlation)
    fit = cavity.denoise(x[:500])
    slope, offset = np.polyfit(truth[:500, 0], fit.field_scores[:, 0], 1)
    new = fit.project(with_gaps(rng, x[500:], missing))
    for rows, own in ((fit, truth[:500]), (new, truth[500:])):
        covered = np.abs(rows.field_scores - slope * own - offset) < 1.645 * rows.field_sd
        assert 0.85 < covered.mean() < 0.95


@pytest.mark.parametrize("share", [0.25, 0.5])
def test_sparse_admixed_samples_are_not_drawn_onto_the_fitted_groups(share):
    rng = np.random.default_rng(0)
    first, second = drifted(rng, 2, 10_000, 0.08)
    fit = cavity.denoise(rng.binomial(2, np.repeat([first, second], 80, axis=0)), rank=1)
    step = second - first
    new = with_gaps(rng, 2.0 * rng.binomial(1, first + share * step, (200, 10_000)), 0.98)
    found, (start, stop) = fit.project(new), fit.scores.reshape(2, 80).mean(axis=1)
    misses = (found.scores[:, 0] - start) / (stop - start) - share
    least_squares = np.nansum((new / 2 - first) * step, axis=1) / (np.isfinite(new) @ step**2)
    assert np.linalg.norm(misses) < 1.1 * np.linalg.norm(least_squares - share)
    assert np.mean(np.abs(misses) < 1.645 * found.scores_sd[:, 0] / abs(stop - start)) > 0.8


def test_admixed_samples_keep_their_place_among_many_groups():
    rng = np.random.default_rng(0)
    frequencies, homes = drifted(rng, 5, 3000, 0.01), np.arange(500) % 5
    fit, shares = cavity.denoise(rng.binomial(2, frequencies[homes])), np.eye(5)[homes[:120]]
    shares[60:] = rng.dirichlet([2, 2], 60) @ np.eye(5)[:2]
    found = fit.project(rng.binomial(2, shares @ frequencies))
    truth = shares @ np.array([fit.scores[homes == home].mean(axis=0) for home in range(5)])
    for at, most in ((np.s_[:60], 0.4), (np.s_[60:], 0.7)):
        misses = (found.scores - truth)[at]
        assert np.linalg.norm(misses) < most * np.linalg.norm((found.field_scores - truth)[at])
        assert np.mean(np.abs(misses) < 1.645 * found.scores_sd[at]) > 0.85


def test_a_row_projected_alone_does_not_vouch_for_lying_between_two_groups():
    rng = np.random.default_rng(0)
    members = np.eye(10)[np.arange(1060) % 10]
    x = 0.6 * members @ rng.normal(size=(10, 300)) + rng.normal(size=(1060, 300))
    fit = cavity.denoise(x[:1000])
    truth = members[1000:] @ np.linalg.lstsq(members[:1000], fit.scores)[0]
    alone = np.vstack([fit.transform(row[None]) for row in x[1000:]])
    fields = fit.project(x[1000:]).field_scores
    assert np.mean((alone - truth) ** 2) < 0.05 * np.mean((fields - truth) ** 2)


def test_copies_of_markers_leave_the_intervals_of_sparse_rows_as_wide_as_they_should_be():
    rng = np.random.default_rng(0)
    x = rng.binomial(2, np.tile(drifted(rng, 2, 2000, 0.05), (250, 1))).repeat(3, axis=1)
    # Of every three markers, the second is a copy and the third a near copy of the first.
    x[:, 2::3] = np.where(rng.random((500, 2000)) < 0.2, np.roll(x[:, 2::3], 2, 0), x[:, 2::3])
    fit = cavity.denoise(x[:200], rank=1)
    assert fit.calibration.projector.precisions.min(initial=1, where=fit.scale > 0) > 0.5
    new, centres = fit.project(with_gaps(rng, x[200:], 0.98)), fit.scores.reshape(100, 2).mean(0)
    misses = (new.field_scores.reshape(150, 2) - centres) / new.field_sd.reshape(150, 2)
    assert misses.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("entries", [1, 2, 3, 4, 8])
def test_rows_with_about_as_many_entries_as_components_stay_within_the_data(entries):
    x, _ = planted(0, 800, 800, [5, 4, 3], scores=clusters)
    fit, order = cavity.denoise(x[:500]), np.random.default_rng(1).random((300, 800)).argsort()
    scores = fit.transform(np.where(order < entries, x[500:], np.nan))
    assert np.abs(scores).max() < 2 * np.abs(fit.scores).max()


def test_a_small_fit_does_not_take_new_rows_for_outliers():
    x = np.random.default_rng(0).standard_normal((230, 3000))
    assert len(cavity.denoise(x[:30]).project(x[30:]).outliers) <= 2


def test_new_rows_are_as_unsure_as_fitted_ones_on_a_component_of_noise():
    x, _ = planted(0, 400, 500, [4])
    fit = cavity.denoise(x[:300], rank=2)
    assert list(fit.detected) == [True, False]
    assert_allclose(fit.project(x[300:]).scores_sd[:, 1], fit.scores_sd[:, 1].mean(), rtol=0.1)
