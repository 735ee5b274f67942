"""How commands read their data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeAlias

from cyclopts import Group, Parameter

from cavity.files.annotations import split_source
from cavity.files.dataset import Dataset
from cavity.files.messages import quoted
from cavity.files.options import Options
from cavity.files.reading import is_table, read_with

_READING = Group("Reading the file", sort_key=1)
ReadingOptions: TypeAlias = Annotated[
    Options,
    Parameter(name="*", group=_READING, allow_leading_hyphen=True, show_default=False),
]


def read_input(
    files: Sequence[Path], options: Options, sources: Sequence[str] = (), device: str | None = None
) -> Dataset:
    """Read the data. A column of a table that one of `sources` names is not taken as a feature."""
    dataset = read_with(files, setting_apart(options, files[0], sources))
    if device is None:
        return dataset
    from cavity.operators.convert import on_device

    return replace(dataset, matrix=on_device(dataset.matrix, device))


def setting_apart(options: Options, file: Path, sources: Sequence[str]) -> Options:
    own = [name for path, names in map(split_source, sources) if path is None for name in names]
    if own and not options.transpose and options.long is None and is_table(file):
        return replace(options, apart=(*options.apart, *own))
    return options


def input_files(files: Sequence[Path], options: Options, sources: Sequence[str]) -> list[Path]:
    """Every file that was read, so that no result replaces it."""
    others = [options.keep, options.extract, *(split_source(source)[0] for source in sources)]
    return [*files, *(path for path in others if path is not None)]


@contextmanager
def naming_infinity(dataset: Dataset) -> Iterator[None]:
    """Add the names of its sample and feature to the message about an infinite entry."""
    from cavity.operators.summaries import InfiniteEntry

    try:
        yield
    except InfiniteEntry as error:
        if dataset.sample_names is None or dataset.feature_names is None:
            raise
        sample, feature = dataset.sample_names[error.row], dataset.feature_names[error.column]
        raise ValueError(f"sample {quoted(sample)}, feature {quoted(feature)}: {error}") from error
