"""A matrix with the names of its samples and features."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

Kind: TypeAlias = Literal["values", "genotypes", "counts"]

PER_SAMPLE = ("sample_names", "families")
PER_FEATURE = ("feature_names", "alleles", "chromosomes", "positions")
FRAME_INDEX = "(index)"
"""The annotation that holds a DataFrame's index where a column names the samples instead."""
RUN = "(file)"
"""The annotation that names each sample's file, where several were stacked."""
RUNS_NOTE = "Each file was taken as a batch"


def strings(values: Iterable[object]) -> Array:
    """An array of text of varying width: one long name or allele does not widen all the others."""
    items: list[Any] = values.tolist() if isinstance(values, np.ndarray) else list(values)
    if not set(map(type, items)) <= {str}:
        items = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
    return np.array(items, dtype=np.dtypes.StringDType())


def spelling(name: str) -> str:
    """What names that look the same share: accents are composed, and all spaces are plain."""
    return name if name.isascii() else " ".join(unicodedata.normalize("NFC", name).split())


def spellings(names: Array) -> list[str]:
    return list(map(spelling, names.tolist()))


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Samples in rows and features in columns. Names are arrays of strings, and may repeat."""

    matrix: DataMatrix
    sample_names: Array | None = None
    feature_names: Array | None = None
    alleles: Array | None = None
    """p × 2: the allele that the genotypes count, then the other."""
    chromosomes: Array | None = None
    positions: Array | None = None
    kind: Kind = "values"
    notes: tuple[str, ...] = ()
    """What the reader left out or assumed, in sentences for the user."""
    families: Array | None = None
    """PLINK's family ID of each sample."""
    sample_annotations: Mapping[str, Array] = field(default_factory=dict)
    """What else the source says of each sample: AnnData's `obs`, or a table's columns of text."""
    feature_annotations: Mapping[str, Array] = field(default_factory=dict)
    encoding: str | None = None
    """That of the tables of labels and covariates that go with the data, if it is not UTF-8."""
    whole: "Dataset | None" = None
    """The same samples before features were chosen. Counts take their depth from it."""
    missing: tuple[str, ...] = ()
    """The user's codes for a missing value. They hold for targets and covariates too."""
    categories: tuple[str, ...] = ()
    """The `sample_annotations` that are a table's own variables, with a few levels each."""
    autosome_count: int | None = None
    """The species' number of autosomes, where a file's header tells."""

    def __post_init__(self) -> None:
        for axis, names in enumerate((PER_SAMPLE, PER_FEATURE)):
            for name in names:
                values = getattr(self, name)
                if values is not None and len(values) != self.shape[axis]:
                    raise ValueError(
                        f"There are {len(values):,} {name.replace('_', ' ')} for a matrix with "
                        f"{self.shape[axis]:,} {('rows', 'columns')[axis]}. Give one for each."
                    )

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def noting(self, *notes: str) -> "Dataset":
        return replace(self, notes=self.notes + notes)

    def with_counts(self, counts: bool | None) -> "Dataset":
        """The dataset as raw counts, or as not being counts. None leaves its kind as it is."""
        if counts is None or bool(counts) == (self.kind == "counts"):
            return self
        return replace(self, kind="counts" if counts else "values")

    def __repr__(self) -> str:
        return f"Dataset({self.shape[0]:,} samples, {self.shape[1]:,} features, {self.kind})"
