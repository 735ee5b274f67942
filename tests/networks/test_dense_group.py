import networkx as nx
import numpy as np
import pytest

import cavity
from cavity.models.subgraphs import PlantedSubgraph
from cavity.networks.dense_group import dense_group


def test_a_clique_too_small_for_the_eigenvector():
    model = PlantedSubgraph(2000, 40)
    limits = cavity.thresholds(model)
    assert limits.algorithmic < model.snr < limits.spectral
    hits = 0
    for seed in range(4):
        sample = model.sample(seed=seed)
        hits += np.array_equal(dense_group(sample.data).members, np.flatnonzero(sample.signal))
    assert hits >= 3


@pytest.mark.parametrize(
    "model", [PlantedSubgraph(800, 90, 0.8), PlantedSubgraph(5000, 50, 0.3, 0.002)], ids=str
)
def test_a_dense_subgraph(model):
    sample = model.sample()
    found = dense_group(sample.data)
    assert np.abs(found.probabilities - sample.signal).sum() < 0.1 * model.size
    assert found.density == pytest.approx(model.inside, abs=0.04)
    assert dense_group(sample.data, model.size).size == model.size


def test_amp_takes_the_model_itself():
    model = PlantedSubgraph(600, 35)
    sample = model.sample()
    assert np.array_equal(cavity.amp(sample.data, model).estimate > 0.5, sample.signal == 1)
    assert cavity.state_evolution(model).overlap == pytest.approx(35 / 600, rel=0.03)


def test_hubs_are_no_group_and_hide_none():
    graph = nx.barabasi_albert_graph(3000, 4, seed=0)
    assert not dense_group(graph).found
    graph.update(nx.complete_graph(range(2000, 2010)))
    assert dense_group(graph).members.tolist() == list(range(2000, 2010))


def test_a_random_graph_has_none():
    graph = PlantedSubgraph(500, 2, 0.5).sample().data
    found, forced = dense_group(graph), dense_group(graph, 10)
    assert (found.found, found.size, found.probabilities.sum()) == (False, 0, 0)
    assert (forced.found, forced.size) == (False, 10)


@pytest.mark.parametrize("seed", range(15))
def test_any_tiny_graph_gives_probabilities(seed):
    rng = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(int(rng.integers(4, 14)), rng.random(), seed)
    graph.add_edges_from([(0, 1), (2, 3)])
    graph.remove_edge(2, 3)
    for size in (None, int(rng.integers(2, len(graph)))):
        probabilities = dense_group(graph, size).probabilities
        assert ((probabilities >= 0) & (probabilities <= 1)).all()


def test_bad_input():
    with pytest.raises(ValueError, match="size is 9"):
        dense_group(nx.path_graph(9), 9)
    with pytest.raises(ValueError, match="stand out"):
        dense_group(nx.complete_graph(9))
