"""How `denoise` and `transform` read one assay or several, and what is known of the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cavity.cli.inputs import setting_apart
from cavity.denoising.side.pairing import Samples, measured_assays, without_guides
from cavity.files.annotations import by_heading
from cavity.files.assays import holds_assays, several_files
from cavity.files.dataset import Dataset
from cavity.files.messages import listed
from cavity.files.options import Options
from cavity.files.reading import read_with
from cavity.files.runs import are_runs, stem


@dataclass(frozen=True)
class Inputs:
    """The files of data: assays of the same samples, runs on other samples, or chromosomes."""

    paths: list[Path]
    names: list[str] | None
    """None unless the user has named an assay."""

    @staticmethod
    def of(files: Sequence[Path]) -> "Inputs":
        """From arguments of the form FILE or NAME=FILE."""
        pairs = [_named(file) for file in files]
        paths = [path for _, path in pairs]
        if not any(name for name, _ in pairs):
            return Inputs(paths, None)
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError("A file is given twice, but each is one assay. Give it once.")
        return Inputs(paths, [*by_heading((name or stem(path), path) for name, path in pairs)])

    def read(
        self, options: Options, sources: Sequence[str], counts: Sequence[str] = ()
    ) -> dict[str, Dataset]:
        """`sources` may name columns of the first table. `counts` names assays of raw counts."""

        def options_for(name: str, path: Path, has_sources: bool) -> Options:
            own = replace(options, counts=True) if name in counts else options
            return setting_apart(own, path, sources if has_sources else ())

        first = self.paths[0]
        if self.names is not None:
            named = zip(self.names, self.paths, strict=True)
            assays = {n: read_with(path, options_for(n, path, path is first)) for n, path in named}
            if len(assays) > 1 and are_runs([*assays.values()], by_barcodes=True):
                raise ValueError(
                    f"{listed([*assays])} have the same features of other samples, but NAME=FILE "
                    "names an assay. Leave the names out, and each file is a batch."
                )
        elif len(self.paths) > 1 and holds_assays(self.paths):
            assays = without_guides(several_files(self.paths, options_for))
        else:
            assays = measured_assays(self.paths, None, options_for(stem(first), first, True))
        return {n: each.with_counts(True) if n in counts else each for n, each in assays.items()}


def side_information(
    assays: Mapping[str, Dataset],
    paths: list[Path],
    covariates: Sequence[str],
    batch: Sequence[str],
    neighbours: str | None,
) -> tuple[Dataset, dict[str, Any]]:
    """The samples of all the assays, and the keyword arguments of `denoise` or `project`."""
    samples = Samples.of(assays).everyone
    found = None
    if neighbours is not None:
        from cavity.files.neighbours import read_neighbours

        found = read_neighbours(neighbours, paths, samples)
    given = {"covariates": [*covariates] or None, "batch": [*batch] or None, "neighbours": found}
    return samples, given


def _named(argument: Path) -> tuple[str, Path]:
    name, sign, rest = str(argument).partition("=")
    if sign and name.isidentifier() and rest and not argument.exists():
        return name, Path(rest).expanduser()
    return "", argument
