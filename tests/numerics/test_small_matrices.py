import numpy as np
import pytest
from numpy.testing import assert_allclose

from cavity.numerics.small_matrices import determinant_size, diagonalise, is_positive_definite
from cavity.numerics.small_products import PADDING, dots, multiply

SPECTRA = {
    "mixed": lambda rng, k: rng.normal(size=k),
    "repeated": lambda rng, k: rng.integers(3, size=k) * 1.0,
    "graded": lambda rng, k: np.geomspace(1e-12, 1e20, k),
    "zero": lambda rng, k: np.zeros(k),
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("k", [1, 2, 3, 7, 40])
def test_a_symmetric_matrix_is_diagonalised_in_rising_order(k, spectrum):
    rng = np.random.default_rng(0)
    values = SPECTRA[spectrum](rng, k)
    for axes in (np.linalg.qr(rng.normal(size=(k, k)))[0], np.eye(k)):
        matrix, frame, work = (axes * values) @ axes.T, np.eye(k), np.empty((4, k))
        diagonalise(matrix.copy(), frame, work)
        rounding = 1e-13 * np.abs(values).max()
        assert_allclose(work[0], np.sort(values), atol=rounding)
        assert_allclose(frame @ matrix @ frame.T, np.diag(work[0]), atol=rounding)
        assert_allclose(frame @ frame.T, np.eye(k), atol=1e-13)


@pytest.mark.parametrize("k", [1, 2, 9])
def test_elimination_gives_the_determinant_and_the_sign_of_the_least_eigenvalue(k):
    matrix = np.random.default_rng(0).normal(size=(k, k)) * (1 - np.eye(k) * (k > 1))
    assert determinant_size(matrix.copy()) == pytest.approx(abs(np.linalg.det(matrix)))
    assert determinant_size(np.zeros((k, k))) == 0
    least = np.linalg.eigvalsh(square := matrix @ matrix.T)[0]
    assert is_positive_definite(square - 0.99 * least * np.eye(k))
    assert not is_positive_definite(square - 1.01 * least * np.eye(k))


@pytest.mark.parametrize(("rows", "others", "length"), [(1, 1, 1), (5, 3, 37), (8, 9, 64)])
def test_products_are_numpys(rows, others, length):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows, length + PADDING)), rng.normal(size=(others, length + PADDING))
    dots(a, b, length, found := np.empty((rows, others)), 0)
    assert_allclose(found, a[:, :length] @ b[:, :length].T)
    dots(a, a, length, half := np.empty((rows, rows)), 1)
    assert_allclose(np.tril(half), np.tril(a[:, :length] @ a[:, :length].T))
    multiply(found, b, length, a)
    assert_allclose(a[:, :length], found @ b[:, :length])
