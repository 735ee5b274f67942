"""Drawing independent edges at a cost in proportion to their number."""

import math
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from cavity.numerics import checks
from cavity.numerics.types import Array


def check_graph_size(n: int, edges: float) -> None:
    checks.whole_number("n", n, 2, 2**31 - 1)
    what = f"A graph of {n:,} nodes and {edges:,.0f} edges"
    checks.fits_in_memory(what, 48 * n + 64 * edges, "Lower n or the degree.")


def random_graph(
    labels: Array, chances: Array, propensities: Array, rng: np.random.Generator
) -> Any:
    """A CSR adjacency matrix that links i and j with probability min(1, θ_i θ_j chances[a, b])."""
    # It imports Numba, which the theory of these models does not need.
    from cavity.graphs.networks import adjacency

    # Within a class the propensities differ by under a factor 2. Pairs are proposed at the highest
    # rate of their two classes, and at least a quarter of them are kept.
    levels = np.frexp(propensities)[1]
    keys = labels + len(chances) * (levels - levels.min())
    order = np.argsort(keys, kind="stable").astype(np.int32)
    classes = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    peaks = [propensities[nodes].max() for nodes in classes]
    even = np.ptp(propensities) == 0
    sources, targets = [], []
    for first, second in combinations_with_replacement(range(len(classes)), 2):
        left, right = classes[first], classes[second]
        chance = chances[labels[left[0]], labels[right[0]]]
        rate = min(chance * peaks[first] * peaks[second], 1.0)
        rows, columns = np.divmod(_successes(len(left) * len(right), rate, rng), len(right))
        if first == second:
            rows, columns = rows[rows < columns], columns[rows < columns]
        i, j = left[rows], right[columns]
        if not even:
            kept = rate * rng.random(len(i)) < chance * propensities[i] * propensities[j]
            i, j = i[kept], j[kept]
        sources.append(i)
        targets.append(j)
    return adjacency(len(labels), np.concatenate(sources), np.concatenate(targets)).astype(float)


def _successes(trials: int, rate: float, rng: np.random.Generator) -> Array:
    """Which of some independent trials succeed, from the geometric gaps between successes."""
    parts, last = [np.zeros(0, np.int64)], -1
    while rate > 0 and last < trials:
        expected = (trials - last) * rate
        gaps = rng.geometric(rate, int(expected + 3 * math.sqrt(expected)) + 1)
        parts.append(last + np.cumsum(np.minimum(gaps, trials + 1)))
        last = int(parts[-1][-1])
    positions = np.concatenate(parts)
    return positions[positions < trials]
