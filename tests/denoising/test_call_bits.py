import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from cavity.denoising.call_bits import CallBits
from cavity.operators.convert import as_matrix


def test_bits_give_the_products_of_calls_in_any_units():
    rng = np.random.default_rng(0)
    calls = rng.integers(-1, 2, (300, 150)).astype(float)
    calls[rng.random(calls.shape) < 0.2] = np.nan
    calls[:, 7], calls[:, 8] = rng.choice([-1, 1], 300), 1
    x = calls * rng.lognormal(size=150) + rng.normal(size=150)
    bits, some = CallBits(as_matrix(x), np.arange(300), np.arange(150)), np.array([5, 299, 0])
    calls = np.delete(calls, [7, 8], axis=1)
    seen, filled = 1.0 * (calls == calls), np.nan_to_num(calls)
    assert bits.markers == 148
    assert_array_equal(bits.compared(some), (seen[some] @ seen.T, filled[some] @ filled.T))
    assert_allclose(bits.heterozygosity, (calls == 0).sum(axis=1) / seen.sum(axis=1), rtol=1e-6)
