import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import cavity
from cavity import amp, priors, state_evolution
from cavity.algorithms.onsager import Side
from cavity.algorithms.spiked.spectral_start import align_signal
from cavity.denoisers import Bayes, Polynomial, SoftThreshold
from tests.agreement import BIASED, CORNERS, LISTED, difference, gap, hint, path, wigner

MODEL = cavity.SpikedWigner(BIASED, 2)
SAMPLE = MODEL.sample(600, seed=0)
WIDE = cavity.SpikedRectangular(priors.Rademacher(), priors.SparseRademacher(0.3), 12, 2)


@pytest.mark.parametrize("prior", LISTED, ids=repr)
@pytest.mark.parametrize("denoiser", [None, Polynomial(3)], ids=repr)
def test_every_prior_follows_state_evolution(prior, denoiser):
    # The overlap scatters like the mean of θ².
    size = max(round(250_000 * (prior.moment(4) - prior.power**2)), 200_000)
    assert gap(wigner(prior, 2.5), n=size, steps=4, denoiser=denoiser) < 0.01


@pytest.mark.parametrize(
    "model", [WIDE, cavity.SpikedRectangular(BIASED, priors.Bernoulli(0.3), 6, 0.5)], ids=repr
)
def test_rectangular_follows_state_evolution(model):
    assert gap(model, n=100_000) < 0.01


@pytest.mark.parametrize(
    ("model", "options"),
    [(MODEL, {}), (wigner(priors.Rademacher(), 1.5), {}), (MODEL, {"denoiser": np.sign})],
    ids=["mean", "spectral", "jump"],
)
def test_agreement_needs_the_onsager_term(model, options, monkeypatch):
    assert gap(model, 3, n=1_000_000 if options else 200_000, **options) < 0.01
    monkeypatch.setattr(Side, "onsager_term", lambda _: 0.0)
    assert gap(model, 3, n=50_000, **options) > 0.04


DENOISERS = {
    "smooth": lambda x, state: np.tanh(x),
    "hard threshold": lambda x, state: np.clip(x, -1.5, 1.5) * (np.abs(x) > 0.4),
    "reads its mean": lambda x, state: np.tanh(state.mean * x / state.variance),
    "past fields": lambda x, state: np.tanh(x + 0.3 * sum(state.past)),
    "past estimates and a jump": lambda x, state: 0.7 * np.sign(x + 0.5 * state.estimates[-1]),
    "magnified difference": lambda x, s: np.tanh(x + 3 * (x - s.past[-1]) if s.step > 2 else x),
    "couples its rows": lambda x, state: 0.7 * (x - x.mean() / 2) / x.std(),
    "reads its neighbour": lambda x, state: np.tanh(x + 0.3 * np.roll(x, 1)),
    "overwrites x": lambda x, state: np.tanh(x, out=x),
}


@pytest.mark.parametrize("name", DENOISERS)
def test_any_denoiser_follows_state_evolution(name):
    assert gap(MODEL, denoiser=DENOISERS[name], start=1) < 0.01


def test_side_information_follows_state_evolution():
    options = {"denoiser": lambda x, state: np.tanh(x + 0.4 * state.side), "side": hint, "start": 0}
    assert gap(wigner(priors.Rademacher(), 0.9), **options) < 0.01


def test_an_informed_start_follows_state_evolution():
    assert gap(wigner(priors.Rademacher(), 1.4), start=hint) < 0.01


def test_memory_after_a_rectangular_spectral_start_follows_state_evolution():
    denoiser = (lambda x, s: np.tanh(x + 0.3 * sum(s.past) + s.estimates[-1]), Bayes())
    assert gap(WIDE, 3, n=100_000, denoiser=denoiser) < 0.01


def test_vector_iterates_follow_state_evolution():
    def start(signal, rng):
        return np.column_stack([np.ones(len(signal)), hint(signal, rng)])

    def denoiser(x, state):
        return np.tanh(x @ [[1, 0.8], [-0.3, 1]])

    assert gap(MODEL, 4, names=("overlap", "power"), denoiser=denoiser, start=start) < 0.01


def test_rank_two_finds_the_rotation_of_equal_strengths():
    model = cavity.SpikedWigner(CORNERS, 4)
    sample = model.sample(100_000, matrix_free=True)
    run, prediction = amp(sample.data, model, 3, signal=sample.signal), state_evolution(model, 3)
    assert difference(run, prediction) < 0.01
    overlaps = np.sort(np.abs(run.estimate.T @ sample.signal), axis=None) / 100_000
    assert overlaps == pytest.approx([0, 0, *np.diag(prediction.overlap)], abs=0.01)


def test_fields_have_the_predicted_covariance():
    sample, noises = MODEL.sample(400_000, matrix_free=True), []
    prediction = state_evolution(MODEL, 4, denoiser=np.sign, start=1)
    for step in prediction.history[1:]:
        field = amp(sample.data, MODEL, step.step, denoiser=np.sign, start=1).field
        noises.append(field - step.mean * sample.signal)
    found = np.dot(noises, np.transpose(noises)) / len(sample.signal)
    np.testing.assert_allclose(found, prediction.covariance[1:, 1:], atol=0.01)


def test_the_run_is_the_textbook_iteration():
    a, old, u, slope = SAMPLE.data / np.sqrt(600), 0, np.ones(600), 0
    for _ in range(6):
        old, u = u, np.tanh(a @ u - slope * old)
        slope = np.mean(1 - u**2)
    found = amp(SAMPLE.data, MODEL, 6, denoiser=np.tanh, start=1).estimate
    np.testing.assert_allclose(found, u, atol=1e-3)


def test_memory_settles_where_the_chain_rule_does():
    model = cavity.SpikedWigner(BIASED, 4)
    data, estimates, slopes = model.sample(600).data, [np.ones(600)], np.zeros((0, 600))
    for _ in range(60):
        echo = sum(row.mean() * u for row, u in zip(slopes, estimates, strict=False))
        estimates.append(np.tanh(data @ estimates[-1] / np.sqrt(600) - echo + 0.3 * estimates[-1]))
        slopes = np.vstack([0.3 * slopes, np.ones(600)]) * (1 - estimates[-1] ** 2)
    run = amp(data, model, denoiser=lambda x, s: np.tanh(x + 0.3 * s.estimates[-1]), start=1)
    assert run.status == "converged"
    np.testing.assert_allclose(run.estimate, estimates[-1], atol=3e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_sign_of_a_skewed_prior_is_found(seed):
    model = wigner(priors.TwoPoint(0.2))
    sample = model.sample(500, seed=seed)
    assert np.corrcoef(amp(sample.data, model).estimate, sample.signal)[0, 1] > 0.8


def test_damping_and_other_starts_keep_the_fixed_point():
    plain = amp(SAMPLE.data, MODEL, tolerance=1e-7)
    assert plain.status == "converged" and not plain.message
    informed = hint(SAMPLE.signal, np.random.default_rng(1))
    for options in ({"damping": 0.5}, {"start": "spectral"}, {"start": -3}, {"start": informed}):
        found = amp(SAMPLE.data, MODEL, tolerance=1e-7, **options)
        np.testing.assert_allclose(found.estimate, plain.estimate, atol=1e-4)


def test_a_random_start_escapes_above_the_threshold_and_dies_below():
    start = 0.01 * np.random.default_rng(1).standard_normal(600)
    for strength, alignment in ((2, 0.9), (0.6, 0)):
        model = wigner(priors.Rademacher(), strength)
        sample = model.sample(600)
        run = amp(sample.data, model, start=start)
        assert run.status == "converged"
        assert np.mean(run.estimate**2) == pytest.approx(alignment, abs=0.06)


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_random_start_is_not_trusted_for_its_chance_overlap(seed):
    model = wigner(priors.SparseRademacher(0.05), 1.2)
    start = np.random.default_rng(seed).standard_normal(600)
    run = amp(model.sample(600).data, model, 0, start=start)
    assert run.history[0].power < 2 * model.prior.power / 600


def test_side_information_as_an_array_gets_its_mean_from_the_data():
    model = wigner(priors.Bernoulli(0.3), 1.5)
    sample, means = model.sample(200_000, matrix_free=True), {}

    def denoiser(x, state):
        means[state.step] = state.mean
        return np.tanh(x + 0.2 * state.side)

    side = hint(sample.signal, np.random.default_rng(1))
    run = amp(sample.data, model, 3, denoiser=denoiser, side=side, signal=sample.signal)
    expected = np.sqrt(model.snr) * path(run, "overlap")[:-1]
    assert list(means.values()) == pytest.approx(expected, abs=0.01)


def test_posterior_deviations_match_the_error():
    sample = WIDE.sample(50_000, matrix_free=True)
    run = amp(sample.data, WIDE, 3, signal=sample.signal)
    assert [np.mean(sd**2) for sd in run.sd] == pytest.approx(run.history[-1].mse, abs=0.005)


def test_the_signal_and_the_storage_do_not_change_the_run():
    model = wigner(priors.Rademacher())
    sample = model.sample(300)
    before, plain = sample.data.copy(), amp(sample.data, model, 5).estimate
    assert np.array_equal(amp(sample.data, model, 5, signal=sample.signal).estimate, plain)
    for data in (
        sample.data.astype("float32"),
        sample.data.tolist(),
        sparse.csr_array(sample.data),
    ):
        np.testing.assert_allclose(amp(data, model, 5).estimate, plain, atol=1e-3)
    assert np.array_equal(sample.data, before)


@pytest.mark.parametrize("noise", ["rademacher", "laplace", "exponential"])
def test_universality(noise):
    errors = []
    for seed in range(6):
        sample = MODEL.sample(1200, seed=seed, noise=noise)
        errors.append(path(amp(sample.data, MODEL, 5, signal=sample.signal), "mse"))
    slack = 4 * np.std(errors, axis=0, ddof=1) / np.sqrt(6)
    assert (np.abs(np.mean(errors, 0) - path(state_evolution(MODEL, 5), "mse")) < slack).all()


@pytest.mark.parametrize("denoiser", [lambda x: x**3, np.exp, lambda x: x**3 - x**5])
def test_divergence_returns_the_most_stable_step(denoiser):
    run = amp(SAMPLE.data, MODEL, 30, denoiser=denoiser, start=1)
    assert run.status == "diverged" and "without bound" in run.message
    same = amp(SAMPLE.data, MODEL, len(run.history) - 1, denoiser=denoiser, start=1)
    assert np.array_equal(run.estimate, same.estimate) and np.abs(run.estimate).max() < 1e4


def test_a_prior_of_mean_zero_stays_at_its_mean_and_says_why():
    model = wigner(priors.Rademacher())
    run = amp(model.sample(200).data, model, start="mean")
    assert not run.estimate.any() and "start='spectral'" in run.message
    weak = wigner(priors.Rademacher(), 0.9)
    assert "spectral threshold 1." in amp(weak.sample(200).data, weak).message


@pytest.mark.parametrize("prior", [*LISTED, priors.Discrete([2]), priors.Discrete([0])], ids=repr)
def test_no_signal_and_an_overwhelming_one(prior):
    for snr, error in ((0, None), (1e6, 1e-4)):
        model = cavity.SpikedWigner(prior, snr)
        sample = model.sample(300)
        run = amp(sample.data, model, signal=sample.signal)
        assert run.status == "converged"
        assert run.history[-1].mse < error if error else np.allclose(run.estimate, prior.mean)


def test_data_that_do_not_follow_the_model_are_flagged():
    products = aslinearoperator(SAMPLE.data / np.sqrt(600))
    assert "pass Y, not Y/√n" in amp(products, MODEL, 5).message
    assert "mean of about" in amp(SAMPLE.data + 0.1, MODEL, 5).message


@pytest.mark.parametrize("storage", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize("factor", [1 / 20, 0.6, 2, 10, 1e200])
def test_data_on_another_scale_are_refused(factor, storage):
    few = priors.Bernoulli(0.2)
    for model in (cavity.SpikedWigner(few, 30), cavity.SpikedRectangular(few, few, 30, 2)):
        data = model.sample(200).data
        assert not amp(storage(data), model, 2).message
        with pytest.raises(ValueError, match="pass Y, not Y/√n"):
            amp(storage(factor * data), model, 2)


def test_sparse_signals_and_heavy_tails_are_on_the_scale():
    for seed, prior in enumerate([priors.GaussBernoulli(0.02), priors.Bernoulli(0.03)] * 20):
        model, rng = cavity.SpikedRectangular(prior, prior, 3000, 1), np.random.default_rng(seed)
        spike = np.sqrt(3000 / 40) * np.outer(*(prior.sample(40, rng) for _ in range(2)))
        for noise in (rng.standard_t(3, (40, 40)) / 3**0.5, 10 * (rng.random((40, 40)) < 0.01)):
            assert np.isfinite(amp(spike + noise, model, 1).estimate[0]).all()


def holed(value):
    data = SAMPLE.data.copy()
    data[3, 5] = data[5, 3] = value
    return data


@pytest.mark.parametrize(
    ("data", "model", "words"),
    [
        (holed(np.nan), MODEL, r"data\[3, 5\] is nan.*Missing"),
        (holed(np.inf), MODEL, r"data\[3, 5\] is inf"),
        (np.triu(SAMPLE.data), MODEL, "needs a symmetric matrix"),
        (sparse.csr_array(np.triu(SAMPLE.data)), MODEL, "needs a symmetric matrix"),
        (sparse.csr_array(holed(np.nan)), MODEL, "NaN"),
        (SAMPLE.data[:5], MODEL, r"shape \(5, 600\)"),
        (SAMPLE, MODEL, r"type Sample.*\.data"),
        (SAMPLE.data[:, :300], WIDE, "alpha = 2.*transpose"),
        (SAMPLE.data, BIASED, "AMP is not known for"),
    ],
)
def test_bad_data_are_refused(data, model, words):
    with pytest.raises(ValueError, match=words):
        amp(data, model)


@pytest.mark.parametrize(
    "job",
    [lambda **o: amp(SAMPLE.data, MODEL, **o), lambda **o: state_evolution(MODEL, **o)],
    ids=["run", "prediction"],
)
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"denoiser": lambda x, state: x[:5]}, r"step 1 the denoiser returned shape \(5,\)"),
        ({"denoiser": lambda x, state: x[:, None]}, "in the shape of its input"),
        ({"denoiser": lambda x, state: None}, "returned None"),
        ({"denoiser": np.log}, "returned NaN for the input -"),
        ({"denoiser": "tanh"}, "denoiser is 'tanh'"),
        ({"denoiser": SoftThreshold}, "must be a function"),
        ({"start": "pca"}, "start is 'pca'"),
        ({"start": np.nan}, "start is nan"),
        ({"side": hint}, "does not read it"),
        ({"steps": -1}, "steps is -1"),
        ({"steps": 2.5}, "steps is 2.5"),
    ],
)
def test_bad_options_are_refused(job, options, words):
    with pytest.raises(ValueError, match=words):
        job(**options)


def test_a_model_is_served_whatever_was_imported_first():
    script = (
        "from cavity.models.profile import VarianceProfile; import cavity;"
        "m = VarianceProfile(cavity.SpikedWigner(cavity.priors.Bernoulli(0.5), 9), [[1]]);"
        "print(cavity.amp(m.sample(50, matrix_free=True).data, m, 2).status)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "finished"


def test_a_denoiser_with_jumps_settles_in_law_but_a_cycle_does_not():
    model = wigner(priors.Rademacher(), 1.7)
    sample = model.sample(20_000, matrix_free=True)
    run = amp(sample.data, model, denoiser=np.sign, signal=sample.signal)
    assert run.status == "converged" and "single entries" in run.message
    assert abs(run.history[-1].mse - state_evolution(model, denoiser=np.sign).mse) < 0.03
    small = model.sample(2000, matrix_free=True).data
    assert amp(small, model, denoiser=lambda x: -np.sign(x)).status == "unsettled"


def test_a_second_argument_with_a_default_is_not_given_the_state():
    model = wigner(BIASED)
    expected = state_evolution(model, 2, denoiser=lambda x: np.tanh(2 * x)).mse
    assert state_evolution(model, 2, denoiser=lambda x, k=2: np.tanh(k * x)).mse == expected
    with pytest.raises(ValueError, match=r"takes \(x, state, k\)"):
        state_evolution(model, 2, denoiser=lambda x, state, k: x)


def test_the_signs_of_all_eigenvectors_are_chosen_together():
    corners = priors.Discrete([[1, 0], [0, 2], [-1, -1]], [0.5, 0.2, 0.3])
    model = cavity.SpikedRectangular(corners, priors.Gaussian([0, 0], [1, 2]), 5, 0.7)
    sample, expected = model.sample(4000, matrix_free=True), state_evolution(model, 0).mse[0]
    for seed in range(8):
        run = amp(sample.data, model, 0, signal=sample.signal, seed=seed)
        assert run.history[0].mse[0] < expected + 0.05


@pytest.mark.parametrize("sign", [1, -1])
def test_a_direction_without_an_outlier_is_turned_with_the_others(sign):
    rng = np.random.default_rng(0)
    for _ in range(20):
        truth, found = rng.standard_normal((2000, 3)), np.linalg.qr(rng.standard_normal((3, 2)))[0]
        (turned,) = align_signal([truth], [sign * truth @ found @ found.T])
        np.testing.assert_allclose(turned, sign * truth, atol=0.5)
