import numpy as np
import pytest
from scipy import stats

import cavity
from cavity import amp, channels, priors, state_evolution
from cavity.channels import Spectrum
from cavity.denoisers import Bayes
from cavity.models.entrywise import EntrywiseNoise
from cavity.models.invariant import InvariantNoise
from cavity.models.profile import VarianceProfile
from cavity.numerics.cumulants import free_cumulants
from cavity.theory.evolution.memory import BlockTrajectories
from tests.agreement import BIASED, difference, gap, path, wigner

MODEL = cavity.SpikedWigner(BIASED, 2)
SKEWED = Spectrum.free_poisson(0.5)
WEAK_OUTLIER = InvariantNoise(wigner(priors.Rademacher(), 0.6), stats.uniform(-1, 4))
CHANNELS = [
    channels.Gaussian(0.5),
    channels.Laplace(0.8),
    channels.Student(1, 0.6),
    channels.Student(4),
    channels.Missing(0.4, channels.Laplace(0.5)),
    channels.Additive(stats.gumbel_r(scale=0.9)),
]


def within_sampling_error(model, n, steps=4, **options):
    errors = []
    for seed in range(6):
        sample = model.sample(n, seed=seed)
        errors.append(path(amp(sample.data, model, steps, signal=sample.signal, **options), "mse"))
    predicted = path(state_evolution(model, steps, **options), "mse")
    slack = 3.5 * np.std(errors, axis=0, ddof=1).max() / np.sqrt(len(errors))
    return (np.abs(np.mean(errors, axis=0) - predicted) < slack).all()


@pytest.mark.parametrize("channel", CHANNELS, ids=lambda channel: type(channel).__name__)
def test_a_score_has_fisher_information_as_power_and_as_slope(channel):
    rng, size = np.random.default_rng(0), 400_000
    blank = channel.score(channel.sample(np.zeros(size), rng))
    up, down = (channel.score(channel.sample(np.full(size, w), rng)).mean() for w in (0.04, -0.04))
    assert np.mean(blank**2) == pytest.approx(channel.fisher, rel=0.02)
    assert (up - down) / 0.08 == pytest.approx(channel.fisher, rel=0.1)


def test_a_numerical_score_matches_the_formula():
    numerical, exact = channels.Additive(stats.t(3, scale=2)), channels.Student(3, 2)
    y = np.linspace(-30, 30, 41)
    np.testing.assert_allclose(numerical.score(y), exact.score(y), atol=1e-7)
    assert numerical.fisher == pytest.approx(exact.fisher, rel=1e-7)


@pytest.mark.parametrize("channel", CHANNELS[1:5], ids=repr)
def test_a_channel_follows_state_evolution(channel):
    assert within_sampling_error(EntrywiseNoise(MODEL, channel), 900)


def test_a_rectangular_matrix_with_missing_entries_follows_state_evolution():
    model = cavity.SpikedRectangular(BIASED, priors.Bernoulli(0.3), 12, 0.5)
    assert within_sampling_error(EntrywiseNoise(model, channels.Missing(0.5)), 900)


def test_the_score_finds_what_plain_amp_cannot():
    model = EntrywiseNoise(wigner(priors.Rademacher(), 2.5), channels.Student(1))
    sample = model.sample(800)
    scored, plain = (amp(sample.data, m, 6, signal=sample.signal) for m in (model, model.model))
    assert scored.history[-1].alignment > 0.7 and plain.history[-1].alignment < 0.1


def test_limits_and_thresholds_scale_with_fisher_information():
    plain = cavity.SpikedWigner(priors.Bernoulli(0.02), 3600)
    model = EntrywiseNoise(plain, channels.Laplace(2))
    assert cavity.limits(model).phase == "hard"
    expected = 4 * cavity.thresholds(plain).algorithmic
    assert cavity.thresholds(model).algorithmic == pytest.approx(expected)
    wide = EntrywiseNoise(cavity.SpikedRectangular(*[priors.Gaussian()] * 2, 1, 4), model.channel)
    assert cavity.thresholds(wide).spectral == pytest.approx(2)


PROFILES = [
    VarianceProfile(MODEL, [[0.5, 2], [2, 4]]),
    VarianceProfile(wigner(priors.TwoPoint(0.3), 1.4), [[0.5, 1], [1, np.inf]], [0.4, 0.6]),
]


@pytest.mark.parametrize("model", PROFILES, ids=["mean", "spectral"])
def test_a_profile_follows_state_evolution(model):
    assert gap(model, 4, n=100_000) < 0.01
    assert within_sampling_error(model, 700)


@pytest.mark.parametrize("prior", [BIASED, priors.Rademacher()], ids=repr)
def test_a_flat_profile_of_single_entries_is_the_plain_model(prior):
    plain = wigner(prior)
    model = VarianceProfile(cavity.SpikedWigner(prior, 9 * plain.snr), np.full((210, 210), 9))
    data = plain.sample(210).data
    assert difference(state_evolution(model, 3), state_evolution(plain, 3)) < 1e-10
    found, expected = amp(3 * data, model, 3).estimate, amp(data, plain, 3).estimate
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-6)


@pytest.mark.parametrize("model", PROFILES, ids=["mean", "spectral"])
def test_a_profile_takes_any_denoiser(model):
    def with_memory(x, state):
        return 0.7 * np.sign(x + 0.5 * state.estimates[-1])

    assert gap(model, 3, n=150_000, denoiser=with_memory) < 0.01
    by_particles = state_evolution(model, 3, denoiser=lambda x, state: Bayes()(x, state))
    exact = state_evolution(model, 3)
    np.testing.assert_allclose(by_particles.block_overlaps, exact.block_overlaps, atol=2e-3)


@pytest.mark.parametrize(
    ("prior", "snr"),
    [
        (priors.Bernoulli(0.02), 900),
        (priors.Bernoulli(0.02), 1048.8),
        (priors.SparseRademacher(0.05), 401),
        (priors.Rademacher(), 0.999),
    ],
    ids=repr,
)
def test_a_flat_profile_has_the_limits_of_the_plain_model(prior, snr):
    flat = VarianceProfile(cavity.SpikedWigner(prior, 2 * snr), np.full((2, 2), 2), [0.3, 0.7])
    found, plain = cavity.limits(flat), cavity.limits(cavity.SpikedWigner(prior, snr))
    assert found.phase == plain.phase
    for name in ("q_amp", "q_bayes", "mutual_information", "matrix_mmse"):
        assert getattr(found, name) == pytest.approx(getattr(plain, name), rel=1e-6)


def test_a_profile_without_diagonal_blocks_has_the_limits_of_the_rectangular_model():
    signs, variances = priors.Rademacher(), [[np.inf, 1], [1, np.inf]]
    found = cavity.limits(VarianceProfile(cavity.SpikedWigner(signs, 4), variances, [1 / 3, 2 / 3]))
    expected = cavity.limits(cavity.SpikedRectangular(signs, signs, 4 / 3, 2))
    assert 3 * found.mutual_information == pytest.approx(expected.mutual_information)
    assert found.q_bayes == pytest.approx(np.dot(expected.q_bayes, [1 / 3, 2 / 3]))


def test_a_profile_of_many_blocks_starts_as_its_merged_form_does():
    few, signs = np.array([[1, 2, np.inf], [2, np.inf, 3], [np.inf, 3, 1]]), priors.Rademacher()
    merged, split = (
        state_evolution(VarianceProfile(wigner(signs), np.kron(few, np.ones((size, size)))), 0)
        for size in (1, 70)
    )
    assert split.spectral_threshold == pytest.approx(merged.spectral_threshold, rel=1e-9)
    assert split.block_overlaps[0, ::70] == pytest.approx(merged.block_overlaps[0], rel=1e-9)


def test_cumulants_match_closed_forms_and_the_recursion():
    assert SKEWED.cumulants(80) == pytest.approx([0, *0.5 ** np.arange(79)], abs=1e-8)
    moments = [stats.uniform(-1, 3).moment(order) for order in range(1, 9)]
    found = Spectrum.of(stats.uniform(-1, 3)).cumulants(8)
    assert found == pytest.approx(free_cumulants(moments), abs=1e-4)


def test_a_spectrum_from_eigenvalues_predicts_like_its_law():
    exact = state_evolution(InvariantNoise(MODEL, SKEWED))
    found = state_evolution(InvariantNoise(MODEL, SKEWED.eigenvalues(2000)))
    assert found.mse == pytest.approx(exact.mse, abs=4e-3)


@pytest.mark.parametrize("prior", [BIASED, priors.Bernoulli(0.3), priors.Rademacher()], ids=repr)
def test_oamp_on_the_semicircle_ends_where_bayes_amp_does(prior):
    model = wigner(prior, 1.5)
    found = state_evolution(InvariantNoise(model, Spectrum.semicircle()))
    assert found.overlap == pytest.approx(state_evolution(model).overlap, rel=1e-8)


@pytest.mark.parametrize(
    "gaussian", [MODEL, wigner(priors.TwoPoint(0.3))], ids=["mean", "spectral"]
)
def test_free_cumulant_amp_on_the_semicircle_is_amp(gaussian):
    model, options = InvariantNoise(gaussian, Spectrum.semicircle()), {"denoiser": np.tanh}
    found, plain = state_evolution(model, 5, **options), state_evolution(gaussian, 5, **options)
    assert difference(found, plain) < 2e-3
    np.testing.assert_allclose(found.covariance, plain.covariance, atol=2e-3)


@pytest.mark.parametrize(
    "model",
    [
        InvariantNoise(MODEL, SKEWED),
        InvariantNoise(wigner(priors.TwoPoint(0.3), 2.2), SKEWED),
        InvariantNoise(wigner(priors.Bernoulli(0.3), 1.2), stats.uniform(-1, 4)),
    ],
    ids=["mean", "spectral", "uniform"],
)
def test_oamp_follows_state_evolution(model):
    assert gap(model, 2, n=100_000) < 0.01


@pytest.mark.parametrize(
    "denoiser", [Bayes(), lambda x, state: 0.7 * np.sign(x + state.estimates[-1])]
)
def test_free_cumulant_amp_follows_state_evolution(denoiser):
    assert (
        gap(
            InvariantNoise(MODEL, stats.expon(-1).ppf(np.linspace(0, 0.95, 500))), denoiser=denoiser
        )
        < 0.01
    )


def test_free_cumulant_amp_follows_state_evolution_from_a_spectral_start(monkeypatch):
    model = InvariantNoise(wigner(priors.TwoPoint(0.3), 2.4), SKEWED)
    assert gap(model, 3, n=150_000, denoiser=np.tanh) < 0.01
    monkeypatch.setattr(BlockTrajectories, "onsager_term", lambda _: 0.0)
    assert gap(InvariantNoise(MODEL, SKEWED), 3, n=20_000, denoiser=np.sign) > 0.04


@pytest.mark.parametrize("prior", [priors.Rademacher(), priors.TwoPoint(0.3)], ids=repr)
def test_oamp_keeps_a_weak_outlier_at_small_sizes(prior):
    model = InvariantNoise(wigner(prior, 1.6), Spectrum.free_poisson(0.3))
    for seed in range(4):
        sample = model.sample(2000, seed, matrix_free=True)
        run = amp(sample.data, model, signal=sample.signal)
        assert run.status == "converged" and run.history[-1].mse < run.history[0].mse


def test_stored_rotations_follow_state_evolution_and_oamp_is_best():
    model = InvariantNoise(MODEL, SKEWED)
    assert within_sampling_error(model, 500, steps=2)
    assert state_evolution(model).mse < state_evolution(model, 10, denoiser=Bayes()).mse - 0.02


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: channels.Laplace(-1), "scale is -1"),
        (lambda: channels.Student(np.nan), "degrees is nan"),
        (lambda: channels.Missing(0), "observed is 0"),
        (lambda: EntrywiseNoise(MODEL, stats.uniform()), "between 0.0 and 1.0"),
        (lambda: EntrywiseNoise(MODEL, "laplace"), "channel is 'laplace'"),
        (lambda: EntrywiseNoise(MODEL, CHANNELS[1]).sample(9, matrix_free=True), "equivalent"),
        (lambda: EntrywiseNoise(MODEL, CHANNELS[1]).sample(2_000_000), "GB.*equivalent"),
        (lambda: VarianceProfile(MODEL, [[1, 2], [3, 1]]), r"\[0, 1\] is 2.0"),
        (lambda: VarianceProfile(MODEL, [[0]]), r"\[0, 0\] is 0.0"),
        (lambda: VarianceProfile(MODEL, np.ones((2, 2)), [0.5, 0.6]), "sum to 1"),
        (lambda: amp(np.full((4, 4), np.nan), PROFILES[0]), "is nan"),
        (lambda: state_evolution(VarianceProfile(MODEL, np.ones((33, 33))), start=1), "33 blocks"),
        (lambda: cavity.limits(VarianceProfile(MODEL, np.ones((200, 200)))), "200 blocks"),
        (lambda: state_evolution(WEAK_OUTLIER, denoiser=np.tanh), "does not converge"),
        (lambda: Spectrum.free_poisson(1), "skew is 1"),
        (lambda: InvariantNoise(MODEL, stats.norm()), "bounded"),
        (lambda: InvariantNoise(MODEL, SKEWED).sample(10**6), "GB.*matrix_free"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()
