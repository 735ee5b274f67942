"""Matching the features of new data to those of a fit: by name, and SNPs by allele too."""

import warnings
from dataclasses import replace

import numpy as np

from cavity.files.annotations import match_names, positions_by_name
from cavity.files.dataset import Dataset, spellings
from cavity.files.messages import counted, listed
from cavity.numerics.spans import spans
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

_COMPLEMENTS = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNSEEN_ALLELES = ("0", ".")
_UNMATCHED = "had no match and count as missing"
_CALLS_AT_ONCE = 1 << 21
# If more of the other SNPs than this have changed strand, an A/T or C/G SNP cannot be trusted.
_TOLERATED_STRAND_CHANGES = 0.01


def as_fitted(
    dataset: Dataset, features: int, names: Array | None, alleles: Array | None = None
) -> Dataset:
    """New rows with the `features` columns of a fit. It warns if some have no match.

    A command prints the notes of `align` instead, and passes on rows that are already aligned.
    """
    aligned = align(dataset, names, alleles)
    if aligned.shape[1] != features:
        raise ValueError(
            f"The new rows have {counted(aligned.shape[1], 'feature')}, but the fit has "
            f"{features:,}. Give the same features in the same order, with samples as rows, or "
            "give both matrices feature names."
        )
    for note in aligned.notes[len(dataset.notes) :]:
        if _UNMATCHED in note:
            warnings.warn(note, stacklevel=3)
    return aligned


def align(dataset: Dataset, feature_names: Array | None, alleles: Array | None = None) -> Dataset:
    """`dataset` with exactly these features, in this order. Those that it lacks are missing.

    A name that repeats is matched in order of appearance. Genotypes that count the other allele
    are recoded. Where either side has no names, the columns are taken as they stand.
    """
    if feature_names is None or dataset.feature_names is None:
        return dataset
    wanted, present = spellings(feature_names), spellings(dataset.feature_names)
    by_allele = alleles is not None and dataset.alleles is not None
    if wanted == present and (not by_allele or np.all(alleles == dataset.alleles)):
        return dataset
    if alleles is not None and dataset.alleles is not None:
        index, flipped, notes = _match_snps(wanted, alleles, present, dataset.alleles)
    else:
        index = match_names(wanted, present)
        flipped, notes = np.zeros(len(index), bool), []
    absent = index < 0
    if absent.all():
        raise ValueError(_nothing_matches(dataset, wanted, notes))
    if absent.any():
        notes.append(
            f"Of the fit's {counted(len(index), 'feature')}, {absent.sum():,} {_UNMATCHED}: "
            f"{listed(feature_names[absent])}."
        )
    if unused := len(present) - (~absent).sum():
        notes.append(f"The fit has no use for {counted(unused, 'feature')} of the new data.")
    return replace(
        dataset,
        matrix=_rearranged(dataset.matrix, index, flipped),
        feature_names=feature_names,
        alleles=alleles,
        chromosomes=None,
        positions=None,
        feature_annotations={},
        whole=dataset.whole or dataset,
        notes=(*dataset.notes, *notes),
    )


def _nothing_matches(dataset: Dataset, wanted: list[str], notes: list[str]) -> str:
    samples = [] if dataset.sample_names is None else dataset.sample_names.tolist()
    way_out = "Name the features as in the fitted data."
    if not set(samples).isdisjoint(wanted):
        way_out = "Its rows have those names: transpose it (--transpose)."
    return " ".join(
        [
            f"None of the fit's features ({listed(wanted)}) is in the new data, which has "
            f"{listed(dataset.feature_names)}.",
            *notes,
            way_out,
        ]
    )


def _orientation(wanted: list[str], found: list[str]) -> tuple[bool, bool] | None:
    """Whether `found` counts the other allele and whether it is on the other strand, if it fits."""
    found = [allele.upper() for allele in found]
    wanted = [allele.upper() for allele in wanted]
    other_strand = [_COMPLEMENTS.get(allele, "") for allele in found]
    for changes_strand, alleles in ((False, found), (True, other_strand)):
        for is_flipped in (False, True):
            pairs = list(zip(wanted, alleles[::-1] if is_flipped else alleles, strict=True))
            # PLINK writes 0 for an allele that no sample of a file carries.
            seen = [(a, b) for a, b in pairs if not {a, b}.intersection(_UNSEEN_ALLELES)]
            if seen and all(a == b for a, b in seen):
                return is_flipped, changes_strand
    return None


def _match_snps(
    names: list[str], alleles: Array, present: list[str], present_alleles: Array
) -> tuple[Array, Array, list[str]]:
    index, flipped = np.full(len(names), -1), np.zeros(len(names), bool)
    found, clashes, strand_changes, symmetric = present_alleles.tolist(), [], 0, []
    places = positions_by_name(present)
    for at, (name, pair) in enumerate(zip(names, alleles.tolist(), strict=True)):
        candidates = places[name]
        for place in reversed(candidates):
            fit = (False, False) if found[place] == pair else _orientation(pair, found[place])
            if fit is not None:
                index[at], flipped[at] = place, fit[0]
                strand_changes += fit[1]
                candidates.remove(place)
                if _COMPLEMENTS.get(pair[0]) == pair[1]:
                    symmetric.append(at)
                break
        else:
            clashes += [name] if candidates else []
    notes = []
    if strand_changes:
        notes.append(f"Matched on the other strand: {counted(strand_changes, 'SNP')}.")
    if symmetric and strand_changes > _TOLERATED_STRAND_CHANGES * (index >= 0).sum():
        index[symmetric], flipped[symmetric] = -1, False
        notes.append(
            f"Left out because their strand is unknown: {len(symmetric):,} A/T or C/G SNPs."
        )
    if flipped.any():
        notes.append(f"Recoded to count the fit's allele: {counted(flipped.sum(), 'SNP')}.")
    if clashes:
        notes.append(f"Left out because their alleles differ from the fit's: {listed(clashes)}.")
    return index, flipped, notes


def _rearranged(matrix: DataMatrix, index: Array, flipped: Array) -> DataMatrix:
    from cavity.operators.genotypes import PackedGenotypes, pack
    from cavity.operators.out_of_core.stacking import stack_columns, take_columns

    if not flipped.any():
        return take_columns(matrix, index)
    n, p = matrix.shape
    sources, step = np.sort(index[flipped]), max(1, _CALLS_AT_ONCE // n)
    recoded = [
        pack(2 - matrix.entries(np.arange(n), sources[span])) for span in spans(len(sources), step)
    ]
    both = stack_columns([matrix, PackedGenotypes(np.concatenate(recoded), n)])
    return take_columns(both, np.where(flipped, p + np.searchsorted(sources, index), index))
