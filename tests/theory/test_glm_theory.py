import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import cavity
from cavity import GLM, channels, lasso, priors
from cavity.models.glm import geometric_spectrum
from cavity.theory.predictions import potential
from tests.agreement import EDGE_PRIORS, LISTED, unless_refused
from tests.reference_priors import prior_of

CHANNELS = {
    "linear": channels.Linear,
    "probit": channels.Probit,
    "logistic": lambda _: channels.Logistic(),
    "abs": channels.PhaseRetrieval,
}
SPARSE = priors.GaussBernoulli(0.2)


def model_of(case):
    channel = CHANNELS[case.get("channel", "linear")](case["noise"])
    return GLM(prior_of(case["prior"]), channel, case.get("alpha", 1))


def errors(prediction, count):
    return [step.mse for step in prediction.history[1 : count + 1]]


def test_reference_gamp_state_evolution(analytic):
    for case in analytic["gamp_state_evolution"]["cases"]:
        prediction = cavity.state_evolution(model_of(case))
        assert errors(prediction, 5) == pytest.approx(case["mse"], rel=1e-6)
        ends = prediction.mse, cavity.limits(model_of(case)).amp.mse
        assert ends == pytest.approx([case["mse_limit"]] * 2, rel=1e-6)


def test_reference_vamp_state_evolution(analytic):
    for case in analytic["vamp_state_evolution"]["cases"]:
        spectrum = geometric_spectrum(case["m"], case["n"], case["condition_number"])
        model = model_of(case | {"alpha": case["m"] / case["n"]})
        prediction = cavity.state_evolution(model, spectrum=spectrum)
        found = [*errors(prediction, 4), prediction.mse]
        assert found == pytest.approx([*case["mse"], case["mse_limit"]], rel=1e-7)


def test_reference_thresholds(analytic):
    for case in analytic["compressed_sensing"]["cases"]:
        marks = cavity.thresholds(GLM(priors.GaussBernoulli(case["rho"]), channels.Linear(0)))
        found = marks.algorithmic, marks.information, lasso.donoho_tanner(case["rho"])
        assert found == pytest.approx((case["alpha_amp"], case["rho"], case["alpha_l1"]), rel=1e-7)
    names = {"alpha_amp": "algorithmic", "alpha_it": "information", "alpha_weak": "spectral"}
    for case in analytic["glm_thresholds"]["cases"]:
        marks = cavity.thresholds(model_of(case))
        for key in names.keys() & case.keys():
            assert getattr(marks, names[key]) == pytest.approx(case[key], rel=1e-6)


def test_reference_lasso(analytic):
    for case in analytic["lasso"]["cases"]:
        found = lasso.risk(model_of(case), case["lam"])
        for key in ("kappa", "tau", "mse", "active"):
            assert getattr(found, key) == pytest.approx(case[key], rel=1e-7)


def test_gaussian_prior_gives_the_risk_of_ridge():
    alpha, noise = 0.7, 0.2
    middle = alpha + noise - 1
    expected = (math.sqrt(middle**2 + 4 * noise) - middle) / 2
    found = cavity.limits(GLM(priors.Gaussian(), channels.Linear(noise), alpha))
    assert found.mmse == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("channel", [channels.Linear(0.01), channels.Probit(0.1)], ids=repr)
@pytest.mark.parametrize("alpha", [0.6, 1, 2])
def test_vamp_and_gamp_end_together_on_independent_entries(channel, alpha):
    model = GLM(SPARSE, channel, alpha)
    ends = [cavity.state_evolution(model, method=method).mse for method in ("gamp", "vamp")]
    assert ends[0] == pytest.approx(ends[1], rel=1e-6)


def test_information_grows_by_what_one_more_sample_tells():
    low, middle, high = (
        cavity.limits(GLM(SPARSE, channels.Linear(0.05), alpha)) for alpha in (0.799, 0.8, 0.801)
    )
    slope = (high.mutual_information - low.mutual_information) / 0.002
    assert slope == pytest.approx(0.5 * math.log(1 + middle.mmse / 0.05), rel=1e-4)
    value = potential(GLM(SPARSE, channels.Linear(0.05), 0.8), middle.q_bayes)
    assert value == pytest.approx(middle.bayes.potential, rel=1e-7)


@pytest.mark.parametrize("channel", [channels.Linear, channels.PhaseRetrieval])
def test_information_keeps_growing_as_noise_vanishes(channel):
    low, high = (cavity.limits(GLM(priors.Gaussian(), channel(x), 3)) for x in (1e-10, 1e-20))
    gain = high.mutual_information - low.mutual_information
    assert gain == pytest.approx(0.5 * math.log(1e10), rel=1e-4)


@pytest.mark.parametrize(
    ("alpha", "phase"), [(0.4, "impossible"), (0.8, "easy"), (1.05, "hard"), (1.3, "easy")]
)
def test_phases_of_phase_retrieval(alpha, phase):
    assert cavity.limits(GLM(priors.Gaussian(), channels.PhaseRetrieval(), alpha)).phase == phase


def test_a_likelihood_of_ones_own_matches_the_built_in_channel():
    own = channels.Likelihood(lambda y, z: special.log_ndtr(y * z / 0.5), values=[-1, 1])
    found = [cavity.state_evolution(GLM(SPARSE, c, 2), 3).mse for c in (own, channels.Probit(0.25))]
    assert found[0] == pytest.approx(found[1], rel=1e-5)


def test_lasso_at_its_ends_and_at_its_best():
    tall = GLM(SPARSE, channels.Linear(0.3), 2.5)
    assert lasso.risk(tall, 0).mse == pytest.approx(0.3 / 1.5)
    assert lasso.risk(tall, 1e3).mse == pytest.approx(0.2)
    best = lasso.best_penalty(tall)
    nearby = [lasso.risk(tall, factor * best.penalty).mse for factor in (0.98, 1.02)]
    assert cavity.limits(tall).mmse < best.mse < min(nearby)


def test_basis_pursuit_turns_exact_at_the_donoho_tanner_line():
    line = lasso.donoho_tanner(0.2)
    below, above = (lasso.risk(GLM(SPARSE, channels.Linear(0), f * line), 0) for f in (0.99, 1.01))
    assert below.mse > 1e-5
    assert above.mse == 0


def test_soft_thresholding_ends_at_the_lasso():
    model = GLM(SPARSE, channels.Linear(0.05), 0.7)
    exact = lasso.risk(model, 0.2)
    denoiser = cavity.denoisers.SoftThreshold(exact.kappa)
    assert cavity.state_evolution(model, 12, denoiser=denoiser).mse == pytest.approx(
        exact.mse, 0.03
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ep"}, "gamp"),
        ({"spectrum": [[1.0]]}, "singular values"),
        ({"condition_number": 0.5}, "1 or more"),
        ({"start": "spectral"}, "mean zero"),
        ({"start": np.arange(5)}, "signal="),
        ({"denoiser": np.tanh}, "Linear"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cavity.state_evolution(GLM(SPARSE, channels.Logistic()), **options)


PRIORS = st.builds(
    priors.Mixture.scaled,
    st.sampled_from([p for p in LISTED + EDGE_PRIORS if not p.is_vector and p.variance]),
    st.sampled_from([1, 1e-4, 1e3]),
)
NOISES, ALPHAS = st.sampled_from([0, 1e-10, 0.1, 1e4]), st.sampled_from([1e-3, 0.5, 1, 3, 1e4])


@given(PRIORS, st.sampled_from(list(CHANNELS)), NOISES, ALPHAS)
def test_state_evolution_ends_where_the_limits_say(prior, channel, noise, alpha):
    model = GLM(prior, CHANNELS[channel](noise), alpha)
    if (found := unless_refused(cavity.limits, model)) is None:
        return
    slack = 1e-4 * prior.variance
    assert 0 <= found.mmse <= found.amp.mse <= prior.variance + slack
    assert found.mutual_information > -1e-4
    assert cavity.state_evolution(model).mse == pytest.approx(found.amp.mse, abs=10 * slack)


@given(PRIORS, NOISES, ALPHAS, st.sampled_from([0, 1e-9, 0.3, 1e3]))
def test_the_lasso_is_no_better_than_its_best_or_than_bayes(prior, noise, alpha, penalty):
    model = GLM(prior, channels.Linear(noise), alpha)
    best, slack = lasso.best_penalty(model), 1e-4 * prior.power
    assert cavity.limits(model).mmse - slack <= best.mse <= prior.power + slack
    if found := unless_refused(lasso.risk, model, penalty):
        assert found.mse >= best.mse - slack and 0 <= found.active <= min(alpha, 1) + 1e-6
