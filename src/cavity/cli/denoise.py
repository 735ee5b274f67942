"""`cavity denoise`."""

from collections.abc import Sequence
from pathlib import Path

from cavity.cli.inputs import ReadingOptions, input_files, naming_infinity, read_input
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
from cavity.denoising import job
from cavity.denoising.fit import Fit
from cavity.denoising.frames import component_names, names_or_numbers
from cavity.files.annotations import sample_labels
from cavity.files.dataset import Dataset
from cavity.files.genotypes.eigenvec import write_eigenvec
from cavity.files.options import DEFAULTS
from cavity.files.saving import FIT_FILE
from cavity.files.writing import nearest_folder, output_folder, write_csv
from cavity.numerics.checks import whole_number
from cavity.operators.streaming import passes
from cavity.report.denoising import verdict
from cavity.report.denoising.sections import denoising_page
from cavity.report.scatter import Labels

_OPTIONAL_RESULTS = ("features.csv", "scores.eigenvec")


def denoise(
    files: list[Path],
    /,
    *,
    out: OutFolder,
    rank: int | None = None,
    labels: str | None = None,
    covariates: Sequence[str] = (),
    seed: int = 0,
    device: str | None = None,
    json: Flag = False,
    options: ReadingOptions = DEFAULTS,
) -> None:
    """Find the components of a matrix in a file, with their predicted errors.

    Parameters
    ----------
    files
        A table, .bed, .pgen, VCF, .h5ad, 10x folder or .h5, .mtx, Zarr, Parquet, workbook, .npy or
        .npz, with samples in rows. Genotypes may come as one file for each chromosome.
    out
        The folder for scores.csv, samples.csv, loadings.csv, fit.cavity, report.html and more.
    rank
        The number of components. By default, all that stand out from the noise.
    labels
        What colours the report's plots: a column of the data, FILE, or FILE:COLUMN.
    covariates
        A known effect to remove, such as the batch: a column of the data, FILE, or
        FILE:COLUMN,COLUMN. Repeat it for several.
    seed
        One seed gives one result.
    device
        Where to compute, such as cuda.
    json
        Print summary.json instead of sentences.
    """
    whole_number("--seed", seed)
    sources = [*covariates, *([labels] if labels else [])]
    nearest_folder(out)
    with progress_bar("Reading") as progress:
        dataset = read_input(files, options, sources, device)
        colours = Labels(*sample_labels(labels, dataset)) if labels else None
        with naming_infinity(dataset):
            known = list(covariates) or None
            fit = job.denoise(
                dataset, rank, seed, counts=options.counts, covariates=known, progress=progress
            )
        progress("Writing", 0, 1)
        source = files[0].resolve().name if files[0].name in ("", "..") else files[0].name
        source += f" and {len(files) - 1} more" if len(files) > 1 else ""
        with output_folder(out, input_files(files, options, sources)) as folder:
            write_results(folder, fit, dataset, source, colours, rank)
            written = file_names(folder)
    for name in _OPTIONAL_RESULTS:
        if name not in written and (out / name).exists():
            say(f"Note: {out / name} was there before, and does not belong to these results.")
    with concluding(fit.notes, written, out):
        if streamed := passes(dataset.matrix):
            say(f"The file did not fit in memory, and was read {streamed[1]:.1f} times over.")
        if json:
            print_json(verdict.summary(fit, dataset, rank))
        else:
            print(f"Read {verdict.size(dataset)}.\n{verdict.verdict(fit, rank)}")
            _print_components(fit)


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
) -> None:
    columns = component_names(fit.rank)
    samples = names_or_numbers(fit.sample_names, len(fit.scores))
    features = names_or_numbers(fit.feature_names, len(fit.loadings))
    write_samples(folder, fit, samples)
    write_csv(folder / "loadings.csv", ["feature", *columns], [features, fit.loadings])
    places = [each for each in (dataset.chromosomes, dataset.positions) if each is not None]
    if dataset.alleles is not None and len(places) == 2:
        header = ["feature", "chromosome", "position", "counted_allele", "other_allele"]
        write_csv(folder / "features.csv", header, [features, *places, dataset.alleles])
    elif (ids := dataset.feature_annotations.get("gene_id")) is not None:
        write_csv(folder / "features.csv", ["feature", "gene_id"], [features, ids])
    if dataset.kind == "genotypes":
        # Shrunken scores leave a null study least inflated: benchmarks/association.py.
        write_eigenvec(folder / "scores.eigenvec", fit.families, samples, fit.scores)
    write_summary(folder, verdict.summary(fit, dataset, asked))
    fit.save(folder / FIT_FILE)
    write_page(folder, denoising_page(fit, dataset, source, labels, asked))
