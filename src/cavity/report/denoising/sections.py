"""The page that shows a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from cavity.denoising.fit import Fit
from cavity.denoising.frames import component_names, names_or_numbers
from cavity.denoising.pca import PCA_GENES
from cavity.denoising.samples import flags
from cavity.files.dataset import Dataset
from cavity.files.messages import counted, listed
from cavity.numerics.types import Array
from cavity.report.charts import ChartSeries, Scale, chart, round_ticks
from cavity.report.colours import BLUE, GREY, ORANGE, PALE, RED
from cavity.report.denoising.structure import (
    groups_section,
    largest,
    programmes_section,
    selection_section,
)
from cavity.report.denoising.verdict import broad, pca_errors, percent, remarks, size, verdict
from cavity.report.html import Content, bullets, table, tag
from cavity.report.page import beside, page, section
from cavity.report.scatter import Labels, scatter

_MAX_PLOTTED, _MAX_CARDS, _FEATURES_ON_A_CARD = 12, 8, 8
_MAX_OUTLIERS = 20
# The search stops once the components are sharp. Values further into the noise are still too low.
_NOISE_VALUES = 3
_GROWTH = (2, 8)
# The widest gap between two quantiles of Gaussian noise that still looks like a straight line.
_GAUSSIAN_ENOUGH = 0.25
_WORTH_SAYING = 1.15
_ENDINGS = {"unsettled": "was still moving when it stopped"}


@dataclass(frozen=True)
class Study:
    """What the page shows that a fit does not keep."""

    batches: Array | None = None
    places: Array | None = None
    """The samples' positions in a plane."""


def denoising_page(
    fit: Fit,
    dataset: Dataset,
    source: str,
    labels: Labels | None = None,
    asked: int | None = None,
    study: Study | None = None,
) -> str:
    """The report on `fit`, whose first assay is `dataset`, which came from `source`."""
    sections, study = [_verdict(fit, asked)], study or Study()
    groups, programmes, assays = fit.groups(), fit.programmes(), fit.assays or {"": fit}
    batches = None if study.batches is None else Labels("batch", study.batches)
    if fit.rank:
        found = Labels("the groups found", groups.labels) if groups.labels.any() else None
        sections += [_scores(fit, [each for each in (labels, found, batches) if each])]
    if fit.detected.any():
        known = [each for each in (labels, batches) if each]
        sections += [groups_section(fit, groups, known, study.places)]
    if len(fit.outliers):
        sections += [_outliers(fit)]
    sections += [_spectrum(each, _of(name)) for name, each in assays.items()]
    if fit.detected.any():
        sections += [_features(fit), programmes_section(fit, programmes)]
    if programmes.selection is not None and np.isfinite(programmes.selection).any():
        sections += [selection_section(fit, programmes.selection)]
    # A forecast knows nothing of what neighbours or other assays add.
    if fit.detected.any() and not (fit.assays or (fit.joint and fit.joint.guidance)):
        sections += [_forecast(fit)]
    sections += [_model_check(each, _of(name)) for name, each in assays.items()]
    sections += [_data(fit, dataset)]
    return page(f"Components of {source}", f"{size(dataset, fit)}, denoised by Cavity", sections)


def _of(assay: str) -> str:
    return f" of {assay}" if assay else ""


def _verdict(fit: Fit, asked: int | None) -> Content:
    opening = tag("p", verdict(fit, asked), class_="verdict")
    if not fit.rank:
        return section("Verdict", opening)
    columns = {
        "Component": component_names(fit.rank),
        "Share of the variance": list(map(percent, fit.explained_variance_ratio)),
        "Predicted error": list(map(percent, fit.error)),
        "PCA's error": list(map(percent, pca_errors(fit))),
    }
    if any(said := remarks(fit)):
        columns["Remark"] = said
    meaning = (
        "The error of a component is the share of its scores' variance that is noise (the squared "
        "sine of its angle to the true subspace): 0% is exact, and 100% is pure chance."
    )
    meaning += " " + _peer(fit)
    if fit.local:
        meaning += (
            " The last section names what carries a component that is confined. Cavity puts those "
            "last and PCA does not, so its errors are listed here in Cavity's order."
        )
    listing = table(list(columns), zip(*columns.values(), strict=True), (1, 2, 3))
    if fit.rank > _MAX_PLOTTED:
        listing = tag("details", tag("summary", f"The {fit.rank} components, one by one"), listing)
    return section("Verdict", opening, listing, tag("p", meaning, class_="quiet"))


def _peer(fit: Fit) -> str:
    """Which PCA the page compares with."""
    if fit.assays:
        return "PCA here is that of each assay, side by side."
    if fit.symmetric:
        return "PCA here means the leading eigenvectors of the matrix."
    entries = "logarithms of normalised counts" if fit.calibration.depth else "values"
    if fit.calibration.depth and np.count_nonzero(fit.scale) > PCA_GENES:
        entries += f", of the {PCA_GENES:,} most often seen genes"
    imputed = ", and their means for missing entries" if fit.diagnostics.missing_share else ""
    kind = "centred" if fit.diagnostics.edge_rule == "sparse" else "standardised"
    text = f"PCA here takes the same {entries}, with {kind} columns{imputed}."
    if fit.calibration.batch_names:
        text += " Each batch's mean is taken out."
    return text


def _scores(fit: Fit, colourings: list[Labels]) -> Content:
    k = min(fit.rank, _MAX_PLOTTED)
    ours = {"With the prior": fit.scores[:, :k], "Without the prior": fit.field_scores[:, :k]}
    panels = {"Cavity": ours, "PCA": {"PCA": fit.pca_scores[:, :k]}}
    names = names_or_numbers(fit.sample_names, len(fit.scores))
    shrinkage = (
        "Cavity moves each sample toward the centre, and the further the fewer entries it has"
        if fit.diagnostics.edge_rule == "sparse"
        else "Cavity moves each sample toward the places where it finds the others, as far as the "
        "noise warrants. Its groups can therefore be tighter than the true ones, and a sample "
        "between two groups may just be uncertain"
    )
    undrawn = f" scores.csv has the components after PC{k}." if k < fit.rank else ""
    return section(
        "Scores, beside PCA's",
        tag(
            "p",
            f"{shrinkage}: see scores_sd.csv. Without the prior, each sample stands where its own "
            f"entries put it. Labels play no part in the fit.{undrawn}",
        ),
        scatter(panels, component_names(k), names, colourings, flags(fit)),
    )


def _outliers(fit: Fit) -> Content:
    names = names_or_numbers(fit.sample_names, len(fit.scores))
    distances = np.abs(fit.scores[fit.outliers]) / np.sqrt(fit.explained_variance).clip(1e-150)
    distances = distances.max(axis=1, initial=0)
    is_empty = np.isin(fit.outliers, fit.diagnostics.empty_rows)
    order = np.lexsort((-fit.noise[fit.outliers], -distances.round(), is_empty))[:_MAX_OUTLIERS]
    rows = [
        (names[row][:80], f"{distance:.1f}", f"{fit.noise[row]:.2f}", f"{fit.observed[row]:,}")
        for row, distance in zip(fit.outliers[order], distances[order], strict=True)
    ]
    text = (
        f"{counted(len(fit.outliers), 'sample')} of {len(names):,}: far from the others on a "
        "component, or with more left unexplained than samples like them have, before or after "
        "linkage is allowed for. A lone sample from elsewhere shows in the second way, since one "
        "sample cannot form a component. samples.csv marks them all"
    )
    text += f", and the farthest {len(rows)} follow." if len(rows) < len(fit.outliers) else "."
    headings = (
        "Sample",
        "Farthest score, in deviations",
        "Noise over typical",
        "Features observed",
    )
    return section("Outliers", tag("p", text), table(headings, rows, (1, 2, 3)))


def _spectrum(fit: Fit, suffix: str) -> Content:
    found, title = fit.diagnostics, f"Spectrum{suffix}"
    keep = np.isfinite(found.spectrum) & (found.spectrum > 1e-3)
    counted_values = max(int(np.sum(found.spectrum > found.threshold)), fit.rank)
    keep[counted_values + _NOISE_VALUES :] = False
    values, order = found.spectrum[keep], np.flatnonzero(keep) + 1
    if found.edge_rule == "sparse":
        text = (
            f"{percent(found.missing_share).capitalize()} of the entries are missing: too many, or "
            "too unevenly, for a noise edge. The rank comes from the fit itself."
        )
        return section(title, tag("p", text))
    if not len(values):
        return section(title, tag("p", "The data do not vary, so there is no spectrum."))
    above, last = values > found.threshold, int(order[-1]) + 1
    series = [
        ChartSeries("noise edge", np.array([0, last]), np.ones(2), PALE, "line"),
        ChartSeries("threshold", np.array([0, last]), np.full(2, found.threshold), RED, "dashes"),
        ChartSeries("above", order[above], values[above], BLUE),
        ChartSeries("below", order[~above], values[~above], GREY),
    ]
    picture = chart(
        "The leading singular values against the noise edge",
        series,
        Scale("Rank", ticks=round_ticks(0, last, 1)),
        Scale("Singular value / noise edge", logarithmic=values.max() > 5),
    )
    origin = (
        "The threshold was measured from the spectrum itself, because the noise here reaches "
        "further than independent noise would."
        if found.edge_rule == "measured"
        else "Chance alone seldom takes a matrix of this shape past it."
    )
    text = (
        "Independent noise gives singular values up to the edge. A component counts as signal "
        f"where it passes the threshold, {found.threshold:.3f} times the edge."
    )
    return section(title, beside(picture, tag("p", text), tag("p", origin)))


def _features(fit: Fit) -> Content:
    names = names_or_numbers(fit.feature_names, len(fit.loadings))
    cards = []
    for at in np.flatnonzero(fit.detected)[:_MAX_CARDS]:
        loadings = fit.loadings[:, at]
        top = largest(abs(loadings), _FEATURES_ON_A_CARD)
        rows = [(names[each][:80], f"{loadings[each]:+.3f}") for each in top]
        title = tag("h3", component_names(fit.rank)[at])
        cards.append(tag("div", title, table(("Feature", "Loading"), rows, (1,))))
    used = np.count_nonzero(fit.scale)
    even = f"If the {used:,} features in use weighed the same, each loading would be "
    even += f"±{used**-0.5:.2g}."
    text = tag("p", f"{even} loadings.csv has them all.")
    return section("Strongest features", text, tag("div", cards, class_="cards"))


def _forecast(fit: Fit) -> Content:
    n, p, chosen = len(fit.scores), len(fit.loadings), broad(fit)
    now = float(fit.error[chosen].mean())
    plans = {"more samples": (1, 0, ORANGE), "more features": (0, 1, BLUE)}
    if fit.symmetric:
        plans = {"a larger matrix": (1, 1, BLUE)}
    series, rows = [], [("This study", f"{n:,}", f"{p:,}", percent(now))]
    for name, (grows_n, grows_p, colour) in plans.items():
        sizes = [(n * times**grows_n, p * times**grows_p) for times in _GROWTH]
        errors = [float(fit.forecast(*shape)[chosen].mean()) for shape in sizes]
        series.append(
            ChartSeries(
                name, np.array([1, *_GROWTH]), 100 * np.array([now, *errors]), colour, "joined"
            )
        )
        rows += [
            (name.capitalize(), f"{shape[0]:,}", f"{shape[1]:,}", percent(error))
            for shape, error in zip(sizes, errors, strict=True)
        ]
    picture = chart(
        "The predicted error of larger studies",
        series,
        Scale("Times the size of this study", logarithmic=True, ticks=(1, 2, 4, 8)),
        Scale("Predicted error (%)", from_zero=True),
    )
    text = (
        "The mean error of these components if further samples or features were like the present "
        "ones. A larger study may also reveal components that this one cannot."
    )
    listing = table(("Study", "Samples", "Features", "Error"), rows, (1, 2, 3))
    return section("What a larger study would give", beside(picture, tag("p", text), listing))


def _model_check(fit: Fit, suffix: str) -> Content:
    found, title = fit.diagnostics, f"Check of the model{suffix}"
    quantiles = found.residual_quantiles
    if not len(quantiles) or not np.isfinite(quantiles).all() or not np.ptp(quantiles):
        return section(title, tag("p", "The fit leaves no noise to examine."))
    shares = np.arange(1, len(quantiles) + 1) / (len(quantiles) + 1)
    normal = np.array(list(map(NormalDist().inv_cdf, shares)))
    picture = chart(
        "Quantiles of the residuals against those of Gaussian noise",
        [
            ChartSeries("Gaussian noise", normal[[0, -1]], normal[[0, -1]], RED, "dashes"),
            ChartSeries("residuals", normal, quantiles, BLUE),
        ],
        Scale("Quantile of Gaussian noise"),
        Scale("Quantile of the scaled residuals"),
    )
    # The noise's scales are shrunk estimates, and their product can pass what the components leave.
    # Where those leave little, the scales are the better measure.
    left = 1 - float(fit.explained_variance_ratio[fit.detected].sum())
    share = min(found.noise_share, left) if left > 0.5 else found.noise_share
    findings = [f"Noise makes up {percent(share)} of the variance."]
    if found.score_gain > 1:
        findings.append(
            "The residuals are not Gaussian. Their own law was used, which raised the "
            f"signal-to-noise ratio {found.score_gain:.2f} times."
        )
    elif abs(quantiles - normal).max() > _GAUSSIAN_ENOUGH:
        findings.append(
            "The residuals are not Gaussian, as is usual for genotypes, counts and ratings. The "
            "method needs only that sums of many of them are."
        )
    else:
        findings.append("The residuals look Gaussian.")
    findings.append(
        f"The noisiest samples are {found.row_noise_ratio:.1f} times as noisy as the quietest, "
        "which the fit allows for."
        if found.row_noise_ratio > _WORTH_SAYING
        else "All samples are about equally noisy."
    )
    if found.linked_share:
        findings.append(
            f"The noise of {percent(found.linked_share)} of the features is partly that of a few "
            "others. Each counts only for what it adds to those, so none had to be pruned."
        )
    if found.noise_inflation > _WORTH_SAYING:
        findings.append(
            f"The scores are {found.noise_inflation:.1f} times as noisy in variance as independent "
            "features would make them. The predicted errors include that."
        )
    if fit.detected.any():
        ending = _ENDINGS.get(found.status, found.status)
        findings.append(f"The iteration ran {counted(found.steps, 'step')} and {ending}.")
    return section(title, beside(picture, bullets(findings)))


def _data(fit: Fit, dataset: Dataset) -> Content:
    facts, calibration = [f"The data have {size(dataset, fit)}."], fit.calibration
    for name, each in (fit.assays or {"": fit}).items():
        facts += [f"{name}: {fact}" if name else fact for fact in _entries(each)]
    if calibration.covariates:
        facts.append(f"Effects that were removed: {listed(calibration.covariates)}.")
    if calibration.batch_names:
        facts.append(
            f"The effects of the batches ({listed(calibration.batch_names)}) were judged within "
            "groups and removed. Batches keep any difference in which groups they hold."
        )
    if fit.joint is not None and fit.joint.guidance is not None:
        facts.append(
            "Neighbours are alike, and inform each other's scores. About "
            f"{percent(fit.joint.guidance.strangers)} of the samples are taken to be unlike theirs."
        )
    return section("What was dropped, missing or unusual", bullets([*facts, *fit.notes]))


def _entries(fit: Fit) -> Iterator[str]:
    share, depth = fit.diagnostics.missing_share, fit.calibration.depth
    missing = f"{percent(share).capitalize()} of the entries are missing."
    yield missing if share else "No entry is missing."
    if depth is not None:
        yield (
            "The entries were taken as raw counts. Each sample was scaled to a total of "
            f"{depth.target:,.0f}, and the fit is to log(1 + count)."
        )
    if fit.symmetric:
        yield "The matrix is symmetric, so its rows and columns share one set of components."
