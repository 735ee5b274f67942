"""Reading a matrix from files of any format."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeAlias

from cavity.files.dataset import Dataset
from cavity.files.messages import within
from cavity.files.options import DEFAULTS, Options
from cavity.files.selection import choose_features, choose_samples
from cavity.files.sizes import check_size
from cavity.files.tables.rows import WORKBOOKS
from cavity.files.text import existing, is_compressed, suffix

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class _Format:
    name: str
    reader: str
    """Its module in this package and its function, imported only if the format is met."""
    options: tuple[str, ...]
    """Those that apply to it, beside the ones that apply to every format."""
    may_be_compressed: bool = False


_ALWAYS = ("keep", "extract", "maf", "counts", "missing", "encoding", "allow_empty", "memory")
_MATRIX = ("transpose",)
_COLUMNS = (*_MATRIX, "row_names", "apart", "long", "wide")
_CELLS = (*_COLUMNS, "header", "decimal")

_TEXT = _Format(
    "a text table", "tables.reading:read_table", (*_CELLS, "delimiter", "autosomes"), True
)
_BED = _Format("a PLINK file", "genotypes.plink:read_bed", ("autosomes", "scheduler"))
_PGEN = _Format("a PLINK file", "genotypes.plink:read_pgen", ("autosomes", "scheduler"))
_EIGENSTRAT = _Format(
    "an EIGENSTRAT file", "genotypes.eigenstrat:read_eigenstrat", ("autosomes", "scheduler")
)
_PARQUET = _Format("Parquet", "tables.parquet:read_parquet", _COLUMNS)
_VCF = _Format("a VCF file", "genotypes.vcf:read_vcf", ("autosomes",), True)
_TENX = _Format("a 10x folder", "tenx:read_tenx_folder", ("key",), True)
_MARKET = _Format("a Matrix Market file", "arrays:read_market", _MATRIX, True)
_CONTAINER = _Format(
    "HDF5 or Zarr", "containers:read_container", (*_MATRIX, "layer", "genes", "key", "scheduler")
)
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".raw", ""), _TEXT),
    **dict.fromkeys(WORKBOOKS, _Format("a workbook", _TEXT.reader, (*_CELLS, "key"))),
    **dict.fromkeys((".bed", ".bim", ".fam"), _BED),
    **dict.fromkeys((".pgen", ".pvar", ".psam"), _PGEN),
    **dict.fromkeys((".vcf", ".bcf"), _VCF),
    **dict.fromkeys((".h5ad", ".h5mu", ".h5", ".hdf5"), _CONTAINER),
    **dict.fromkeys((".parquet", ".pq"), _PARQUET),
    **dict.fromkeys((".geno", ".tgeno", ".snp", ".ind"), _EIGENSTRAT),
    **dict.fromkeys((".eigenstratgeno", ".packedancestrymapgeno"), _EIGENSTRAT),
    **dict.fromkeys((".mtx", ".mm"), _MARKET),
    ".npy": _Format("an .npy file", "arrays:read_npy", (*_MATRIX, "scheduler")),
    ".npz": _Format("an .npz file", "arrays:read_npz", (*_MATRIX, "key", "genes")),
}
_GENOTYPES = (_BED, _PGEN, _VCF, _EIGENSTRAT)
_CONVERSIONS = {
    **dict.fromkeys((".rds", ".rdata", ".rda"), "In R, save the matrix with write.csv."),
    **dict.fromkeys((".pkl", ".pickle", ".pt"), "Pickles can run code. Save it with numpy.save."),
    **dict.fromkeys((".bgen", ".ped", ".gen"), "Convert it with: plink2 --make-pgen"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".zst", ".7z"), "Unpack it first."),
    **dict.fromkeys((".mat", ".json", ".loom", ".feather"), "Save it as .csv, .npy or .h5ad."),
    **dict.fromkeys((".gml", ".graphml"), "For a network, use: cavity communities"),
    ".cavity": "For a saved fit, use cavity.load or: cavity transform FIT FILE",
}


def read(paths: PathLike | Sequence[PathLike], **options: Any) -> Dataset:
    r"""Read a file or a folder, or one genotype file for each chromosome.

    Parameters
    ----------
    paths
        A file in any supported format, or a list of genotype files with the same samples. Other
        files with the same features of different samples are stacked.
    **options
        The reading options of `cavity denoise`, such as `transpose`, `missing`, `keep` and `maf`.
        `cavity.files.options.Options` describes them all.

    Returns
    -------
    Dataset
        The matrix, the names of its samples and features, and notes on what the reader assumed.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from cavity.files import read
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "genes.csv")
    ...     _ = path.write_text("gene,a,b,c\nTP53,1.5,NA,0.25\nEGFR,2.5,1,-999\n")
    ...     dataset = read(path, transpose=True, missing=-999)
    >>> dataset
    Dataset(3 samples, 2 features, values)
    >>> dataset.feature_names.tolist()
    ['TP53', 'EGFR']
    """
    known = [field.name for field in fields(Options)]
    for name in options:
        if name not in known:
            raise ValueError(f"{name} is not an option of read, which takes {', '.join(known)}.")
    return read_with(paths, Options(**options))


def read_with(paths: PathLike | Sequence[PathLike], options: Options) -> Dataset:
    files = [] if isinstance(paths, str | os.PathLike) else list(map(_source, paths))
    if len(files) > 1 and not any(map(holds_genotypes, files)):
        from cavity.files.runs import are_runs, run_names, stacked

        if not are_runs(parts := [read_with(path, options) for path in files]):
            raise ValueError(
                f"{len(files)} files were given, but only genotype files can be joined, or files "
                "that name the same features and different samples. Give one file."
            )
        return stacked(dict(zip(run_names(files), parts, strict=True)))
    return _finished(_one_assay(paths, _joined(paths, options), options), options)


def read_assays(paths: Sequence[PathLike], options: Options) -> dict[str, Dataset]:
    """Each assay of 10x output by its name, or else the one dataset, named ""."""
    from cavity.files.tenx import ASSAY, split_assays

    dataset = _joined(paths, options)
    if ASSAY not in dataset.feature_annotations or options.key is not None:
        return {options.key or "": _finished(_one_assay(paths, dataset, options), options)}
    return {name: _finished(each, options) for name, each in split_assays(dataset).items()}


def _one_assay(paths: PathLike | Sequence[PathLike], dataset: Dataset, options: Options) -> Dataset:
    if not dataset.feature_annotations:
        return dataset
    from cavity.files.tenx import ASSAY, one_assay

    with within(paths if isinstance(paths, str | os.PathLike) else paths[0]):
        return one_assay(dataset, options.key) if ASSAY in dataset.feature_annotations else dataset


def _finished(dataset: Dataset, options: Options) -> Dataset:
    dataset = choose_features(dataset, options).with_counts(options.counts)
    notes, missing = tuple(dict.fromkeys(dataset.notes)), tuple(options.missing)
    return replace(dataset, notes=notes, encoding=options.encoding, missing=missing)


def _joined(paths: PathLike | Sequence[PathLike], options: Options) -> Dataset:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = list(map(_source, given))
    if not files:
        raise ValueError("No file was given.")
    formats = [_format(path, options) for path in files]
    if len(files) > 1:
        _check_joinable(files, formats)
    parts = []
    for path, form in zip(files, formats, strict=True):
        module, function = form.reader.split(":")
        reader = getattr(importlib.import_module(f"cavity.files.{module}"), function)
        with within(path):
            part = reader(path, options)
            check_size(part.shape, 0)
            if min(part.shape) == 0:
                raise ValueError(f"The matrix is empty: its shape is {part.shape}.")
            parts.append(choose_samples(part, options))
    if len(parts) > 1:
        from cavity.files.genotypes.variants import join

        parts = [join(parts, files)]
    return parts[0]


def holds_genotypes(path: Path) -> bool:
    return _format(_source(path), DEFAULTS) in _GENOTYPES


def is_table(path: Path) -> bool:
    """Whether a file has columns that the option `apart` can name."""
    return "apart" in _format(_source(path), DEFAULTS).options


def has_cells(path: Path) -> bool:
    """Whether a file is delimited text or a workbook."""
    return suffix(path) not in _CONVERSIONS and "header" in _format(path, DEFAULTS).options


def _source(given: PathLike) -> Path:
    """A file, a folder, or the set of genotypes that `given` is the prefix of."""
    path = Path(given).expanduser()
    choices = path, *(Path(f"{path}{end}") for end in (".bed", ".pgen", ".geno"))
    return next((each for each in choices if each.is_file() or each.is_dir()), None) or existing(
        path
    )


def _format(path: Path, options: Options) -> _Format:
    form = _FORMATS.get(suffix(path), _TEXT)
    if path.is_dir():
        from cavity.files.hierarchies import is_zarr
        from cavity.files.tables.parquet import parquet_parts

        # Xenium and Visium put Parquet files of cells beside their counts.
        is_parquet = parquet_parts(path) and not any(path.glob("*matrix*"))
        form = _CONTAINER if is_zarr(path) else _PARQUET if is_parquet else _TENX
    elif _is_namesake(path):
        form = _TEXT
    elif suffix(path) in _CONVERSIONS:
        raise ValueError(f"{path}: {suffix(path)} is not read. {_CONVERSIONS[suffix(path)]}")
    elif is_compressed(path) and not form.may_be_compressed:
        raise ValueError(f"{path}: {form.name} cannot be read while compressed. Unpack it first.")
    elif form is _MARKET:
        from cavity.files.tenx import is_tenx_matrix

        form = _TENX if is_tenx_matrix(path) else form
    for field in fields(Options):
        is_set = getattr(options, field.name) != getattr(DEFAULTS, field.name)
        # Turning off what a format never does is no mistake.
        is_met = field.name in ("transpose", "autosomes") and not getattr(options, field.name)
        if is_set and not is_met and field.name not in (*_ALWAYS, *form.options):
            option = field.name.replace("_", "-")
            raise ValueError(f"{path}: --{option} does not apply to {form.name}. Leave it out.")
    return form


def _is_namesake(path: Path) -> bool:
    """Whether a file is a table, although its suffix is also that of a set of genotypes."""
    if suffix(path) == ".bed":
        from cavity.files.genotypes.plink import holds_intervals

        with within(path):
            return holds_intervals(path)
    return suffix(path) == ".geno" and not any(
        path.with_suffix(e).exists() for e in (".snp", ".ind")
    )


def _check_joinable(files: list[Path], formats: list[_Format]) -> None:
    seen = set()
    for path, form in zip(files, formats, strict=True):
        if form not in _GENOTYPES:
            raise ValueError(
                f"{len(files)} files were given, but only genotype files can be joined, and "
                f"{path} is {form.name}. Give one file."
            )
        fileset = path.resolve() if form is _VCF else path.resolve().with_suffix("")
        if fileset in seen:
            raise ValueError(f"{path} is given twice. Give each set of variants once.")
        seen.add(fileset)
