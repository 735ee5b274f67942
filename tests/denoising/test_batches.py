"""Batches share the groups in their own proportions, and their effects are judged within groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import cavity
from benchmarks.planted import error, with_gaps


def study(seed=0, effect=0.3, n=900, p=400, chances=(0.15, 0.85, 0.15, 0.85), signal=0.25):
    """`chances` are those of each type to fall in the second batch."""
    rng = np.random.default_rng(seed)
    types = rng.integers(len(chances), size=n)
    batch = (rng.random(n) < np.array(chances)[types]).astype(int)
    x = signal * rng.normal(size=(len(chances), p))[types] + rng.normal(size=(n, p))
    return x + effect * rng.normal(size=(2, p))[batch], types, batch


def gap(scores, types, batch):
    """The largest distance between the batches within a type, over the least between types."""
    centres = np.array([scores[types == each].mean(axis=0) for each in np.unique(types)])
    rest, largest = scores - centres[types], 0
    for each in np.unique(types):
        sides = [rest[(types == each) & (batch == b)] for b in (0, 1)]
        if all(map(len, sides)):
            largest = max(largest, np.linalg.norm(sides[0].mean(axis=0) - sides[1].mean(axis=0)))
    return largest / KDTree(centres).query(centres, 2)[0][:, 1].min()


@pytest.mark.parametrize("effect", [0, 0.3, 1])
def test_unlike_batches_are_neither_split_nor_left_apart(effect):
    x, types, batch = study(effect=effect)
    fit = cavity.denoise(x, batch=batch)
    truth = np.eye(4)[types][:, 1:]
    assert fit.rank == 3 and gap(fit.field_scores, types, batch) < 0.1
    assert error(truth, fit.scores) < 0.02 and fit.error.mean() < 0.04
    assert_allclose(fit.scores.mean(axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("spelling", [lambda b: np.array(["a", "b"])[b], lambda b: 1.0 * b])
def test_a_category_among_the_covariates_is_a_batch(spelling):
    x, types, batch = study(effect=0)
    assert gap(cavity.denoise(x, covariates=spelling(batch)).field_scores, types, batch) < 0.1


@pytest.mark.parametrize("spelling", [lambda b: b + 1, lambda b: {"donor": 7 * b + 100}])
def test_numbered_batches_among_the_covariates_are_no_quantity(spelling):
    x, types, _ = study(effect=0)
    rng = np.random.default_rng(1)
    batch = (rng.integers(16, size=900) + 5 * types) % 20
    x += 0.3 * rng.normal(size=(20, 400))[batch]
    fit = cavity.denoise(x[:800], covariates=spelling(batch[:800]))
    assert fit.rank == 3 and error(np.eye(4)[types[:800], 1:], fit.scores) < 0.03
    new = fit.transform(x[800:], spelling(batch[800:]))
    assert error(np.eye(4)[types[800:], 1:], new - new.mean(axis=0)) < 0.03
    for quantity in (batch + 20, batch * 1.0, {"age": batch}):
        assert len(cavity.denoise(x, 1, covariates=quantity).calibration.covariates) == 1


def test_types_of_one_batch_stay_apart():
    x, types, batch = study(chances=(0.5, 0.5, 0, 1))
    fit = cavity.denoise(x, batch=batch)
    assert gap(fit.field_scores, types, batch) < 0.1
    assert error(np.eye(4)[types][:, 1:], fit.scores) < 0.03


def test_a_trajectory_whose_batches_are_its_stages_is_not_folded():
    rng = np.random.default_rng(1)
    time = rng.random(900)
    batch = rng.random(900) < 3 * time - 1
    x = np.outer(time, rng.normal(size=400)) + rng.normal(size=(900, 400))
    assert error(time[:, None], cavity.denoise(x, batch=batch).scores) < 0.05


def test_batches_of_one_composition_are_centred_and_numbers_stay_orthogonal():
    rng = np.random.default_rng(2)
    batch, age = rng.integers(3, size=500), rng.normal(size=500)
    x = np.outer(rng.normal(size=500), 0.2 * rng.normal(size=300)) + rng.normal(size=(500, 300))
    x += rng.normal(size=(3, 300))[batch] + np.outer(age, rng.normal(size=300))
    scores = cavity.denoise(x, batch=batch, covariates=age).scores
    assert_allclose(np.c_[np.eye(3)[batch], age].T @ scores, 0, atol=1e-7)


def test_new_rows_of_fitted_and_of_new_batches(tmp_path):
    x, types, batch = study(n=1300)
    rng, names = np.random.default_rng(3), np.array(["a", "b"])[batch]
    cavity.denoise(x[:900], batch=names[:900]).save(tmp_path / "fit.cavity")
    fit = cavity.load(tmp_path / "fit.cavity")
    centres = np.array([fit.scores[types[:900] == each].mean(axis=0) for each in range(4)])
    later = 900 + np.flatnonzero(types[900:] < 2)
    third = x[later[batch[later] == 0]] + 0.3 * rng.normal(size=400)
    for rows, labels, own in (
        (x[900:], names[900:], types[900:]),
        (third, ["c"] * len(third), types[later[batch[later] == 0]]),
    ):
        new = fit.project(rows, batch=labels)
        misses = (new.field_scores - centres[own]) / new.field_sd
        assert 0.85 < misses.std() < 1.15 and len(new.outliers) < 3
    assert_array_equal(fit.transform(x[:5]), fit.scores[:5])
    with pytest.raises(ValueError, match="pass batch="):
        fit.project(x[900:])
    with pytest.raises(ValueError, match=r"has not seen the batch 'c'.*from 3 samples"):
        fit.project(x[900:903], batch=["c"] * 3)


def test_a_mostly_missing_table():
    x, types, batch = study(signal=0.8, p=200, n=1500)
    x = with_gaps(np.random.default_rng(4), x, 0.85)
    fit = cavity.denoise(x[:1200], batch=batch[:1200])
    assert fit.diagnostics.edge_rule == "sparse"
    assert gap(fit.field_scores, types[:1200], batch[:1200]) < 0.2
    assert (
        gap(fit.project(x[1200:], batch=batch[1200:]).field_scores, types[1200:], batch[1200:])
        < 0.3
    )


@pytest.mark.parametrize("labels", [np.zeros(200), np.arange(200) // 2, np.arange(200) // 199])
@pytest.mark.parametrize("signal", [0, 0.5])
def test_one_batch_many_small_ones_and_a_lone_sample(labels, signal):
    x, types, _ = study(effect=0, n=200, p=300, signal=signal)
    fit = cavity.denoise(x, batch=labels)
    assert fit.rank == (3 if signal else 0) and np.isfinite(fit.scores_sd).all()
    assert np.isfinite(fit.transform(x[:12] + 0.01, batch=["new"] * 12)).all()
    assert not signal or error(np.eye(4)[types][:, 1:], fit.scores) < 0.05
