"""The plot of a phase diagram."""

import os
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from cavity.numerics.types import Array
from cavity.report.colours import BLUE, GREY, RED
from cavity.report.style import new_figure, plain, save_figure
from cavity.theory.limits import Phase
from cavity.theory.phases import PhaseDiagram

# They differ in lightness too, so that they survive printing in grey.
PHASE_COLOURS = {Phase.IMPOSSIBLE: "#CFCFCF", Phase.HARD: "#FBDDA8", Phase.EASY: "#EDF6FC"}
PHASE_LABELS = {
    Phase.IMPOSSIBLE: "impossible",
    Phase.HARD: "hard (conjectured)",
    Phase.EASY: "easy (AMP is optimal)",
}
_LINES: dict[str, dict[str, Any]] = {
    "algorithmic": {"color": BLUE, "linestyle": "solid", "linewidth": 1.6},
    "information": {"color": RED, "linestyle": "solid", "linewidth": 1.1},
    "spinodal": {"color": GREY, "linestyle": "dotted", "linewidth": 1.1},
    "spectral": {"color": "black", "linestyle": "dashed", "linewidth": 0.8},
}
_SYMBOLS = {"rho": r"$\rho$", "rho_v": r"$\rho_v$", "alpha": r"$\alpha$", "p": "$p$"}


def axis_label(name: str) -> str:
    return _SYMBOLS.get(name, plain(name))


def plot_phase_diagram(
    diagram: PhaseDiagram, path: str | os.PathLike[str] | None = None, relative: bool = False
) -> Figure:
    """Draw the phases and their boundaries.

    Parameters
    ----------
    diagram
        A result of `cavity.phase_diagram`.
    path
        Where to save the plot, as .pdf, .png, .svg or .eps. By default it is not saved.
    relative
        Whether the vertical axis is snr over the spectral threshold, which straightens a diagram
        that spans decades.

    Returns
    -------
    matplotlib.figure.Figure
        The plot. It needs no display.

    Examples
    --------
    >>> import cavity
    >>> from cavity import priors
    >>> diagram = cavity.phase_diagram(
    ...     lambda rho, snr: cavity.SpikedWigner(priors.SparseRademacher(rho), snr),
    ...     rho=[0.5, 1.0],
    ...     snr=[0.5, 2.0],
    ... )
    >>> cavity.plot_phase_diagram(diagram).axes[0].get_ylabel()
    'snr'
    """
    if not isinstance(diagram, PhaseDiagram):
        raise ValueError(
            f"diagram is a {type(diagram).__name__}, but must be a result of cavity.phase_diagram."
        )
    if len(np.unique(diagram.x)) < 2 or len(np.unique(diagram.y)) < 2:
        raise ValueError(f"{diagram} has a single value on an axis, but a plot needs two or more.")
    by_column = diagram.spectral.ndim == 1
    if relative and not (by_column and np.isfinite(diagram.spectral).all()):
        raise ValueError(
            f"A relative plot needs {diagram.parameter} as an axis, and a spectral threshold in "
            "every column. Plot this diagram without it."
        )
    with new_figure(5.4, 3.4) as figure:
        axes = figure.add_subplot()
        axes.set(xscale=_scale(diagram.x), xlim=(diagram.x.min(), diagram.x.max()))
        axes.set(xlabel=axis_label(diagram.x_name), ylabel=axis_label(diagram.y_name))
        drawn = _draw_columns(axes, diagram, relative) if by_column else _draw_cells(axes, diagram)
        handles: list[Any] = [
            Patch(fc=PHASE_COLOURS[phase], ec=GREY, lw=0.4, label=PHASE_LABELS[phase])
            for phase in Phase
            if (diagram.phase == phase).any()
        ]
        handles += [Line2D([], [], label=name, **_LINES[name]) for name in drawn]
        figure.legend(handles=handles, loc="outside right upper")
        axes.spines[:].set_visible(True)
        for axis in (axes.xaxis, axes.yaxis):
            _label_short_log_axis(axis)
    if path is not None:
        save_figure(figure, path)
    return figure


def _label_short_log_axis(axis: Any) -> None:
    """Matplotlib's own labels between decades run into each other."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _scale(values: Array) -> str:
    """Logarithmic if the values are spaced more evenly that way."""
    values = np.unique(values)
    if values[0] <= 0 or values[-1] < 4 * values[0]:
        return "linear"
    plain_steps, log_steps = np.diff(values), np.diff(np.log(values))
    is_log = log_steps.std() / log_steps.mean() < plain_steps.std() / plain_steps.mean()
    return "log" if is_log else "linear"


def _draw_columns(axes: Any, diagram: PhaseDiagram, relative: bool) -> list[str]:
    """Regions are filled between the thresholds themselves, so no grid shows."""
    order = np.argsort(diagram.x)
    x, unit = diagram.x[order], diagram.spectral if relative else 1.0
    lines = {name: (getattr(diagram, name) / unit)[order] for name in _LINES}
    span = diagram.y
    if relative:
        every = np.concatenate(list(lines.values()))
        span = np.geomspace(np.min(every[every > 0]) / 1.5, np.nanmax(every) * 1.5)
        axes.set_ylabel(f"{axis_label(diagram.y_name)} / spectral threshold")
    axes.set(
        yscale=_scale(span), ylim=(span.min(), span.max()), facecolor=PHASE_COLOURS[Phase.EASY]
    )

    def fill(low: Array, high: Array, where: Array, phase: Phase) -> None:
        bounds = np.clip([low, high], span.min() / 1e3, span.max() * 1e3)
        axes.fill_between(x, *bounds, where=where, color=PHASE_COLOURS[phase], lw=0)

    detection = np.array([column.detection for column in diagram.thresholds]) / unit
    fill(np.zeros(len(x)), detection[order], detection[order] > 0, Phase.IMPOSSIBLE)
    fill(lines["information"], lines["algorithmic"], np.isfinite(lines["information"]), Phase.HARD)
    for rank in range(1, max(len(column.transitions) for column in diagram.thresholds)):
        later = np.full((2, len(x)), np.nan)
        for index, column in enumerate(diagram.thresholds):
            for each in column.transitions[rank : rank + 1]:
                later[:, index] = each.information, each.algorithmic
        low, high = (later / unit)[:, order]
        fill(low, high, np.isfinite(low), Phase.HARD)
        axes.plot(x, high, **_LINES["algorithmic"])
        axes.plot(x, low, **_LINES["information"])
    drawn = [name for name, values in lines.items() if np.isfinite(values).any()]
    for name in drawn:
        axes.plot(x, lines[name], **_LINES[name])
    return drawn


def _draw_cells(axes: Any, diagram: PhaseDiagram) -> list[str]:
    (x, columns), (y, rows) = (np.unique(v, return_index=True) for v in (diagram.x, diagram.y))
    cells = np.ix_(rows, columns)
    axes.set(yscale=_scale(y), ylim=(y[0], y[-1]), facecolor=PHASE_COLOURS[Phase.EASY])
    with np.errstate(divide="ignore", invalid="ignore"):
        above = {
            name: np.ma.masked_invalid(np.log(diagram.strength / getattr(diagram, name))[cells])
            for name in _LINES
        }
    simple = [each is not None and len(each.transitions) < 2 for each in diagram.thresholds]
    detection = np.reshape(
        [getattr(t, "detection", 0) for t in diagram.thresholds], (len(diagram.y), -1)
    )
    if all(simple) and np.isfinite(detection).all() and (diagram.strength > 0).all():
        # Later fills cover earlier ones, so each needs only its upper boundary.
        with np.errstate(divide="ignore"):
            undetected = np.ma.masked_invalid(np.log(diagram.strength / detection)[cells])
        fills = {Phase.HARD: above["algorithmic"], Phase.EASY: above["information"]}
        for phase, field in (fills | {Phase.IMPOSSIBLE: undetected}).items():
            axes.contourf(x, y, field, levels=[-1e9, 0], colors=[PHASE_COLOURS[phase]])
    else:
        codes = sum(index * (diagram.phase == phase) for index, phase in enumerate(PHASE_COLOURS))
        colours = ListedColormap(list(PHASE_COLOURS.values()))
        axes.pcolormesh(
            x, y, np.asarray(codes)[cells], cmap=colours, vmin=0, vmax=2, rasterized=True
        )
    drawn = [
        name for name, field in above.items() if field.count() and field.min() < 0 < field.max()
    ]
    for name in drawn:
        axes.contour(
            x, y, above[name], levels=[0], **{f"{k}s": [v] for k, v in _LINES[name].items()}
        )
    return drawn
