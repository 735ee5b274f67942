"""What PCA achieves in a spiked model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.models.layout import Layout
from cavity.models.rectangular import SpikedRectangular
from cavity.models.wigner import SpikedWigner
from cavity.theory.evolution.starts import Spectral, choose_start
from cavity.theory.spiked import bbp


@dataclass(frozen=True)
class PCALimit:
    """As n → ∞. In the rectangular model the last three are (u, v) pairs."""

    top_value: float
    """The largest eigenvalue, or singular value, of Y/√n."""
    squared_cosine: Any
    """The share of E ‖Θ‖² that lies along the outlying vectors."""
    overlap: Any
    """E Θθ̂ of their best multiple."""
    mse: Any


def pca_limit(model: SpikedWigner | SpikedRectangular) -> PCALimit:
    layout = Layout.of(model)
    start = choose_start("spectral", layout)
    assert isinstance(start, Spectral)
    alpha = layout.shares[-1]
    s = start.strengths.max(initial=1 / math.sqrt(alpha))
    sides = []
    for axis in layout.axes:
        overlap, power = start.overlap(axis), float(np.trace(layout.power(axis)))
        explained = float(np.trace(overlap))
        shown = overlap if layout.is_vector else explained
        sides.append((explained / power if power else 0.0, shown, power - explained))
    values = sides[0] if len(sides) == 1 else zip(*sides, strict=True)
    return PCALimit(math.sqrt(bbp.outlying_value(alpha * s, 1, alpha)), *values)
