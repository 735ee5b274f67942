"""`regress_summary`: from a GWAS's z-scores and a reference to a `Regression`."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.files.dataset import Dataset, strings
from cavity.files.genotypes.associations import Associations, read_associations
from cavity.files.matching import Features, match_variants
from cavity.files.messages import counted, listed
from cavity.files.objects import as_dataset
from cavity.numerics import checks
from cavity.numerics.optional import is_instance
from cavity.numerics.status import Status
from cavity.numerics.types import Array, Seed
from cavity.operators.protocol import DataMatrix
from cavity.regression.ancestry import matching_people
from cavity.regression.assembly import described
from cavity.regression.fit import Regression
from cavity.regression.intervals import EffectLaw
from cavity.regression.linkage import disjoint
from cavity.regression.reference import Reference
from cavity.regression.stacking import SAMPLED
from cavity.regression.windows import Study, recognised

# A z-score from many fewer samples than its neighbours' would seem to contradict them.
_LEAST_SAMPLES = 0.7
_POOR_MATCH = 0.2
# The heritability's relative error, over that of the correlations beyond chance. From simulations.
_DOUBT = 4.0


def regress_summary(
    z: Any,
    reference: Any,
    samples: Any = None,
    *,
    reference_samples: int | None = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Regression:
    """Fit all markers jointly from a GWAS's summary statistics, as `regress` would from its data.

    Parameters
    ----------
    z
        Each marker's effect over its standard error: an array in the reference's order, a Series
        indexed by marker, or the path of a plink2 `--glm` or GWAS-SSF file, whose alleles are
        matched to the reference's. NaN leaves a marker out.
    reference
        The markers' signed correlations, as a square matrix. Or the genotypes of a panel of similar
        ancestry, in any form that `regress` takes. Markers must be in their order on the genome.
    samples
        The number of people in the study, or one for each marker. By default, those in the file.
    reference_samples
        The number of people behind a correlation matrix. By default it is estimated.
    seed, progress
        As in `regress`.

    Returns
    -------
    Regression
        With a coefficient for each marker of the reference, for a trait of variance 1. It is per
        allele if the reference is genotypes, and otherwise per standard deviation of the marker.

    Examples
    --------
    >>> import numpy as np
    >>> import cavity
    >>> correlations = 0.9 ** np.abs(np.arange(50)[:, None] - np.arange(50))
    >>> fit = cavity.regress_summary(12 * correlations[20], correlations, 5000)
    >>> [each.features.tolist() for each in fit.credible_sets]
    [[20]]
    """
    rng, dataset = checks.generator(seed), as_dataset(reference)
    if len(set(getattr(reference, "shape", ()))) == 1:
        # A correlation of -1 is no code for a missing call.
        literal = as_dataset(reference, missing="none")
        dataset = literal if _is_symmetric(literal.matrix) else dataset
    if reference_samples is not None:
        checks.whole_number("reference_samples", reference_samples, 2)
    scores, counts, notes = _aligned(_as_associations(z, samples, dataset), dataset)
    panel, mean, factors = _panel(dataset.matrix, scores == scores)
    # A t-statistic gives the marker's correlation with the trait.
    n, at = float(np.median(counts[panel.markers])), panel.markers
    scores[at] *= np.sqrt(n) / np.hypot(scores[at], np.sqrt(counts[at] - 2))
    scores[at], is_own = recognised(scores[at], n, panel, reference_samples)
    if not is_own and panel.people:
        kept = matching_people(panel, scores[at])
        if len(kept) < panel.people:
            notes.append(
                f"The z-scores fit {len(kept):,} of the reference's {panel.people:,} people far "
                "better than all. The rest seem to be of another ancestry, and were left out."
            )
            panel, mean, factors = _genotypes(dataset.matrix.rows(kept), scores == scores)
            reference_samples = None
    if unusable := int(np.sum(scores == scores)) - len(panel.markers):
        notes.append(f"Left out as constant in the reference: {counted(unusable, 'marker')}.")
    scores = scores[panel.markers]
    study = Study.own(scores, n, panel) if is_own else Study.of(scores, n, panel, reference_samples)
    stretches = []
    for stretch in study.stretches(rng):
        stretches.append(stretch)
        if progress is not None:
            progress("Sampling", sum(each.table.shape[1] for each in stretches), len(scores))
    table = np.zeros((6, dataset.shape[1]))
    table[:, panel.markers] = np.hstack([each.table for each in stretches])
    inclusion, (coef, coef_sd, *law) = table[2], np.delete(table, 2, axis=0) * factors
    explained = np.sum([each.explained for each in stretches], axis=0).clip(0, 1)
    # Two windows may both claim an effect at their border.
    sets = disjoint(found for each in stretches for found in each.sets)
    fit = Regression(
        coef=coef,
        intercept=-float(mean @ coef),
        coef_sd=coef_sd,
        inclusion=inclusion,
        covariate_coef=np.empty(0),
        family="gaussian",
        classes=None,
        noise=1 - float(explained.mean()),
        test_error=max(1 - sum(each.predicted for each in stretches), 0.0),
        null_error=1.0,
        held_out=np.empty(0),
        sparse_share=float(np.mean([each.sparse_share for each in stretches])),
        density=float(inclusion[panel.markers].mean()),
        method=SAMPLED,
        status=str(Status.CONVERGED if all(s.is_settled for s in stretches) else Status.UNSETTLED),
        notes=(*notes, *_reference_notes(study, sum(each.contradicted for each in stretches))),
        mean=mean,
        errors=None,
        credible_sets=tuple(replace(s, features=panel.markers[s.features]) for s in sets),
        effects=EffectLaw(*law),
        heritability_draws=_with_doubt(explained, study, rng),
    )
    return described(fit, dataset)


def _with_doubt(explained: Array, study: Study, rng: np.random.Generator) -> Array:
    """What a poor panel gets wrong is wrong in every draw, so they are spread about their mean."""
    doubt = _DOUBT * np.sqrt(max(1 / study.panel - 1 / study.people, 0))
    spread = explained * np.exp(doubt * rng.standard_normal(len(explained)))
    for _ in range(20):
        spread = np.minimum(spread * explained.mean() / max(spread.mean(), 1e-300), 1)
    return np.asarray(spread)


def _as_associations(z: Any, samples: Any, reference: Dataset) -> Associations:
    if isinstance(z, str | os.PathLike):
        # Sizes that are given for each row of the file need all of its rows.
        z = read_associations(z, reference=None if np.ndim(samples) else reference)
    elif is_instance(z, "pandas", "DataFrame"):
        raise ValueError(
            "z is a table. Give its column of z-scores, indexed by marker, or give the path of "
            "the file, whose alleles are then matched to the reference's."
        )
    elif not isinstance(z, Associations):
        is_named = is_instance(z, "pandas", "Series") and type(z.index).__name__ != "RangeIndex"
        z = Associations(
            Features(strings(z.index) if is_named else None), np.asarray(z, float), None
        )
    if z.z.ndim != 1 or np.isinf(z.z).any():
        raise ValueError("z must hold one finite z-score, or NaN, for each marker.")
    counts = z.samples if samples is None else np.asarray(samples, float)
    if counts is None:
        raise ValueError("The size of the study is unknown. Give samples (--samples).")
    if counts.shape not in ((), z.z.shape) or not np.any((counts >= 3) & (counts < np.inf)):
        raise ValueError("samples must be a number of at least 3, or one for each z-score.")
    return Associations(z.markers, z.z, np.broadcast_to(counts, z.z.shape), z.notes, z.skipped)


def _aligned(study: Associations, dataset: Dataset) -> tuple[Array, Array, list[str]]:
    """The z-score, or NaN, and the samples of each of the reference's markers."""
    p, z, counts, notes = dataset.shape[1], study.z, study.samples, list(study.notes)
    assert counts is not None
    if study.markers.feature_names is not None and dataset.feature_names is not None:
        match = match_variants(dataset, study.markers)
        if (match.index < 0).all():
            raise ValueError(
                f"None of the study's markers ({listed(study.markers.feature_names)}) is in the "
                f"reference, which has {listed(dataset.feature_names)}. Use the same IDs or build."
            )
        z = np.where(match.index < 0, np.nan, z[match.index]) * np.where(match.flipped, -1, 1)
        counts = counts[match.index]
        matched = np.count_nonzero(match.index >= 0)
        if matched < (total := len(study.z) + study.skipped):
            notes.append(f"Of the study's {total:,} markers, the reference has {matched:,}.")
        notes += [note.replace("the fit's", "the reference's") for note in match.notes]
    elif len(z) != p:
        raise ValueError(
            f"There are {counted(len(z), 'z-score')}, but the reference has {counted(p, 'marker')} "
            "as its columns. Give the same markers in the same order, or give both their names."
        )
    if study.markers.alleles is not None and dataset.alleles is None:
        notes.append("The reference names no alleles, so it is taken to count the effect alleles.")
    is_known = (z == z) & (counts >= 3) & (counts < np.inf)
    if not is_known.any():
        raise ValueError("No marker of the reference has a z-score.")
    is_enough = is_known & (counts >= _LEAST_SAMPLES * np.median(counts[is_known]))
    if few := int(np.sum((z == z) & ~is_enough)):
        notes.append(f"Left out for having far fewer samples than most: {counted(few, 'marker')}.")
    return np.where(is_enough, z, np.nan), counts, notes


def _panel(matrix: DataMatrix, wanted: Array) -> tuple[Reference, Array, Array]:
    """Also each marker's mean, and the factor that turns a coefficient into its units."""
    (people, p), summary, diagonal = matrix.shape, matrix.summary(), matrix.diagonal()
    has_ones = people == p and np.abs(diagonal[diagonal > 0] - 1).max(initial=0) < 0.01
    is_symmetric = people == p and _is_symmetric(matrix)
    if not (is_symmetric or (has_ones and not summary.whole_numbers)):
        return _genotypes(matrix, wanted)
    if not (is_symmetric and has_ones) or max(summary.maximum, -summary.minimum) > 1.01:
        raise ValueError(
            "The reference is a square matrix, but not one of correlations, which is "
            "symmetric, with 1 on its diagonal and nothing larger."
        )
    return Reference(matrix, _usable(wanted & (diagonal > 0)), None), np.zeros(p), np.ones(p)


def _genotypes(matrix: DataMatrix, wanted: Array) -> tuple[Reference, Array, Array]:
    (people, p), summary = matrix.shape, matrix.summary()
    mean, varies = summary.means, summary.variances > 0
    factors = np.divide(1, np.sqrt(summary.variances), out=np.zeros(p), where=varies)
    markers = _usable(wanted & varies)
    return Reference(matrix.standardized(mean, factors), markers, people), mean, factors


def _usable(is_usable: Array) -> Array:
    if not is_usable.any():
        raise ValueError("Every marker that has a z-score is constant in the reference.")
    return np.flatnonzero(is_usable)


def _is_symmetric(matrix: DataMatrix) -> bool:
    """To the rounding of a file, in a corner, which is enough to tell it from genotypes."""
    at = np.arange(min(matrix.shape[0], 500))
    corner = matrix.entries(at, at)
    return bool(np.allclose(corner, corner.T, atol=1e-3, equal_nan=True))


def _reference_notes(study: Study, contradicted: int) -> list[str]:
    if study.panel == np.inf:
        return ["The z-scores agree with the reference, which is taken to be the study's own."]
    notes = [f"The reference counts as a panel of {study.panel:,.0f} other people."]
    if contradicted:
        notes.append(
            "Replaced by what their neighbours imply, which is the opposite sign, as if the "
            f"alleles were swapped: {counted(contradicted, 'z-score')}."
        )
    if study.ridge > _POOR_MATCH:
        notes.append(
            "The z-scores fit the reference poorly, so its correlations were shrunk by "
            f"{study.ridge:.0%}. Check the alleles, the markers' order and the ancestry."
        )
    return notes
