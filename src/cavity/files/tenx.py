"""The output of 10x Genomics' Cell Ranger: a folder of three files, or one HDF5 file."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from cavity.files.arrays import market_matrix
from cavity.files.assembly import Axis, assemble
from cavity.files.dataset import Dataset, spelling, strings
from cavity.files.hierarchies import compressed_lines
from cavity.files.messages import counted, expecting, listed, quoted, within
from cavity.files.options import DEFAULTS, Options
from cavity.files.selection import select
from cavity.files.tables.rows import Delimited, filled_rows
from cavity.numerics.types import Array

ASSAY, FEATURE_TYPE = "10x assay", "feature_type"
"""The annotations of features that give their type: as a short name, and as the file has it."""

_GENES = "rna"
_ASSAYS = {
    "gene expression": _GENES,
    "antibody capture": "protein",
    "peaks": "atac",
    "crispr guide capture": "crispr",
}
_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?", re.IGNORECASE)


def _beside(matrix: Path, *stems: str) -> Path | None:
    """A file of the same trio. GEO puts one prefix before all three names."""
    named = _MATRIX.fullmatch(matrix.name)
    names = [f"{named[1]}{stem}.tsv{end}" for stem in stems for end in (".gz", "")] if named else []
    return next((path for path in map(matrix.with_name, names) if path.is_file()), None)


def is_tenx_matrix(path: Path) -> bool:
    return bool(_beside(path, "barcodes") or _beside(path, "features", "genes"))


def find_matrix(folder: Path) -> Path:
    found = sorted(path for path in folder.iterdir() if _MATRIX.fullmatch(path.name))
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise ValueError(f"It holds {listed([path.name for path in found])}. Give one of them.")
    if not found:
        inside = (folder / each / "filtered_feature_bc_matrix" for each in ("", "outs"))
        way_out = next((f"Give {inner}." for inner in inside if inner.is_dir()), "Give a file.")
        raise ValueError(
            f"This folder is neither 10x output (it has no matrix.mtx), nor a Zarr store, nor "
            f"Parquet files. {way_out}"
        )
    return found[0]


def read_tenx_folder(path: Path, options: Options) -> Dataset:
    matrix = find_matrix(path) if path.is_dir() else path
    barcodes, features = _beside(matrix, "barcodes"), _beside(matrix, "features", "genes")
    if barcodes is None or features is None:
        absent = "barcodes.tsv" if barcodes is None else "features.tsv (or genes.tsv)"
        raise ValueError(f"{absent} is not beside {matrix.name}. 10x output has three files.")
    with within(matrix):
        values = market_matrix(matrix)
    genes, cells = _fields(features, values.shape[0]), _fields(barcodes, values.shape[1])
    kinds = genes[2] if len(genes) > 2 else None
    return _cells_by_genes(values.T, cells[0], genes[0], genes[:2][-1], kinds, options)


def _fields(path: Path, expected: int) -> list[Array]:
    with within(path):
        sheet = Delimited(path, DEFAULTS)
        # A space is part of a name here, not a delimiter.
        sheet.delimiter = sheet.delimiter.replace(" ", "\t")
        # A multiome file adds places, which mitochondrial genes lack.
        rows = [cells[:3] for _, cells in filled_rows(sheet)]
        if len(rows) != expected:
            raise ValueError(
                f"It has {counted(len(rows), 'line')}, but the matrix needs {expected:,}. It has "
                "a header, is cut short, or comes from another run."
            )
        for number, row in enumerate(rows, 1):
            if len(row) != len(rows[0]):
                raise ValueError(
                    f"line {number:,} has {counted(len(row), 'field')}, but the "
                    f"first has {len(rows[0])}. Use the file as Cell Ranger wrote it."
                )
    return [strings(column) for column in zip(*rows, strict=True) if any(column)] or [strings(())]


def tenx_group(file: Any, key: str | None) -> str | None:
    """The group of an HDF5 file that holds 10x counts. Cell Ranger 2 has one for each genome."""
    groups = [name for name, node in file.items() if hasattr(node, "keys") and "barcodes" in node]
    if len(groups) > 1 and key not in groups:
        raise ValueError(f"It holds the genomes {listed(groups)}. Choose one with --key.")
    return key if key in groups else next(iter(groups), None)


def read_tenx_group(path: Path, file: Any, name: str, options: Options) -> Dataset:
    with expecting("a 10x HDF5 file"):
        group = file[name]
        genes, cells = map(int, group["shape"][:])
    values = compressed_lines(path, group, (cells, genes), axis=0)
    with expecting("a 10x HDF5 file"):
        is_new = "features" in group
        keys = ("features/id", "features/name") if is_new else ("genes", "gene_names")
        barcodes, ids, symbols = (strings(group[key][:]) for key in ("barcodes", *keys))
        kinds = strings(group["features/feature_type"][:]) if is_new else None
    return _cells_by_genes(values, barcodes, ids, symbols, kinds, options)


def _cells_by_genes(
    values: Any, barcodes: Array, ids: Array, symbols: Array, kinds: Array | None, options: Options
) -> Dataset:
    facts = {"gene_id": ids}
    if kinds is not None:
        names = {kind: _ASSAYS.get(spelling(kind).lower(), kind) for kind in set(kinds.tolist())}
        facts |= {FEATURE_TYPE: kinds, ASSAY: strings(map(names.get, kinds.tolist()))}
    columns = Axis(np.where(symbols == "", ids, symbols), facts)
    return assemble(values, Axis(barcodes), columns, options, "counts")


def split_assays(dataset: Dataset) -> dict[str, Dataset]:
    """10x counts by the type of their features. Each type has its own depth."""
    assays = dataset.feature_annotations[ASSAY]
    names = dict.fromkeys(assays.tolist())
    if len(names) == 1:
        return dict.fromkeys(names, dataset)
    return {name: select(dataset, features=np.flatnonzero(assays == name)) for name in names}


def one_assay(dataset: Dataset, key: str | None) -> Dataset:
    """The features of one type: that which `key` names, or gene expression, or the only one."""
    assays, kinds = split_assays(dataset), dataset.feature_annotations[FEATURE_TYPE]
    name = _GENES if key is None else _ASSAYS.get(key.lower(), key)
    if key is None and len(assays) == 1 and name not in assays:
        return dataset.noting(f"There is no gene expression. All features are {quoted(kinds[0])}.")
    if name not in assays:
        wanted = "gene expression" if key is None else f"assay {quoted(key)}"
        raise ValueError(
            f"There is no {wanted}. Its features are {listed(sorted(set(kinds.tolist())))}: "
            f"choose one of {listed(list(assays))} with --key."
        )
    if not (others := kinds[dataset.feature_annotations[ASSAY] != name].tolist()):
        return dataset
    return assays[name].noting(
        f"Left out {counted(len(others), 'feature')} of other assays: "
        f"{listed(sorted(set(others)))}. --key chooses one of {listed(list(assays))}."
    )
