"""New samples for a fit: read as the fitted ones were, and with its features."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from cavity.files.dataset import RUN, RUNS_NOTE, Dataset
from cavity.files.matching import FLIPPED, UNMATCHED, Described, align
from cavity.files.messages import counted
from cavity.files.missing_codes import ZEROS_NOTE, resolve_codes
from cavity.files.objects import are_paths, dataset_with
from cavity.files.options import DEFAULTS, Options
from cavity.numerics.optional import is_instance
from cavity.numerics.types import Array

_SAMPLED_SITES, _SAMPLED_ROWS = 4000, 200
# Reference calls are lacking if under a quarter of those expected are there, and enough are
# expected for that to be no chance. Under the last share of the sites, they do not move a score.
_FOUND_SHARE, _MIN_EXPECTED, _HARMLESS_SHARE = 0.25, 15, 0.02


class Fitted(Described, Protocol):
    @property
    def mean(self) -> Array: ...
    @property
    def notes(self) -> tuple[str, ...]: ...


def for_new_rows(options: Options) -> Options:
    """How to read new rows. The fit chooses features and tells codes from values."""
    missing = (*options.missing, "none")
    return replace(options, allow_empty=True, missing=missing, autosomes=bool(options.autosomes))


def rows_for(
    fit: Fitted, x: Any, counts: bool | None = None, fitted_range: tuple[float, float] | None = None
) -> Dataset:
    """Anything that `as_dataset` takes, with the features of a fit. It warns if some are absent."""
    if is_instance(x, "pandas", "DataFrame") and fit.feature_names is not None:
        # A few rows cannot show that a column of text is a category.
        headings = {name.partition("=")[0] for name in fit.feature_names.tolist() if "=" in name}
        if typed := dict.fromkeys(headings.intersection(x.columns), "category"):
            x = x.astype(typed)
    dataset = dataset_with(x, for_new_rows(replace(DEFAULTS, counts=counts)))
    dataset = with_runs(fit, dataset, x)
    if isinstance(x, Dataset):
        matched = _aligned(fit, dataset)
    else:
        matched = matched_rows(fit, dataset, DEFAULTS, fitted_range)
    for note in matched.notes[len(dataset.notes) :]:
        if UNMATCHED in note:
            warnings.warn(note, stacklevel=3)
    return matched


def with_runs(fit: Fitted, dataset: Dataset, source: Any) -> Dataset:
    """New files are batches, even a single one, if and only if the fitted files were."""
    annotations = dataset.sample_annotations
    if not any(note.startswith(RUNS_NOTE) for note in fit.notes):
        others = {heading: each for heading, each in annotations.items() if heading != RUN}
        return replace(dataset, sample_annotations=others)
    if RUN in annotations or not are_paths(source):
        return dataset
    from cavity.files.runs import run_names, stacked

    path = Path(source[0] if isinstance(source, list | tuple) else source).expanduser()
    return stacked({run_names([path])[0]: dataset})


def matched_rows(
    fit: Fitted, dataset: Dataset, options: Options, fitted_range: tuple[float, float] | None = None
) -> Dataset:
    """A dataset that was read with `for_new_rows(options)`, with the features of a fit."""
    aligned = replace(_aligned(fit, dataset), missing=tuple(options.missing))
    if "none" in options.missing:
        return aligned
    if dataset.alleles is None:
        # Without their alleles, so that a table of genotypes is searched for codes.
        aligned = replace(aligned, alleles=None)
    return resolve_codes(aligned, fitted_range, ZEROS_NOTE in fit.notes)


def _aligned(fit: Fitted, dataset: Dataset) -> Dataset:
    aligned = align(dataset, fit.feature_names, fit.alleles, fit.chromosomes, fit.positions)
    if aligned.shape[1] != len(fit.mean):
        raise ValueError(
            f"The new rows have {counted(aligned.shape[1], 'feature')}, but the fit has "
            f"{len(fit.mean):,}. Give the same features in the same order, with samples as rows, "
            "or give both matrices feature names."
        )
    if dataset.alleles is not None:
        _refuse_variants_only(aligned, fit.mean)
    return aligned


def _refuse_variants_only(dataset: Dataset, means: Array) -> None:
    """Refuse genotypes that lack the calls with two reference alleles, which the fit expects."""
    n, p = dataset.shape
    rows, sites = (
        np.arange(0, size, -(-size // most))
        for size, most in ((n, _SAMPLED_ROWS), (p, _SAMPLED_SITES))
    )
    calls = dataset.matrix.entries(rows, sites)
    seen, flipped = calls == calls, dataset.feature_annotations.get(FLIPPED, np.zeros(p))[sites]
    # The reference is the allele that the file does not count, or else the same one of the fit's.
    for reference in (2.0 * flipped, 0.0, 2.0):
        chance = (1 - np.abs(means[sites] - reference) / 2).clip(0, 1) ** 2
        is_reference = np.abs(calls - reference) < 0.5
        # Files of one sample each lack them even once merged. One of several lacks whole sites.
        tallies = [(is_reference.sum(axis=1), seen @ chance, seen.sum(axis=1))]
        if len(rows) == n:
            listed = seen.any(axis=0)
            found = (is_reference == seen).all(axis=0)[listed].sum()
            tallies.append((found, (chance ** seen.sum(axis=0))[listed].sum(), listed.sum()))
        for found, expected, observed in tallies:
            is_telling = expected > np.maximum(_MIN_EXPECTED, _HARMLESS_SHARE * observed)
            has_gaps = len(sites) - observed > expected / 2
            if np.any(is_telling & has_gaps & (found < _FOUND_SHARE * expected)):
                raise ValueError(
                    "The new genotypes seem to list only the sites where a sample differs from the "
                    "reference: nearly all homozygous reference calls are absent. Taking those "
                    "as missing would give wrong results. Call the samples at all of the fit's "
                    "sites (bcftools mpileup -T SITES, then bcftools call -m without -v), or merge "
                    "them with a file of those sites (bcftools merge --missing-to-ref)."
                )
