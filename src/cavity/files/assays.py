"""Several assays of the same samples, as one Dataset each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavity.files.annotations import by_heading
from cavity.files.dataset import Dataset
from cavity.files.messages import within
from cavity.files.objects import are_paths, dataset_with
from cavity.files.options import DEFAULTS, Options
from cavity.files.reading import holds_genotypes, read_assays
from cavity.files.runs import are_runs, run_names, stacked, stem
from cavity.files.text import suffix
from cavity.numerics.optional import is_instance


def holds_assays(x: Any) -> bool:
    """Whether `x` is a dict, MuData, or several files that are not the parts of one genome."""
    if isinstance(x, Mapping) or is_instance(x, "mudata", "MuData"):
        return True
    if not are_paths(x):
        return False
    paths = _paths(x)
    return not all(map(holds_genotypes, paths)) if len(paths) > 1 else bool(_modalities(paths[0]))


def as_assays(
    x: Any, counts: bool | Mapping[str, bool] | None = None, options: Options = DEFAULTS
) -> dict[str, Dataset]:
    """Each assay of an input by its name. Their samples are as stored, and may differ.

    Parameters
    ----------
    x
        A dict of anything that `as_dataset` takes, a MuData, an .h5mu file, 10x output (whose
        assays are named rna, protein, atac and crispr), or a list of files, which are named by
        their stems. Files with the same features of different samples are stacked instead. Any
        other input is one assay.
    counts
        Whether the entries are raw counts: for all assays, or for some by name.
    options
        How to read files.

    Returns
    -------
    dict
        A `Dataset` for each name.

    Examples
    --------
    >>> import numpy as np
    >>> from cavity.files.assays import as_assays
    >>> assays = as_assays({"rna": np.eye(3), "protein": np.ones((3, 2))}, {"rna": True})
    >>> assays["rna"]
    Dataset(3 samples, 3 features, counts)
    """
    asked = counts if isinstance(counts, Mapping) else {}
    if not isinstance(counts, Mapping) and counts is not None:
        options = replace(options, counts=counts)

    def own(name: str, **changes: Any) -> Options:
        return replace(options, counts=asked.get(name, options.counts), **changes)

    def one(name: str, item: Any, **changes: Any) -> Dataset:
        return dataset_with(item, own(name, **changes))

    if isinstance(x, Mapping):
        assays = {str(name): one(name, item) for name, item in x.items()}
    elif is_instance(x, "mudata", "MuData"):
        from cavity.files.h5ad import with_shared_obs

        assays = {name: with_shared_obs(one(name, item), x.obs) for name, item in x.mod.items()}
    elif not are_paths(x):
        assays = {"data": one("data", x)}
    elif len(paths := _paths(x)) > 1 and holds_assays(paths):
        found = several_files(paths, lambda name, *_: own(name))
        assays = {name: one(name, each) for name, each in found.items()}
    elif names := _modalities(paths[0]):
        chosen = names if options.key is None else [options.key]
        assays = {name: one(name, paths[0], key=name) for name in chosen}
    else:
        found = read_assays(paths, options)
        assays = {name or stem(paths[0]): one(name, each) for name, each in found.items()}
    if not assays:
        raise ValueError("There is no assay. Give at least one matrix.")
    if unknown := [name for name in asked if name not in assays]:
        raise ValueError(f"counts names {unknown[0]!r}, but the assays are {', '.join(assays)}.")
    return assays


def _paths(x: Any) -> list[Path]:
    return [Path(path).expanduser() for path in (x if isinstance(x, list | tuple) else [x])]


def several_files(
    paths: list[Path], options_for: Callable[[str, Path, bool], Options]
) -> dict[str, Dataset]:
    """Runs of the same assays on other samples, which are stacked, or else one assay each.

    `options_for` takes a file's stem, its path, and whether it describes samples of its own.
    """
    named = by_heading((stem(path), path) for path in paths)
    names = run_names(paths)
    used = [options_for(name, path, path is paths[0]) for name, path in named.items()]
    found = [as_assays(path, None, own) for path, own in zip(paths, used, strict=True)]
    files = list(zip(named, paths, used, found, strict=True))
    if not are_runs([next(iter(assays.values())) for assays in found]):
        return {
            name: dataset_with(path if len(assays) > 1 else next(iter(assays.values())), own)
            for name, path, own, assays in files
        }
    richest = max(found, key=len)
    first = next(iter(richest))
    runs: dict[str, dict[str, Dataset]] = {}
    for run, (name, path, own, assays) in zip(names, files, strict=True):
        if (wanted := options_for(name, path, True)) != own:
            assays = as_assays(path, None, wanted)
        # The first assays have the same features, whatever a file calls its own.
        for assay, dataset in zip([first, *list(assays)[1:]], assays.values(), strict=True):
            runs.setdefault(assay, {})[run] = dataset
    return {assay: stacked(parts) for assay, parts in runs.items()}


def _modalities(path: Path) -> list[str]:
    from cavity.files.containers import mudata_assays
    from cavity.files.hierarchies import is_zarr

    is_container = is_zarr(path) if path.is_dir() else suffix(path) == ".h5mu" and path.is_file()
    with within(path):
        return mudata_assays(path) if is_container else []
