"""Denoising an AnnData or a MuData in place of `scanpy.pp.pca`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cavity.denoising.counts import look_raw
from cavity.denoising.fit import Fit
from cavity.denoising.job import denoise
from cavity.denoising.side.pairing import Samples, for_assay
from cavity.files.annotations import match_names
from cavity.files.dataset import Dataset, strings
from cavity.files.extras import require
from cavity.files.h5ad import from_anndata, with_shared_obs
from cavity.files.messages import listed
from cavity.files.missing_codes import resolve_codes
from cavity.files.selection import gene_mask, with_features
from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array, Seed

# Leiden's default resolution suits PCA's dozens of noise components, and cuts a graph of sharper
# neighbours into tiles. Noise of this many posterior deviations stands in for them.
_BLUR = 4.0


def annotate(
    adata: Any,
    rank: int | None = None,
    seed: Seed = 0,
    *,
    layer: str | Mapping[str, str] | None = None,
    genes: Any = None,
    counts: bool | Mapping[str, bool] | None = None,
    covariates: Any = None,
    batch: Any = None,
    neighbours: Any = None,
    key: str | None = None,
) -> Fit:
    """Denoise `adata` and store the result where `scanpy.pp.pca` does, so that scanpy uses it.

    `obsm["X_pca"]` holds the scores, and then as many columns of the noise that was taken out of
    them, which scanpy's default clustering needs. `varm["PCs"]` and `uns["pca"]` go with it. The
    groups are in `obs["cavity_group"]`, and the programmes in `obsm["X_programmes"]` and `varm`.

    Parameters
    ----------
    adata
        An AnnData, or a MuData, whose assays are fitted together. No matrix is changed. For a
        MuData, `layer`, `genes` and `counts` may be dicts that say it of some assays.
    rank
        The number of components. By default, as many as stand out of the noise.
    seed
        One seed gives one result.
    layer
        The layer to use in place of `X`.
    genes
        A true-or-false column of `var`, or such an array. By default all genes are used, each
        weighed by its noise, which does better than `highly_variable`. Genes that are left out get
        zero loadings.
    counts
        Whether the entries are raw counts. By default, raw counts are recognised.
    covariates
        Known effects to remove: names of columns of `obs`, or anything that `denoise` takes.
    batch
        The batch of each cell, in the same forms.
    neighbours
        A key of `obsm` (coordinates) or `obsp` (a graph), columns of `obs` as in "x,y", or anything
        that `denoise` takes.
    key
        The name under which to store all the results, so that an earlier PCA is kept.

    Returns
    -------
    Fit
        The result of `denoise` on the chosen genes.

    Examples
    --------
    >>> import anndata
    >>> import numpy as np
    >>> import cavity
    >>> rng = np.random.default_rng(0)
    >>> rates = rng.lognormal(1, 0.5, (2, 60))[np.arange(200) % 2]
    >>> adata = anndata.AnnData(rng.poisson(rates))
    >>> cavity.annotate(adata, counts=True).rank
    1
    >>> adata.obs["cavity_group"].value_counts().tolist()
    [100, 100]
    """
    is_one = not is_instance(adata, "mudata", "MuData")
    if is_one and not is_instance(adata, "anndata", "AnnData"):
        raise ValueError(
            f"adata is a {type(adata).__name__}, not an AnnData. Read a file with scanpy first, or "
            "use cavity.denoise."
        )
    parts = {"": adata} if is_one else dict(adata.mod)
    given = {"layer": layer, "genes": genes, "counts": counts}
    choices = [_for_each(what, choice, parts) for what, choice in given.items()]
    datasets, masks = {}, []
    for name, part in parts.items():
        with for_assay(name):
            dataset, mask = _dataset(part, *(each[name] for each in choices))
        datasets[name] = dataset if is_one else with_shared_obs(dataset, adata.obs)
        masks.append(mask)
    samples, used = Samples.of(datasets).everyone, np.concatenate(masks)
    rows = np.arange(adata.n_obs) if is_one else _rows_of(adata, samples, len(used))
    side = {"covariates": covariates, "batch": batch, "neighbours": neighbours}
    if (rows != np.arange(len(rows))).any():
        side = {k: _reordered(v, np.argsort(rows), k == "neighbours") for k, v in side.items()}
    if neighbours is not None:
        from cavity.files.neighbours import neighbours_in_memory, refuse_embeddings

        refuse_embeddings(neighbours, adata)
        if isinstance(neighbours, str):
            side["neighbours"] = neighbours_in_memory(neighbours, adata, samples)
    fit = denoise(datasets[""] if is_one else datasets, rank, seed, counts=counts, **side)
    _store(adata, fit, rows, used, key)
    return fit


def _for_each(what: str, choice: Any, parts: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(choice, Mapping):
        return dict.fromkeys(parts, choice)
    if unknown := [name for name in choice if name not in parts]:
        known = "there is one matrix" if "" in parts else f"the assays are {listed([*parts])}"
        raise ValueError(f"{what} names {listed(unknown)}, but {known}.")
    return {name: choice.get(name) for name in parts}


def _dataset(
    adata: Any, layer: str | None, genes: Any, counts: bool | None
) -> tuple[Dataset, Array]:
    """The matrix to fit, and which genes it has."""
    if layer == "raw" and layer not in adata.layers:
        raise ValueError("raw has genes of its own. Annotate adata.raw.to_adata() instead.")
    dataset = resolve_codes(from_anndata(adata, layer).with_counts(counts))
    if isinstance(genes, str):
        genes = gene_mask(dataset, genes)
    if str(getattr(genes, "dtype", "")) == "boolean":
        genes = genes.fillna(False).astype(bool)
    mask = np.ones(adata.n_vars, bool) if genes is None else np.asarray(genes)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(
            f"genes holds {mask.dtype} values of shape {mask.shape}. Give one truth value for each "
            f"of the {adata.n_vars:,} genes, or the name of such a column of var."
        )
    if not mask.any():
        raise ValueError("genes chooses no gene. Give a mask with some True, or None for all.")
    if counts is None and look_raw(dataset.matrix.summary()):
        note = "The values were taken as raw counts. Pass counts=False to take them as they are."
        dataset = dataset.noting(note).with_counts(True)
    return with_features(dataset, mask), mask


def _rows_of(mdata: Any, samples: Dataset, features: int) -> Array:
    """The fit's row for each of a MuData's cells."""
    assert samples.sample_names is not None
    rows = match_names(strings(mdata.obs_names).tolist(), samples.sample_names.tolist())
    if (rows < 0).any() or (len(rows), mdata.n_vars) != (samples.shape[0], features):
        raise ValueError(
            "The MuData's cells or features are not those of its assays. Call its update() first."
        )
    return rows


def _reordered(given: Any, order: Array, is_graph: bool = False) -> Any:
    """An array in the order of a MuData's cells, in that of the fit's. Names find their own way."""
    if isinstance(given, Mapping):
        return {name: _reordered(column, order) for name, column in given.items()}
    if hasattr(given, "iloc"):
        is_unnamed = len(given) == len(order) and given.index.dtype.kind == "i"
        return given.iloc[order] if is_unnamed else given
    is_list = isinstance(given, list | tuple) and len(given) == len(order)
    if not is_list and getattr(given, "shape", ())[:1] != order.shape:
        return given
    given = given.tocsr() if hasattr(given, "tocsr") else np.asarray(given)
    return given[order][:, order] if is_graph and given.shape[1:] == order.shape else given[order]


def _store(adata: Any, fit: Fit, rows: Array, used: Array, key: str | None) -> None:
    def by_gene(values: Array, absent: float = 0.0) -> Array:
        whole = np.full((len(used), values.shape[1]), absent)
        whole[used] = values
        return whole

    groups, programmes = fit.groups(), fit.programmes()
    blur = _BLUR * np.quantile(fit.scores_sd, 0.5, axis=0, method="lower") * fit.detected
    removed = (fit.field_scores - fit.scores) / fit.field_sd.clip(1e-300) * blur
    adata.obsm[key or "X_pca"] = np.hstack([fit.scores, removed])[rows]
    adata.obsm[f"{key or 'X_pca'}_sd"] = np.hstack(
        [fit.scores_sd[rows], np.tile(blur, (len(rows), 1))]
    )
    adata.varm[key or "PCs"] = np.pad(by_gene(fit.loadings), ((0, 0), (0, fit.rank)))
    adata.uns[key or "pca"] = {
        "params": {"method": "cavity", "zero_center": True, "use_highly_variable": not used.all()},
        "rank": fit.rank,
        "variance": fit.explained_variance,
        "variance_ratio": fit.explained_variance_ratio,
        "error": fit.error.copy(),
        "pca_error": fit.pca_error.copy(),
        "notes": list(fit.notes),
    }
    names = [str(group) for group in range(groups.probabilities.shape[1])]
    categorical = require("pandas", "tables").Categorical
    adata.obs[f"{key or 'cavity'}_group"] = categorical.from_codes(groups.labels[rows], names)
    adata.obs[f"{key or 'cavity'}_group_probability"] = groups.probabilities.max(axis=1)[rows]
    prefix = f"{key}_" if key else ""
    adata.obsm[f"{prefix or 'X_'}programmes"] = programmes.scores[rows]
    adata.varm[f"{prefix}programmes"] = by_gene(programmes.loadings)
    adata.varm[f"{prefix}programmes_false_sign_rate"] = by_gene(programmes.false_sign_rate, 1.0)
