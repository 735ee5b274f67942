"""`communities`: the groups of a network, with a probability for every node."""

from typing import Any

import numpy as np

from cavity.algorithms.loop import Progress
from cavity.algorithms.networks.bethe_hessian import Extremes
from cavity.files.messages import counted
from cavity.files.networks.objects import as_graph
from cavity.graphs.networks import Network
from cavity.networks.results import Communities
from cavity.networks.search import GroupSearch
from cavity.numerics import checks
from cavity.numerics.status import Status
from cavity.numerics.threads import serial_blas
from cavity.numerics.types import Array, Seed

MAX_GROUPS = 1000

_SMALL_SHARE = 0.25
_NEVER_SMALL = 100
_MAX_PLOTTED = 6


def communities(
    graph: Any,
    groups: int | None = None,
    *,
    min_weight: float | None = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Communities:
    """Find groups of nodes that link alike, whether they attract or avoid each other.

    Parameters
    ----------
    graph
        An adjacency matrix (SciPy sparse, array or DataFrame), a NetworkX or igraph graph, a list
        or DataFrame of edges, or the path of a file. Directions, loops and repeats are dropped; the
        result's `notes` say what was done.
    groups
        The number of groups. By default it is chosen from the data, and is 1 if nothing stands out
        from chance.
    min_weight
        Lighter links are dropped. The weights of the others are ignored.
    seed
        An integer or a NumPy generator.
    progress
        Called with the name of a stage, the steps done and the most that it may take.

    Returns
    -------
    Communities
        Each node's label, and its probability for each group.

    Examples
    --------
    >>> import cavity
    >>> graph = cavity.BlockModel(groups=2, degree=10, snr=6).sample(500, seed=0).data
    >>> cavity.communities(graph).groups
    2
    """
    if groups is not None:
        groups = checks.whole_number("groups", groups, 1)
    source = as_graph(graph, min_weight)
    network = source.network
    if groups is not None:
        _check_groups(groups, network)
    detached = _detached(network, groups)
    core = network.among(np.flatnonzero(~detached))
    search = GroupSearch(core, checks.generator(seed), progress)
    with serial_blas():
        found = search.into_any_number() if groups is None else search.into(groups)
    grouping = found.grouping

    beliefs = grouping.beliefs
    sizes = np.bincount(beliefs.argmax(axis=1), minlength=beliefs.shape[1])
    order = np.argsort(-sizes, kind="stable")[: groups or np.count_nonzero(sizes)]
    beliefs = beliefs[:, order].astype(float)
    beliefs /= (beliefs @ np.ones(len(order)))[:, None]
    probabilities = beliefs
    if detached.any():
        probabilities = np.tile(beliefs.mean(axis=0), (network.size, 1))
        probabilities[~detached] = beliefs

    notes = [*source.notes, *found.notes]
    if detached.any():
        isolated = int((network.degrees == 0).sum())
        others = int(detached.sum()) - isolated
        notes.append(
            f"{counted(isolated, 'isolated node')} and {counted(others, 'node')} "
            "in small detached pieces cannot be placed, and are marked as uncertain."
        )
    if grouping.status is not Status.CONVERGED:
        notes.append(f"The probabilities were still moving after {grouping.steps} steps.")
    return Communities(
        labels=probabilities.argmax(axis=1),
        probabilities=probabilities,
        detached=detached,
        degrees=network.degrees,
        affinity=grouping.affinity[np.ix_(order, order)],
        evidence=grouping.evidence,
        spectrum=found.spectrum.values,
        embedding=_embedding(found.spectrum, detached),
        method=found.method,
        status=str(grouping.status),
        steps=grouping.steps,
        notes=tuple(notes),
        names=source.names,
        is_block_model=found.is_block_model,
    )


def _check_groups(groups: int, network: Network) -> None:
    linked = int(np.count_nonzero(network.degrees))
    if groups > min(linked, MAX_GROUPS):
        have = f"{network.size:,} nodes" + (
            f", {linked:,} with edges" if linked < network.size else ""
        )
        rule = f"the graph has only {have}" if groups > linked else f"the limit is {MAX_GROUPS:,}"
        raise ValueError(f"groups is {groups:,}, but {rule}. Ask for fewer, or leave it out.")


def _detached(network: Network, groups: int | None) -> Array:
    """The nodes of connected components that are too small to be a group."""
    components = network.components()
    sizes = np.bincount(components)
    if groups is None:
        small = sizes < min(_SMALL_SHARE * sizes.max(), _NEVER_SMALL)
    else:
        small = sizes < _SMALL_SHARE * min(sizes.max(), sizes[sizes > 1].sum() / groups)
    return np.asarray((small | (sizes == 1))[components])


def _embedding(extremes: Extremes, detached: Array) -> Array:
    columns = 1 + np.argsort(-np.abs(extremes.values[1:]))[:_MAX_PLOTTED]
    rows = np.zeros((len(detached), len(columns)), np.float32)
    rows[~detached] = extremes.vectors[:, columns]
    return rows
