import itertools
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from cavity import SpikedRectangular, SpikedWigner, lowdegree, priors
from cavity.graphs.trees import Tree, rooted_trees
from cavity.lowdegree import tree_messages
from cavity.lowdegree.partitions import trimmed
from cavity.lowdegree.tree_messages import tree_polynomials

METHODS = ("products", "messages", "matrix-amp")
SYMMETRIC = SpikedWigner(priors.Bernoulli(0.4), snr=8)
RECTANGULAR = SpikedRectangular(priors.Discrete([-1, 1]), priors.Bernoulli(0.4), snr=6, alpha=0.6)


def summed_over_labellings(matrices, tree, side, root):
    """F_T from its definition. In a rectangular matrix, the sides alternate down the tree."""
    parents = [0, *(parent for parent, _ in tree.edges)]
    sides = [side]
    for parent in parents[1:]:
        sides.append(len(matrices) - 1 - sides[parent])
    total = 0
    for rest in itertools.product(*(range(len(matrices[each])) for each in sides[1:])):
        label = (root, *rest)
        names = list(zip(sides, label, strict=True))
        if all(names[v] not in (names[u], names[parents[u]]) for u, v in tree.edges):
            total += math.prod(matrices[sides[u]][label[u], label[v]] for u, v in tree.edges)
    return total


@pytest.mark.parametrize("shape", [(5, 5), (3, 4)])
def test_messages_give_the_sums_over_non_reversing_labellings(shape, monkeypatch):
    monkeypatch.setattr(tree_messages, "_BLOCK_ENTRIES", 10)
    y = np.random.default_rng(0).integers(-3, 4, shape)
    matrices = [y + y.T] if shape[0] == shape[1] else [y, y.T]
    trees = rooted_trees(4)
    for side, values in enumerate(tree_polynomials(matrices, 1.0, trees)):
        expected = [
            [summed_over_labellings(matrices, tree, side, root) for tree in trees]
            for root in range(len(values))
        ]
        assert values.tolist() == expected


def test_messages_store_nothing_of_the_size_of_the_matrix(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    data, best = SYMMETRIC.sample(1500).data, lowdegree.estimator(SYMMETRIC, 3, method="messages")
    best(data[:9, :9])
    tracemalloc.start()
    best(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 5


def test_the_default_takes_one_product_for_each_degree():
    data, calls = SYMMETRIC.sample(50).data, []
    np.fill_diagonal(data, 0)
    counted = LinearOperator(data.shape, lambda v: calls.append(v) or data @ v, dtype=float)
    best = lowdegree.estimator(SYMMETRIC, 5)
    np.testing.assert_allclose(best(counted), best(data))
    assert len(calls) == 5


@pytest.mark.parametrize("method", METHODS[:2])
def test_the_estimate_is_a_polynomial_of_that_degree(method):
    best = lowdegree.estimator(SYMMETRIC, 4, method=method)
    start, direction = (SYMMETRIC.sample(8, seed).data for seed in (0, 1))
    along = np.array([best(start + 0.5 * step * direction) for step in range(6)])
    assert np.abs(np.diff(along, 5, axis=0)).max() < 1e-9 * np.abs(np.diff(along, 4, axis=0)).max()


@pytest.mark.parametrize("noise", ["gaussian", "rademacher"])
@pytest.mark.parametrize("model", [SYMMETRIC, RECTANGULAR])
def test_simulations_reach_the_computed_error(model, noise):
    samples = [model.sample(500, seed, noise=noise) for seed in range(24)]
    for method in METHODS:
        best = lowdegree.estimator(model, 3, method=method)
        errors = np.array([squared_errors(best(each.data), each.signal) for each in samples])
        spread = errors.std(axis=0) / math.sqrt(len(samples))
        assert np.all(np.abs(errors.mean(axis=0) - best.mmse) < 3.5 * spread)
        assert np.all(spread < 0.1 * np.array(best.mmse))


def squared_errors(estimate, signal):
    pairs = (
        zip(estimate, signal, strict=True) if isinstance(signal, tuple) else [(estimate, signal)]
    )
    return [np.mean((a - b) ** 2) for a, b in pairs]


@pytest.mark.parametrize("model", [SYMMETRIC, RECTANGULAR])
def test_a_high_degree_reaches_its_error_at_large_n(model):
    best, sample = lowdegree.estimator(model, 7), model.sample(200_000, matrix_free=True)
    np.testing.assert_allclose(squared_errors(best(sample.data), sample.signal), best.mmse, 0.04)


def test_another_target():
    model = SpikedWigner(priors.Gaussian(1, 0.5), snr=2)
    sample = model.sample(200_000, matrix_free=True)
    for degree in (0, 1, 4):
        best = lowdegree.estimator(model, degree, target=[0, 0, 1])
        assert best.mmse == pytest.approx(lowdegree.mmse(model, degree, target=[0, 0, 1]))
        error = np.mean((best(sample.data) - sample.signal**2) ** 2)
        assert error == pytest.approx(best.mmse, rel=0.03)


@pytest.mark.parametrize("method", ["products", "matrix-amp"])
def test_the_methods_meet_as_n_grows(method):
    one, other = (lowdegree.estimator(SYMMETRIC, 3, method=each) for each in (method, "messages"))
    gaps = []
    for n in (100, 800):
        draws = [SYMMETRIC.sample(n, seed).data for seed in range(8)]
        gaps.append(np.median([np.mean((one(data) - other(data)) ** 2) for data in draws]))
    assert gaps[1] < gaps[0] / 3
    assert gaps[1] < 2e-3


@pytest.mark.parametrize("method", METHODS)
def test_without_anything_to_learn_the_estimate_is_the_mean(method):
    for model, degree in [
        (SYMMETRIC, 0),
        (SpikedWigner(SYMMETRIC.prior, 0), 3),
        (SpikedWigner(priors.Rademacher(), 4), 3),
        (SpikedWigner(priors.Discrete([2])), 3),
    ]:
        estimate = lowdegree.estimator(model, degree, method=method)(model.sample(20).data)
        np.testing.assert_allclose(estimate, np.full(20, model.prior.mean), atol=1e-12)


def test_other_kinds_of_matrix_give_the_same_estimate():
    data, best = np.round(SYMMETRIC.sample(30).data), lowdegree.estimator(SYMMETRIC, 3)
    for same in (data.astype(int), data.tolist(), scipy.sparse.csr_array(data)):
        np.testing.assert_allclose(best(same), best(data), atol=1e-9)
    np.testing.assert_allclose(best(data.astype("f4")), best(data), atol=1e-5)
    with pytest.raises(ValueError, match="symmetric"):
        best(scipy.sparse.csr_array(np.triu(data)))


@pytest.mark.parametrize("method", METHODS)
def test_bad_matrices_are_refused(method):
    best, data = lowdegree.estimator(SYMMETRIC, 2, method=method), SYMMETRIC.sample(200).data
    holed = data.copy()
    holed[3, 4] = holed[4, 3] = np.nan
    cases = {
        r"data\[3, 4\] is nan": holed,
        "symmetric matrix": np.triu(data),
        "square": data[:5],
        "must be a matrix": data[0],
        "mean square": data * 1e160,
        "overflows": data + np.pad([[0, 1e200], [1e200, 0]], (0, 198)),
    }
    for message, bad in cases.items():
        with pytest.raises(ValueError, match=message):
            best(bad)
    with pytest.raises(ValueError, match="transpose"):
        lowdegree.estimator(RECTANGULAR, 2, method=method)(RECTANGULAR.sample(50).data.T)


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match="one of products"):
        lowdegree.estimator(SYMMETRIC, 2, method="trees")
    with pytest.raises(ValueError, match="Lower it to 26"):
        lowdegree.estimator(SYMMETRIC, 40)
    with pytest.raises(ValueError, match="3,047 trees"):
        lowdegree.estimator(SYMMETRIC, 10, method="messages")
    with pytest.raises(ValueError, match="need its entries"):
        lowdegree.estimator(SYMMETRIC, 2, method="messages")(SYMMETRIC.sample(9, 0, True).data)


def test_coefficients_print_by_tree():
    lines = str(lowdegree.estimator(SpikedWigner(priors.Gaussian(1, 1)), 1).by_tree()).splitlines()
    assert [line.split() for line in lines[1:]] == [["()", "0.5"], ["(())", "0.5"]]


def test_reference_values(reference_models, combinatorial):
    values = combinatorial["estimators"]
    model, matrix = reference_models[values["prior"]], np.array(values["matrix"])
    (found,) = tree_polynomials([matrix], 1.0, [Tree.parse(text) for text in values["F"]])
    assert found.T.tolist() == list(values["F"].values())
    for method, name in (("products", "graded_output"), ("messages", "tree_output")):
        estimate = lowdegree.estimator(model, 3, method=method)(matrix / math.sqrt(6))
        np.testing.assert_allclose(estimate, values[name], atol=1e-12, rtol=0)

    graded, errors = values["graded"], lowdegree.mmse_by_degree(model, 3, exact=True)
    expected = [{trimmed(tuple(index)): Fraction(x) for index, x in u} for u in graded["u"]]
    assert lowdegree.estimator(model, 3).by_partition() == expected
    assert [str(a - b) for a, b in itertools.pairwise([Fraction(5, 4), *errors])] == graded["delta"]
    assert [[str(errors[d])] * d for d in range(3)] == graded["onsager"]
