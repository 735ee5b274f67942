"""Every model with every prior, start and denoiser."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import cavity
from cavity import channels, denoisers, priors
from tests.agreement import EDGE_PRIORS, LISTED, assert_finite, hint, path, unless_refused


def snr(prior, strength):
    return (strength / (np.trace(np.atleast_2d(prior.power)) / prior.dimension or 1)) ** 2


def wigner(prior, strength):
    return cavity.SpikedWigner(prior, snr(prior, strength))


def glm(channel):
    return lambda prior, strength: cavity.GLM(prior, channel, 0.3 + min(strength, 4))


MODELS = {
    "symmetric": wigner,
    "wide": lambda prior, s: cavity.SpikedRectangular(prior, prior, snr(prior, s), 1.5),
    "tall": lambda prior, s: cavity.SpikedRectangular(prior, LISTED[1], snr(prior, s), 0.5),
    "entrywise": lambda *x: cavity.EntrywiseNoise(wigner(*x), channels.Missing(0.7)),
    "profile": lambda *x: cavity.VarianceProfile(wigner(*x), [[0.5, 1], [1, np.inf]], [0.4, 0.6]),
    "lone block": lambda *x: cavity.VarianceProfile(wigner(*x), [[0.5, np.inf], [np.inf] * 2]),
    "invariant": lambda *x: cavity.InvariantNoise(wigner(*x), channels.Spectrum.free_poisson(0.3)),
    "linear": glm(channels.Linear(0.05)),
    "noiseless": glm(channels.Linear(0)),
    "perceptron": glm(channels.Probit(0)),
    "logistic": glm(channels.Logistic()),
    "counts": glm(channels.Poisson()),
    "magnitudes": glm(channels.PhaseRetrieval(0.01)),
}
STARTS = {"default": None, "mean": "mean", "spectral": "spectral", "one": 1, "hint": hint}
DENOISERS = {
    "default": None,
    "bayes": denoisers.Bayes(),
    "polynomial": denoisers.Polynomial(2),
    "soft": denoisers.SoftThreshold(0.7),
    "tanh": np.tanh,
    "sign": np.sign,
    "by hand": lambda x, state: denoisers.Bayes()(x, state),
    "memory": lambda x, state: np.tanh(x + 0.3 * state.estimates[-1]),
}
EDGE_STARTS = {"zero": 0, "huge": 1e40, "two columns": lambda x, rng: rng.random((len(x), 2))}
EDGE_DENOISERS = {
    "zero": np.zeros_like,
    "cube": lambda x: x**3,
    "exp": np.exp,
    "mask": lambda x: x > 0,
}


def one_of(*tables):
    return st.sampled_from([name for table in tables for name in table])


@settings(max_examples=60)
@given(
    kind=one_of(MODELS),
    prior=st.sampled_from(LISTED + EDGE_PRIORS),
    scale=st.sampled_from([1, 1, 1e-6, 1e4]),
    strength=st.sampled_from([0, 0.5, 1, 2, 2, 300]),
    start=one_of(STARTS, EDGE_STARTS),
    denoiser=one_of(DENOISERS, EDGE_DENOISERS),
    n=st.sampled_from([1, 2, 5, 60, 60]),
    stored=st.booleans(),
    steps=st.sampled_from([1, 3, 8, None]),
    damping=st.sampled_from([None, None, 0.4]),
)
def test_the_outcome_is_finite_or_a_refusal(
    kind, prior, scale, strength, start, denoiser, n, stored, steps, damping
):
    if (model := unless_refused(MODELS[kind], prior.scaled(scale), strength)) is None:
        return
    options = {
        "start": (STARTS | EDGE_STARTS)[start],
        "denoiser": (DENOISERS | EDGE_DENOISERS)[denoiser],
    }
    if sample := unless_refused(model.sample, n, matrix_free=not stored):
        known = {"signal": sample.signal, "damping": damping}
        if run := unless_refused(cavity.amp, sample.data, model, steps, **known, **options):
            assert_finite(run, steps)
    few = {"signal": sample and sample.signal} if type(model) is cavity.GLM else {"particles": 256}
    if prediction := unless_refused(cavity.state_evolution, model, steps, **few, **options):
        assert_finite(prediction, steps)


ODD_VALUES = [
    -1,
    0,
    0.5,
    1e300,
    np.nan,
    True,
    "x",
    (),
    (1, 2),
    [[1, 2]],
    {},
    np.arange(12),
    np.tanh,
]
NAMES = "steps denoiser start side signal seed particles damping tolerance progress method spectrum"


@given(one_of(MODELS), st.sampled_from(NAMES.split()), st.sampled_from(ODD_VALUES))
def test_an_odd_option_is_used_or_refused(kind, name, value):
    model = MODELS[kind](LISTED[1], 2)
    options = {"steps": 1, name: 1 if name == "progress" else value}
    if name in ("side", "particles"):
        options["denoiser"] = np.tanh
    for job, *data in ((cavity.amp, model.sample(12).data), (cavity.state_evolution,)):
        if name not in inspect.signature(job).parameters:
            with pytest.raises(TypeError, match=name):
                job(*data, model, **options)
        elif result := unless_refused(job, *data, model, **options):
            assert_finite(result, True)


FORMS = {
    "half": lambda y: y.astype(np.float16),
    "whole": lambda y: np.nan_to_num(y).round().astype(np.int8),
    "bool": lambda y: y > 0,
    "by column": np.asfortranarray,
    "huge": lambda y: 1e200 * y,
    "large": lambda y: 1e20 * y,
    "tiny": lambda y: 1e-200 * y,
    "zero": np.zeros_like,
    "ones": np.ones_like,
    "missing": lambda y: np.nan * y,
    "sparse": sparse.csr_array,
    "operator": aslinearoperator,
    "text": lambda y: y.astype(str),
    "empty": lambda y: y[:0, :0],
}


@given(one_of(MODELS), one_of(FORMS), st.sampled_from(LISTED[:2]), one_of(["default", "tanh"]))
def test_odd_data_are_used_or_refused(kind, form, prior, denoiser):
    model = MODELS[kind](prior, 2)
    data = model.sample(20).data
    data = (FORMS[form](data[0]), data[1]) if isinstance(data, tuple) else FORMS[form](data)
    if run := unless_refused(cavity.amp, data, model, 3, denoiser=DENOISERS[denoiser]):
        assert_finite(run, True)


def relative_gap(kind, prior, start, denoiser, n):
    """Between a run and its prediction, as a share of their powers. None if both refuse."""
    model = MODELS[kind](prior, 2)
    options = {"steps": 2, "start": STARTS[start], "denoiser": DENOISERS[denoiser]}
    sample = model.sample(n, matrix_free=True)
    run = unless_refused(cavity.amp, sample.data, model, signal=sample.signal, **options)
    prediction = unless_refused(cavity.state_evolution, model, **options)
    assert (run is None) == (prediction is None)
    if run is None:
        return None
    size = path(prediction, "power") + path(prediction, "mse")
    gaps = [np.abs(path(run, name) - path(prediction, name)) for name in ("mse", "overlap")]
    return (np.maximum(*gaps) / size).max()


@pytest.mark.parametrize("denoiser", DENOISERS)
@pytest.mark.parametrize("kind", ["symmetric", "tall", "profile", "invariant", "linear"])
def test_a_run_follows_its_prediction(kind, denoiser):
    """Priors and starts take turns."""
    turn = list(MODELS).index(kind) + list(DENOISERS).index(denoiser)
    prior, start = LISTED[3 * turn % len(LISTED)], list(STARTS)[turn % len(STARTS)]
    # From a constant start a prior of mean zero leaves the run to chance.
    start = "hint" if prior.is_centred and start in ("mean", "one") else start
    found = relative_gap(kind, prior, start, denoiser, 40_000)
    if found is None:
        found = relative_gap(kind, prior, "default", denoiser, 40_000)
    assert found < 0.05


def test_a_block_without_data_stays_at_zero_after_a_spectral_start():
    assert relative_gap("lone block", priors.Rademacher(), "spectral", "sign", 40_000) < 0.03


@pytest.mark.parametrize("kind", ["symmetric", "profile", "invariant", "linear"])
def test_each_model_shares_its_options_and_names_those_it_lacks(kind):
    model = MODELS[kind](LISTED[1], 2)
    sample = model.sample(50)
    shared = {"steps": 1, "signal": sample.signal, "seed": 3, "side": None}
    assert cavity.amp(sample.data, model, damping=0, **shared).status == "finished"
    assert cavity.state_evolution(model, **shared).status == "finished"
    lacking = {"side": hint} if kind == "linear" else {"method": "vamp"}
    refusal = rf"{next(iter(lacking))} is not an option of .*, which takes .*start"
    with pytest.raises(ValueError, match=refusal):
        cavity.amp(sample.data, model, **lacking)
    with pytest.raises(ValueError, match=refusal):
        cavity.state_evolution(model, **lacking)
    with pytest.raises(TypeError, match="dampng"):
        cavity.amp(sample.data, model, dampng=0.5)
    with pytest.raises(TypeError, match="damping"):
        cavity.state_evolution(model, damping=0.5)


@pytest.mark.parametrize("kind", ["symmetric", "wide", "profile", "invariant", "magnitudes"])
@pytest.mark.parametrize("shift", [1e-9, 0.01])
def test_a_faint_mean_does_not_leave_the_sign_to_chance(kind, shift):
    skewed = priors.TwoPoint(0.2)
    model = MODELS[kind](priors.Discrete(skewed.means + shift, skewed.weights), 2.5)
    for seed in range(4):
        sample = model.sample(300, seed)
        assert np.max(cavity.amp(sample.data, model, signal=sample.signal).history[-1].mse) < 0.3


def test_faint_growth_is_not_rest():
    model = wigner(priors.Discrete([-1 + 1e-13, 1 + 1e-13]), 1.5)
    prediction = cavity.state_evolution(model, start="mean")
    assert prediction.overlap == pytest.approx(cavity.limits(model).q_amp)
    run = cavity.amp(model.sample(500).data, model, start="mean")
    assert run.history[-1].power == pytest.approx(prediction.overlap, abs=0.1)
