"""The plot of a simulation."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cavity.algorithms.simulation import Simulation
from cavity.report.colours import BLUE, ORANGE
from cavity.report.style import new_figure, plain


def plot_simulation(simulation: Simulation, title: str) -> Figure:
    """The predicted error as a line, and the measured one as points with the spread of a draw."""
    mse, names = simulation.mse, simulation.axes
    steps = np.arange(len(mse.predicted))
    with new_figure(width=4.8 if len(names) == 1 else 7.2) as figure:
        for axis, name in enumerate(names):
            axes = figure.add_subplot(1, len(names), axis + 1)
            axes.plot(steps, mse.predicted[:, axis], color=BLUE, label="state evolution")
            axes.errorbar(
                steps,
                mse.measured[:, axis],
                np.nan_to_num(mse.spread[:, axis]),
                fmt="o",
                color=ORANGE,
                markersize=4,
                capsize=2,
                label=f"AMP, n = {simulation.n:,}: mean ± sd of {len(mse.draws)}",
            )
            axes.set(xlabel="step", ylabel=f"mean squared error{f' of {name}' if name else ''}")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.axes[0].legend()
        figure.suptitle(plain(title), fontsize=9, wrap=True)
    return figure
