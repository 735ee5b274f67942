"""How far the small diagrams of a given matrix are from those of a Wigner matrix."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from cavity.diagrams.expansion import Diagram
from cavity.diagrams.experiments.entries import wigner_matrix
from cavity.diagrams.matrices import square_size, symmetric_matrix
from cavity.diagrams.plan import MAX_SECONDS, check_cost
from cavity.numerics.checks import finite_array, positive
from cavity.numerics.types import Array

MIN_SIZE = 100
_REFERENCE_DRAWS = 30
_TIMES_CHANCE = 4

# Diagrams whose every entry tends to a constant, and what it means when they do not.
_CONSTANT = {
    "0-0": "the diagonal is large",
    "0-1-0": "rows differ in variance",
    "0-1-2-1-0": "rows differ in the variance of their neighbours",
    "0-1-0-1": "entries are skewed and sparse or heavy-tailed",
    "0-1-0-1-0": "entries are sparse or heavy-tailed",
    "0-1-2-0": "entries are dependent: triangles do not cancel",
    "0-1-2-3-0": "entries are dependent: squares do not cancel",
}
# Trees, whose entries tend to a centred law of variance |Aut T|.
_TREES = {
    "0-1": "row sums",
    "0-1-2": "paths of two edges",
    "0-1-2-3": "paths of three edges",
}


@dataclass(frozen=True)
class Deviation:
    """A statistic whose limit is 0: on the matrix, and its usual size on a Gaussian one."""

    diagram: Diagram
    statistic: str
    value: float
    gaussian: float
    allowed: float
    meaning: str

    @property
    def passed(self) -> bool:
        return self.value <= self.allowed


@dataclass(frozen=True, repr=False)
class WignerDistance:
    """`deviations` are those of the matrix divided by `scale`, the most alarming first."""

    n: int
    scale: float
    deviations: tuple[Deviation, ...]

    @property
    def distance(self) -> float:
        """The largest deviation."""
        return max(row.value for row in self.deviations)

    @property
    def trusted(self) -> bool:
        """Whether every deviation is allowed. Larger diagrams are not tested, so it is no proof."""
        return self.deviations[0].passed

    @property
    def verdict(self) -> str:
        worst = self.deviations[0]
        if self.trusted:
            return "Its small diagrams are a Wigner matrix's, as state evolution needs."
        return (
            f"State evolution cannot be trusted: {worst.meaning} ({worst.value:.3g}, where "
            f"{worst.allowed:.3g} is allowed)."
        )

    def __repr__(self) -> str:
        return f"WignerDistance(distance={self.distance:.3g}, trusted={self.trusted})"


def wigner_distance(
    matrix: Any, tolerance: float = 0.1, *, max_seconds: float = MAX_SECONDS
) -> WignerDistance:
    """Test whether state evolution from the all-ones vector can be trusted on a matrix.

    A pass covers only small diagrams. Near 100 rows, a Gaussian matrix fails now and then.

    Parameters
    ----------
    matrix
        Symmetric, with at least 100 rows. It is scaled to mean square 1/n off its diagonal, and is
        not centred.
    tolerance
        A diagram may deviate from its limit by this much, or by 4 times chance: the larger of 1/√n
        and its usual deviation on a Gaussian matrix.
    max_seconds
        An evaluation that is estimated to take longer is refused.

    Returns
    -------
    WignerDistance
        Whether the matrix is `trusted`, and the `deviations` of ten small diagrams.

    Examples
    --------
    >>> from cavity import diagrams
    >>> a = diagrams.wigner_matrix(200)
    >>> diagrams.wigner_distance(a).trusted, diagrams.wigner_distance(a + 0.1).trusted
    (True, False)
    """
    tolerance, n = positive("tolerance", tolerance), square_size(matrix)
    if n < MIN_SIZE:
        raise ValueError(
            f"The matrix has {n} rows, but needs {MIN_SIZE}: in a smaller one chance alone moves "
            "the diagrams by as much as structure does."
        )
    check_cost(Diagram("square").plan(n), max_seconds)
    scaled = finite_array("matrix", symmetric_matrix(matrix)).copy()
    diagonal = scaled.diagonal().copy()
    np.fill_diagonal(scaled, 0)
    largest = max(scaled.max(), -scaled.min())
    if largest == 0:
        raise ValueError("The matrix is zero off its diagonal, so it has no scale to compare at.")
    scale = float(largest) * float(np.linalg.norm(scaled / largest) / np.sqrt(n - 1))
    if math.inf in (scale, float(np.abs(diagonal).max()) / scale):
        raise ValueError("The matrix overflows when it is scaled. Shrink it, or zero its diagonal.")
    np.fill_diagonal(scaled, diagonal)
    scaled /= scale
    rows = []
    for (diagram, name, meaning, value), small in zip(
        _statistics(scaled, max_seconds), _gaussian_sizes().tolist(), strict=True
    ):
        # With Gaussian entries, an edge of multiplicity 3 or more falls as 1/n; the rest as 1/√n.
        rate = 1 if diagram.edges.count((0, 1)) > 2 else 0.5
        usual = small * (MIN_SIZE / n) ** rate
        allowed = max(tolerance, _TIMES_CHANCE * max(usual, n**-0.5))
        rows.append(Deviation(diagram, name, value, usual, allowed, meaning))
    return WignerDistance(n, scale, tuple(sorted(rows, key=lambda row: -row.value / row.allowed)))


def _statistics(matrix: Array, max_seconds: float) -> list[tuple[Diagram, str, str, float]]:
    rows = []
    for text, meaning in _CONSTANT.items():
        diagram = Diagram(text)
        limit = diagram.limit().mean()
        gaps = diagram.evaluate(matrix, max_seconds=max_seconds) - limit
        gap = math.hypot(*gaps / math.sqrt(len(gaps)))
        rows.append((diagram, f"rms distance from {limit}", meaning, gap))
    for text, name in _TREES.items():
        diagram = Diagram(text)
        values = diagram.evaluate(matrix, max_seconds=max_seconds)
        rows.append((diagram, "mean", f"{name} are not centred", abs(float(values.mean()))))
        spread = abs(float(values.std()) - 1)
        rows.append((diagram, "standard deviation - 1", f"{name} have the wrong spread", spread))
    return rows


@cache
def _gaussian_sizes() -> Array:
    draws = [
        [row[-1] for row in _statistics(wigner_matrix(MIN_SIZE, seed), MAX_SECONDS)]
        for seed in range(_REFERENCE_DRAWS)
    ]
    return np.asarray(np.sqrt(np.mean(np.square(draws), axis=0)))
