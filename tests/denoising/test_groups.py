"""Groups are separated by real dips and by nothing else, and their probabilities hold."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.special import ndtr
from sklearn.metrics import adjusted_rand_score

import cavity
import cavity.files
from cavity.denoising.unimodality import _nonnegative_least_squares, has_dip
from cavity.operators.streaming import passes


def embedded(places, rng, features=150):
    """Rows at these places, which are in units of the noise."""
    axes = np.linalg.qr(rng.standard_normal((features, places.shape[1])))[0]
    return places @ axes.T + rng.standard_normal((len(places), features))


def tree(rng, n):
    arms, places = rng.integers(5, size=n), np.zeros((n, 5))
    places[np.arange(n), arms] = rng.random(n)
    places[arms > 0, 0], places[arms > 2, 1] = 1, 1
    return 15 * places


SMOOTH = {
    "square": lambda rng, n: 20 * rng.random((n, 2)),
    "curve": lambda rng, n: 12 * rng.uniform(-1, 1, (n, 1)) ** np.arange(1, 4),
    "circle": lambda rng, n: 10 * np.cos(rng.uniform(0, 2 * np.pi, (n, 1)) - [0, np.pi / 2]),
    "tree": tree,
    "skewed": lambda rng, n: 4 * rng.exponential(size=(n, 4)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_shape_is_one_group(name):
    rng = np.random.default_rng(0)
    fit = cavity.denoise(embedded(SMOOTH[name](rng, 1200), rng))
    assert fit.rank >= 2 and fit.groups().probabilities.shape == (1200, 1)


def test_heavy_tails_of_many_rows_are_no_groups():
    rng = np.random.default_rng(0)
    fit = cavity.denoise(embedded(2 * rng.standard_t(4, (60_000, 5)), rng, 30).astype(np.float32))
    assert not fit.groups().labels.any()


def test_rare_groups_and_a_trajectory_are_told_apart_largest_first():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), [900, 200, 30, 8])
    places = np.eye(4)[labels] * [0, 9, 12, 20]
    curve = SMOOTH["curve"](rng, len(labels)) * (labels == 0)[:, None]
    groups = cavity.denoise(embedded(np.c_[places, curve], rng)).groups()
    assert np.array_equal(groups.labels, labels)
    assert repr(groups) == "Groups(1,138 samples, 4 groups)"


def test_more_groups_than_one_mixture_has_axes():
    rng = np.random.default_rng(0)
    labels = np.arange(880) % 22
    found = cavity.denoise(embedded(9 * np.eye(22)[labels], rng)).groups().labels
    assert adjusted_rand_score(labels, found) > 0.99


def test_doublets_do_not_join_their_parents():
    rng = np.random.default_rng(0)
    shares = np.r_[np.zeros(400), np.ones(400), rng.random(40)]
    labels = cavity.denoise(embedded(20 * shares[:, None], rng)).groups().labels
    assert adjusted_rand_score(shares[:800], labels[:800]) == 1


def hit_rates(groups, truth, like):
    """The share that is right, and the share that should be. `like` names the groups."""
    return np.mean(like[groups.labels] == truth), groups.probabilities.max(axis=1).mean()


def test_probabilities_hold_for_fitted_rows_and_for_new_ones_with_gaps(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=4500)
    x = embedded(2.8 * np.eye(3)[truth], rng, 100)
    cavity.denoise(x[:1500]).save(tmp_path / "fit.cavity")
    fit = cavity.load(tmp_path / "fit.cavity")
    groups = fit.groups()
    like = np.array([np.bincount(truth[:1500][groups.labels == g]).argmax() for g in range(3)])
    assert np.allclose(groups.probabilities.sum(axis=1), 1)
    right, promised = hit_rates(groups, truth[:1500], like)
    assert 0.9 < right < 0.98 and right == pytest.approx(promised, abs=0.02)
    x[1500:][rng.random((3000, 100)) < 0.7] = np.nan
    x[-1] = np.nan
    new = fit.groups(fit.project(x[1500:]))
    right, promised = hit_rates(new, truth[1500:], like)
    assert right < 0.85 and right == pytest.approx(promised, abs=0.03)
    assert np.allclose(new.probabilities[-1], 1 / 3, atol=0.05)


def test_neighbours_and_other_assays_count():
    rng = np.random.default_rng(0)
    places = rng.random((1500, 2))
    truth = (places[:, 0] < 0.4) * 1
    x, other = (embedded(4.0 * truth[:, None], rng, features) for features in (60, 30))
    other[:300] = np.nan

    def wrong(groups):
        return np.mean(groups.labels != truth)

    alone, joint = cavity.denoise(x).groups(), cavity.denoise({"x": x, "other": other})
    assert wrong(cavity.denoise(x, neighbours=places).groups()) < 0.5 * wrong(alone)
    assert wrong(joint.groups()) < 0.5 * wrong(alone)
    assert wrong(joint.groups(joint.project({"x": x}))) < 1.2 * wrong(alone)


def test_neighbours_show_faint_domains_but_do_not_cut_a_gradient():
    rng = np.random.default_rng(0)
    places = rng.random((2000, 2))
    layers = (3 * places[:, 0]).astype(int)
    faint = embedded(1.3 * np.eye(3)[layers], rng, 40)
    assert not cavity.denoise(faint).groups().labels.any()
    found = cavity.denoise(faint, neighbours=places).groups().labels
    assert adjusted_rand_score(layers, found) > 0.85
    gradient = cavity.denoise(embedded(4 * places, rng, 40), neighbours=places)
    assert not gradient.groups().labels.any()


def test_a_streamed_matrix_gives_the_same_groups_and_programmes(tmp_path):
    rng = np.random.default_rng(0)
    x = embedded(8 * np.eye(3)[np.repeat(np.arange(3), [300, 200, 100])], rng, 300)
    np.save(tmp_path / "x.npy", x)
    dataset = cavity.files.read(tmp_path / "x.npy", memory=1e-3)
    whole, streamed = cavity.denoise(x), cavity.denoise(dataset)
    assert passes(dataset.matrix) and np.array_equal(
        streamed.groups().labels, whole.groups().labels
    )
    rates = [each.programmes().false_sign_rate for each in (whole, streamed)]
    assert np.allclose(*rates, atol=0.02)


@pytest.mark.parametrize("rank", [None, 2])
def test_noise_is_one_group(rank):
    x = np.random.default_rng(0).standard_normal((80, 40))
    fit = cavity.denoise(x, rank)
    assert not fit.groups().labels.any()
    assert fit.groups(fit.project(x[:3] + 1)).probabilities.tolist() == [[1.0]] * 3
    with pytest.raises(ValueError, match="project"):
        fit.groups(x)


@pytest.mark.parametrize("noise", [0.05, 1, 8])
def test_nonnegative_least_squares_fits_as_well_as_scipys_from_any_start(noise):
    rng, bins = np.random.default_rng(0), np.arange(32)
    for mode in bins:
        ends = np.sort([bins, np.full(32, mode)], axis=0)[..., None] + [[[-0.5]], [[0.5]]]
        shapes = np.tile(ndtr((ends[1] - bins) / noise) - ndtr((ends[0] - bins) / noise), (2, 1))
        target = rng.poisson(100 * np.sin(bins / rng.uniform(3, 20)) ** 2).astype(float)
        weights = rng.random(64) * (rng.random(64) < 0.1) * (bins.repeat(2) < 16)
        _nonnegative_least_squares(np.vstack([shapes, target]), 32, weights, np.empty((131, 64)))
        least = nnls(shapes.T, target, maxiter=5000)[1]
        assert weights.min() >= 0
        assert np.linalg.norm(target - weights @ shapes) == pytest.approx(least, rel=1e-3)


def test_a_dip_that_the_noise_fills_is_seen_and_a_shallow_one_is_not():
    bins = np.arange(32)
    blurred = 100 * (np.exp(-((bins - 11) ** 2) / 24.5) + np.exp(-((bins - 21) ** 2) / 24.5))
    assert blurred[16] > 0.7 * blurred.max()
    assert has_dip(blurred, slice(None), 3.5, (11, 21), 2)
    shallow = np.interp(bins, [4, 14, 18, 28], [200, 140, 140, 200])
    assert not has_dip(shallow, slice(None), 0.3, (4, 28), 2)
    assert has_dip(shallow - 120, slice(None), 0.3, (4, 28), 2)
