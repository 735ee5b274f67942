from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

import cavity
from cavity.algorithms.networks.bethe_hessian import leading_vectors
from cavity.algorithms.networks.messages import Messages
from cavity.files.networks.objects import as_graph
from cavity.models.blocks import BlockModel
from cavity.report.networks import communities_page
from cavity.theory.networks.population import population_dynamics


def right(labels, truth):
    """Which labels are right, after the best matching of groups."""
    truth = np.unique(truth, return_inverse=True)[1]
    counts = np.zeros((max(labels.max(), truth.max()) + 1,) * 2)
    np.add.at(counts, (labels, truth), 1)
    return linear_sum_assignment(-counts)[1][labels] == truth


@pytest.mark.parametrize("snr", [1.5, 2.5])
def test_overlap_and_calibration_match_population_dynamics(snr):
    model, hits, confidence = BlockModel(2, 4, snr=snr), [], []
    for seed in range(3):
        sample = model.sample(30_000, seed)
        found = cavity.communities(sample.data)
        assert found.groups == 2
        hits.append(right(found.labels, sample.signal))
        confidence.append(found.confidence)
        assert found.expected_accuracy == pytest.approx(hits[-1].mean(), abs=0.02)
    hits, confidence = np.concatenate(hits), np.concatenate(confidence)
    assert 2 * hits.mean() - 1 == pytest.approx(population_dynamics(model).overlap, abs=0.02)
    for part in np.array_split(np.argsort(confidence), 8):
        assert hits[part].mean() == pytest.approx(confidence[part].mean(), abs=0.02)


@pytest.mark.parametrize(
    ("n", "degree", "snr"), [(30_000, 4, 0.8), (30_000, 4, 0), (300, 6, 0), (600, 200, 0)]
)
def test_noise_is_one_group(n, degree, snr):
    found = cavity.communities(BlockModel(2, degree, snr=snr).sample(n).data)
    assert found.groups == 1
    assert not found.labels.any()


@pytest.mark.parametrize(
    ("model", "n", "method"),
    [
        (BlockModel(3, 8, contrast=-0.45), 5000, "belief propagation"),
        (BlockModel([1, 3], 6, snr=2.5), 8000, "belief propagation"),
        (BlockModel(3, 6, snr=4, propensities=[1, 1, 2, 6]), 8000, "belief propagation"),
        (BlockModel(9, 12, snr=5), 4000, "belief propagation"),
        (BlockModel(3, 250, snr=2.5), 5000, "AMP"),
        (BlockModel(2, 250, contrast=-0.1), 5000, "AMP"),
    ],
    ids=["avoiding", "unequal", "uneven", "nine", "dense", "dense avoiding"],
)
def test_block_models_are_solved_as_predicted(model, n, method):
    sample = model.sample(n)
    found = cavity.communities(sample.data)
    accuracy = right(found.labels, sample.signal).mean()
    assert (found.groups, found.method) == (model.groups, method)
    assert accuracy == pytest.approx(population_dynamics(model, size=9000).accuracy, abs=0.025)
    assert accuracy == pytest.approx(found.expected_accuracy, abs=0.02)
    assert np.allclose(found.probabilities.sum(axis=1), 1)
    assert (np.diff(found.sizes) <= 0).all()


def test_groups_that_differ_mainly_in_degree_are_found_when_asked_for():
    model = BlockModel([1, 3], 6, affinity=[[4, 1], [1, 4]])
    sample = model.sample(8000)
    accuracy = right(cavity.communities(sample.data, 2).labels, sample.signal).mean()
    assert accuracy > population_dynamics(model, size=8000).accuracy - 0.03


def test_amp_takes_over_when_messages_would_not_fit(monkeypatch):
    monkeypatch.setattr(Messages, "bytes_for", lambda network, groups: np.inf)
    sample = BlockModel(3, 12, snr=5).sample(2000)
    found = cavity.communities(sample.data)
    assert found.method == "AMP"
    assert right(found.labels, sample.signal).mean() > 0.95


def test_cliques_do_not_take_the_place_of_groups():
    sample = BlockModel(2, 6, snr=3).sample(4000)
    graph = nx.from_scipy_sparse_array(sample.data)
    for first in range(0, 90, 9):
        graph.update(nx.complete_graph(range(first, first + 9)))
    assert right(cavity.communities(graph, 2).labels, sample.signal).mean() > 0.92


def test_graphs_full_of_triangles():
    karate = nx.karate_club_graph()
    clubs = [club for _, club in karate.nodes(data="club")]
    for groups in (None, 2):
        assert right(cavity.communities(karate, groups).labels, clubs).sum() >= 33
    for caves in (nx.connected_caveman_graph(12, 6), nx.caveman_graph(12, 6)):
        assert right(cavity.communities(caves).labels, np.arange(72) // 6).all()
    geometric = cavity.communities(nx.random_geometric_graph(300, 0.12, seed=0), 2)
    assert not geometric.is_block_model
    assert "no block model" in geometric.notes[-1]


def co_authors(groups, seed, people=1200, papers=1800):
    """Each paper links its authors, who mostly come from one group."""
    rng = np.random.default_rng(seed)
    graph = nx.empty_graph(people)
    for size in rng.integers(2, 6, papers):
        homes = np.where(
            rng.random(size) < 0.3, rng.integers(groups, size=size), rng.integers(groups)
        )
        authors = groups * rng.integers(people // groups, size=size) + homes
        graph.update(nx.complete_graph(set(authors.tolist())))
    return graph, np.arange(people) % groups


def nearest_neighbours(points, count):
    neighbours = KDTree(points).query(points, count + 1)[1]
    links = np.repeat(np.arange(len(points)), count + 1), neighbours.ravel()
    return sparse.coo_array((np.ones(neighbours.size), links))


def test_patches_of_a_neighbour_graph_are_not_groups():
    truth = np.arange(600) % 3
    points = np.random.default_rng(0).normal(size=(600, 6)) + 3.5 * np.eye(6)[truth]
    found = cavity.communities(nearest_neighbours(points, 10))
    assert found.groups == 3
    assert right(found.labels, truth).mean() > 0.96
    assert any("small patches" in note for note in found.notes)


def test_with_cliques_of_authors_the_confidence_is_the_accuracy():
    graph, truth = co_authors(4, seed=0)
    found = cavity.communities(graph)
    assert found.groups == 4
    accuracy = right(found.labels, truth).mean()
    assert accuracy > 0.85
    assert found.expected_accuracy == pytest.approx(accuracy, abs=0.025)


def closed(matrix, count, rng):
    """With `count` more edges, each between two neighbours of a random node."""
    degrees, whole = np.diff(matrix.indptr), matrix
    while (lacking := count - (whole.nnz - matrix.nnz) // 2) > 0:
        middles = rng.choice(np.flatnonzero(degrees > 1), lacking)
        i, j = matrix.indices[
            matrix.indptr[middles] + rng.integers(degrees[middles], size=(2, lacking))
        ]
        added = sparse.csr_array((1.0 * (i != j), (i, j)), shape=matrix.shape)
        whole = (whole + added + added.T > 0) * 1.0
    return whole


@pytest.mark.parametrize(
    ("model", "n", "share"),
    [(BlockModel(3, 5, snr=2.5), 4000, 0.3), (BlockModel(4, 10, snr=4), 4000, 0.25)],
)
def test_closed_triangles_make_no_groups_and_leave_the_probabilities_calibrated(model, n, share):
    sample = model.sample(n)
    graph = closed(
        sample.data, int(sample.data.nnz / 2 * share / (1 - share)), np.random.default_rng(0)
    )
    found = cavity.communities(graph)
    assert found.groups == model.groups
    assert found.closure == pytest.approx(share, abs=0.05)
    hits = right(found.labels, sample.signal)
    assert hits.mean() > population_dynamics(model, size=9000).accuracy - 0.035
    for part in np.array_split(np.argsort(found.confidence), 4):
        assert hits[part].mean() == pytest.approx(found.confidence[part].mean(), abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_triangles_alone_are_one_group(seed):
    noise = closed(
        BlockModel(2, 6, snr=0).sample(2000, seed).data, 3000, np.random.default_rng(seed)
    )
    for graph in (noise, nx.powerlaw_cluster_graph(2000, 4, 0.5, seed=seed)):
        assert cavity.communities(graph).groups == 1


@pytest.mark.parametrize(("links", "closing"), [(2, 0.9), (3, 0.7), (5, 0.9)])
def test_the_families_of_hubs_are_one_group(links, closing):
    found = cavity.communities(nx.powerlaw_cluster_graph(1000, links, closing, seed=0))
    assert found.groups == 1
    assert "families" in found.notes[0]


def test_networks_that_grew_apart_are_groups_whatever_their_families():
    graph = nx.disjoint_union_all(nx.powerlaw_cluster_graph(1500, 3, 0.9, seed) for seed in (0, 1))
    graph.add_edges_from(
        np.random.default_rng(0).integers(1500, size=(10, 2)) + np.array([0, 1500])
    )
    found = cavity.communities(graph)
    assert found.groups == 2
    assert right(found.labels, np.arange(3000) // 1500).mean() > 0.98


def test_dense_groups_with_hubs_are_not_families():
    sizes = {"average_degree": 8, "max_degree": 150, "min_community": 20, "max_community": 300}
    graph = nx.LFR_benchmark_graph(2000, 2.2, 1.5, 0.1, seed=2, **sizes)
    graph.remove_edges_from(nx.selfloop_edges(graph))
    truth = [min(members) for _, members in graph.nodes(data="community")]
    found = cavity.communities(closed(nx.adjacency_matrix(graph), 5000, np.random.default_rng(0)))
    assert right(found.labels, truth).mean() > 0.9


@pytest.mark.parametrize(
    "graph",
    [
        lambda: nx.grid_2d_graph(30, 40),
        lambda: nx.grid_graph([10, 10, 10]),
        lambda: nx.hexagonal_lattice_graph(15, 15),
        lambda: nx.triangular_lattice_graph(20, 40),
        lambda: nx.watts_strogatz_graph(500, 8, 0),
        lambda: nx.watts_strogatz_graph(1000, 10, 0.1, seed=0),
        lambda: nx.watts_strogatz_graph(1000, 4, 0.2, seed=0),
        lambda: nearest_neighbours(np.random.default_rng(0).normal(size=(1500, 6)), 10),
        lambda: nearest_neighbours(np.random.default_rng(0).normal(size=(700, 16)), 10),
        lambda: nx.compose(
            nx.convert_node_labels_to_integers(nx.grid_2d_graph(40, 40)),
            nx.gnm_random_graph(1600, 700, seed=0),
        ),
        lambda: nx.compose(
            nx.convert_node_labels_to_integers(nx.hexagonal_lattice_graph(20, 20)),
            nx.gnm_random_graph(880, 200, seed=0),
        ),
        lambda: nx.random_geometric_graph(1500, 0.055, seed=0),
        lambda: nx.random_geometric_graph(1500, 0.14, dim=3, seed=0),
    ],
)
def test_a_lattice_or_a_geometric_graph_has_no_groups(graph):
    found = cavity.communities(graph())
    assert (found.groups, found.is_block_model, found.sides) == (1, False, None)


def test_bottlenecks_divide_a_geometric_graph():
    truth = np.arange(900) % 3
    points = np.random.default_rng(0).normal(size=(900, 2)) + [[0, 0], [5.5, 0], [2.7, 4.8]] * 300
    found = cavity.communities(nearest_neighbours(points, 10))
    assert found.groups == 3
    assert right(found.labels, truth).mean() > 0.97


@pytest.mark.parametrize(
    ("make", "count", "size"),
    [
        (nx.ring_of_cliques, 30, 5),
        (nx.ring_of_cliques, 40, 4),
        (nx.connected_caveman_graph, 100, 5),
    ],
)
def test_each_clique_of_a_ring_is_a_group(make, count, size):
    found = cavity.communities(make(count, size))
    truth = found.names.astype(int) // size
    assert found.groups == count
    assert right(found.labels, truth).all()


def test_many_clouds_that_overlap_are_not_one_group():
    rng, truth = np.random.default_rng(1), np.arange(2500) % 25
    points = 2.5 * rng.normal(size=(25, 5))[truth] + rng.normal(size=(2500, 5))
    found = cavity.communities(nearest_neighbours(points, 10))
    assert 15 <= found.groups <= 25
    assert right(found.labels, truth).mean() > 0.6


def test_clouds_that_overlap_in_six_dimensions_are_found_whole():
    truth = np.arange(2000) % 2
    points = np.random.default_rng(0).normal(size=(2000, 6)) + 2.5 * np.eye(6)[truth]
    found = cavity.communities(nearest_neighbours(points, 10))
    assert found.groups == 2
    assert right(found.labels, truth).mean() > 0.93


@pytest.mark.parametrize("triangles", [0, 4000])
def test_nested_groups_come_with_their_levels(triangles):
    blocks = np.arange(12)
    affinity = (
        1 + 4 * (blocks[:, None] // 4 == blocks // 4) + 12 * (blocks[:, None] // 2 == blocks // 2)
    )
    sample = BlockModel(12, 18, affinity=affinity + 60 * np.eye(12)).sample(2400)
    found = cavity.communities(closed(sample.data, triangles, np.random.default_rng(0)))
    assert (found.groups, found.levels.shape) == (12, (2400, 2))
    for labels, size in zip((found.labels, *found.levels.T), (1, 2, 4), strict=True):
        assert right(labels, sample.signal // size).mean() > 0.97


def linked(weights, degree, rng):
    return np.triu(rng.random(weights.shape) < weights * degree / weights.sum(axis=1).mean(), 1)


def test_an_arbitrary_merger_of_groups_is_not_stated_as_sure():
    graph = BlockModel(8, 14, snr=7).sample(800).data
    merged, whole = cavity.communities(graph, 3), cavity.communities(graph, 8)
    assert (merged.is_block_model, whole.is_block_model) == (False, True)
    assert merged.confidence.mean() < 0.85 < whole.expected_accuracy
    assert "subgroups" in merged.notes[-1]
    assert whole.levels.shape == (800, 0)


def test_a_merger_that_the_edges_favour_stays_sure():
    blocks = np.arange(8)
    affinity = 1 + 6 * (blocks[:, None] % 2 == blocks % 2) + 24 * np.eye(8)
    sample = BlockModel(8, 14, affinity=affinity).sample(800)
    found = cavity.communities(sample.data, 2)
    assert not found.is_block_model
    accuracy = right(found.labels, sample.signal % 2).mean()
    assert found.expected_accuracy == pytest.approx(accuracy, abs=0.01)


@pytest.mark.parametrize(("kind", "groups"), [("continuum", 2), ("blocks", 8)])
def test_slices_of_a_continuum_are_not_groups_but_nested_blocks_are(kind, groups):
    rng = np.random.default_rng(0)
    blocks, points = np.arange(800) % 8, rng.normal(size=(800, 3))
    near = np.exp(-np.sum((points[:, None] - points) ** 2, axis=2) / 2)
    near = near if kind == "continuum" else 0.2 + (blocks[:, None] == blocks)
    weights = 1 + 9 * (blocks[:, None] % 2 == blocks % 2) * near / near.mean()
    found = cavity.communities(sparse.csr_array(linked(weights, 25, rng)))
    assert found.groups == groups
    assert right(found.labels, blocks % groups).mean() > 0.93


def test_spectral_guess_is_right_far_from_the_cores_of_a_geometric_graph():
    points = np.random.default_rng(0).normal(size=(1200, 2)) + [[0, 0], [4, 0]] * 600
    graph = nx.random_geometric_graph(1200, 0.35, pos=dict(enumerate(points)))
    network = as_graph(graph.subgraph(max(nx.connected_components(graph), key=len))).network
    roots = (network.degrees + network.mean_degree) ** -0.5
    exact = np.linalg.eigh(roots[:, None] * network.matrix().toarray() * roots)[1][:, -2:]
    ours = leading_vectors(network, 2, network.mean_degree, np.random.default_rng(0))
    errors = np.linalg.norm(ours @ (ours.T @ exact) - exact, axis=1)
    assert np.mean(errors < 0.1 * np.linalg.norm(exact, axis=1)) > 0.98


def test_two_large_components_are_divided_before_their_own_groups():
    parts = BlockModel(2, 8, snr=4).sample(1000).data, BlockModel(2, 30, snr=10).sample(500).data
    graph = sparse.block_diag(parts)
    assert right(cavity.communities(graph, 2).labels, np.arange(1500) // 1000).all()
    assert cavity.communities(graph).groups == 4


def test_a_division_without_evidence_is_still_the_best_cut_but_claims_nothing():
    found = cavity.communities(nx.path_graph(60), 2)
    assert right(found.labels, np.arange(60) // 30).all()
    assert found.uncertain.all()
    assert "may be noise" in found.notes[0]


def test_real_networks(shared):
    blogs = cavity.communities(shared / "data" / "polblogs.gml", 2)
    truth = np.load(shared / "data" / "polblogs.npz")["labels"]
    assert (~blogs.detached).sum() == 1222
    assert right(blogs.labels[~blogs.detached], truth[~blogs.detached]).mean() >= 0.94
    assert cavity.communities(shared / "data" / "polblogs.gml").groups == 2
    football = nx.read_gml(shared / "data" / "formats" / "football.gml")
    conferences = [value for _, value in football.nodes(data="value")]
    assert right(cavity.communities(football, 12).labels, conferences).mean() >= 0.92


@pytest.mark.parametrize("groups", [None, 2])
def test_detached_nodes_keep_their_rows(groups):
    graph = nx.empty_graph(["alone"])
    graph.update(nx.complete_graph("abcd"))
    graph.update(nx.barbell_graph(20, 0))
    found = cavity.communities(graph, groups)
    assert found.names.tolist() == list(map(str, graph))
    assert found.uncertain.tolist() == found.detached.tolist() == [True] * 5 + [False] * 40
    assert np.allclose(found.probabilities[:5], 0.5)
    assert right(found.labels[5:], np.arange(40) // 20).all()


def test_threads_do_not_change_the_result(monkeypatch):
    graph, results = BlockModel(2, 12, snr=4).sample(30_000).data, []
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(cavity.communities(graph, 2).probabilities)
    assert np.array_equal(*results)


def test_a_saved_result_comes_back(tmp_path):
    found = cavity.communities(nx.les_miserables_graph(), 3)
    found.save(tmp_path / "groups")
    loaded = cavity.load(tmp_path / "groups")
    assert np.array_equal(loaded.probabilities, found.probabilities)
    assert (loaded.names.tolist(), loaded.notes) == (found.names.tolist(), found.notes)
    assert (loaded.closure, loaded.used) == (found.closure, found.used)


def test_results_of_format_2_still_open():
    """A release wrote these, from the karate club with one more node, and from a clique."""
    folder = Path(__file__).with_name("saved")
    found = cavity.load(folder / "communities-2.cavity")
    assert (found.sizes.tolist(), found.names[-1], found.is_block_model) == (
        [18, 16],
        "alone",
        True,
    )
    assert found.expected_accuracy == pytest.approx(0.934349549)
    assert (found.levels.shape, found.closure, found.sides, found.used) == ((35, 0), 0, None, ())
    assert "2 groups" in communities_page(found, "karate")
    group = cavity.load(folder / "dense-group-2.cavity")
    assert (group.members.tolist(), group.found) == (list(range(9)), True)


@pytest.mark.parametrize(
    ("graph", "groups", "message"),
    [
        (nx.Graph(), None, "empty"),
        (sparse.csr_array((5, 5)), None, "empty"),
        (np.eye(4), None, "empty"),
        (np.ones((4, 5)), None, "square"),
        (np.array([[0, np.inf], [1, 0]]), None, "finite"),
        (np.array([[0, np.nan], [1, 0]]), None, "finite"),
        (nx.path_graph(4), 5, "only 4 nodes"),
        (nx.path_graph(4), 0, "whole number"),
        (3.5, None, "adjacency matrix"),
    ],
)
def test_bad_input(graph, groups, message):
    with pytest.raises(ValueError, match=message):
        cavity.communities(graph, groups)


SHAPES = [
    lambda n, rng: nx.gnp_random_graph(n, rng.random(), 0),
    lambda n, rng: nx.star_graph(n),
    lambda n, rng: nx.cycle_graph(n),
    lambda n, rng: nx.complete_graph(n),
    lambda n, rng: nx.complete_bipartite_graph(n, int(rng.integers(1, 5))),
    lambda n, rng: nx.caveman_graph(n, int(rng.integers(2, 4))),
    lambda n, rng: nx.windmill_graph(n, 3),
]


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(SHAPES), st.integers(2, 14))
def test_any_tiny_graph_gives_probabilities(seed, shape, size):
    rng = np.random.default_rng(seed)
    graph = shape(size, rng)
    graph.add_edge(0, 1)
    features = rng.normal(size=(len(graph), rng.integers(1, 4))) if rng.random() < 0.3 else None
    if rng.random() < 0.5:
        links = [(*rng.permutation(edge), rng.choice([-1, 1, 2.5])) for edge in graph.edges]
        graph = nx.create_empty_copy(graph).to_directed()
        graph.add_weighted_edges_from(links)
    for groups in (None, int(rng.integers(1, len(graph) - nx.number_of_isolates(graph) + 1))):
        found = cavity.communities(graph, groups, features=features)
        assert found.probabilities.shape == (len(graph), groups or found.groups)
        assert np.allclose(found.probabilities.sum(axis=1), 1)
        assert np.isfinite([found.evidence, *found.affinity.ravel()]).all()


def test_cliques_of_four_are_not_dissolved_into_closed_triangles():
    rng, truth = np.random.default_rng(0), np.arange(80) // 4
    links = sparse.coo_array((np.ones(30), rng.integers(80, size=(2, 30))), shape=(80, 80))
    cliques = sparse.block_diag([np.ones((4, 4))] * 20) + links
    found = cavity.communities((cliques + cliques.T > 0) * 1.0)
    assert found.groups == len(set(truth[~found.detached]))
    assert right(found.labels[~found.detached], truth[~found.detached]).mean() > 0.95
