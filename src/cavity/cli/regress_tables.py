"""What `cavity regress` and `cavity regress-summary` write and print of a fit."""

from pathlib import Path

import numpy as np

from cavity.cli.output import print_table
from cavity.denoising.frames import names_or_numbers
from cavity.files.dataset import strings
from cavity.files.messages import counted, listed
from cavity.files.writing import write_csv
from cavity.regression.fit import Regression

LEVEL = 0.9
_SHOWN = 10


def write_fit(folder: Path, fit: Regression, tag: str = "") -> None:
    """`tag` ends each file's name, to tell several traits apart."""
    _write_coefficients(folder / f"coefficients{tag}.csv", fit)
    if fit.coef.ndim == 1:
        _write_sets(folder / f"credible_sets{tag}.csv", fit)
        if fit.alleles is not None:
            fit.write_weights(folder / f"weights{tag}.txt")
    fit.save(folder / f"fit{tag}.cavity")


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
    for side, bounds in zip(
        ("lower", "upper"), np.moveaxis(fit.coef_interval(LEVEL), -1, 0), strict=True
    ):
        header += [f"{side}_90{suffix}" for suffix in suffixes]
        columns.append(np.concatenate([bounds, blank]))
    if fit.alleles is not None:
        header.append("counted_allele")
        columns.append(strings([*fit.alleles[:, 0].tolist(), *[""] * len(unshrunk)]))
    write_csv(path, header, columns)


def _write_sets(path: Path, fit: Regression) -> None:
    sets = fit.credible_sets
    members = np.concatenate([np.empty(0, int), *(each.features for each in sets)])
    owners = np.repeat(np.arange(len(sets)), [len(each.features) for each in sets])
    figures = np.array([(each.probability, each.purity) for each in sets]).reshape(-1, 2)
    names = names_or_numbers(fit.feature_names, len(fit.coef))[members]
    header = ["set", "feature", "inclusion", "set_probability", "set_purity"]
    write_csv(path, header, [owners + 1, names, fit.inclusion[members], figures[owners]])


def summary_of(fit: Regression) -> dict[str, object]:
    names = "family classes intercept noise test_error null_error test_r2 prior density"
    return {
        "features": len(fit.coef),
        **{name: getattr(fit, name) for name in names.split()},
        "heritability": fit.heritability,
        "heritability_90": None if fit.heritability is None else fit.heritability_interval(LEVEL),
        "credible_sets": len(fit.credible_sets),
        "covariates": dict(zip(fit.covariate_names, fit.covariate_coef, strict=True)),
        **{name: getattr(fit, name) for name in ("sparse_share", "method", "status", "notes")},
    }


def describe_effects(fit: Regression) -> None:
    if fit.heritability is not None:
        low, high = fit.heritability_interval(LEVEL)
        print(
            f"The true coefficients explain {fit.heritability:.3f} of the variance "
            f"(heritability; 90% interval {low:.3f} to {high:.3f})."
        )
    if fit.coef.ndim > 1 or not fit.coef.any():
        return
    names = names_or_numbers(fit.feature_names, len(fit.coef))
    sets = fit.credible_sets
    print(f"Found {counted(len(sets), 'credible set')}{':' if sets else '.'}")
    for each in sets[:_SHOWN]:
        print_table((f"  {listed(names[each.features])}",), [])
    if len(sets) > _SHOWN:
        print(f"  and {len(sets) - _SHOWN:,} more")
    # Many features tie on inclusion where the effects are all sure, or all background.
    z = np.abs(fit.coef) / np.where(fit.coef_sd > 0, fit.coef_sd, np.inf)
    surest = np.lexsort((-z, -fit.inclusion.round(3)))
    rows = [(str(names[j]), fit.coef[j], fit.coef_sd[j], fit.inclusion[j]) for j in surest[:_SHOWN]]
    print()
    print_table(("surest features", "coef", "sd", "inclusion"), rows, 3)
