import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from cavity.graphs.networks import Network, is_simple


@pytest.mark.parametrize("seed", range(6))
def test_kernels_match_networkx(seed):
    rng = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(60, 0.02 * (seed + 1), seed)
    matrix = nx.to_scipy_sparse_array(graph)
    network, block = Network.from_matrix(matrix), rng.normal(size=(60, seed + 1))
    assert network.product(block) == pytest.approx(matrix @ block, abs=1e-5)
    assert network.triangles().tolist() == list(nx.triangles(graph).values())
    assert network.components().tolist() == [
        min(nx.node_connected_component(graph, i)) for i in graph
    ]
    labels = rng.integers(3, size=60)
    members = np.eye(3)[labels]
    assert np.array_equal(network.links_between(labels, 3), members.T @ matrix @ members)
    assert is_simple(network)


@pytest.mark.parametrize("matrix", [np.roll(np.eye(5), 1, axis=0), np.ones((3, 3))])
def test_a_directed_cycle_and_loops_are_not_simple(matrix):
    assert not is_simple(Network.from_matrix(sparse.csr_array(matrix)))
