"""The pages that show the groups of a network, or its dense group."""

import numpy as np

from cavity.denoising.frames import names_or_numbers
from cavity.files.dataset import strings
from cavity.files.messages import counted, listed
from cavity.networks.results import Communities, DenseGroup
from cavity.report.charts import ChartSeries, Scale, chart
from cavity.report.colours import BLUE, GREY, ORANGE, RED
from cavity.report.html import Content, bullets, table, tag
from cavity.report.page import beside, page, section
from cavity.report.scatter import Labels, scatter

_MAX_LISTED, _MAX_CROSSED, _MAX_MEMBERS = 50, 16, 500


def verdict(found: Communities) -> str:
    if found.groups == 1:
        if not found.is_block_model:
            return "One group: this is a lattice or a graph of near points, with no bottleneck."
        return "One group: no division of this network stands out from chance."
    share, uncertain = found.expected_accuracy, counted(int(found.uncertain.sum()), "node")
    kinds = "" if found.sides is None else " of two kinds of node"
    levels = " and then ".join(map(str, found.levels.max(axis=0) + 1))
    return (
        f"{found.groups} groups{kinds}{levels and f', which nest in {levels}'}. If the model "
        f"holds, {share:.1%} of the labels are right. Marked as uncertain: {uncertain}."
    )


def basis(found: Communities) -> str:
    """What the fit rests on beside the edges, if anything."""
    used = f"The fit uses the {' and the '.join(found.used)}. " if found.used else ""
    closure = f"Triadic closure explains {found.closure:.0%} of the edges, which count for less."
    return (used + closure * (found.closure >= 0.005)).strip()


def dense_verdict(found: DenseGroup) -> str:
    if not found.size:
        return "No dense group: chance explains every set that was found."
    power = int(np.ceil(found.log_p_value / np.log(10)))
    chance = f"p < 1e{power}" if found.found else "Chance explains a set like this"
    return (
        f"A group of {found.size:,} nodes links {found.density:.1%} of its pairs, where their "
        f"degrees would give {found.background:.2%}. {chance}."
    )


def group_rows(found: Communities) -> list[tuple[int, int, float, float, str]]:
    """Each group's number, size, mean degree, mean confidence and kind."""
    labels, sizes = found.labels[~found.detached], found.sizes
    degrees, confidence = (
        np.bincount(labels, values[~found.detached], found.groups) / np.maximum(sizes, 1)
        for values in (found.degrees, found.confidence)
    )
    kinds = ["inside" if own >= 1 else "outside" for own in np.diag(found.affinity)]
    columns = sizes.tolist(), degrees.tolist(), confidence.tolist(), kinds
    return list(zip(range(found.groups), *columns, strict=True))


def communities_page(found: Communities, source: str) -> str:
    opening = tag("p", verdict(found), class_="verdict")
    sections: list[Content] = [section("Verdict", opening, tag("p", basis(found)), _groups(found))]
    if found.groups > 1:
        sections += [_picture(found)] if found.embedding.shape[1] else []
        sections += [_links(found), _confidence(found)]
    if len(found.spectrum):
        sections.append(_spectrum(found))
    sections.append(_notes(found.notes))
    size = (
        f"{counted(len(found.labels), 'node')} and {counted(int(found.degrees.sum()) // 2, 'edge')}"
    )
    return page(f"Groups of {source}", f"{size}, divided by Cavity", sections)


def dense_page(found: DenseGroup, source: str) -> str:
    names = names_or_numbers(found.names, len(found.probabilities))
    rows = [(names[i][:80], f"{found.probabilities[i]:.3f}") for i in found.members[:_MAX_MEMBERS]]
    listing = table(("Member", "Probability"), rows, (1,)) if rows else ""
    opening = section("Verdict", tag("p", dense_verdict(found), class_="verdict"), listing)
    subtitle = f"{counted(len(names), 'node')}, searched by Cavity"
    return page(f"Dense group of {source}", subtitle, [opening, _notes(found.notes)])


def _groups(found: Communities) -> Content:
    names, rows = names_or_numbers(found.names, len(found.labels)), []
    columns = {f"Level {at}": labels for at, labels in enumerate(found.levels.T, 1)}
    if found.sides is not None and all(
        np.ptp(found.sides[found.labels == group]) == 0 for group in np.unique(found.labels)
    ):
        columns["Side"] = found.sides
    for group, size, degree, confidence, kind in group_rows(found)[:_MAX_LISTED]:
        members = np.flatnonzero((found.labels == group) & ~found.detached)
        hubs = names[members[np.argsort(-found.degrees[members], kind="stable")[:3]]]
        figures = str(group), f"{size:,}", f"{degree:.1f}", f"{confidence:.1%}", kind
        places = [str(labels[members[0]]) if size else "" for labels in columns.values()]
        rows.append((*figures, *places, listed(hubs)))
    header = (
        "Group",
        "Nodes",
        "Mean degree",
        "Confidence",
        "Prefers links",
        *columns,
        "Best connected",
    )
    more = f"These are the {_MAX_LISTED} largest groups." * (found.groups > _MAX_LISTED)
    return [table(header, rows, (1, 2, 3)), tag("p", more, class_="quiet")]


def _picture(found: Communities) -> Content:
    placed = ~found.detached
    axes = [f"Eigenvector {at + 2}" for at in range(found.embedding.shape[1])]
    points = np.column_stack([found.embedding, np.log10(np.maximum(found.degrees, 1))])[placed]
    names = names_or_numbers(found.names, len(placed))[placed]
    text = (
        "The eigenvectors of the Bethe Hessian give the first guess. The colours are the final "
        "groups, which also use each node's own neighbours."
    )
    labels = Labels("group", strings(found.labels[placed]))
    plot = scatter({"Nodes": {"Nodes": points}}, [*axes, "log₁₀ degree"], names, [labels])
    return section("Nodes", tag("p", text), plot)


def _links(found: Communities) -> Content:
    shown = found.affinity[:_MAX_CROSSED, :_MAX_CROSSED]
    rows = [
        [str(a), *(tag("b" if value > 1 else "span", f"{value:.2f}") for value in row)]
        for a, row in enumerate(shown)
    ]
    text = (
        "The edges between two groups, over the number that their degrees alone would give. "
        "Above 1 they attract each other, and below 1 they avoid each other."
    )
    header = ["Group", *map(str, range(len(shown)))]
    return section("Who links to whom", tag("p", text), table(header, rows, range(1, len(header))))


def _confidence(found: Communities) -> Content:
    shares = np.linspace(0, 1, 101)
    series = ChartSeries("nodes", 100 * shares, np.quantile(found.confidence, shares), BLUE, "line")
    picture = chart(
        "The probability of each node's label",
        [series],
        Scale("Nodes, from the least sure (%)"),
        Scale("Probability of the label", from_zero=True),
    )
    text = (
        f"The probabilities come from {found.method}, after {counted(found.steps, 'step')}. The "
        f"groups raise the log likelihood of the edges by {found.evidence:,.0f}. A node is marked "
        "as uncertain below 0.9."
    )
    return section("How sure the labels are", beside(picture, tag("p", text)))


def _spectrum(found: Communities) -> Content:
    values = found.spectrum[np.argsort(-np.abs(found.spectrum))]
    order, sizes, last = np.arange(1, len(values) + 1), np.abs(values), len(values) + 1
    kinds = {
        "attracting": (values > 1, BLUE),
        "avoiding": (values < -1, ORANGE),
        "noise": (sizes <= 1, GREY),
    }
    series = [ChartSeries("noise edge", np.array([0, last]), np.ones(2), RED, "dashes")]
    series += [
        ChartSeries(name, order[at], sizes[at], colour) for name, (at, colour) in kinds.items()
    ]
    picture = chart(
        "The extreme eigenvalues against the noise edge",
        series,
        Scale("Rank", ticks=range(0, last + (step := -(-last // 8)), step)),
        Scale("Eigenvalue / noise edge"),
    )
    text = (
        "A random graph with these degrees has one eigenvalue above the edge. Each further one "
        "suggests another group."
    )
    return section("Spectrum", beside(picture, tag("p", text)))


def _notes(notes: tuple[str, ...]) -> Content:
    return section("Notes", bullets(notes or ["The graph was used as it is."]))
