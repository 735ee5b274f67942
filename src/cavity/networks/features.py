"""Node attributes beside the edges, by the contextual block model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cavity.algorithms.krylov import leading_eigenpairs
from cavity.algorithms.networks.belief_propagation import Grouping
from cavity.algorithms.networks.bethe_hessian import Hessian
from cavity.files.messages import counted, quoted
from cavity.files.objects import as_dataset
from cavity.networks.extension import extended, guess_along
from cavity.networks.fitting import MIN_GAIN, MIN_PENALTY, VERY_CHEAP, Fitter
from cavity.networks.guesses import Guess, clear_count
from cavity.networks.whitening import whitened
from cavity.numerics.types import Array
from cavity.operators.protocol import DataMatrix

_VECTORS, _STEPS = 12, 25
_CLEAR_GAP = 6.0
_FAINT, _STARTS = 2.0, 3


def node_features(features: Any, names: Array | None, size: int) -> tuple[DataMatrix, list[str]]:
    """The standardised matrix with its rows in the order of the nodes, and notes on it."""
    dataset = as_dataset(features)
    matrix, rows, notes = dataset.matrix, dataset.sample_names, []
    nodes = list(map(str, range(size))) if names is None else names.tolist()
    if rows is not None and (names is not None or set(nodes) <= set(rows.tolist())):
        places = {name: at for at, name in enumerate(rows.tolist())}
        if len(places) < len(rows):
            raise ValueError("Two rows of the features have one name. Give each node one row.")
        if absent := [name for name in nodes if name not in places]:
            raise ValueError(
                f"The features have no row for {counted(len(absent), 'node')}, such as "
                f"{quoted(absent[0])}. Add an empty row for each, or leave the rows unnamed and in "
                "the order of the nodes."
            )
        if len(rows) > size:
            notes.append(
                f"{counted(len(rows) - size, 'row')} of the features named no node: dropped."
            )
        matrix = matrix.rows(np.array([places[name] for name in nodes]))
    elif matrix.shape[0] != size:
        raise ValueError(
            f"The features have {counted(matrix.shape[0], 'row')}, but the graph has "
            f"{counted(size, 'node')}. Give one row for each node."
        )
    elif names is not None and nodes != (numbers := list(map(str, range(size)))):
        if set(nodes) == set(numbers):
            # A list of edges names its nodes in the order in which they appear.
            matrix = matrix.rows(np.array(nodes, int))
            notes.append("The rows of the features have no names, so row i was given to node i.")
        else:
            notes.append(
                "The rows of the features have no names, and were taken in the nodes' order."
            )
    summary = matrix.summary()
    varying = np.flatnonzero(summary.variances > 0)
    if not len(varying):
        raise ValueError("No column of the features varies. Leave them out.")
    # A missing entry counts as 0, so a column with many is scaled up to the same noise.
    spreads = summary.variances[varying] * summary.column_counts[varying] / size
    chosen = matrix.select(columns=varying) if len(varying) < matrix.shape[1] else matrix
    return chosen.standardized(summary.means[varying], spreads**-0.5).compact(), notes


def with_features(
    fitter: Fitter, base: Grouping, is_fixed: bool, is_geometric: bool
) -> Grouping | None:
    """The fit with the attributes, or None if it explains the edges worse than `base` does.

    A factor that many attributes share can draw the groups after it. Whitening mends that, but
    also flattens the axes that suggest the groups, so it comes second and the edges judge it.
    """
    found = _as_independent(fitter, base, is_fixed, is_geometric)
    # For each number of groups, the start that explains the edges best.
    fits = sorted((fit for fit in (base, found) if fit and fit.groups > 1), key=fitter.penalised)
    starts, matrix = {fit.groups: Guess(fit.labels) for fit in fits}, fitter.observed.attributes
    assert matrix is not None
    if is_geometric or not starts or (white := whitened(matrix, fitter.rng)) is None:
        return found
    again = replace(fitter, observed=replace(fitter.observed, attributes=white))
    best = max((again.best([start], k) for k, start in starts.items()), key=fitter.penalised)
    return best if fitter.penalised(best) > max(fitter.penalised(found or base), 0) else found


def _as_independent(
    fitter: Fitter, base: Grouping, is_fixed: bool, is_geometric: bool
) -> Grouping | None:
    groups, is_blind = base.groups, fitter.penalised(base) <= 0
    if is_fixed and groups == 1:
        return None
    if is_geometric:
        # The edges would be as content with any tiling, so the attributes choose the groups.
        values, vectors = _joint_vectors(fitter, base.beliefs[:, :0], max(_VECTORS, groups), 0)
        groups = groups if is_fixed else 1 + clear_count(values[: (values > 1).sum() + 1])
        start = guess_along(vectors[:, : groups - 1], vectors[:, :0], groups, fitter.rng)
        return fitter.best([start], groups) if groups > 1 else None
    known = base.beliefs[:, :0] if is_fixed else base.beliefs
    fits = [] if is_fixed and is_blind else [fitter.best([Guess(base.labels)], groups)]
    # Only if no groups are found are they sought in the attributes alone, or avoiding each other.
    for sign in (1, 0, -1):
        values, vectors = _joint_vectors(fitter, known, max(_VECTORS, groups), sign)
        if is_fixed:
            start = guess_along(vectors[:, : groups - 1], known, groups, fitter.rng)
            fits.append(fitter.best([start], groups))
        elif len(values) > 1:
            gaps = -np.diff(values)
            count = 1 + int(gaps.argmax()) * (gaps.max() > _CLEAR_GAP * np.median(gaps))
            fits = [extended(fitter, fits[0], vectors, count)]
        if any(fit.groups > 1 and (fitter.penalised(fit) > 0 or not is_fixed) for fit in fits):
            break
    best = max(fits, key=lambda fit: fit.evidence + is_blind * fit.attributes.over_noise)
    is_faint = fitter.penalised(best) < _FAINT * fitter.penalty
    if is_blind and is_faint and best.attributes.over_noise < fitter.penalty:
        fits = [best] if best.groups > 1 else []
        fits += _from_more_starts(fitter, (groups,) if is_fixed else (2, 3))
        best = max(fits, key=fitter.penalised, default=best)
        if not is_fixed and not _rests_on_attributes(fitter, best):
            return None
    allowed = fitter.penalty + MIN_GAIN * abs(base.evidence)
    return best if best.groups > 1 and best.evidence > base.evidence - allowed else None


def _from_more_starts(fitter: Fitter, counts: tuple[int, ...]) -> list[Grouping]:
    """Near the joint threshold the signal is spread over a few vectors, and is slow to grow."""
    if fitter.cost(counts[0]) > VERY_CHEAP:
        return []
    nothing = np.zeros((fitter.network.size, 0))
    _, vectors = _joint_vectors(fitter, nothing, max(_VECTORS, counts[-1] + _STARTS), 1)
    return [
        fitter.best([guess_along(vectors[:, first:][:, : k - 1], nothing, k, fitter.rng)], k)
        for k in counts
        for first in range(min(_STARTS, vectors.shape[1]) if k == counts[0] else 1)
    ]


def _rests_on_attributes(fitter: Fitter, fit: Grouping) -> bool:
    """Whether faint groups are significant, beyond what the edges showed when they were refused.

    The attributes suggest the first division, so the edges pay only for its contrast.
    """
    spare = fitter.penalised(fit) + fitter.penalty - max(fitter.penalty / 2, MIN_PENALTY)
    edges = Fitter(replace(fitter.observed, attributes=None), fitter.rng, fitter.progress)
    return spare > 0 and spare > edges.best([Guess(fit.labels)], fit.groups).evidence


def _joint_vectors(fitter: Fitter, known: Array, count: int, sign: int) -> tuple[Array, Array]:
    """Eigenpairs of the graph's matrix plus the attributes' Gram matrix, beyond the known groups.

    Each is scaled so that its noise ends at 1. Their sum can show groups that neither shows alone.
    """
    network, closure, matrix = fitter.network, fitter.observed.closure, fitter.observed.attributes
    assert matrix is not None
    hessian = Hessian.of(closure.seminal if closure else network)
    n, p = matrix.shape
    # An eigenvector of the Hessian grows with the degree, and one of the attributes does not.
    lengths = hessian.network.degrees * np.sqrt(hessian.weights)
    flat = np.column_stack([np.ones(n), known])
    basis, sizes, _ = np.linalg.svd(np.hstack([flat, lengths[:, None] * flat]), full_matrices=False)
    basis = basis[:, sizes > 1e-6 * sizes[0]]

    def apply(block: Array) -> Array:
        block = block - basis @ (basis.T @ block)
        image = (matrix.gram_product(block, 0) - p * block) / (n + 2 * math.sqrt(n * p))
        image += sign * hessian.product(block)
        return np.asarray(image - basis @ (basis.T @ image))

    count = min(count, n)
    found = leading_eigenpairs(apply, n, count, seed=fitter.rng, tolerance=1e-2, steps=_STEPS)
    return found.values, found.vectors
