"""Where to draw the vertices of a rooted multigraph. Points are complex numbers."""

from collections.abc import Sequence

import numpy as np

from cavity.graphs.edges import Neighbours, components, distances, neighbour_counts

_LEAF_GAP = 0.7
_ROUNDS = 200


def layout(size: int, edges: Sequence[tuple[int, int]]) -> list[complex]:
    """A point for each vertex, with edges about 1 long.

    Trees grow upwards from the root, and components stand side by side with the root's first.
    """
    neighbours = neighbour_counts(size, sorted((u, v) for u, v in edges if u != v))
    points: dict[int, complex] = {}
    left = 0.0
    for start, *_ in components(neighbours, range(size)):
        part = _as_tree(neighbours, start)
        if sum(len(neighbours[v]) for v in part) > 2 * (len(part) - 1):
            part = _stress_layout(neighbours, part)
        corner = complex(min(p.real for p in part.values()), min(p.imag for p in part.values()))
        points |= {v: point - corner + left for v, point in part.items()}
        left = max(points[v].real for v in part) + 1
    return [points[v] for v in range(size)]


def _as_tree(neighbours: Neighbours, start: int) -> dict[int, complex]:
    depth = distances(neighbours, start)
    children: dict[int, list[int]] = {u: [] for u in depth}
    for v in list(depth)[1:]:
        children[min(neighbours[v], key=depth.__getitem__)].append(v)
    width: dict[int, float] = {}
    for u in reversed(depth):
        width[u] = sum(width[v] for v in children[u]) or _LEAF_GAP
    centre = {start: 0.0}
    for u in depth:
        edge = centre[u] - width[u] / 2
        for v in children[u]:
            centre[v], edge = edge + width[v] / 2, edge + width[v]
    return {v: complex(centre[v], depth[v]) for v in depth}


def _stress_layout(neighbours: Neighbours, part: dict[int, complex]) -> dict[int, complex]:
    """Move the points until their distances match the graph's, by stress majorisation."""
    vertices = list(part)
    target = np.array([[d[v] for v in vertices] for d in (distances(neighbours, u) for u in part)])
    weight = np.divide(1, target**2, out=np.zeros(target.shape), where=target > 0)
    inverse = np.linalg.pinv(np.diag(weight.sum(axis=1)) - weight)
    # The perturbation lets points that start in one line leave it.
    points = np.array(list(part.values())) + 0.1 * np.exp(2.4j * np.arange(len(part)))
    for _ in range(_ROUNDS):
        offsets = points[:, None] - points
        points = inverse @ (weight * target * offsets / np.maximum(abs(offsets), 1e-9)).sum(axis=1)
    upwards = points.mean() - points[0]
    if abs(upwards) > 1e-3:
        points *= 1j * abs(upwards) / upwards
    return dict(zip(vertices, (1.15 * points).tolist(), strict=True))
