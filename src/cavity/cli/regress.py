"""`cavity regress`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from cavity.cli.inputs import ReadingOptions, input_files, naming_infinity, read_input
from cavity.cli.output import (
    Flag,
    OutFolder,
    concluding,
    file_names,
    print_json,
    print_table,
    progress_bar,
    write_summary,
)
from cavity.denoising.frames import names_or_numbers
from cavity.files.annotations import by_heading, sample_columns
from cavity.files.dataset import Dataset, strings
from cavity.files.messages import counted, listed
from cavity.files.options import DEFAULTS
from cavity.files.saving import FIT_FILE
from cavity.files.selection import select
from cavity.files.writing import output_folder, write_csv
from cavity.numerics.checks import whole_number
from cavity.numerics.types import Array
from cavity.regression import job
from cavity.regression.fit import Regression
from cavity.regression.target import missing_targets, without_codes

_LEVEL = 0.9
_SHOWN = 10
_ERRORS = {"gaussian": "mean squared error", "poisson": "Poisson deviance"}


def regress(
    files: list[Path],
    /,
    *,
    target: str,
    out: OutFolder,
    family: Literal["gaussian", "binomial", "multinomial", "poisson"] = "gaussian",
    covariates: Sequence[str] = (),
    drop_missing: Flag = False,
    seed: int = 0,
    json: Flag = False,
    options: ReadingOptions = DEFAULTS,
) -> None:
    """Predict one column of a table from the others, with no tuning.

    Apply the fit to another file with `cavity transform`.

    Parameters
    ----------
    files
        The features, with samples in rows, in any format that `cavity denoise` reads.
    target
        What to predict: a column of the data, FILE, or FILE:COLUMN.
    out
        The folder for coefficients.csv, predictions.csv, summary.json and fit.cavity.
    family
        gaussian for numbers, binomial or multinomial for classes, poisson for counts.
    covariates
        An effect that is not shrunk, such as age or the batch: a column of the data, FILE, or
        FILE:COLUMN,COLUMN. Repeat it for several.
    drop_missing
        Leave out the samples that have no target.
    seed
        One seed gives one result.
    json
        Print summary.json instead of sentences.
    """
    whole_number("--seed", seed)
    if target in covariates:
        raise ValueError(f"{target} is both the target and a covariate. Give it as one of them.")
    sources = [target, *covariates]
    with output_folder(out, input_files(files, options, sources)) as folder:
        with progress_bar("Reading") as progress:
            dataset = read_input(files, options, sources)
            name, y = _target(target, dataset)
            y = without_codes(y, options.missing)
            columns_of = (sample_columns(c, dataset) for c in covariates)
            known = by_heading(pair for each in columns_of for pair in each.items())
            if drop_missing and (absent := missing_targets(y)).any():
                rows = np.flatnonzero(~absent)
                numbered = replace(
                    dataset, sample_names=names_or_numbers(dataset.sample_names, len(y))
                )
                note = f"Left out for want of a target: {counted(absent.sum(), 'sample')}."
                dataset, y = select(numbered, samples=rows).noting(note), y[rows]
                known = {key: values[rows] for key, values in known.items()}
            # As the data's own columns they are read by the rules for files, as in `transform`.
            dataset = replace(dataset, sample_annotations=known)
            with naming_infinity(dataset):
                fit = job.regress(
                    dataset, y, family, covariates=list(known) or None, seed=seed, progress=progress
                )
        summary = _summary(fit, name)
        _write_coefficients(folder / "coefficients.csv", fit)
        header, columns = _predictions(fit, fit.held_out)
        samples = names_or_numbers(dataset.sample_names, len(y))
        write_csv(
            folder / "predictions.csv", ["sample", "observed", *header], [samples, y, *columns]
        )
        write_summary(folder, summary)
        fit.save(folder / FIT_FILE)
        written = file_names(folder)
    with concluding(fit.notes, written, out):
        if json:
            print_json(summary)
        else:
            _describe(fit, name)


def write_predictions(
    fit: Regression, dataset: Dataset, folder: Path, covariates: Sequence[str] | None
) -> None:
    """predictions.csv, for new samples whose features are aligned with the fit's."""
    z = fit.linear_predictor(dataset, covariates)
    header, columns = _predictions(fit, z)
    if fit.classes is None:
        header += ["lower_90", "upper_90"]
        columns.append(fit.interval(dataset, _LEVEL, covariates))
    samples = names_or_numbers(dataset.sample_names, len(z))
    write_csv(folder / "predictions.csv", ["sample", *header], [samples, *columns])


def _target(source: str, dataset: Dataset) -> tuple[str, Array]:
    columns = sample_columns(source, dataset)
    if len(columns) > 1:
        raise ValueError(
            f"--target {source} stands for {len(columns)} columns ({listed(list(columns))}). "
            "Choose one, as in FILE:COLUMN."
        )
    return next(iter(columns.items()))


def _predictions(fit: Regression, z: Array) -> tuple[list[str], list[Array]]:
    expected = fit.expected(z)
    if fit.classes is None:
        return ["predicted"], [expected]
    shares = expected if expected.ndim == 2 else np.column_stack([1 - expected, expected])
    labels = np.where(np.isnan(shares[:, 0]), "", strings(fit.classes)[shares.argmax(axis=1)])
    return ["predicted", *(f"probability_{label}" for label in fit.classes)], [labels, shares]


def _write_coefficients(path: Path, fit: Regression) -> None:
    """The features in their order, then the covariates, then the intercept."""
    features = names_or_numbers(fit.feature_names, len(fit.coef)).tolist()
    names = strings([*features, *fit.covariate_names, "(intercept)"])
    unshrunk = np.concatenate([fit.covariate_coef, [fit.intercept]])
    blank = np.full(unshrunk.shape, np.nan)
    parts = {
        "coef": (fit.coef, unshrunk),
        "sd": (fit.coef_sd, blank),
        "inclusion": (fit.inclusion, blank),
    }
    suffixes = [""] if fit.classes is None or fit.coef.ndim == 1 else [f"_{c}" for c in fit.classes]
    header = ["feature", *(name + suffix for name in parts for suffix in suffixes)]
    columns = [names, *map(np.concatenate, parts.values())]
    if fit.alleles is not None:
        header.append("counted_allele")
        columns.append(strings([*fit.alleles[:, 0].tolist(), *[""] * len(unshrunk)]))
    write_csv(path, header, columns)


def _summary(fit: Regression, target: str) -> dict[str, object]:
    names = "family classes intercept noise test_error null_error test_r2 prior density"
    return {
        "target": target,
        "samples": len(fit.held_out),
        "features": len(fit.coef),
        **{name: getattr(fit, name) for name in names.split()},
        "covariates": dict(zip(fit.covariate_names, fit.covariate_coef, strict=True)),
        **{name: getattr(fit, name) for name in ("sparse_share", "method", "status", "notes")},
    }


def _describe(fit: Regression, target: str) -> None:
    sizes = f"{counted(len(fit.coef), 'feature')} and {counted(len(fit.held_out), 'sample')}"
    print(f"Fitted {target!r} on {sizes}. The prior is {fit.prior}.")
    print(
        f"Expected on new samples: {_ERRORS.get(fit.family, 'log loss')} {fit.test_error:.4g}, "
        f"against {fit.null_error:.4g} without features (R² {fit.test_r2:.3f})."
    )
    if fit.coef.ndim == 1 and fit.coef.any():
        names = names_or_numbers(fit.feature_names, len(fit.coef))
        surest = np.argsort(-np.abs(fit.coef) / np.where(fit.coef_sd > 0, fit.coef_sd, np.inf))
        rows = [
            (
                str(names[j]),
                fit.coef[j],
                fit.coef_sd[j],
                None if np.isnan(fit.inclusion[j]) else fit.inclusion[j],
            )
            for j in surest[:_SHOWN]
        ]
        print()
        print_table(("surest features", "coef", "sd", "inclusion"), rows, 3)
