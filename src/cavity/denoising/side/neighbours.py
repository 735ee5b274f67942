"""Which samples are neighbours, and what each hears from the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity.files.dataset import Dataset, spellings
from cavity.files.messages import counted
from cavity.numerics import checks
from cavity.numerics.factors import row_squares
from cavity.numerics.optional import is_instance
from cavity.numerics.spans import members_of
from cavity.numerics.types import Array

# A ring around a sample: 6 on a hexagonal grid, as in Visium, and 8 on a square one.
_NEAREST = 8
_MAX_DIMENSIONS = 100
# Messages are averaged over walks of these lengths, and a regression weighs the averages.
_WALKS = (1, 3, 9, 27)
_FEW = 0.02
_PROBES, _SMOOTHING = 16, 6
# Two steps reach 3 times as many samples as one in a plane, and 4 to 5 times in space.
_MAP_GROWTH = 5
# An echo has this share of its links, beyond chance, among the pairs that are closest in the data.
_ECHOED, _CLOSEST = 0.1, 0.004
_STARTS, _COMPARED = 300, 5000

_UNLIKE = "Neighbours are no more alike than other samples, so they were not used."
_ECHO = (
    "The neighbours are much those that the data themselves suggest, as in a graph that was made "
    "from them. They would pass noise off as signal, so they were not used."
)


@dataclass(frozen=True)
class Neighbourhood:
    steps: Any
    """The sparse transition matrix of a random walk. A sample without neighbours has a row of 0."""
    idle_note: str = _UNLIKE
    """What to say if the neighbours tell nothing."""

    @property
    def has_neighbours(self) -> Array:
        return np.asarray(np.diff(self.steps.indptr) > 0)

    def echoes(self, scores: Array, at: Array) -> bool:
        """Whether the links are much those that the `scores` of the samples `at` would suggest.

        Such a graph may be made from the same data, and then hands each sample its own noise. If
        it is not, it adds little to them. A map is trusted, since signal can be that smooth on it.
        """
        steps, n = self.steps[at][:, at], len(at)
        starts = np.arange(0, n, n // _STARTS + 1)
        if not scores.size or (steps[starts] @ steps).nnz <= _MAP_GROWTH * steps[starts].nnz:
            return False
        links, others = steps[starts].tocoo(), scores[:: n // _COMPARED + 1]
        own, share = scores[starts], max(steps.nnz / n**2, _CLOSEST)
        reach = np.quantile(row_squares(others) - 2 * own @ others.T, share, axis=1)
        ends = scores[links.col]
        distances = np.einsum("ij,ij->i", ends, ends - 2 * own[links.row])
        return bool(np.mean(distances <= reach[links.row]) > share + _ECHOED)

    def silenced(self) -> "Neighbourhood":
        from scipy import sparse

        return Neighbourhood(sparse.csr_array(self.steps.shape, dtype=np.float32), _ECHO)

    def smoothed(self, block: Array, at: Array) -> Array:
        """The product with the rows and columns `at` of a symmetric power of the walk."""
        roots = np.sqrt(np.diff(self.steps.indptr).clip(1))[:, None]
        walked = np.zeros((len(roots), block.shape[1]))
        walked[at] = block / roots[at]
        for _ in range(_SMOOTHING):
            walked = self.steps @ walked
        return np.asarray(walked[at] * roots[at])

    def averages(self, messages: Array, weights: Array) -> Array:
        """Side by side, the weighted mean message at the end of each walk that does not return.

        A sample's own noise must not come back to it. The chance of a return is measured with
        random signs (Bekas, Kokiopoulou and Saad 2007), and its error acts as a little more noise.
        """
        signs = np.random.default_rng(0).choice([-1, 1], (len(messages), _PROBES))
        weights, k, found = weights[:, None], messages.shape[1], []
        walked = np.hstack([weights * messages, weights, signs], dtype=np.float32)
        for length in range(1, _WALKS[-1] + 1):
            walked = self.steps @ walked
            if length in _WALKS:
                sums, totals, probes = np.split(walked, [k, k + 1], axis=1)
                returns = weights * (probes * signs).mean(axis=1, keepdims=True) * (length > 1)
                # Where few others are reached, the mean is drawn towards 0.
                others = (totals - returns).clip(0) + _FEW * weights.mean()
                found.append((sums - returns * messages) / others)
        return np.hstack(found)


def neighbourhood(given: Any, dataset: Dataset, batches: Array | None) -> Neighbourhood:
    """From a graph, or from coordinates. Each batch is taken to have a frame of its own."""
    from scipy import sparse

    n = dataset.shape[0]
    sections = np.zeros(n, int) if batches is None else np.unique(batches, return_inverse=True)[1]
    if is_instance(given, "pandas", "DataFrame") and given.shape[0] == n != given.shape[1]:
        from cavity.files.covariates import in_sample_order

        given = in_sample_order(given, dataset, "The coordinates")
    if sparse.issparse(given) or not (hasattr(given, "__array__") or isinstance(given, list)):
        links = _of_graph(given, dataset)
    elif len(given) == n and np.shape(given)[1:] != (n,):
        links = _nearest(checks.finite_array("neighbours", given).reshape(n, -1), sections)
    elif np.ndim(given) == 2 and np.asarray(given).dtype.kind == "f" and len(given) != n:
        raise ValueError(
            f"neighbours has {counted(len(given), 'row')} for {counted(n, 'sample')}. Give "
            "coordinates for each sample, or a graph."
        )
    else:
        links = _of_graph(given, dataset)
    degrees = np.diff(links.indptr)
    chances = np.repeat(1 / degrees.clip(1), degrees).astype(np.float32)
    return Neighbourhood(sparse.csr_array((chances, links.indices, links.indptr), shape=(n, n)))


def _nearest(points: Array, sections: Array) -> Any:
    from scipy.spatial import KDTree

    if (dimensions := points.shape[1]) > _MAX_DIMENSIONS:
        raise ValueError(
            f"neighbours has {dimensions:,} columns, but coordinates have at most "
            f"{_MAX_DIMENSIONS}, and a graph has one for each of the {len(points):,} samples."
        )
    ends = [np.zeros((2, 0), int)]
    for rows in members_of(sections).values():
        ranks = range(1, min(_NEAREST + 1, len(rows)) + 1)
        found = KDTree(points[rows]).query(points[rows], list(ranks))[1]
        ends.append(np.array([np.repeat(rows, len(ranks)), rows[found.ravel()]]))
    sources, targets = np.hstack(ends)
    return _linked(sources, targets, len(points))


def _of_graph(given: Any, dataset: Dataset) -> Any:
    from cavity.files.networks.objects import as_graph

    graph, n = as_graph(given), dataset.shape[0]
    links = graph.network.matrix().tocoo()
    if links.nnz > max(n * (n - 1) / 2, 0) and links.shape[0] == n > 2 * _NEAREST:
        raise ValueError(
            "neighbours links most pairs of samples, as a matrix of distances does. Give the "
            "coordinates, or a graph with 0 for the pairs that are not neighbours."
        )
    if graph.weights is not None and (graph.weights < 0).any():
        raise ValueError(
            "neighbours has negative weights, but a link can only say that two samples are alike. "
            "Set those to 0, or give coordinates."
        )
    places = _places(graph.names, links.shape[0], dataset)
    kept = (places[links.row] >= 0) & (places[links.col] >= 0)
    return _linked(places[links.row[kept]], places[links.col[kept]], n)


def _places(names: Array | None, size: int, dataset: Dataset) -> Array:
    """The sample of each node, or -1: by name, or else by its number from 0."""
    from cavity.files.annotations import match_names

    n = dataset.shape[0]
    if names is None and size == n:
        return np.arange(n)
    if names is not None:
        if dataset.sample_names is not None:
            places = match_names(spellings(names), spellings(dataset.sample_names))
            if 2 * np.count_nonzero(places >= 0) > min(size, n):
                return places
        if ((places := match_names(names.tolist(), [*map(str, range(n))])) >= 0).all():
            return places
    raise ValueError(
        f"The graph has {counted(size, 'node')} for {counted(n, 'sample')}, and they cannot be "
        f"matched. Give the nodes the samples' names, or number them from 0 to {n - 1:,}."
    )


def _linked(sources: Array, targets: Array, n: int) -> Any:
    from scipy import sparse

    apart = sources != targets
    links = sparse.csr_array((apart[apart], (sources[apart], targets[apart])), shape=(n, n))
    return links + links.T
