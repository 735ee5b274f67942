"""Where samples lie, or which are neighbours, from what names them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cavity.files.annotations import match_names, sample_columns, split_source
from cavity.files.dataset import Dataset, spellings, strings
from cavity.files.extras import require
from cavity.files.hierarchies import is_zarr, open_root
from cavity.files.messages import expecting, listed, quoted, within
from cavity.files.networks.reading import read_graph
from cavity.files.options import Options
from cavity.files.tables.cells import Numerals
from cavity.files.text import suffix
from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array

_SLOTS = ("obsm", "obsp")
_GRAPHS = (".gml", ".graphml", ".xml", ".mtx", ".mm", ".npz", ".edges", ".edgelist")
# As scanpy, Seurat, Cell Ranger and Loupe name an embedding, its variants and its axes.
_EMBEDDING = re.compile(r"^(X_)?(pca|diffmap|draw_graph|phate)|^PC.?\d|umap|t.?sne", re.IGNORECASE)
_KNOWN_NODES = 0.7


def neighbours_in_memory(source: str, data: Any, samples: Dataset) -> Any:
    """As `read_neighbours`, with the keys of an AnnData or a MuData."""
    for part in (data, *getattr(data, "mod", {}).values()):
        for slot in _SLOTS:
            if source in getattr(part, slot):
                _refuse_embedding(source)
                return _in_order(getattr(part, slot)[source], slot, part.obs_names, samples)
    return _described(source, samples)


def read_neighbours(source: str, files: list[Path], samples: Dataset) -> Any:
    """Coordinates or a graph, from `COLUMN,COLUMN`, `FILE:COLUMN,COLUMN`, `FILE` or a key.

    The key is that of `obsm` or `obsp` in one of the `files` of data.
    """
    for path in files:
        if not (is_zarr(path) if path.is_dir() else suffix(path) in (".h5ad", ".h5mu")):
            continue
        with within(path), open_root(path) as root:
            for part, slot in _slots(root):
                if source in list(part[slot]):
                    _refuse_embedding(source)
                    read = require("anndata", "single-cell").io.read_elem
                    with expecting("an AnnData file"):
                        values, names = read(part[slot][source]), read(part["obs"]).index
                    return _in_order(values, slot, names, samples)
    return _described(source, samples)


def refuse_embeddings(given: Any, data: Any) -> None:
    """Refuse coordinates whose headings, or whose key in an AnnData, are an embedding's.

    Their values cannot show it: places around which many faint programmes vary look the same.
    """
    _refuse_embedding(*map(str, getattr(given, "columns", ())))
    if sparse.issparse(given) or len(getattr(given, "shape", ())) != 2 or not given.shape[1]:
        return
    is_annotated = is_instance(data, "anndata", "AnnData") or is_instance(data, "mudata", "MuData")
    for part in (data, *getattr(data, "mod", {}).values()) if is_annotated else ():
        for key, stored in part.obsm.items():
            is_dense = np.ndim(stored) == 2 and not sparse.issparse(stored)
            if is_dense and np.array_equal(np.asarray(stored)[:, : given.shape[1]], given):
                _refuse_embedding(key)


def _refuse_embedding(*names: str) -> None:
    if name := next(filter(_EMBEDDING.search, names), None):
        raise ValueError(
            f"{quoted(name)} names an embedding that scanpy makes from the data, or a like tool, "
            "so it holds each sample's own noise. Give neighbours that are known otherwise, "
            "such as places in a tissue, or leave them out."
        )


def _slots(root: Any) -> Iterator[tuple[Any, str]]:
    if hasattr(root, "keys"):
        assays = [root["mod"][name] for name in root["mod"]] if "mod" in root else []
        for part in (root, *assays):
            yield from ((part, s) for s in _SLOTS if s in part and hasattr(part[s], "keys"))


def _in_order(values: Any, slot: str, names: Any, samples: Dataset) -> Any:
    assert samples.sample_names is not None
    index = match_names(samples.sample_names.tolist(), strings(names).tolist())
    if (index < 0).any():
        raise ValueError(
            f"That entry of {slot} has no row for {listed(samples.sample_names[index < 0])}. "
            "Store one that has all the samples."
        )
    if slot == "obsp":
        return sparse.csr_array(values)[index][:, index]
    return np.asarray(values.toarray() if sparse.issparse(values) else values)[index]


def _described(source: str, samples: Dataset) -> Any:
    path, columns = split_source(source)
    if path is None and not {*map(str.casefold, columns)} <= {
        *map(str.casefold, samples.sample_annotations)
    }:
        raise ValueError(
            f"The neighbours {quoted(source)} are neither a file, nor a key of obsm or obsp, nor "
            "columns of the data. Name one of those, as in x,y."
        )
    if path is None or columns:
        return _coordinates(source, samples)
    if suffix(path) in _GRAPHS:
        return read_graph(path, Options(encoding=samples.encoding))
    if suffix(path) == ".npy":
        with within(path), expecting("an array of numbers"):
            return np.load(path, mmap_mode="r", allow_pickle=False)
    # A table of coordinates has one line for each sample, and a list of edges has not.
    try:
        table = sample_columns(path, samples)
    except ValueError as problem:
        return _edges(path, samples, problem)
    if len(table) > 2 and {heading.casefold() for heading in table} != {*"xyz"}:
        raise ValueError(
            f"{path} has the columns {listed([*table])}. Name those that are coordinates, as in "
            f"{path}:x,y."
        )
    return _coordinates(source, samples) if len(table) > 1 else _edges(path, samples, None)


def _edges(path: Path, samples: Dataset, problem: ValueError | None) -> Any:
    """`problem` is why the table cannot be coordinates."""
    try:
        graph = read_graph(path, Options(encoding=samples.encoding))
    except ValueError as error:
        raise problem or error from None
    known = {*map(str, range(samples.shape[0]))}
    known |= set() if samples.sample_names is None else {*spellings(samples.sample_names)}
    nodes = known if graph.names is None else {*spellings(graph.names)}
    expected = min(len(nodes), samples.shape[0]) if problem else len(nodes)
    if len(nodes & known) < _KNOWN_NODES * expected:
        raise problem or ValueError(
            f"{path} is no list of edges between the samples. If its one column is a coordinate, "
            f"name it, as in {path}:time."
        )
    return graph


def _coordinates(source: str, samples: Dataset) -> Array:
    columns = sample_columns(source, samples)
    _refuse_embedding(*columns)
    cells = (strings(column).tolist() for column in columns.values())
    values = np.array([[*map(Numerals().value, each)] for each in cells], float)
    for heading, column in zip(columns, values, strict=True):
        if len(rows := np.flatnonzero(~np.isfinite(column))):
            which = rows + 1 if samples.sample_names is None else samples.sample_names[rows]
            raise ValueError(
                f"The coordinate {quoted(heading)} is not a number for these samples: "
                f"{listed(which)}. Fill those in, or leave the samples out."
            )
    return values.T
