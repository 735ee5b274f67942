"""Recognising lattices and geometric graphs, whose tiles fit a block model but are no groups."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from cavity.algorithms.networks.belief_propagation import Grouping, Observed, closure_given
from cavity.algorithms.networks.closure import Closure, share
from cavity.algorithms.networks.louvain import louvain
from cavity.graphs.networks import Network
from cavity.networks.guesses import NO_CLOSURE, cluster
from cavity.numerics.compiled import kernel
from cavity.numerics.types import Array

_SOURCES = 6
# Mean distances over those of a random graph. Social and citation networks have up to 1.5.
_SMALL_WORLD, _LATTICE_WORLD, _LARGE_WORLD = 1.1, 1.25, 1.75
_LOCAL_CLOSURE, _SHORTCUT = 0.3, 0.4
# A border that moves by one step cuts 1 to 1.5 times as many edges in a lattice, and 2 to 3 times
# as many among random points, where it had found the gaps.
_BOTTLENECK = 3.3
# The patches of one cloud in five to seven dimensions pass these limits.
_CLOUD_CLOSURE, _CLOUD_BOTTLENECK, _LEAK = 0.4, 3.6, 0.2
# In more dimensions less closure is left. Tilings of one cloud agree up to 0.4 there, and those of
# real clusters from 0.75 on. Small or few tiles, or those of a plane, agree well in any case.
_FAR_CLOSURE, _UNSTABLE, _BELIED = 0.1, 0.45, 0.75
_STABLE, _LARGE_TILE, _SOME_TILES, _FLAT_WORLD, _TILINGS = 0.72, 100, 12, 2.6, 3
# Half the sides of a square and a hexagon, and the mean degree up to which each is sought.
_FACES = (2, 10), (3, 5)
_FINE_TILES, _MANY_TILES, _MAX_TILES = 4.0, 16, 1000
_CLOUD_GAP, _LINE_GAP = 2.0, 4.0
_MODES, _SMOOTHING = 32, 40


def regions(observed: Observed, rng: np.random.Generator) -> Array | None:
    """For a graph of near points, the parts that bottlenecks divide. For any other graph, None.

    In such a graph distances are long, edges are local even within the best tiles, and the borders
    of those tiles could as well lie a step to one side.
    """
    network = observed.layers.network
    is_regular = network.degrees.var() < network.mean_degree / 2
    local, remoteness, closure = network, _remoteness(network, rng), observed.closure
    if is_regular and closure:
        # Random shortcuts would hide a lattice. Their ends have few common neighbours, or none.
        support = closure.ratios.mean(axis=1)
        local = network.where(support > _SHORTCUT * support[support > 0].mean())
        remoteness = max(remoteness, _remoteness(local, rng))
    elif is_regular and remoteness <= _LATTICE_WORLD:
        # In a lattice without triangles, the shortcuts are the edges that lie in no face.
        for radius, most in _FACES:
            if network.mean_degree < most and local is network:
                is_local = _in_cycles(network.starts, network.neighbours, radius)
                if 0.5 < is_local.mean() < 1:
                    remoteness = _remoteness(local := network.where(is_local), rng)
    is_remote = remoteness > (_LATTICE_WORLD if is_regular else _LARGE_WORLD)
    if not is_remote and local is network:
        return None
    tiles = louvain(network, 1.0, rng)
    # A sparse lattice falls apart without its shortcuts, so many tiles must stand for distance.
    least = 1 if is_remote else _MANY_TILES
    if not least <= tiles.max() < _MAX_TILES or _shifted_cut(local, tiles) > _BOTTLENECK:
        return None
    is_large = _SOME_TILES <= tiles.max() + 1 <= network.size / _LARGE_TILE
    if closure and is_large and remoteness < _FLAT_WORLD and _stability(network, rng) > _STABLE:
        return None
    finer = louvain(network, _FINE_TILES, rng)
    tiles = finer if finer.max() < _MAX_TILES else tiles
    links = network.links_between(tiles, tiles.max() + 1)
    if closure or not is_regular:
        # Tiles that explain the triangles are groups. Only a lattice can be local without any.
        closure = closure or Closure.of(network, rng)
        left = share(closure_given(closure, tiles, links)[0]) if closure else 0.0
        if left < (NO_CLOSURE if is_regular else _LOCAL_CLOSURE):
            return None
    return _metastable(network, tiles, links, _LINE_GAP, rng)


def regions_behind(
    network: Network, fit: Grouping, refit: Callable[[], Grouping], rng: np.random.Generator
) -> Array | None:
    """The same, if the groups of `fit` are only patches of a cloud in many dimensions.

    Distances there are too short to tell it from real clusters beforehand. But its patches keep
    their triangles, many of their edges leave them, and another search draws other patches.
    """
    if share(fit.rate) < _FAR_CLOSURE or fit.groups == 1:
        return None
    tiles = np.unique(fit.labels, return_inverse=True)[1]
    links = network.links_between(tiles, tiles.max() + 1)
    if np.trace(links) >= (1 - _LEAK) * links.sum():
        return None
    is_cloud = (
        share(fit.rate) >= _CLOUD_CLOSURE
        and _remoteness(network, rng) > _LATTICE_WORLD
        and _shifted_cut(network, louvain(network, 1.0, rng)) < _CLOUD_BOTTLENECK
    )
    # Where each point names its nearest, none has under half the mean degree, as many people have.
    if not is_cloud and 2 * network.degrees.min() >= network.mean_degree:
        # Two fits that are as right as they claim agree about as well as this.
        claimed = float(fit.beliefs.max(axis=1).mean()) ** 4
        is_cloud = (
            _stability(network, rng) < _UNSTABLE
            and _agreement(tiles, refit().labels) < _BELIED * claimed
        )
    return _metastable(network, tiles, links, _CLOUD_GAP, rng) if is_cloud else None


def _stability(network: Network, rng: np.random.Generator) -> float:
    """How well the tilings from several random starts agree."""
    tilings = [louvain(network, 1.0, rng) for _ in range(_TILINGS)]
    return float(np.mean([_agreement(*pair) for pair in combinations(tilings, 2)]))


def _agreement(first: Array, second: Array) -> float:
    """The adjusted Rand index: 1 for equal divisions, and 0 for unrelated ones."""
    counts = sparse.csr_array((np.ones(len(first)), (first, second)))
    both, rows, columns = (
        each @ (each - 1) / (len(first) * (len(first) - 1))
        for each in (counts.data, counts.sum(axis=1), counts.sum(axis=0))
    )
    return float((both - rows * columns) / ((rows + columns) / 2 - rows * columns + 1e-12))


@kernel
def _in_cycles(starts: Array, neighbours: Array, radius: int) -> Array:
    """For each slot, whether a search along it meets one along another within `radius` steps."""
    found, size = np.zeros(len(neighbours), np.bool_), len(starts) - 1
    roots, depths = np.full(size, -1), np.zeros(size, np.int64)
    branches, queue = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for i in range(size):
        roots[i], depths[i], queue[0], head, tail = i, 0, i, 0, 1
        while head < tail and depths[queue[head]] < radius:
            j = queue[head]
            head += 1
            for slot in range(starts[j], starts[j + 1]):
                u, branch = neighbours[slot], slot if j == i else branches[j]
                if roots[u] != i:
                    roots[u], depths[u], branches[u], queue[tail] = i, depths[j] + 1, branch, u
                    tail += 1
                elif depths[u] > depths[j] and branches[u] != branch:
                    found[branch] = found[branches[u]] = True
    return found


def _remoteness(network: Network, rng: np.random.Generator) -> float:
    ratios, growth = [], math.log(max(network.mean_degree - 1, 1.5))
    for source in rng.choice(np.flatnonzero(network.degrees), _SOURCES):
        reached = (distances := network.distances(int(source)))[distances > 0]
        ratios.append(reached.mean() * growth / math.log(len(reached) + 1))
        if np.mean(ratios) < _SMALL_WORLD:
            break
    return float(np.mean(ratios))


def _shifted_cut(network: Network, tiles: Array) -> float:
    """The edges that leave a tile once it takes in its neighbours, over those that left before."""
    members = sparse.csr_array((np.ones(network.size), tiles, np.arange(network.size + 1)))
    matrix = network.matrix()
    reached = matrix @ members
    grown = ((reached + members) > 0).astype(float)
    before = len(network.neighbours) - (reached * members).sum()
    after = (network.degrees @ grown).sum() - ((matrix @ grown) * grown).sum()
    return float(after / before) if before else math.inf


def _metastable(
    network: Network, tiles: Array, links: Array, widest: float, rng: np.random.Generator
) -> Array:
    """The sets that a random walk leaves far more slowly than it crosses them.

    Without a bottleneck, eigenvalue j + 1 of the Laplacian is at most ((j + 1)/(j - 1))² times
    eigenvalue j, as on a ring, or 4 times, as on a line, or twice, as on a torus or in a
    cloud. `widest` is the largest of these ratios that the graph could have.
    """
    # The slow modes of the tiles, smoothed, are nearly those of the graph.
    ends, degrees = np.diag(links.sum(axis=1)), network.degrees[:, None]
    modes = linalg.eigh(ends - links, ends)[1][:, :_MODES][tiles]
    for _ in range(_SMOOTHING):
        modes = (modes + network.product(modes) / degrees) / 2
    modes = linalg.orth(modes * np.sqrt(degrees)) / np.sqrt(degrees)
    values, axes = np.linalg.eigh(modes.T @ (degrees * modes - network.product(modes)))
    values, counts = np.maximum(values, 1e-6), np.arange(2, min(len(values), len(links) // 2 + 1))
    bounds = 1.15 * np.clip(((counts + 1) / (counts - 1)) ** 2, _CLOUD_GAP, widest)
    count = int(counts[values[counts] > bounds * values[counts - 1]].max(initial=1))
    return cluster(modes @ axes[:, :count], count, rng)
