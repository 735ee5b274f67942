"""Small charts as inline SVG. Importing matplotlib would take longer than a small job does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cavity.numerics.types import Array
from cavity.report.colours import GREY
from cavity.report.html import Markup, tag

_WIDTH, _HEIGHT = 480, 310
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 14, 34, 44


@dataclass(frozen=True)
class ChartSeries:
    name: str
    x: Array
    y: Array
    colour: str = GREY
    style: Literal["dots", "line", "dashes", "joined"] = "dots"


@dataclass(frozen=True)
class Scale:
    """An axis. Without `ticks` it takes round ones that span the data."""

    title: str
    logarithmic: bool = False
    ticks: Sequence[float] | None = None
    from_zero: bool = False


def round_ticks(low: float, high: float, least_step: float = 0.0) -> list[float]:
    """About five multiples of 1, 2 or 5 times a power of ten that cover `low` to `high`."""
    rough = max((high - low) / 6, least_step) or abs(high) / 2 or 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.floor(low / step), math.ceil(high / step)
    return [step * at for at in range(first, max(last, first + 1) + 1)]


def _ticks(scale: Scale, values: Array) -> Sequence[float]:
    low, high = float(values.min()), float(values.max())
    if scale.ticks is not None:
        return scale.ticks
    if not scale.logarithmic:
        return round_ticks(min(low, 0) if scale.from_zero else low, high)
    if high / low > 300:
        return [10.0**power for power in round_ticks(math.log10(low), math.log10(high), 1)]
    steps = np.outer(10.0 ** np.arange(-3, 4), (1, 2, 5)).ravel() * 10 ** round(math.log10(low))
    return list(steps[np.searchsorted(steps, low, "right") - 1 : np.searchsorted(steps, high) + 1])


class _Axis:
    def __init__(self, scale: Scale, values: Array, start: int, end: int) -> None:
        self.scale, self.ticks, self.pixels = scale, _ticks(scale, values), (start, end)

    def __call__(self, values: Array | Sequence[float]) -> list[float]:
        warp = np.log if self.scale.logarithmic else np.asarray
        ends = warp([self.ticks[0], self.ticks[-1]])
        return list(np.interp(warp(values), ends, self.pixels).round(1).tolist())


def chart(title: str, series: Sequence[ChartSeries], across: Scale, up: Scale) -> Markup:
    """Series of finite values on shared axes, with a legend. `title` is for screen readers."""
    series = [each for each in series if len(each.x)]
    right, floor = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    x = _Axis(across, np.concatenate([each.x for each in series]), _LEFT, right)
    y = _Axis(up, np.concatenate([each.y for each in series]), floor, _TOP)
    parts = [tag("title", title)]
    for tick, at in zip(y.ticks, y(y.ticks), strict=True):
        parts.append(tag("line", x1=_LEFT, x2=right, y1=at, y2=at, stroke="#e6ebf0"))
        parts.append(tag("text", f"{tick:.4g}", x=_LEFT - 8, y=at + 4, text_anchor="end"))
    for tick, at in zip(x.ticks, x(x.ticks), strict=True):
        parts.append(tag("text", f"{tick:.4g}", x=at, y=floor + 18, text_anchor="middle"))
    middle = {"text_anchor": "middle"}
    parts.append(tag("text", across.title, x=(_LEFT + right) // 2, y=_HEIGHT - 6, **middle))
    parts.append(
        tag("text", up.title, x=-(_TOP + floor) // 2, y=13, transform="rotate(-90)", **middle)
    )
    left = _LEFT
    for each in series:
        parts += _marks(each, x(each.x), y(each.y))
        sample = [left + 8.0] if each.style == "dots" else [left + 0.0, left + 16.0]
        parts += _marks(each, sample, [12.0] * len(sample))
        parts.append(tag("text", each.name, x=left + 22, y=16))
        left += 38 + 7 * len(each.name)
    return tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")


def _marks(series: ChartSeries, xs: list[float], ys: list[float]) -> list[Markup]:
    points, marks = list(zip(xs, ys, strict=True)), []
    if series.style != "dots":
        marks.append(
            tag(
                "polyline",
                points=" ".join(f"{x},{y}" for x, y in points),
                fill="none",
                stroke=series.colour,
                stroke_width=1.6,
                stroke_dasharray="5 4" if series.style == "dashes" else "none",
            )
        )
    if series.style in ("dots", "joined"):
        radius = 2 if len(points) > 80 else 3.4
        marks += [tag("circle", cx=x, cy=y, r=radius, fill=series.colour) for x, y in points]
    return marks
