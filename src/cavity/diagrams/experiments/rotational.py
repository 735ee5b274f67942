"""Diagrams on rotationally invariant matrices, against the limits that free cumulants give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.diagrams.expansion import Diagram, as_diagrams
from cavity.diagrams.plan import MAX_SECONDS, check_cost
from cavity.graphs.trees import Tree
from cavity.numerics.checks import finite_array, fits_in_memory, generator, whole_number
from cavity.numerics.cumulants import free_cumulants
from cavity.numerics.types import Array, Seed

_DIAGRAMS = ("double", "triangle", "square", "0-1-0 0-2-3-0", "triple", "0-1-2-3-0 0-2")
_MAX_MEMORY = 6


@dataclass(frozen=True)
class DiagramAverage:
    """The average entry of a diagram, and its limit."""

    diagram: Diagram
    predicted: float
    measured: float


@dataclass(frozen=True)
class OnsagerMemory:
    """A p_t - p_{t+1} for the paths p, against Σ_j κ_j p_{t+1-j}.

    `fitted` are the κ₁, …, κ_{t+1} that fit best. They are determined only if the spectrum has
    more than t distinct values: otherwise the paths are dependent. `long_error` is the mean square
    that the sum leaves unexplained, and `short_error` what a Wigner matrix's κ₂ p_{t-1} leaves.
    """

    step: int
    fitted: tuple[float, ...]
    long_error: float
    short_error: float


@dataclass(frozen=True, repr=False)
class RotationalLimits:
    cumulants: tuple[float, ...]
    averages: tuple[DiagramAverage, ...]
    memory: tuple[OnsagerMemory, ...]

    def __repr__(self) -> str:
        gap = max((abs(row.measured - row.predicted) for row in self.averages), default=0)
        return (
            f"RotationalLimits({len(self.averages)} diagrams, at most {gap:.3g} from their limits)"
        )


def rotational_limits(
    eigenvalues: Any, diagrams: Sequence[Any] = _DIAGRAMS, steps: int = 3, seed: Seed = 0
) -> RotationalLimits:
    """Measure diagrams and Onsager terms on O diag(eigenvalues) Oᵀ, for one Haar-random O.

    Parameters
    ----------
    eigenvalues
        All n of them, with their repeats.
    diagrams
        Each in any form that `Diagram` takes.
    steps
        The number of steps whose Onsager terms are measured, at most 6.
    seed
        An integer or a NumPy generator.

    Returns
    -------
    RotationalLimits
        The free `cumulants`, the `averages` of the diagrams beside their limits, and the `memory`
        of the Onsager terms.

    Examples
    --------
    >>> from cavity import diagrams
    >>> found = diagrams.rotational_limits([2, -1, -1] * 30, ["triangle"])
    >>> round(found.averages[0].predicted, 6)
    2.0
    """
    spectrum = finite_array("eigenvalues", eigenvalues)
    steps = whole_number("steps", steps, 0, _MAX_MEMORY)
    if spectrum.ndim != 1 or len(spectrum) < 10:
        raise ValueError(
            f"eigenvalues has shape {spectrum.shape}, but must list all n of them, with their "
            "repeats, and n must be at least 10."
        )
    fits_in_memory("The matrix", 40 * len(spectrum) ** 2, "Give fewer eigenvalues.")
    chosen = [Diagram(shape.edges, shape.vertices) for shape in as_diagrams(diagrams)]
    paths = [Diagram(Tree.path(t)) for t in range(steps + 2)]
    for diagram in (*chosen, *paths):
        check_cost(diagram.plan(len(spectrum)), MAX_SECONDS)
    power = max(2 * steps + 2, *(len(diagram.edges) for diagram in (*chosen, *paths)))
    if (largest := np.abs(spectrum).max()) > (most := 10 ** (250 / power)):
        raise ValueError(
            f"eigenvalues reach {largest:.3g}, but their power {power} is needed, so they must "
            f"stay within {most:.3g}. Rescale them."
        )
    count = min(max(steps + 1, 2, *(diagram.vertices for diagram in chosen)), power)
    cumulants = free_cumulants([float(np.mean(spectrum**k)) for k in range(1, count + 1)])
    predicted = [float(diagram.cactus_value(cumulants)) for diagram in chosen]
    # The signs of the columns cancel in O Λ Oᵀ, so any QR of a Gaussian matrix will do.
    basis = np.linalg.qr(generator(seed).standard_normal((len(spectrum),) * 2)).Q
    matrix = (basis * spectrum) @ basis.T
    averages = tuple(
        DiagramAverage(diagram, limit, float(diagram.evaluate(matrix).mean()))
        for diagram, limit in zip(chosen, predicted, strict=True)
    )
    values = np.array([path.evaluate(matrix) for path in paths])
    memory = tuple(_memory(matrix, values, cumulants, t) for t in range(1, steps + 1))
    return RotationalLimits(tuple(cumulants), averages, memory)


def _memory(matrix: Array, paths: Array, cumulants: Sequence[float], t: int) -> OnsagerMemory:
    onsager, earlier = matrix @ paths[t] - paths[t + 1], paths[t::-1]
    fitted = np.linalg.lstsq(earlier.T, onsager)[0]
    long_error = np.mean((onsager - np.array(cumulants[: t + 1]) @ earlier) ** 2)
    short_error = np.mean((onsager - cumulants[1] * paths[t - 1]) ** 2)
    return OnsagerMemory(t, tuple(fitted.tolist()), float(long_error), float(short_error))
