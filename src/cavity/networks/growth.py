"""Recognising a network that grew by closing triangles, whose hubs' families are no groups.

Each newcomer links to an older node and then to neighbours of that node (Holme and Kim 2002). So
nearly all of its edges close triangles, where a random order of the edges allows a third of them
to. The rest pass for groups. But a newcomer that links to two unrelated older nodes chose twice:
real groups draw both choices, and a family only one.
"""

import numpy as np
from scipy import linalg

from cavity.algorithms.networks.belief_propagation import Grouping, learn_affinity
from cavity.algorithms.networks.closure import share
from cavity.graphs.networks import Network
from cavity.networks.guesses import LITTLE_CLOSURE, cluster
from cavity.numerics.compiled import kernel
from cavity.numerics.spans import scattered
from cavity.numerics.types import Array

_SAMPLED_SLOTS, _MAX_MERGED = 60_000, 12
# The links among a newcomer's neighbours, over those that blind choice would give. The order is
# only estimated, so growth gives up to 1.2. Dense groups give more.
_BLIND = 1.25


def merged_families(
    network: Network, fit: Grouping, penalty: float, rng: np.random.Generator
) -> Array | None:
    """Fewer groups than those of `fit`, if the network grew so and second choices favour them."""
    has_hubs = network.degrees.var() > network.mean_degree**2 / 2
    if fit.groups == 1 or share(fit.rate) < LITTLE_CLOSURE or not has_hubs:
        return None
    lists = network.starts, network.neighbours
    ranks = np.argsort(_arrivals(*lists))
    nodes = scattered(network.size, int(_SAMPLED_SLOTS / network.mean_degree))
    linked, expected, pairs = _links_among_met(*lists, ranks, nodes)
    # Where the neighbours are mostly linked, they are a team, and leave no second choices to see.
    if linked > min(_BLIND * expected, pairs / 2):
        return None

    def score(labels: Array) -> float:
        links = network.links_between(labels, labels.max() + 1)
        affinity = learn_affinity(links)
        two_steps = affinity * (links.sum(axis=0) / links.sum()) @ affinity
        return _second_choices(*lists, ranks, nodes, labels, two_steps)

    tiles = np.unique(fit.labels, return_inverse=True)[1]
    links = network.links_between(tiles, tiles.max() + 1)
    modes = linalg.eigh(links, np.diag(links.sum(axis=1)))[1][:, ::-1]
    best, most = None, score(tiles)
    for count in range(1, min(len(links), _MAX_MERGED + 1)):
        merged = np.unique(cluster(modes[:, :count], count, rng), return_inverse=True)[1][tiles]
        if (gain := score(merged) - penalty * merged.max() if merged.any() else 0.0) > most:
            best, most = merged, gain
    return best


@kernel
def _arrivals(starts: Array, neighbours: Array) -> Array:
    """The nodes, oldest first: the latest is always one of least degree."""
    left, order = starts[1:] - starts[:-1], np.empty(len(starts) - 1, np.int64)
    head = tail = level = 0
    while tail < len(order):
        for i in np.flatnonzero(left == level):
            order[tail] = i
            tail += 1
        while head < tail:
            for j in neighbours[starts[order[head]] : starts[order[head] + 1]]:
                left[j] -= 1
                if left[j] == level:
                    order[tail] = j
                    tail += 1
            head += 1
        level += 1
    return order[::-1].copy()


@kernel
def _links_among_met(
    starts: Array, neighbours: Array, ranks: Array, nodes: Array
) -> tuple[float, float, float]:
    """Among those that newcomers met through a host: the links, as seen, by chance and at most.

    The host is the older neighbour that knows most of the others.
    """
    chosen, known = np.full(len(ranks), -1), np.full(len(ranks), -1)
    linked = expected = pairs = 0.0
    for i in nodes:
        older = _older(starts, neighbours, ranks, i, i)
        chosen[older] = i
        met = friends = older[:0]
        for u in older:
            around = _older(starts, neighbours, ranks, u, i)
            shared = around[chosen[around] == i]
            if (len(shared), -len(around)) > (len(met), -len(friends)):
                met, friends = shared, around
        if len(met) > 1:
            known[friends] = i
            pairs += len(met) * (len(met) - 1)
            for u in met:
                around = neighbours[starts[u] : starts[u + 1]]
                mutual = around[known[around] == i]
                linked += (chosen[mutual] == i).sum()
                expected += len(mutual) * (len(met) - 1) / (len(friends) - 1)
    return linked, expected, pairs


@kernel
def _second_choices(
    starts: Array, neighbours: Array, ranks: Array, nodes: Array, labels: Array, odds: Array
) -> float:
    """Their log likelihood under the groups, over that under none.

    The first choice is a connected set of older neighbours, and a second is any that it misses.
    Both laws are confined to the nodes that it misses, of which a dense group leaves few.
    """
    degrees, order = starts[1:] - starts[:-1], np.argsort(ranks)
    chosen, met = np.full(len(ranks), -1), np.full(len(ranks), -1)
    volumes, arrived, total = np.zeros(len(odds)), 0, 0.0
    for i in nodes[np.argsort(ranks[nodes])]:
        for u in order[arrived : ranks[i]]:
            volumes[labels[u]] += degrees[u]
        arrived, older = ranks[i], _older(starts, neighbours, ranks, i, i)
        if len(older) < 2:
            continue
        first = older[degrees[older].argmax()]
        chosen[older], met[first], stack, missed = i, i, [first], volumes.copy()
        missed[labels[first]] -= degrees[first]
        while stack:
            for v in _older(starts, neighbours, ranks, stack.pop(), i):
                if met[v] != i:
                    met[v] = i
                    missed[labels[v]] -= degrees[v]
                    if chosen[v] == i:
                        stack.append(v)
        second, row = older[met[older] != i], odds[labels[first]]
        if len(second):
            total += np.log(row[labels[second]] * missed.sum() / (row * missed).sum()).mean()
    return total


@kernel
def _older(starts: Array, neighbours: Array, ranks: Array, node: int, than: int) -> Array:
    around = neighbours[starts[node] : starts[node + 1]]
    older: Array = around[ranks[around] < ranks[than]]
    return older
