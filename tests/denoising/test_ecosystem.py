import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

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
    assert_allclose(
        cells.varm["PCs"][:, : fit.rank], np.vstack([np.zeros((10, fit.rank)), fit.loadings])
    )
    cavity.annotate(cells, counts=True, genes=None, key="other")
    assert_array_equal(cells.obsm["X_pca"][:, : fit.rank], fit.scores)
    assert_allclose(cells.obsm["X_pca"] @ cells.varm["PCs"][10:].T, fit.scores @ fit.loadings.T)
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
    scanpy.pp.neighbors(
        cells, method="gauss", n_pcs=fit.rank, transformer=KNeighborsTransformer(n_neighbors=5)
    )
    row = cells.obsp["distances"][[0]]
    assert_allclose(
        row.data, np.linalg.norm(fit.scores[row.indices] - fit.scores[0], axis=1), 0, 1e-5
    )


def test_scanpys_default_clusters_are_no_worse_than_on_pca_and_groups_keep_types_whole():
    scanpy, _ = pytest.importorskip("scanpy"), pytest.importorskip("igraph")
    from sklearn.metrics import adjusted_rand_score

    def agreement(adata, **options):
        scanpy.pp.neighbors(adata, **options)
        scanpy.tl.leiden(adata, flavor="igraph", n_iterations=2)
        return adjusted_rand_score(types, adata.obs["leiden"])

    rng = np.random.default_rng(0)
    types = rng.integers(4, size=1200)
    states = np.exp(0.08 * rng.normal(size=(1200, 4)) @ rng.normal(size=(4, 300)))
    adata = anndata.AnnData(rng.poisson(rng.gamma(12, 1 / 12, (4, 300))[types] * states))
    plain = anndata.AnnData(np.log1p(adata.X))
    scanpy.pp.pca(plain)
    cavity.annotate(adata, counts=True)
    assert agreement(adata) > agreement(plain) - 0.02
    assert adjusted_rand_score(types, adata.obs["cavity_group"]) > 0.98


@pytest.fixture
def tissue():
    """Two domains that the counts hardly show, in two batches."""
    rng = np.random.default_rng(0)
    places = rng.random((600, 2))
    domains, batches = places[:, 0] < 0.5, rng.integers(2, size=600)
    rates = rng.gamma(30, 1 / 30, (2, 60))[domains * 1] * rng.gamma(9, 1 / 9, (2, 60))[batches]
    obs = pd.DataFrame({"batch": batches, "x": places[:, 0], "y": places[:, 1]})
    adata = anndata.AnnData(rng.poisson(3 * rates), obs.rename(index="c{}".format))
    adata.obsm["spatial"], adata.uns["domains"] = places, domains
    adata.obsp["near"] = scipy.sparse.csr_array(squareform(pdist(places) < 0.07) * 1.0)
    return adata


def test_annotate_takes_batches_and_neighbours_by_their_keys(tissue, tmp_path):
    def missed(**options):
        cavity.annotate(tissue, counts=True, batch="batch", **options)
        return 1 - np.corrcoef(tissue.obsm["X_pca"][:, 0], tissue.uns["domains"])[0, 1] ** 2

    alone, placed = missed(), missed(neighbours="spatial")
    assert max(placed, missed(neighbours="near")) < 0.6 * alone
    assert missed(neighbours="x,y") == placed == missed(neighbours=tissue.obsm["spatial"])
    tissue.write_h5ad(tmp_path / "tissue.h5ad")
    assert abs(np.corrcoef(tissue.obs["cavity_group"].cat.codes, tissue.uns["domains"])[0, 1]) > 0.9
    tissue.obsm["embedding"] = cavity.denoise(tissue, 2, counts=True, batch="batch").field_scores
    with pytest.raises(ValueError, match="foretell each sample's own noise"):
        missed(neighbours="embedding")
    with pytest.raises(ValueError, match="an embedding that scanpy makes"):
        missed(neighbours="X_pca")
    tissue.obsm["X_umap_harmony"] = coordinates = tissue.obsm["spatial"] + 1
    tissue.obs[["tSNE_1", "tSNE_2"]] = coordinates + 1
    for given in (coordinates, "X_umap_harmony", "tSNE_1,tSNE_2", tissue.obs[["tSNE_1", "tSNE_2"]]):
        with pytest.raises(ValueError, match="names an embedding"):
            missed(neighbours=given)
    with pytest.raises(ValueError, match="'X_umap_harmony' names an embedding"):
        cavity.denoise(tissue, counts=True, neighbours=coordinates)
    with pytest.raises(ValueError, match="neither a file, nor a key"):
        cavity.annotate(tissue, neighbours="spacial")


def test_annotate_stores_groups_and_programmes_under_a_key(cells):
    fit = cavity.annotate(cells, genes="highly_variable", key="mine")
    groups, programmes = fit.groups(), fit.programmes()
    assert_array_equal(cells.obs["mine_group"].astype(int), groups.labels)
    assert_array_equal(cells.obs["mine_group_probability"], groups.probabilities.max(axis=1))
    assert_array_equal(cells.obsm["mine_programmes"], programmes.scores)
    assert_array_equal(cells.varm["mine_programmes"][10:], programmes.loadings)
    assert (cells.varm["mine_programmes_false_sign_rate"][:10] == 1).all()


def test_annotate_fits_the_assays_of_a_mudata_together(cells):
    mudata = pytest.importorskip("mudata")
    rng = np.random.default_rng(1)
    values = 2 * rng.normal(size=(2, 12))[TYPES] + rng.normal(size=(150, 12))
    protein = anndata.AnnData(values, cells.obs[[]])
    with mudata.set_options(pull_on_update=False):
        both = mudata.MuData({"rna": cells[20:].copy(), "protein": protein[::-1].copy()})
    order = [int(name[1:]) for name in both.obs_names]
    both.obs["run"] = BATCHES[order]
    fit = cavity.annotate(both, batch="run", genes={"rna": "highly_variable"})
    assert fit.assays["rna"].calibration.depth and not fit.assays["protein"].calibration.depth
    assert abs(np.corrcoef(both.obsm["X_pca"][:, 0], TYPES[order])[0, 1]) > 0.99
    assert both.varm["PCs"].shape[0] == 92 and not both.varm["PCs"][:10].any()
    again = cavity.annotate(both, batch=BATCHES[order], genes={"rna": "highly_variable"})
    assert_allclose(again.scores, fit.scores)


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
