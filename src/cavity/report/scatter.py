"""Scatter plots of many samples, side by side. `scatter.js` draws them on canvases."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cavity.files.dataset import strings
from cavity.files.tables.cells import Numerals
from cavity.numerics.types import Array
from cavity.report import colours
from cavity.report.charts import round_ticks
from cavity.report.html import Markup, tag

MAX_POINTS = 150_000
_MAX_GROUPS = 30
_LEVELS = 65535
_MAX_NAME = 80
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Labels:
    """One value for each sample. An empty string or NaN is no label."""

    title: str
    values: Array


def scatter(
    panels: Mapping[str, Mapping[str, Array]],
    axes: Sequence[str],
    names: Array,
    colourings: Sequence[Labels],
    is_outlier: Array | None = None,
) -> Markup:
    """One plot for each of `panels`, which holds n × k arrays by name.

    The reader chooses two of the k `axes`, one of the first panel's arrays and one colouring.
    """
    is_outlier = np.zeros(len(names), bool) if is_outlier is None else is_outlier
    # In a random order, no group hides another by being drawn last.
    shown = np.random.default_rng(0).permutation(len(names))
    if 2 * is_outlier.sum() < MAX_POINTS:
        shown = shown[np.argsort(is_outlier[shown], kind="stable")]
    shown = shown[-MAX_POINTS:]
    keys = [*map(_groups, colourings)] or [(np.zeros(len(names), int), [])]
    data = {
        "axes": list(axes),
        "panels": [
            [[_column(each[shown]) for each in values.T] for values in kinds.values()]
            for kinds in panels.values()
        ],
        "outliers": np.flatnonzero(is_outlier[shown]).tolist(),
        "names": [name[:_MAX_NAME] for name in names[shown].tolist()],
        "colourings": [
            {
                "groups": _encoded(codes[shown]),
                "labels": [name[:_MAX_NAME] for name, _ in legend],
                "colours": [colour for _, colour in legend] or [colours.BLUE],
            }
            for codes, legend in keys
        ],
    }
    # With no "<" in it, no name can end the element that holds the data.
    payload = Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
    choices = [tag("option", name) for name in axes]
    kinds = [tag("option", name) for name in next(iter(panels.values()))]
    titles = [tag("option", each.title[:_MAX_NAME]) for each in colourings]
    selectors = [
        _selector("Scores", kinds) if len(kinds) > 1 else "",
        _selector("Colour", titles) if len(titles) > 1 else "",
        _selector("Across", choices),
        _selector("Up", [*choices, tag("option", "Histogram")]),
    ]
    figures = [
        tag("figure", tag("figcaption", name), tag("canvas", role="img", aria_label=name))
        for name in panels
    ]
    hint = "Point at a sample to see its name."
    if colourings:
        hint = f"Click a label to pick it out. {hint}"
    if len(colourings) == 1:
        hint = f"Coloured by {colourings[0].title}. {hint}"
    if is_outlier.any():
        hint += " Outliers have a ring."
    if len(shown) < len(names):
        hint += f" A random {len(shown):,} of the {len(names):,} samples are drawn."
    return tag(
        "div",
        tag("noscript", tag("p", "These plots need JavaScript.")),
        tag("div", selectors, class_="choices"),
        tag("div", figures, class_="pair"),
        (_legend(*key) for key in keys),
        tag("p", hint, class_="pointed quiet"),
        tag("script", payload, type="application/json"),
        class_="scatter",
    )


def _selector(name: str, options: Sequence[Markup]) -> Markup:
    return tag("label", name, tag("select", options, name_=name))


def _legend(codes: Array, legend: list[tuple[str, str]]) -> Markup:
    sizes = np.bincount(codes, minlength=len(legend)).tolist()
    buttons = [
        tag("button", tag("i", style=f"background:{colour}"), f"{name[:_MAX_NAME]} ({size:,})")
        for (name, colour), size in zip(legend, sizes, strict=False)
    ]
    return tag("div", buttons, class_="legend")


def _encoded(values: Array) -> str:
    return base64.b64encode(values.astype("<u2").tobytes()).decode()


def _column(values: Array) -> dict[str, object]:
    """Values as 16-bit positions along their axis, which is finer than any screen."""
    low, high = float(values.min()), float(values.max())
    margin = 0.04 * (high - low) or abs(high) or 1.0
    low, high = low - margin, high + margin
    ticks = [tick for tick in round_ticks(low, high) if low <= tick <= high]
    return {
        "at": _encoded(np.rint((values - low) / (high - low) * _LEVELS)),
        "ticks": [[(tick - low) / (high - low), f"{tick:.4g}"] for tick in ticks],
    }


def _groups(labels: Labels) -> tuple[Array, list[tuple[str, str]]]:
    """The group of each sample, and the name and colour of each group."""
    found, codes, sizes = np.unique(strings(labels.values), return_inverse=True, return_counts=True)
    levels = found.tolist()
    named = [at for at, level in enumerate(levels) if level not in ("", "nan")]
    numbers = np.array([Numerals().value(levels[at]) for at in named], dtype=float)
    groups = np.full(len(levels), -1)
    is_numeric = bool(np.isfinite(numbers).all())
    is_measured = len(named) > _MAX_GROUPS or (numbers != np.rint(numbers)).any()
    if (
        is_numeric
        and is_measured
        and len(named) > len(colours.RAMP)
        and labels.values.dtype != object
    ):
        shares = np.linspace(0, 1, len(colours.RAMP) + 1)
        edges = np.unique(np.quantile(np.repeat(numbers, sizes[named]), shares))
        groups[named] = np.searchsorted(edges[1:-1], numbers, side="right")
        spans = [f"{edges[at]:.3g} to {edges[at + 1]:.3g}" for at in range(len(edges) - 1)]
        legend = list(zip(spans, colours.RAMP, strict=False))
    else:
        by_name = sorted(named, key=lambda at: _DIGITS.sub(lambda m: m[0].zfill(20), levels[at]))
        ordered = [named[at] for at in np.argsort(numbers)] if is_numeric else by_name
        largest = set(sorted(named, key=lambda at: -sizes[at])[:_MAX_GROUPS])
        kept = [at for at in ordered if at in largest]
        groups[kept] = np.arange(len(kept))
        legend = list(zip((levels[at] for at in kept), colours.distinct(len(kept)), strict=True))
    if (groups < 0).any():
        rest = "other labels" if (groups[named] < 0).any() else "no label"
        groups[groups < 0] = len(legend)
        legend.append((rest, colours.PALE))
    return groups[codes], legend
