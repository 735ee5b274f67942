"""`cavity transform`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavity.cli.assays import Inputs, side_information
from cavity.cli.inputs import ReadingOptions, input_files, naming_infinity, read_input
from cavity.cli.output import (
    Flag,
    OutFolder,
    concluding,
    file_names,
    print_json,
    progress_bar,
    write_summary,
)
from cavity.cli.samples import write_samples
from cavity.cli.structure import write_structure
from cavity.denoising.fit import Fit
from cavity.denoising.frames import names_or_numbers
from cavity.denoising.notes import outlier_note
from cavity.denoising.side.pairing import for_assay
from cavity.files.dataset import Dataset
from cavity.files.messages import counted, listed
from cavity.files.new_rows import for_new_rows, matched_rows, with_runs
from cavity.files.options import DEFAULTS, Options
from cavity.files.saving import load, saved_file
from cavity.files.writing import nearest_folder, output_folder


def transform(
    fit: Path,
    files: list[Path],
    /,
    *,
    out: OutFolder,
    covariates: Sequence[str] = (),
    batch: Sequence[str] = (),
    neighbours: str | None = None,
    json: Flag = False,
    options: ReadingOptions = DEFAULTS,
) -> None:
    """Score new samples with a saved fit, on the scale of the fitted ones.

    Features are matched by name, and SNPs by allele too. Absent ones count as missing.

    Parameters
    ----------
    fit
        The fit.cavity that `cavity denoise` or `cavity regress` wrote, or its folder.
    files
        The new samples, in any format that `cavity denoise` reads. For a fit of several assays, any
        of them: as NAME=FILE, or in files that have the assays' names.
    out
        The folder for summary.json, and predictions.csv or the tables of scores and samples.
    covariates
        The covariates of the new samples, if the fit removed any.
    batch
        Their batches, if the fit had any. These may be new ones.
        If the fitted files were its batches, so are these.
    neighbours
        Their coordinates, or their graph among each other.
    json
        Print summary.json instead of sentences.
    """
    saved = saved_file(fit)
    result = load(saved)
    if not hasattr(result, "feature_names"):
        raise ValueError(f"{saved} holds a {type(result).__name__}, which cannot score samples.")
    holds_the_fit = nearest_folder(out) == out.resolve() == saved.resolve().parent
    if holds_the_fit and (out / "summary.json").exists():
        raise ValueError(f"{out} holds the fit's own results. Choose another output folder.")
    inputs, sources = Inputs.of(files), [*covariates, *batch, *([neighbours] if neighbours else [])]
    if not isinstance(result, Fit) and (batch or neighbours):
        raise ValueError("A regression takes neither --batch nor --neighbours. Leave them out.")
    with progress_bar("Scoring"):
        assays = _read(result, inputs, options, sources)
        samples, side = side_information(assays, inputs.paths, covariates, batch, neighbours)
        first, is_joint = next(iter(assays.values())), isinstance(result, Fit) and result.assays
        notes = [
            f"{name}: {note}" if is_joint else note
            for name, d in assays.items()
            for note in d.notes
        ]
        summary: dict[str, Any] = {"samples": samples.shape[0]}
        kept = input_files(inputs.paths, options, sources)
        with output_folder(out, kept) as folder, naming_infinity(first):
            if isinstance(result, Fit):
                found = result.project(assays if is_joint else first, **side)
                names = names_or_numbers(samples.sample_names, len(found.scores))
                write_samples(folder, found, names)
                write_structure(folder, result, found, names)
                summary["outliers"] = names[found.outliers]
                if len(found.outliers):
                    notes.append(outlier_note(found.outliers, samples.sample_names))
            else:
                from cavity.cli.regress import write_predictions

                write_predictions(result, first, folder, side["covariates"])
            write_summary(folder, summary := summary | {"notes": notes})
            written = file_names(folder)
    with concluding(notes, written, out):
        if json:
            print_json(summary)
        else:
            print(f"Scored {counted(samples.shape[0], 'sample')}.")


def _read(result: Any, inputs: Inputs, options: Options, sources: list[str]) -> dict[str, Dataset]:
    """The new rows of each assay that is given, with the features of its fit."""
    fits = getattr(result, "assays", None) or {"": result}
    # An entry that a long table does not list is zero, as it was for the fit.
    counts = [name for name, fit in fits.items() if isinstance(fit, Fit) and fit.calibration.depth]
    if "" in fits:
        options = replace(options, counts=True) if counts else options
        assays = {"": read_input(inputs.paths, for_new_rows(options), sources)}
    else:
        assays = inputs.read(for_new_rows(options), sources, counts)
    if unknown := [name for name in assays if name not in fits]:
        raise ValueError(
            f"The fit has the assays {listed([*fits])}, not {listed(unknown)}. Give each file as "
            "NAME=FILE, or choose an assay of one with --key."
        )
    for name, dataset in assays.items():
        fit = fits[name]
        with for_assay(name):
            bounds = fit.calibration.bounds if isinstance(fit, Fit) else None
            dataset = matched_rows(fit, with_runs(fit, dataset, inputs.paths), options, bounds)
        if fit.feature_names is not None and dataset.feature_names is None:
            dataset = dataset.noting("The new features have no names, and were taken in order.")
        assays[name] = dataset
    return assays
