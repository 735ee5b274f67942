"""From links as users list them to a simple graph, with a note on each change."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from cavity.files.messages import counted, quoted
from cavity.files.sizes import MAX_ON_AN_AXIS, check_bytes
from cavity.graphs.networks import Network, adjacency, is_simple
from cavity.numerics import checks
from cavity.numerics.types import Array

_BYTES_FOR_A_NODE, _BYTES_FOR_A_LINK = 400, 64


@dataclass(frozen=True)
class Links:
    """Links between the nodes 0 to `size` - 1, as the source gave them."""

    size: int
    sources: Array
    targets: Array
    weights: Array | None = None
    names: Array | None = None
    directed: bool | None = None
    """None if the source does not say."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Graph:
    """A network, the names of its nodes, and what was done to the input to get it."""

    network: Network
    names: Array | None
    notes: tuple[str, ...]


def check_graph_size(nodes: int, links: float) -> None:
    if nodes > MAX_ON_AN_AXIS:
        raise ValueError(
            f"The graph has {nodes:,} nodes, but the limit is {MAX_ON_AN_AXIS:,}. Use a part of it."
        )
    what = f"A graph of {nodes:,} nodes and {links:,.0f} links"
    check_bytes(_BYTES_FOR_A_NODE * nodes + _BYTES_FOR_A_LINK * links, what)


def from_matrix(matrix: Any, names: Array | None = None, min_weight: float | None = None) -> Graph:
    """The graph of an adjacency matrix, dense or sparse."""
    shape = matrix.shape
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"The matrix has shape {shape}, but an adjacency matrix is square. Give a list of "
            "edges as pairs, or as a table with columns headed 'source' and 'target'."
        )
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"The matrix holds {matrix.dtype}, but weights must be real numbers.")
    links_given = matrix.nnz if sparse.issparse(matrix) else int(np.count_nonzero(matrix))
    check_graph_size(shape[0], links_given)
    rows = sparse.csr_array(matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if min_weight is None and rows.nnz and 0 < rows.data.min() == rows.data.max() < np.inf:
        network = Network.from_matrix(rows)
        if is_simple(network):
            return Graph(network, names, ())
    entries = rows.tocoo()
    directed = bool((rows != rows.T).nnz)
    kept = slice(None) if directed else entries.row <= entries.col
    links = Links(shape[0], entries.row[kept], entries.col[kept], entries.data[kept], names)
    return from_links(replace(links, directed=directed), min_weight)


def from_named_matrix(
    values: Array, rows: Array | None, columns: Array | None, min_weight: float | None
) -> Graph:
    """A table whose columns may name the nodes in another order than its rows."""
    if rows is None or columns is None or len(rows) != len(columns):
        return from_matrix(values, columns if rows is None else rows, min_weight)
    if np.array_equal(np.sort(rows), np.sort(columns)):
        ranks = np.argsort(np.argsort(rows, kind="stable"))
        return from_matrix(values[:, np.argsort(columns, kind="stable")[ranks]], rows, min_weight)
    is_unnamed = rows.tolist() == list(map(str, range(len(rows))))
    astray = set(rows[rows != columns].tolist()).intersection(columns.tolist())
    if astray := {name for name in astray if not name.isdecimal()}:
        raise ValueError(
            f"The rows and the columns name different nodes, and {quoted(min(astray))} has another "
            "place in each. Give both the same names."
        )
    return from_matrix(values, columns if is_unnamed else rows, min_weight)


def as_weights(values: list[Any]) -> Array | None:
    """Numbers, with 1 where a link has no weight, or None if no link has one."""
    if all(value is None for value in values):
        return None
    try:
        return np.array([1.0 if value is None else float(value) for value in values])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"The weight of a link is not a number ({error}). Correct it.") from None


def from_links(links: Links, min_weight: float | None = None) -> Graph:
    """Drop directions, weights, loops and repeats. A link of weight 0 is no link."""
    check_graph_size(links.size, len(links.sources))
    notes = list(links.notes)
    kept = links.sources != links.targets
    if loops := len(kept) - int(kept.sum()):
        notes.append(f"{counted(loops, 'link')} from a node to itself: dropped.")
    if links.weights is not None:
        kept &= _strong(links, links.weights.astype(float), kept, min_weight, notes)
    elif min_weight is not None:
        raise ValueError(f"min_weight is {min_weight}, but the links have no weights. Drop it.")
    sources, targets = links.sources[kept], links.targets[kept]
    if not len(sources):
        why = f" ({' '.join(notes)})" if notes else ""
        raise ValueError(
            f"The graph is empty: it has {counted(links.size, 'node')} and no edge between two of "
            f"them{why}. Groups can only be found from edges."
        )
    network = Network.from_matrix(adjacency(links.size, sources, targets))
    repeats, mutual = len(sources) - network.edges, 0
    if repeats and links.directed is not False:
        distinct = sparse.csr_array((np.ones(len(sources), bool), (sources, targets))).nnz
        repeats, mutual = len(sources) - distinct, distinct - network.edges
    if repeats:
        notes.append(f"{counted(repeats, 'repeated link')}: counted once.")
    if links.directed or mutual:
        notes.append(
            f"Directions were ignored: a link either way is one edge, and "
            f"{counted(mutual, 'pair')} had both."
        )
    return Graph(network, links.names, tuple(notes))


def _strong(
    links: Links, weights: Array, proper: Array, min_weight: float | None, notes: list[str]
) -> Array:
    """Which links count as edges. `proper` marks those that are not loops."""
    # A cut at 0 or above says what to do with negative weights, as in a matrix of correlations.
    allowed = np.isfinite(weights) & ((weights >= 0) | (min_weight is not None))
    if not allowed.all():
        at = int(allowed.argmin())
        ends = links.sources[at], links.targets[at]
        first, second = (quoted(end if links.names is None else links.names[end]) for end in ends)
        rule = (
            "must not be negative. To keep only the positive links, give min_weight=0 "
            "(--min-weight 0)"
            if -np.inf < weights[at] < 0
            else "must be finite numbers. Use 0 for no link"
        )
        raise ValueError(
            f"The link from {first} to {second} has weight {weights[at]:g}, but weights {rule}."
        )
    strong = weights > 0
    if min_weight is not None:
        strong &= weights >= checks.non_negative("min_weight", min_weight)
        weak = counted(int((proper & ~strong).sum()), "link")
        notes.append(f"{weak} of weight 0 or below {min_weight:g}: dropped. The rest count alike.")
        return strong
    if zeros := int((proper & ~strong).sum()):
        notes.append(f"{counted(zeros, 'link')} of weight 0: dropped.")
    used = proper & strong
    if not used.any() or weights[used].min() == weights[used].max():
        return strong
    cut = _halving_weight(links.size, links.sources[used], links.targets[used], weights[used])
    if cut > weights[used].min():
        notes.append(
            f"Most pairs have a weight, so only those of {cut:.6g} or more, about half of all "
            "pairs, count as edges. Choose another cut with min_weight (--min-weight)."
        )
    else:
        notes.append(
            f"Weights, from {weights[used].min():g} to {weights[used].max():g}, were ignored: "
            "every link counts alike. Drop weak ones with min_weight (--min-weight)."
        )
    return strong & (weights >= cut)


def _halving_weight(size: int, sources: Array, targets: Array, weights: Array) -> float:
    """The cut that leaves nearest to half of all pairs, where the links alone say little."""
    pairs = size * (size - 1) / 2
    if len(weights) <= 0.75 * pairs:
        return 0.0
    strongest = np.zeros((size, size))
    np.maximum.at(strongest, (np.minimum(sources, targets), np.maximum(sources, targets)), weights)
    levels, counts = np.unique(strongest[strongest > 0], return_counts=True)
    left = np.cumsum(counts[::-1])[::-1] / pairs
    return float(levels[np.abs(left - 0.5).argmin()]) if left[0] > 0.75 else 0.0
