"""Signs that the data of a spiked model do not follow it."""

import math

import numpy as np

from cavity.algorithms.run import Run
from cavity.algorithms.spiked.scaled_matrix import ScaledMatrix
from cavity.models.layout import Layout
from cavity.numerics.types import Array

_ROWS_AVERAGED = 256


def misfit(matrix: ScaledMatrix, run: Run) -> str:
    """A note for the user, or mostly an empty one."""
    in_entries = "" if matrix.entries is None else _entries(matrix.entries, matrix.layout)
    return in_entries or _scale(run, matrix.layout)


def _entries(array: Array, layout: Layout) -> str:
    """Whether their mean is far from the model's."""
    rows = array[:: -(-len(array) // _ROWS_AVERAGED)]
    u, v = layout.priors[0], layout.priors[-1]
    found, scale = float(rows.mean(dtype=float)), math.sqrt(layout.snr / len(array))
    expected = scale * float(np.dot(u.mean, v.mean))
    spike = scale * math.sqrt(np.trace(layout.power(0)) * np.trace(layout.power(-1)))
    # An offset is a second spike, and 1/√n is enough for it to take over.
    chance = 6 * (spike / math.sqrt(min(rows.shape)) + math.sqrt(2 / rows.size))
    if abs(found - expected) < max(chance, 0.5 * array.size**-0.25):
        return ""
    return (
        f"The entries have a mean of about {found:.3g}, where the model gives {expected:.3g}, so "
        "the estimate is unreliable. Subtract the difference from the data."
    )


def _scale(run: Run, layout: Layout) -> str:
    """Whether the last field is far from the size that the model gives it."""
    last = run.history[-1]
    laws = zip(*(layout.split("", x) for x in (run.field, last.mean, last.variance)), strict=True)
    for axis, (field, mean, variance) in enumerate(laws):
        if field is None or mean is None or not np.any(variance) or len(field) < 100:
            continue
        mean, noise = np.atleast_2d(mean), np.trace(np.atleast_2d(variance))
        most = noise + np.trace(mean @ layout.power(axis) @ mean.T)
        found = np.vdot(field, field) / len(field)
        if found > 5 * most or found < noise / 5:
            return (
                f"The field has {found / most:.3g} times the power that the model gives it, so the "
                "estimate is unreliable. Check snr, and that the noise in the data has mean 0 and "
                "variance 1: pass Y, not Y/√n."
            )
    return ""
