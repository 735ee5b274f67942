"""The sections on groups, programmes and markers under selection."""

import numpy as np

from cavity.denoising.fit import Fit
from cavity.denoising.frames import names_or_numbers, programme_names
from cavity.denoising.groups import Groups
from cavity.denoising.programmes import Programmes
from cavity.files.dataset import strings
from cavity.files.messages import counted
from cavity.numerics.types import Array
from cavity.report.denoising.verdict import SURE, percent
from cavity.report.html import Content, table, tag
from cavity.report.page import section
from cavity.report.scatter import Labels, scatter

_MAX_GROUPS, _MAX_CARDS, _FEATURES_ON_A_CARD, _MAX_MARKERS = 40, 12, 8, 15
_FAMILY_WISE_RATE = 0.05


def largest(values: Array, count: int) -> Array:
    """Their positions, in falling order. Sorting a million markers for a card would be slow."""
    count = min(count, len(values))
    at = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return np.asarray(at[np.argsort(-values[at], kind="stable")[:count]])


def groups_section(fit: Fit, groups: Groups, known: list[Labels], places: Array | None) -> Content:
    """`known` labels are compared with the groups, which are drawn at any `places` in a plane."""
    count = groups.probabilities.shape[1]
    if count == 1:
        text = (
            "The samples form one group: their density has no clear dip. Clusters from a method "
            "that always cuts, such as Leiden or k-means, would be pieces of a continuum."
        )
        return section("Groups", tag("p", text))
    rows, sure = [], groups.probabilities.max(axis=1)
    for group in range(min(count, _MAX_GROUPS)):
        if (members := groups.labels == group).any():
            sizes = f"{members.sum():,}", percent(float(sure[members].mean()))
            rows.append((str(group), *sizes, *(_commonest(each.values[members]) for each in known)))
    headings = "Group", "Samples", "Mean probability", *(f"Commonest {k.title}" for k in known)
    text = (
        f"A dip in the density of the samples separates {counted(count, 'group')}. A group may "
        "hold a continuum of its own. groups.csv has each sample's group and probabilities."
    )
    parts: list[Content] = [tag("p", text), table(headings, rows, (1, 2))]
    if places is not None:
        names, panel = names_or_numbers(fit.sample_names, len(places)), {"Positions": {"": places}}
        parts.append(scatter(panel, ["x", "y"], names, [Labels("group", groups.labels), *known]))
    return section("Groups", *parts)


def _commonest(values: Array) -> str:
    levels, sizes = np.unique(strings(values), return_counts=True)
    return f"{levels[sizes.argmax()][:80] or 'none'} ({percent(sizes.max() / len(values))})"


def programmes_section(fit: Fit, programmes: Programmes) -> Content:
    names, cards = names_or_numbers(fit.feature_names, len(fit.loadings)), []
    for at in np.flatnonzero(fit.detected)[:_MAX_CARDS]:
        loadings, rates = programmes.loadings[:, at], programmes.false_sign_rate[:, at]
        sure = np.flatnonzero(rates < SURE)
        top = sure[largest(abs(loadings[sure]), _FEATURES_ON_A_CARD)] if len(sure) else sure
        rows = [(names[j][:80], f"{loadings[j]:+.3f}", percent(max(rates[j], 1e-9))) for j in top]
        title = f"{programme_names(fit.rank)[at]}: {counted(len(sure), 'feature')}"
        listing = table(("Feature", "Loading", "False sign"), rows, (1, 2)) if rows else ""
        cards.append(tag("div", tag("h3", title), listing))
    text = (
        "The components, turned so that each has few features. A feature is counted if the chance "
        f"that its true loading is 0 or has the other sign is under {SURE:.0%}. programmes.csv "
        "lists those, and programme_scores.csv has each sample's scores."
    )
    return section("Programmes", tag("p", text), tag("div", cards, class_="cards wide"))


def selection_section(fit: Fit, p_values: Array) -> Content:
    names, tested = names_or_numbers(fit.feature_names, len(p_values)), np.isfinite(p_values).sum()
    limit = _FAMILY_WISE_RATE / tested
    hits = np.flatnonzero(p_values < limit)
    hits = hits[np.argsort(p_values[hits], kind="stable")]
    text = (
        f"Of {tested:,} common markers, {len(hits):,} differ more along the components than drift "
        f"explains (p under {limit:.1g}, which is {_FAMILY_WISE_RATE} over their number). Markers "
        "that are linked to a selected one show too. selection.csv has every p-value."
    )
    rows = [(names[at][:80], f"{p_values[at]:.1e}") for at in hits[:_MAX_MARKERS]]
    return section("Selection", tag("p", text), table(("Marker", "p"), rows, (1,)) if rows else "")
