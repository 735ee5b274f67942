"""`fit.model` is a model like any other."""

import numpy as np
import pytest

import cavity
from benchmarks.planted import clusters, planted, sparse
from cavity import priors


@pytest.mark.parametrize("loadings", [None, sparse, lambda _, size, rank: np.ones((size, rank))])
def test_state_evolution_of_the_model_predicts_the_error_of_the_fit(loadings):
    x, _ = planted(0, 1500, 2000, [1.6], scores=clusters, loadings=loadings)
    fit = cavity.denoise(x)
    assert isinstance(fit.model, cavity.SpikedRectangular)
    overlap = cavity.limits(fit.model).q_amp[0]
    assert 1 - overlap / fit.model.prior_u.power == pytest.approx(fit.error[0], abs=0.03)


def test_a_sample_of_the_model_is_as_hard_as_the_data():
    fit = cavity.denoise(planted(0, 1000, 1500, [2.2, 1.7], scores=clusters)[0])
    again = cavity.denoise(fit.model.sample(1000, seed=1).data)
    assert again.error == pytest.approx(fit.error, abs=0.07)


def test_a_symmetric_matrix_gives_back_the_model_that_made_it():
    model = cavity.SpikedWigner(priors.Rademacher(), snr=2.5)
    learnt = cavity.denoise(model.sample(1500, seed=0).data).model
    assert isinstance(learnt, cavity.SpikedWigner)
    shares = [cavity.limits(each).q_amp / each.prior.power for each in (learnt, model)]
    assert shares[0] == pytest.approx(shares[1], abs=0.04)


def test_noise_gives_a_model_without_signal():
    model = cavity.denoise(np.random.default_rng(0).standard_normal((200, 300))).model
    assert model.snr == 0 and model.alpha == 1.5
