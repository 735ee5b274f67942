"""`cavity regress-summary`."""

from pathlib import Path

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
from cavity.cli.regress_tables import describe_effects, summary_of, write_fit
from cavity.files.genotypes.associations import read_associations
from cavity.files.messages import counted
from cavity.files.options import DEFAULTS, Options
from cavity.files.writing import output_folder
from cavity.numerics.checks import whole_number
from cavity.regression import summary


def regress_summary(
    statistics: Path,
    reference: list[Path],
    /,
    *,
    out: OutFolder,
    samples: int | None = None,
    reference_samples: int | None = None,
    seed: int = 0,
    json: Flag = False,
    options: ReadingOptions = DEFAULTS,
) -> None:
    """Fine-map a GWAS and make its polygenic score, from summary statistics and a reference.

    Parameters
    ----------
    statistics
        A table from plink2 --glm, or in GWAS-SSF.
    reference
        The genotypes of a panel of similar ancestry, or a square matrix of signed correlations.
        The options for reading apply to it.
    out
        The folder for coefficients.csv, credible_sets.csv, summary.json and fit.cavity, and with
        genotypes weights.txt for plink2.
    samples
        The number of people in the study, if the table does not give it.
    reference_samples
        The number of people behind a matrix of correlations. By default it is estimated.
    seed
        One seed gives one result.
    json
        Print summary.json instead of sentences.
    """
    whole_number("--seed", seed)
    with output_folder(out, [statistics, *input_files(reference, options, ())]) as folder:
        with progress_bar("Reading") as progress:
            dataset = read_input(reference, options)
            study = read_associations(statistics, Options(encoding=options.encoding), dataset)
            with naming_infinity(dataset):
                fit = summary.regress_summary(
                    study,
                    dataset,
                    samples,
                    reference_samples=reference_samples,
                    seed=seed,
                    progress=progress,
                )
        write_fit(folder, fit)
        write_summary(folder, summary_of(fit))
        written = file_names(folder)
    with concluding(fit.notes, written, out):
        if json:
            print_json(summary_of(fit))
        else:
            print(f"Fitted {counted(len(fit.coef), 'marker')}. The prior is {fit.prior}.")
            describe_effects(fit)
