import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cavity

RNG = np.random.default_rng(0)
TYPES, BATCHES = RNG.integers(2, size=(2, 150))
RATES = RNG.gamma(3, 0.4, (2, 80))[TYPES] * RNG.gamma(3, 0.4, (2, 80))[BATCHES]
COUNTS = RNG.poisson(RATES * RNG.uniform(1, 4, (150, 1)))


def test_a_frame_gives_results_that_join_with_it():
    for index in (np.arange(150) * 3, [f"0{at}" for at in range(150)]):
        frame = pd.DataFrame(np.log1p(COUNTS), index).add_prefix("g")
        fit = cavity.denoise(frame, rank=2)
        assert_array_equal(frame.join(fit.to_frame())[["PC1", "PC2"]], fit.scores)
        assert list(fit.to_frame("loadings").index) == list(frame.columns)
    with pytest.raises(ValueError, match="scores_sd"):
        fit.to_frame("mean")


@pytest.fixture
def cells():
    obs = pd.DataFrame({"batch": pd.Categorical(BATCHES)}, index=[f"c{at}" for at in range(150)])
    var = pd.DataFrame({"highly_variable": np.arange(80) > 9}, index=[f"g{at}" for at in range(80)])
    return anndata.AnnData(scipy.sparse.csr_array(COUNTS), obs, var)


def test_annotate_fills_the_slots_of_pca(cells, tmp_path):
    fit = cavity.annotate(cells, counts=True, covariates="batch", genes="highly_variable")
    first = cells.obsm["X_pca"][:, 0]
    assert abs(np.corrcoef(first, TYPES)[0, 1]) > 0.9
    assert_allclose(cells.varm["PCs"], np.vstack([np.zeros((10, fit.rank)), fit.loadings]))
    cavity.annotate(cells, counts=True, genes=None, key="other")
    assert_array_equal(cells.obsm["X_pca"], fit.scores)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert_array_equal(anndata.read_h5ad(tmp_path / "cells.h5ad").uns["pca"]["error"], fit.error)


def test_a_column_of_highly_variable_genes_changes_nothing_unasked(cells):
    fit = cavity.annotate(cells)
    del cells.var["highly_variable"]
    assert_array_equal(cavity.annotate(cells).scores, fit.scores)


def test_scanpy_takes_the_result_for_its_neighbours(cells):
    scanpy = pytest.importorskip("scanpy")
    from sklearn.neighbors import KNeighborsTransformer

    fit = cavity.annotate(cells, counts=True)
    scanpy.pp.neighbors(cells, method="gauss", transformer=KNeighborsTransformer(n_neighbors=5))
    row = cells.obsp["distances"][[0]]
    assert_allclose(
        row.data, np.linalg.norm(fit.scores[row.indices] - fit.scores[0], axis=1), 0, 1e-5
    )


def test_the_manuals_resolution_keeps_cell_types_whole():
    scanpy, _ = pytest.importorskip("scanpy"), pytest.importorskip("igraph")
    manual = (Path(__file__).parents[2] / "docs" / "ecosystem.md").read_text(encoding="utf-8")
    resolution = float(re.findall(r"resolution=([\d.]+)", manual)[0])
    rng = np.random.default_rng(0)
    types = rng.integers(4, size=600)
    adata = anndata.AnnData(rng.poisson(rng.gamma(4, 0.25, (4, 300))[types]))
    cavity.annotate(adata, counts=True)
    scanpy.pp.neighbors(adata)
    scanpy.tl.leiden(adata, flavor="igraph", n_iterations=2, resolution=resolution)
    assert np.count_nonzero(pd.crosstab(types, adata.obs["leiden"].to_numpy())) == 4


def test_the_variance_ratio_is_that_of_the_standardised_data():
    rng = np.random.default_rng(0)
    signal = np.outer(rng.choice([-1, 1], 300), rng.choice([-0.5, 0.5], 200))
    cells = anndata.AnnData((signal + rng.normal(size=signal.shape)) * rng.uniform(1, 9, 200))
    cavity.annotate(cells)
    assert_allclose(cells.uns["pca"]["variance_ratio"], [0.25 / 1.25], rtol=0.05)


def test_annotate_recognises_raw_counts(cells):
    fit = cavity.annotate(cells)
    assert "raw counts" in cells.uns["pca"]["notes"][0]
    assert_array_equal(fit.scores, cavity.annotate(cells, counts=True).scores)
    assert cavity.annotate(cells, counts=False).calibration.depth is None
    cells.X = cells.X.log1p()
    assert cavity.annotate(cells).calibration.depth is None
