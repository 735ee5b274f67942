import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from cavity.numerics.tails import chi_square_cut, chi_square_tail, normal_cdf


def test_the_normal_law_is_scipys():
    x = np.r_[np.linspace(-37, 9, 97), np.inf, -np.inf, np.nan].reshape(10, 10).T
    assert_allclose(normal_cdf(x), special.ndtr(x), rtol=1e-12)


@pytest.mark.parametrize("degrees", [1, 2, 3, 10, 51, 400])
def test_the_chi_square_law_is_scipys(degrees):
    x = np.r_[0, np.geomspace(1e-6, 1300, 200)]
    assert_allclose(chi_square_tail(degrees, x), special.chdtrc(degrees, x), rtol=1e-10)
    for tail in (0.9, 0.025, 1e-9):
        assert chi_square_cut(degrees, tail) == pytest.approx(special.chdtri(degrees, tail))
