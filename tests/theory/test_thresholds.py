import math

import numpy as np
import pytest
from hypothesis import given
from scipy import integrate, optimize, special

from cavity import SpikedRectangular, SpikedWigner, limits, priors, thresholds
from cavity.theory import phases
from cavity.theory.branches import Branches
from cavity.theory.curve import Curve, Line, Points
from cavity.theory.phases import phase_diagram
from cavity.theory.spiked.critical import critical_sparsity
from cavity.theory.thresholds import thresholds_from
from tests.reference_priors import FAMILIES, mixtures, prior_of


def test_reference_thresholds(analytic):
    keys = {
        "spectral": "spectral",
        "spinodal": "spinodal",
        "it": "information",
        "alg": "algorithmic",
    }
    for case in analytic["thresholds"]["cases"]:
        found = thresholds(SpikedWigner(prior_of(case["prior"])))
        assert found.first_order == case["first_order"]
        for key, name in keys.items():
            if f"snr_{key}" in case:
                assert getattr(found, name) == pytest.approx(case[f"snr_{key}"], rel=1e-7)


def test_reference_critical_sparsities(analytic):
    crossings = {case["family"]: case["param"] for case in analytic["it_meets_spectral"]["cases"]}
    for case in analytic["critical_sparsity"]["cases"]:
        found = critical_sparsity(FAMILIES[case["family"]])
        assert (found.hard_phase, found.snr) == pytest.approx(
            (case["param"], case["snr"]), rel=1e-6
        )
        assert found.beats_spectral == pytest.approx(crossings.get(case["family"], case["param"]))


def test_the_two_point_prior_has_its_closed_form():
    assert critical_sparsity(priors.TwoPoint).hard_phase == pytest.approx(0.5 - 12**-0.5, rel=1e-9)
    with pytest.raises(ValueError, match="no hard phase at both"):
        critical_sparsity(priors.TwoPoint, between=(0.3, 0.5))


@pytest.mark.parametrize("family", [priors.Bernoulli, priors.GaussBernoulli])
def test_a_fold_narrower_than_the_grid_is_found(family):
    rho = critical_sparsity(family).hard_phase
    assert thresholds(SpikedWigner(family(rho * (1 - 1e-6)))).first_order
    assert not thresholds(SpikedWigner(family(rho * (1 + 1e-6)))).first_order


def test_the_information_threshold_cuts_equal_areas():
    prior = priors.Bernoulli(0.015)
    snr = thresholds(SpikedWigner(prior)).information
    low, middle, high = (snr * p.overlap for p in limits(SpikedWigner(prior, snr)).fixed_points)

    def excess(gamma):
        return priors.scalar_channel(prior, gamma).overlap - gamma / snr

    areas = integrate.quad(excess, low, middle)[0], integrate.quad(excess, middle, high)[0]
    assert areas[0] == pytest.approx(-areas[1], rel=1e-7)


def test_very_sparse_priors_approach_their_limits():
    assert thresholds(SpikedWigner(priors.Bernoulli(1e-8))).algorithmic == pytest.approx(
        1e16 / math.e, 1e-5
    )
    signs = thresholds(SpikedWigner(priors.SparseRademacher(1e-4)))
    # The first terms of Q give a rise of 3ρ²/2 before the curve turns.
    assert signs.algorithmic / signs.spectral - 1 == pytest.approx(1.5e-8, rel=0.01)


@pytest.mark.parametrize(("rho", "error"), [(1e-8, 1e-8), (1e-12, 1e-5)])
def test_a_very_sparse_information_threshold_against_plain_quadrature(rho, error):
    odds, z = math.log(rho / (1 - rho)), np.arange(-14, 20, 0.01)
    mass = 0.01 * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)

    def strength_and_lead(gamma):
        one, zero = (odds + sign * gamma / 2 + gamma**0.5 * z for sign in (1, -1))
        q = rho * mass @ special.expit(one)
        psi = mass @ (rho * np.logaddexp(0, one) + (1 - rho) * np.logaddexp(0, zero))
        return gamma / q, (math.log1p(-rho) + psi - gamma * q / 4) / rho

    gamma = optimize.brentq(lambda g: strength_and_lead(g)[1], -3 * odds, -5 * odds)
    found = thresholds(SpikedWigner(priors.Bernoulli(rho))).information
    assert found == pytest.approx(strength_and_lead(gamma)[0], rel=error)


def test_without_a_hard_phase():
    signs = thresholds(SpikedWigner(priors.Rademacher()))
    assert signs.algorithmic == signs.information == signs.spinodal == signs.spectral == 1
    dense = thresholds(SpikedWigner(priors.Bernoulli(0.5)))
    assert (dense.algorithmic, dense.information, dense.spectral) == (None, None, 4)
    assert thresholds(SpikedWigner(priors.Discrete([0]))).phase(1e9) == "impossible"


@given(mixtures())
def test_limits_change_phase_within_a_hair_of_each_threshold(prior):
    found = thresholds(SpikedWigner(prior))
    edges = [
        found.spectral,
        *(v for t in found.transitions for v in (t.information, t.algorithmic)),
    ]
    for snr in np.outer(edges, [1 - 1e-8, 1 + 1e-8]).ravel():
        assert limits(SpikedWigner(prior, snr)).phase == found.phase(snr)
    assert all(t.spinodal <= t.information <= t.algorithmic for t in found.transitions)


def test_a_prior_of_two_scales_has_two_transitions():
    prior = priors.Discrete([0, 1, -1, 30, -30], [0.98 - 2e-6, 0.01, 0.01, 1e-6, 1e-6])
    found = thresholds(SpikedWigner(prior))
    assert len(found.transitions) == 2
    for each in found.transitions:
        below, above = (limits(SpikedWigner(prior, each.information * f)) for f in (0.9999, 1.0001))
        assert above.q_bayes > below.q_bayes + 1e-3


def test_unlike_directions_have_the_thresholds_of_their_coordinates():
    """The hard phase of the first is 0.4% wide, and far narrower than the steps of the search."""
    skewed, signs = priors.TwoPoint(0.19), priors.Rademacher().scaled(0.9)
    atoms = [[a, b] for a in skewed.means for b in signs.means]
    both = priors.Discrete(atoms, np.outer(skewed.weights, signs.weights).ravel())
    found, expected = (thresholds(SpikedWigner(prior)) for prior in (both, skewed))
    assert len(found.transitions) == 1
    for name in ("spinodal", "information", "algorithmic", "spectral", "detection"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-4)


def test_unlike_gaussian_directions_are_detected_with_the_strongest():
    model = SpikedRectangular(priors.Gaussian(0, [2, 1]), priors.Gaussian([0, 0]), alpha=4)
    found = thresholds(model)
    assert found.information == found.spectral == pytest.approx(0.25) and not found.first_order


def test_rectangular_thresholds_are_where_the_limits_jump():
    def model(snr):
        return SpikedRectangular(priors.Gaussian(), priors.GaussBernoulli(0.03), snr, 2.0)

    found = thresholds(model(1))
    assert found.spectral == pytest.approx(1 / (0.03 * 2**0.5))
    around = np.outer([found.information, found.algorithmic], [1 - 1e-8, 1 + 1e-8]).ravel()
    assert [limits(model(snr)).phase for snr in around] == ["impossible", "hard", "hard", "easy"]


@pytest.mark.parametrize(("perfect", "information"), [(None, 0.0), (Line(-0.25, 0.0), 0.25)])
def test_a_branch_at_infinity(perfect, information):
    """The parameter γ/(1 + γ²) rises to 1/2 and falls to 0, and the potential is minus it."""

    def at(gamma):
        parameter = gamma / (1 + gamma**2)
        return Points(parameter, (1 - gamma**2) / (1 + gamma**2), -parameter, -np.ones(len(gamma)))

    curve = Curve(at, np.geomspace(1e-3, 1e4, 50), end=0.0, perfect=perfect)
    found = thresholds_from(curve, None, "alpha")
    assert (found.spinodal, found.information, found.algorithmic) == pytest.approx(
        (0, information, 0.5)
    )
    assert [root.gamma for root in Branches(curve).roots(0.4)] == pytest.approx([0.5, 2, math.inf])


def test_a_diagram_over_snr_takes_one_call_for_each_column(monkeypatch):
    calls = []
    monkeypatch.setattr(phases, "thresholds", lambda model: calls.append(1) or thresholds(model))

    def model(snr, rho):
        return SpikedWigner(priors.SparseRademacher(rho), snr)

    found = phase_diagram(model, snr=[20, 350, 450], rho=[0.05, 0.3])
    assert (found.x_name, found.y_name, len(calls)) == ("rho", "snr", 2)
    assert found.phase.T.tolist() == [["impossible", "hard", "easy"], ["easy"] * 3]


@pytest.mark.parametrize(
    "model",
    [
        lambda a, snr: SpikedWigner(priors.Bernoulli(a), snr / a**2),
        lambda a, snr: SpikedRectangular(priors.Gaussian(), priors.Bernoulli(a), 40, snr),
        lambda a, snr: SpikedWigner(priors.Gaussian(0, [1, 300 * a]), snr / 20),
    ],
)
def test_every_cell_has_the_phase_of_its_model(model):
    found = phase_diagram(model, a=[0.005, 0.02], snr=[0.25, 0.6])
    expected = [[limits(model(a, snr)).phase for a in found.x] for snr in found.y]
    assert found.phase.tolist() == expected and len(np.unique(found.phase)) > 1
