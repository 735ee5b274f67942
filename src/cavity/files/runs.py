"""Files that hold the same features of different samples, as one matrix with a batch for each."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, repeat
from pathlib import Path

import numpy as np

from cavity.files.annotations import by_heading, match_names
from cavity.files.dataset import RUN, Dataset, spellings, strings
from cavity.files.messages import counted, listed, quoted
from cavity.files.selection import select
from cavity.files.sizes import check_bytes
from cavity.files.text import is_compressed
from cavity.numerics.types import Array
from cavity.operators.convert import as_matrix
from cavity.operators.protocol import DataMatrix

# Cell Ranger gives these names to the output of every run.
_GENERIC = re.compile(r"matrix|outs|count|\w*_bc_matri(x|ces)\w*|hg19|GRCh38|mm10")
_SHARED_FEATURES, _SHARED_SAMPLES = 0.5, 0.1


def stem(path: Path) -> str:
    path = path.resolve() if path.name in ("", "..") else path
    return (Path(path.stem) if is_compressed(path) else path).stem


def run_names(paths: Sequence[Path]) -> list[str]:
    """The last part of each path that is not Cell Ranger's, with its folders if those tell more."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("A file is given twice. Give each once.")
    parts = []
    for path in (Path(os.path.abspath(each)) for each in paths):  # noqa: PTH100
        own = [*path.parent.parts[1:], path.name if path.is_dir() else stem(path)]
        parts.append([part for part in own if not _GENERIC.fullmatch(part)] or own)
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(own[-depth:]) for own in parts])) == len(names):
            return names
    return [*by_heading((own[-1], None) for own in parts)]


def are_runs(parts: Sequence[Dataset], *, by_barcodes: bool = False) -> bool:
    """Whether the files have the same features of other samples.

    10x output uses the same barcodes in every run, so those count only with `by_barcodes`.
    """
    if any(part.alleles is not None for part in parts):
        return False
    if any(_shared(*_features([parts[0], part])) < _SHARED_FEATURES for part in parts[1:]):
        return False
    named = [spellings(part.sample_names) for part in parts if part.sample_names is not None]
    is_apart = (_shared(*pair) < _SHARED_SAMPLES for pair in combinations(named, 2))
    is_tenx = not by_barcodes and all(map(_is_tenx, parts))
    return is_tenx or (len(named) == len(parts) and all(is_apart))


def _shared(first: list[str], second: list[str]) -> float:
    return len(set(first).intersection(second)) / max(min(len(first), len(second)), 1)


def _is_tenx(part: Dataset) -> bool:
    return "gene_id" in part.feature_annotations and not part.sample_annotations


def _features(parts: Sequence[Dataset]) -> list[list[str]]:
    """Genes' symbols change between releases of a genome, and their IDs do not."""
    ids = [part.feature_annotations.get("gene_id") for part in parts]
    names = [part.feature_names for part in parts] if any(each is None for each in ids) else ids
    return [[] if each is None else spellings(strings(each)) for each in names]


def stacked(runs: Mapping[str, Dataset]) -> Dataset:
    """The features that all the runs have. A name that may repeat gets its run's as a suffix."""
    parts = [*runs.values()]
    if len({part.kind == "counts" for part in parts}) > 1:
        raise ValueError(
            f"Of {listed([*runs])}, only some are known to hold raw counts. If all do, pass "
            "counts=True (--counts)."
        )
    keys = _features(parts)
    places = np.array([match_names(keys[0], own) for own in keys])
    is_common = (places >= 0).all(axis=0) if len(parts) > 1 else np.ones(len(keys[0]), bool)
    if len(parts) > 1 and not is_common.any():
        raise ValueError(f"No feature is in all of {listed([*runs])}. Name them alike.")
    notes = [f"{name}: {note}" for name, part in runs.items() for note in part.notes]
    if lacking := len(set().union(*keys)) - len(set(np.array(keys[0])[is_common].tolist())):
        notes.append(f"Left out {counted(lacking, 'feature')} that not every file has.")
    sizes = [part.shape[0] for part in parts]
    labels = np.repeat(strings(runs), sizes)
    names = None
    if len(named := [part.sample_names for part in parts if part.sample_names is not None]) == len(
        parts
    ):
        names = np.concatenate(named)
        if all(map(_is_tenx, parts)) or len(set(names.tolist())) < len(names):
            names = names + "-" + labels
    whole = None
    if any(part.whole is not None for part in parts):
        whole = stacked({name: part.whole or part for name, part in runs.items()})
    annotations = _annotations(parts) | {RUN: labels}
    if len(parts) > 1:
        parts = [select(*each) for each in zip(parts, repeat(None), places[:, is_common])]
    return replace(
        parts[0],
        matrix=_below_each_other(
            {name: part.matrix for name, part in zip(runs, parts, strict=True)}
        ),
        sample_names=names,
        families=None,
        sample_annotations=annotations,
        notes=tuple(notes),
        whole=whole,
    )


def _annotations(parts: Sequence[Dataset]) -> dict[str, Array]:
    """Those of every part, as text unless all are numbers."""
    found = {}
    for heading in parts[0].sample_annotations:
        if all(heading in part.sample_annotations for part in parts):
            columns = [part.sample_annotations[heading] for part in parts]
            is_mixed = len({each.dtype.kind in "biuf" or each.dtype for each in columns}) > 1
            found[heading] = np.concatenate([*map(strings, columns)] if is_mixed else columns)
    return found


def _below_each_other(matrices: Mapping[str, DataMatrix]) -> DataMatrix:
    import scipy.sparse

    if len(matrices) == 1:
        return next(iter(matrices.values()))
    blocks = []
    for name, matrix in matrices.items():
        if not scipy.sparse.issparse(block := matrix.stored()):
            n, p = matrix.shape
            check_bytes(16 * n * p, f"Stacked with the other files, {quoted(name)}")
            is_array = isinstance(block, np.ndarray)
            block = block if is_array else matrix.entries(np.arange(n), np.arange(p))
        blocks.append(block)
    if not any(map(scipy.sparse.issparse, blocks)):
        return as_matrix(np.concatenate(blocks))
    return as_matrix(scipy.sparse.vstack([*map(scipy.sparse.csr_array, blocks)], format="csr"))
