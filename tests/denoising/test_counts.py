"""Counts that vary far more than Poisson's, and rows with very few."""

import numpy as np
import pytest
import scipy.sparse
from scipy import stats

import cavity
from benchmarks.planted import error
from cavity.denoising.counts import _mean_log


def cells(n, genes, depth, effect, shape=None):
    rng = np.random.default_rng(0)
    types = rng.integers(4, size=n)
    rates = np.exp(rng.normal(0, 1.5, genes) + effect * rng.normal(size=(4, genes)))
    means = depth * rng.lognormal(0, 0.5, (n, 1)) * (rates / rates.sum(axis=1)[:, None])[types]
    if shape:
        means *= rng.gamma(shape, 1 / shape, means.shape)
    return scipy.sparse.csr_array(rng.poisson(means)), np.eye(4)[types, 1:]


@pytest.mark.parametrize("dispersion", [0, 0.1, 5])
@pytest.mark.parametrize("factor", [0.01, 1, 300])
def test_the_mean_logarithm_is_the_sum_over_the_law(dispersion, factor):
    rates, counts = np.array([1e-5, 0.3, 8, 200]), np.arange(30_000)[:, None]
    law = stats.poisson(rates)
    if dispersion:
        law = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * rates))
    exact = (law.pmf(counts) * np.log1p(factor * counts)).sum(axis=0)
    assert _mean_log(rates, factor, dispersion) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("shape", [1, 0.3])
def test_overdispersion_is_measured_and_makes_no_component(shape):
    x, truth = cells(2200, 500, 3000, 0.5, shape)
    fit = cavity.denoise(x[:2000], counts=True)
    assert fit.rank == 3 and fit.calibration.depth.dispersion == pytest.approx(1 / shape, rel=0.2)
    assert error(truth[2000:], fit.transform(x[2000:])) < fit.error.mean() + 0.03


def test_strong_cell_types_are_not_taken_for_overdispersion():
    fit = cavity.denoise(cells(6000, 150, 2000, 1)[0], counts=True)
    assert fit.rank == 3 and fit.calibration.depth.dispersion < 0.02


@pytest.mark.parametrize(("genes", "depth"), [(100, 8), (500, 8), (100, 3), (500, 3)])
def test_a_few_counts_a_row_make_no_components_of_common_genes_and_no_duplicates(genes, depth):
    x, truth = cells(3000, genes, depth, 0.5)
    fit = cavity.denoise(x, counts=True)
    assert not len(fit.diagnostics.repeated_rows)
    for scores, predicted in zip(fit.scores.T, fit.error, strict=True):
        assert error(truth, scores[:, None]) < predicted + 0.12
    assert fit.rank or (genes, depth) != (100, 8)
