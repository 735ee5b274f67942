"""The calculus with a spike, other vectors, free cumulants and rectangular matrices."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import fft, linalg, stats

import cavity
from cavity import channels, diagrams, lowdegree, priors
from cavity.diagrams import State, derive, expand

SKEWED = priors.Discrete([1, -1], [0.75, 0.25])
SPIKED = cavity.SpikedWigner(SKEWED, snr=4)
RECTANGULAR = cavity.SpikedRectangular(SKEWED, priors.Bernoulli(0.5), snr=4, alpha=0.5)
SIGNS = diagrams.free_cumulants([-1, 1], 8)


def step(x):
    return (1 + 2 * x + x**2) / 5


def three_steps(a, one):
    x = one
    for _ in range(3):
        x = a @ step(x)
    return x


def back_and_forth(a, one, v):
    columns = a.T @ one
    rows = a @ (step(columns) + v / 2)
    return rows, a.T @ step(rows) - columns.mean()


def matches(values, state, slack):
    """In the first two moments, relative to the state's size."""
    size = float(state.moment(2))
    return (
        abs(values.mean() - float(state.mean())) < slack * size**0.5
        and abs(np.mean(values**2) / size - 1) < 2 * slack
    )


def test_the_product_with_ones_is_the_mean_of_the_signal_times_the_signal_plus_a_gaussian():
    state, theta = expand(lambda a, one, theta: (a @ one, theta), model=SPIKED)
    assert str(state) == "theta + g1;  Var g1 = 1"
    assert (state.mean(), state.overlap(), (state - theta).moment(4)) == (Fraction(1, 2), 1, 3)
    assert state.terms == {diagrams.Tree.parse("(())"): 1}
    assert matches(state.sample(50_000), state, 0.02)
    with pytest.raises(ValueError, match="holds the vector theta"):
        _ = theta.terms


@pytest.mark.parametrize("correct", [True, False])
def test_an_iteration_on_a_spiked_matrix_follows_its_state(correct):
    amp, n = derive(three_steps, correct, model=SPIKED), 4000
    samples = (SPIKED.sample(n, seed) for seed in range(2))
    runs = [(amp(each.data / n**0.5), each.signal) for each in samples]
    values, signal = np.concatenate(runs, axis=1)
    assert matches(values, amp.state, 0.1)
    assert np.mean(values * signal) == pytest.approx(float(amp.state.overlap()), rel=0.12)
    assert expand(amp, model=SPIKED) == amp.state


def test_the_derived_state_evolution_is_that_of_the_theory():
    amp = derive(three_steps, model=SPIKED)
    path = cavity.state_evolution(SPIKED, 3, denoiser=lambda x: step(x), start=step(1.0)).history
    assert [each.mean for each in path[1:]] == pytest.approx([*map(float, amp.means)], rel=1e-7)
    variances = [*map(float, amp.variances)]
    assert [each.variance for each in path[1:]] == pytest.approx(variances, rel=1e-7)
    assert amp.formulas()[0] == "u0 = 4/5;  z1 = A u0;  z1 ~ 4/5 theta + N(0, 16/25)"


def test_the_trees_of_the_best_polynomial_are_these_diagrams():
    system = lowdegree.tree_system(SPIKED, 4, exact=True)
    # There, each edge carries the factor √snr.
    states = [State({tree: 2**tree.size}, model=SPIKED) for tree in system.trees]
    best = sum(c * state for c, state in zip(system.coefficients, states, strict=True))
    theta = expand(lambda a, one, theta: theta, model=SPIKED)
    assert (best - theta).moment(2) == system.mmse
    assert all(((best - theta) * state).mean() == 0 for state in states)


def with_averages(a, one):
    x = a @ (a @ one) ** 2
    return x * np.diag(a) + a**2 @ (a @ one) + x - (a @ one).mean()


@pytest.mark.parametrize("function", [with_averages, lambda a, one: a @ a @ a @ (a @ one + 1)])
@pytest.mark.parametrize(
    "law",
    [
        {"model": SPIKED},
        {"cumulants": [1, 2, 3, 5, 7, 11, 13, 17]},
        {"model": SPIKED, "cumulants": SIGNS},
    ],
)
def test_the_limit_of_the_exact_expansion_is_the_state(function, law):
    """The one counts cycles in graphs, and the other never sees a graph."""
    exact, state = expand(function, exact=True).limit(**law), expand(function, **law)
    assert exact == state and exact.terms == state.terms


def test_other_vectors_are_independent_with_their_priors():
    vectors = {"x": priors.Bernoulli(0.25), "y": priors.Gaussian()}
    state = expand(lambda a, one, x, y: a @ (x * (a @ y)) + x, vectors=vectors)
    assert state == expand(lambda a, one, x, y: x + a @ (x * (a @ y)), vectors=vectors)
    assert (state.mean(), state.variance()) == (Fraction(1, 4), Fraction(1, 4) + Fraction(1, 4))
    assert str(state) == "1/4 y + x + g1;  Var g1 = 1/4"


def test_free_cumulants_give_the_moments_of_the_spectrum_and_the_memory_of_paths():
    assert SIGNS[1::2] == [1, -1, 2, -5]
    cumulants = diagrams.free_cumulants([2, -1, 0, 0], 10)
    for power in range(1, 6):
        state = expand(
            lambda a, one, k=power: np.linalg.matrix_power(a, k) @ one, cumulants=cumulants
        )
        assert state.mean() == Fraction(2**power + (-1) ** power, 4)
        assert state.moment(2) == Fraction(4**power + 1, 4)
    amp = derive(lambda a, one: a @ a @ a @ a @ one, cumulants=SIGNS)
    assert amp.onsager == ((), (1,), (0, 1), (-1, 0, 1))
    assert expand(lambda a, one: a @ a @ one, cumulants=SIGNS) == 1


def test_invariant_noise_gives_the_state_evolution_of_fans_amp():
    model = cavity.InvariantNoise(SPIKED, channels.Spectrum.of(stats.beta(2, 3, -1, 3)))
    amp = derive(three_steps, model=model)
    found = cavity.state_evolution(
        model, 3, denoiser=lambda x: step(x), start=step(1.0), particles=2**16
    )
    assert np.array(amp.covariance, float) == pytest.approx(found.covariance[1:, 1:], rel=0.01)
    assert float(step(amp.state).overlap()) == pytest.approx(found.overlap, rel=0.01)


@pytest.mark.parametrize("name", ["Hadamard", "cosine"])
def test_orthogonal_transforms_behave_as_a_random_reflection(name):
    n, rng = 2048, np.random.default_rng(0)
    a = linalg.hadamard(n) / n**0.5 if name == "Hadamard" else fft.dct(np.eye(n), 4, norm="ortho")

    def iteration(a, one, x):
        for _ in range(4):
            x = a @ (x + x**3 / 10) / 1.5
        return x

    vectors = {"x": priors.Rademacher()}
    right, wrong = (derive(iteration, cumulants=each, vectors=vectors) for each in (SIGNS, None))
    starts = rng.choice([-1.0, 1.0], (6, n))
    assert matches(np.concatenate([right(a, x=x) for x in starts]), right.state, 0.05)
    # A corrected field has nothing left of the start, but Wigner's correction lacks the κ₄ term.
    remains = [
        np.mean([np.corrcoef(x, amp(a, x=x))[0, 1] for x in starts]) for amp in (right, wrong)
    ]
    assert abs(remains[0]) < 0.05 < 0.3 < abs(remains[1])


@pytest.mark.parametrize("correct", [True, False])
def test_an_iteration_on_a_rectangular_matrix_follows_its_states(correct):
    amp, n = derive(back_and_forth, correct, model=RECTANGULAR), 5000
    sample = RECTANGULAR.sample(n)
    runs = amp(sample.data / n**0.5, v=sample.signal[1])
    for values, signal, state in zip(runs, sample.signal, amp.state, strict=True):
        assert matches(values, state, 0.1)
        assert np.mean(values * signal) == pytest.approx(float(state.overlap()), rel=0.15)
    assert expand(amp, model=RECTANGULAR) == amp.state


def test_a_rectangular_matrix_has_the_marchenko_pastur_moments():
    noise = cavity.SpikedRectangular(SKEWED, SKEWED, 0, alpha=3)

    def moments(a, one):
        gram = a @ a.T
        return (gram @ one).mean(), (gram @ gram @ one).mean(), (a**2).mean() * a.shape[1]

    assert [each.mean() for each in expand(moments, model=noise)] == [3, 3 + 9, 3]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda a, one: a @ one, {"model": RECTANGULAR}, "wrong length"),
        (lambda a, one, u, v: u + v, {"model": RECTANGULAR}, "over the rows with one over the col"),
        (lambda a, one: np.diag(a), {"model": RECTANGULAR}, "diagonal of a rectangular"),
        (lambda a, one: a @ a @ a @ one, {"cumulants": [0, 1]}, "cumulant of order 3"),
        (lambda a, one: one, {"cumulants": "flat"}, "must list the numbers"),
        (lambda a, one: one, {"model": RECTANGULAR, "cumulants": SIGNS}, "Only the first"),
        (lambda a, one: one, {"model": cavity.BlockModel(snr=1)}, "must be a SpikedWigner"),
        (lambda a, one: one, {"model": SPIKED, "exact": True}, "Leave out model"),
        (lambda a, one: one, {"model": cavity.SpikedWigner(priors.Discrete(np.eye(2)))}, "scalar"),
        (lambda a, one: one, {"model": SPIKED, "vectors": {"theta": SKEWED}}, "name of a signal"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(ValueError, match=message):
        expand(function, **options)


def test_states_of_different_matrices_do_not_mix():
    with pytest.raises(ValueError, match="different matrices"):
        State("(())") * State("(())", model=SPIKED)


def test_a_named_vector_may_stand_in_the_place_of_one():
    assert expand(lambda a, theta: a @ theta, model=SPIKED).overlap() == 2
    amp = derive(lambda a, x: a @ (a @ x) ** 3, vectors={"x": priors.Rademacher()})
    a, x = diagrams.wigner_matrix(20), np.resize([1.0, -1.0], 20)
    assert np.allclose(amp(a, x=x), a @ (a @ x) ** 3 - 3 * x)
    assert expand(amp, vectors={"x": priors.Rademacher()}).moment(2) == 15


def test_a_centred_spectrum_adds_no_term_of_rounding():
    model = cavity.InvariantNoise(SPIKED, channels.Spectrum.free_poisson(0.5))
    assert "z1 = A u0;" in str(derive(lambda a, one: a @ one, model=model))


@pytest.mark.parametrize(
    "cumulants", [[0, -1], [0, 1, 0, -2], [0, 1, 2, 0], [3.0, 0, 1, 0], [0, 1, 0, -1, 0, 0]]
)
def test_cumulants_of_no_spectrum_are_refused(cumulants):
    with pytest.raises(ValueError, match="No spectrum has"):
        expand(lambda a, one: a @ one, cumulants=cumulants)


@pytest.mark.parametrize("shift", [0, 0.3, 1000.0])
@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_those_of_any_eigenvalues_are_taken(count, shift):
    eigenvalues = shift + 30 * np.random.default_rng(count).standard_normal(count)
    cumulants = diagrams.free_cumulants(eigenvalues, 14)
    assert expand(lambda a, one: a @ one, cumulants=cumulants).mean() == cumulants[0]
