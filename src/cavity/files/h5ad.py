"""AnnData, in memory or in an .h5ad file or a Zarr store."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavity.files.annotations import match_names
from cavity.files.assembly import Axis, assemble, labelled
from cavity.files.dataset import Dataset, strings
from cavity.files.extras import require
from cavity.files.frames import frame_axis
from cavity.files.hierarchies import compressed_lines, dense_lines, open_root
from cavity.files.messages import expecting, listed, quoted, within
from cavity.files.options import Options
from cavity.files.sizes import check_bytes
from cavity.files.stored import OnDisk

_RAW = "raw"


def _no_layer(layer: str | None, layers: list[str], has_raw: bool) -> ValueError:
    wanted = "matrix X" if layer is None else f"layer {quoted(layer)}"
    choices = listed([*layers, *([_RAW] if has_raw else [])])
    return ValueError(f"There is no {wanted}. The layers that --layer can choose: {choices}.")


def _parts(adata: Any, layer: str | None) -> tuple[Any, Axis, Axis]:
    if layer is not None and layer in adata.layers:
        values, var = adata.layers[layer], adata.var
    elif layer == _RAW and adata.raw is not None:
        values, var = adata.raw.X, adata.raw.var
    elif layer is None and (values := adata.X) is not None:
        var = adata.var
    else:
        raise _no_layer(layer, list(adata.layers), adata.raw is not None)
    if hasattr(values, "to_memory"):
        values = values.to_memory()
    return values, frame_axis(adata.obs), frame_axis(var)


def from_anndata(adata: Any, layer: str | None = None) -> Dataset:
    # An assay of a backed MuData does not lie at the root of its file.
    if adata.isbacked and not adata.is_view and layer is None and adata.filename.suffix != ".h5mu":
        with within(path := Path(adata.filename)), open_root(path) as root:
            stored = read_anndata(path, root, Options(missing=["none"])).matrix
        return labelled(stored, frame_axis(adata.obs), frame_axis(adata.var))
    return labelled(*_parts(adata, layer))


def with_shared_obs(dataset: Dataset, obs: Any) -> Dataset:
    """An assay of MuData, with what the whole says of its samples."""
    if dataset.sample_names is None:
        return dataset
    index = match_names(dataset.sample_names.tolist(), strings(obs.index).tolist())
    shared = frame_axis(obs).select(index).annotations if (index >= 0).all() else {}
    return replace(dataset, sample_annotations={**shared, **dataset.sample_annotations})


def read_anndata(path: Path, root: Any, options: Options) -> Dataset:
    """Read one matrix with `obs` and `var`, and leave the other layers on disk."""
    anndata = require("anndata", "single-cell")
    if "encoding-type" not in root.attrs:
        # Only AnnData's reader of whole files knows the layouts from before its version 0.8.
        if not path.is_dir():
            sizes: list[int] = []
            root.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
            check_bytes(sum(sizes), "This file, whose old layout has to be read whole,")
        with expecting("an AnnData file"), warnings.catch_warnings(action="ignore"):
            adata = (anndata.read_zarr if path.is_dir() else anndata.read_h5ad)(path)
        return assemble(*_parts(adata, options.layer), options)
    layers = list(root["layers"]) if "layers" in root else []
    if options.layer in layers:
        matrix, var = f"layers/{options.layer}", "var"
    else:
        matrix, var = ("raw/X", "raw/var") if options.layer == _RAW else ("X", "var")
        if options.layer not in (None, _RAW) or not _has(root, matrix):
            raise _no_layer(options.layer, layers, _has(root, "raw/X"))
    values = _matrix(path, root[matrix], options)
    with expecting("an AnnData file"):
        rows, columns = (frame_axis(anndata.io.read_elem(root[key])) for key in ("obs", var))
    return assemble(values, rows, columns, options)


def _has(root: Any, name: str) -> bool:
    """Whether a matrix is there. Newer versions of AnnData write a null in place of none."""
    node = root
    for part in name.split("/"):
        if not hasattr(node, "keys") or part not in node:
            return False
        node = node[part]
    return bool(node.attrs.get("encoding-type") != "null")


def _matrix(path: Path, node: Any, options: Options) -> OnDisk:
    if not hasattr(node, "keys"):
        return dense_lines(path, node, options.missing)
    with expecting("an AnnData file"):
        rows, columns = map(int, node.attrs["shape"])
        axis = ("csr_matrix", "csc_matrix").index(node.attrs["encoding-type"])
    return compressed_lines(path, node, (rows, columns), axis)
