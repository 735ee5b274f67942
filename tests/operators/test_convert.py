from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from cavity.operators.convert import as_matrix, as_operator
from cavity.operators.genotypes import PackedGenotypes, pack
from cavity.operators.out_of_core.stacking import stack_columns
from cavity.operators.protocol import LowRank, Operator, ScoreTable
from cavity.operators.sparse.observed import ObservedEntries
from cavity.operators.views import LessDiagonal, PlusLowRank, Scaled, Transposed


def damaged():
    x = scipy.sparse.csr_array(np.eye(3))
    x.indices[1] = 7
    return x


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_matrix(np.ones(3)), "two axes"),
        (lambda: as_matrix([["a", "b"]]), "real numbers"),
        (lambda: as_matrix(np.array([[1, "n.d."]], dtype=object)), "n.d."),
        (lambda: as_matrix(np.ones((2, 2), complex)), "complex128"),
        (lambda: as_matrix(damaged()), "outside 0 to 2"),
        (lambda: as_matrix(np.eye(3)).matmat(np.ones((4, 1))), r"\(3, vectors\)"),
        (lambda: as_matrix(np.eye(3)).rows([3]), "outside 0 to 2"),
        (lambda: as_operator(np.ones((2, 3)), symmetric=True), "square"),
        (lambda: PackedGenotypes(np.zeros((5, 2), np.uint8), 9), r"\(SNPs, 3\)"),
        (lambda: pack(np.array([[0.5]])), "0.5 is not a genotype"),
        (lambda: ObservedEntries([0, 0], [1, 1], [2, 3], (2, 2)), "more than once"),
        (lambda: ObservedEntries([0], [2], [2], (2, 2)), "Column 2"),
        (lambda: stack_columns([np.eye(2), np.eye(3)]), "same samples"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_repeated_and_unsorted_entries_are_summed_in_a_copy(check_products):
    x = scipy.sparse.csr_array((np.uint8([200, 2, 100]), [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    check_products(as_matrix(x), np.array([[2.0, 0, 300], [0, 0, 0]]), 1e-12)
    assert x.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize("sparse", [False, True])
def test_costs_follow_the_stored_entries(sparse):
    n, at = 300_000, np.arange(0, 300_000, 100)
    entries = scipy.sparse.coo_array((np.full(len(at), 2.0), (at, at)), shape=(n, n))
    matrix = as_matrix(entries) if sparse else ObservedEntries(at, at, entries.data, (n, n))
    ones = np.ones(n)
    score = None if sparse else ScoreTable(5.0, np.array([-5.0, 5.0]))
    view = matrix.residual(LowRank(ones[:, None], ones[:, None]), ones, ones, score)
    assert view.squares(None, ones, ones)[0][0] == pytest.approx(n if sparse else 1)
    assert view.matmat(ones[:, None])[0, 0] == pytest.approx(2 - n if sparse else 1)
    assert view.diagonal()[0] == pytest.approx(1)
    assert matrix.summary().maximum == 2
    assert matrix.mask().matmat(ones[:, None])[0, 0] == (n if sparse else 1)
    assert matrix.is_symmetric()
    assert len(np.unique(matrix.row_hashes())) == len(at) + 1


def test_wrappers(check_products):
    rng = np.random.default_rng(0)
    x, rows, columns = rng.normal(size=(9, 6)), rng.random(9), rng.random(6)
    term = LowRank(rng.normal(size=(9, 2)), rng.normal(size=(6, 2)))
    operator = as_operator(aslinearoperator(x))
    assert as_operator(operator) is operator
    check_products(Scaled(operator, rows, columns), x * np.outer(rows, columns), 1e-12)
    check_products(Transposed(operator), x.T, 1e-12)
    check_products(PlusLowRank(operator, term), x + term.left @ term.right.T, 1e-12)
    check_products(LessDiagonal(as_operator(x[:6]), columns), x[:6] - np.diag(columns), 1e-12)
    operator = Mock(wraps=operator, shape=x.shape)
    operator.gram = partial(Operator.gram, operator)
    wrapped = Scaled(PlusLowRank(operator, term), rows, columns)
    for _ in range(5):
        wrapped.gram_product(np.ones((6, 3)), 1)
    assert (operator.round_trip.call_count, operator.product.call_count) == (5, 1)
