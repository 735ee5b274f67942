"""`cavity denoise`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cavity.cli.assays import Inputs, side_information
from cavity.cli.inputs import ReadingOptions, input_files, naming_infinity
from cavity.cli.output import (
    Flag,
    OutFolder,
    concluding,
    file_names,
    print_json,
    print_table,
    progress_bar,
    say,
    write_page,
    write_summary,
)
from cavity.cli.samples import write_samples
from cavity.cli.structure import write_structure
from cavity.denoising import job
from cavity.denoising.fit import Fit
from cavity.denoising.frames import component_names, names_or_numbers, programme_names
from cavity.denoising.side.known import batch_labels
from cavity.files.annotations import sample_labels
from cavity.files.dataset import Dataset
from cavity.files.genotypes.eigenvec import write_eigenvec
from cavity.files.messages import counted, listed
from cavity.files.options import DEFAULTS
from cavity.files.saving import FIT_FILE
from cavity.files.writing import nearest_folder, output_folder, write_csv
from cavity.numerics.checks import whole_number
from cavity.numerics.types import Array
from cavity.operators.streaming import passes
from cavity.report.denoising import verdict
from cavity.report.denoising.sections import Study, denoising_page
from cavity.report.scatter import Labels


def denoise(
    files: list[Path],
    /,
    *,
    out: OutFolder,
    rank: int | None = None,
    labels: str | None = None,
    covariates: Sequence[str] = (),
    batch: Sequence[str] = (),
    neighbours: str | None = None,
    counts_in: Sequence[str] = (),
    seed: int = 0,
    device: str | None = None,
    json: Flag = False,
    options: ReadingOptions = DEFAULTS,
) -> None:
    """Find the components of a matrix in a file, with their predicted errors.

    Parameters
    ----------
    files
        A table, .bed, .pgen, VCF, EIGENSTRAT, .h5ad, .h5mu, 10x folder or .h5, .mtx, Zarr, Parquet,
        workbook, .npy or .npz, with samples in rows. Several files are assays of the same samples,
        named by their stems or as NAME=FILE. With the same features of other samples, as 10x
        runs have, they are batches. Genotypes may come as one file for each chromosome.
    out
        The folder for scores.csv, samples.csv, loadings.csv, fit.cavity, report.html and more.
    rank
        The number of components. By default, all that stand out from the noise.
    labels
        What colours the report's plots: a column of the data, FILE, or FILE:COLUMN.
    covariates
        A known effect to remove, such as age: a column of the data, FILE, or FILE:COLUMN,COLUMN.
        Repeat it for several.
    batch
        The batch of each sample, in the same forms.
    neighbours
        Coordinates, as COLUMN,COLUMN, FILE or FILE:COLUMN,COLUMN; the file of a graph; or a key of
        AnnData's obsm or obsp.
    counts_in
        An assay of raw counts, where not all are. Repeat it for several.
    seed
        One seed gives one result.
    device
        Where to compute, such as cuda.
    json
        Print summary.json instead of sentences.
    """
    whole_number("--seed", seed)
    sources = [*covariates, *batch, *(each for each in (labels, neighbours) if each)]
    nearest_folder(out)
    inputs = Inputs.of(files)
    with progress_bar("Reading") as progress:
        assays = inputs.read(options, sources, counts_in)
        if unknown := [name for name in counts_in if name not in assays]:
            raise ValueError(
                f"--counts-in names {listed(unknown)}, but the assays are {listed([*assays])}."
            )
        samples, side = side_information(assays, inputs.paths, covariates, batch, neighbours)
        dataset, first = next(iter(assays.values())), inputs.paths[0]
        colours = Labels(*sample_labels(labels, samples)) if labels else None
        with naming_infinity(dataset):
            x, counts = (
                assays if len(assays) > 1 else dataset,
                None if counts_in else options.counts,
            )
            fit = job.denoise(
                x, rank, seed, counts=counts, device=device, progress=progress, **side
            )
        progress("Writing", 0, 1)
        source = first.resolve().name if first.name in ("", "..") else first.name
        if len(files) > 1:
            second = inputs.paths[1].name
            is_pair = len(files) == 2 and second not in ("", "..", source)
            source += f" and {second}" if is_pair else f" and {len(files) - 1} more"
        study = Study(batch_labels(side["batch"], samples), _in_a_plane(side["neighbours"], fit))
        with output_folder(out, input_files(inputs.paths, options, sources)) as folder:
            summary = write_results(folder, fit, dataset, source, colours, rank, study)
            written = file_names(folder)
    with concluding(fit.notes, written, out):
        for name, each in assays.items():
            if streamed := passes(each.matrix):
                what = f"The assay {name}" if fit.assays else "The file"
                say(f"{what} did not fit in memory, and was read {streamed[1]:.1f} times over.")
        if json:
            print_json(summary)
        else:
            print(f"Read {verdict.size(dataset, fit)}.\n{verdict.verdict(fit, rank)}")
            if fit.detected.any():
                print(f"The samples form {counted(len(summary['group_sizes']), 'group')}.")
            _print_components(fit)


def _in_a_plane(neighbours: object, fit: Fit) -> Array | None:
    is_table = isinstance(neighbours, np.ndarray) and neighbours.shape[1:] in ((2,), (3,))
    points = np.asarray(neighbours) if is_table else np.zeros((0, 2))
    return points[:, :2].astype(float) if len(points) == len(fit.scores) else None


def _print_components(fit: Fit) -> None:
    if fit.rank:
        errors = 100 * fit.error, 100 * verdict.pca_errors(fit)
        rows = zip(component_names(fit.rank), *errors, verdict.remarks(fit), strict=True)
        print()
        print_table(("", "error (%)", "PCA's error (%)", ""), rows, digits=3)


def write_results(
    folder: Path,
    fit: Fit,
    dataset: Dataset,
    source: str,
    labels: Labels | None,
    asked: int | None = None,
    study: Study | None = None,
) -> dict[str, Any]:
    """Returns the summary."""
    columns = component_names(fit.rank)
    samples = names_or_numbers(fit.sample_names, len(fit.scores))
    features = names_or_numbers(fit.feature_names, len(fit.loadings))
    write_samples(folder, fit, samples, study.batches if study else None)
    groups = write_structure(folder, fit, fit, samples)
    _write_programmes(folder, fit, features)
    write_csv(folder / "loadings.csv", ["feature", *columns], [features, fit.loadings])
    # The places and IDs of one assay would not line up with the features of all.
    places = [each for each in (dataset.chromosomes, dataset.positions) if each is not None]
    if dataset.alleles is not None and len(places) == 2 and not fit.assays:
        header = ["feature", "chromosome", "position", "counted_allele", "other_allele"]
        write_csv(folder / "features.csv", header, [features, *places, dataset.alleles])
    elif (ids := dataset.feature_annotations.get("gene_id")) is not None and not fit.assays:
        write_csv(folder / "features.csv", ["feature", "gene_id"], [features, ids])
    if dataset.kind == "genotypes":
        # Shrunken scores leave a null study least inflated: benchmarks/association.py.
        write_eigenvec(folder / "scores.eigenvec", fit.families, samples, fit.scores)
    write_summary(folder, summary := verdict.summary(fit, groups, dataset, asked))
    fit.save(folder / FIT_FILE)
    write_page(folder, denoising_page(fit, dataset, source, labels, asked, study))
    return summary


def _write_programmes(folder: Path, fit: Fit, features: Array) -> None:
    """Each programme's sure features, the strongest first."""
    found = fit.programmes()
    rows, columns = np.nonzero(found.false_sign_rate < verdict.SURE)
    order = np.lexsort((-np.abs(found.loadings[rows, columns]), columns))
    at = rows[order], columns[order]
    header = ["programme", "feature", "loading", "false_sign_rate"]
    names = np.array(programme_names(fit.rank), str)[at[1]], features[at[0]]
    write_csv(
        folder / "programmes.csv", header, [*names, found.loadings[at], found.false_sign_rate[at]]
    )
    if found.selection is not None:
        write_csv(folder / "selection.csv", ["feature", "p_value"], [features, found.selection])
