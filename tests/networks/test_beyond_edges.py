"""Weights, signs, directions, two kinds of node, and attributes."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import cavity
from cavity.models.blocks import BlockModel

N = 1200
NOISE = BlockModel(2, 12, snr=0).sample(N).data


def accuracy(labels, truth):
    counts = pd.crosstab(labels, truth).to_numpy()
    return counts[linear_sum_assignment(-counts)].sum() / len(truth)


def weighted(graph, law):
    i, j = sparse.triu(graph).nonzero()
    upper = sparse.csr_array((law(i, j), (i, j)), shape=graph.shape)
    return upper + upper.T


def directed(graph, chance, rng):
    i, j = sparse.triu(graph).nonzero()
    ends = np.where(rng.random(len(i)) < chance(i, j), [i, j], [j, i])
    return sparse.csr_array((np.ones(len(i)), ends), shape=graph.shape)


LAWS = {
    "heavier": lambda same, rng: rng.lognormal(2.0 * same),
    "counts": lambda same, rng: 1.0 + rng.poisson(np.where(same, 4, 1)),
    "signs": lambda same, rng: np.where(same ^ (rng.random(len(same)) < 0.1), 1.0, -1.0),
    "spread": lambda same, rng: rng.normal(20, np.where(same, 0.2, 2)),
}


@pytest.mark.parametrize(("law", "groups"), [*((law, None) for law in LAWS), ("signs", 3)])
def test_groups_that_differ_only_in_their_weights(law, groups):
    rng, truth = np.random.default_rng(0), np.arange(N) % 3
    graph = weighted(NOISE, lambda i, j: LAWS[law](truth[i] == truth[j], rng))
    found = cavity.communities(graph, groups)
    assert (found.groups, found.used) == (3, ("weights",))
    assert accuracy(found.labels, truth) > 0.93
    assert found.expected_accuracy == pytest.approx(accuracy(found.labels, truth), abs=0.02)
    assert not any("noise" in note for note in found.notes)


@pytest.mark.parametrize("flow", [[[0, 1], [-1, 0]], [[0, 1, -1], [-1, 0, 1], [1, -1, 0]]])
def test_groups_that_differ_only_in_their_directions(flow):
    truth, flow = np.arange(N) % len(flow), np.array(flow)
    graph = directed(
        NOISE, lambda i, j: 0.5 + 0.45 * flow[truth[i], truth[j]], np.random.default_rng(0)
    )
    found = cavity.communities(graph)
    assert (found.groups, found.used) == (len(flow), ("directions",))
    assert accuracy(found.labels, truth) > 0.93
    assert cavity.communities(graph, directions=False).groups == 1


def test_marks_that_carry_nothing_change_nothing():
    rng, graph = np.random.default_rng(0), BlockModel(3, 8, snr=3).sample(N).data
    plain, strengths = cavity.communities(graph), rng.normal(size=N)
    for marked in (
        weighted(graph, lambda i, j: rng.lognormal(size=len(i))),
        weighted(graph, lambda i, j: rng.lognormal(strengths[i] + strengths[j])),
        directed(graph, lambda i, j: 0.5, rng),
        sparse.triu(graph),
    ):
        found = cavity.communities(marked)
        assert found.used == ()
        assert np.array_equal(found.probabilities, plain.probabilities)


def test_weights_add_to_the_edges():
    rng, sample = np.random.default_rng(0), BlockModel(3, 8, snr=2).sample(N)
    truth = sample.signal
    graph = weighted(sample.data, lambda i, j: rng.lognormal(1.0 * (truth[i] == truth[j])))
    both, edges = (cavity.communities(graph, weights=flag).labels for flag in (True, False))
    assert accuracy(both, truth) > accuracy(edges, truth) + 0.05


@pytest.mark.parametrize(("signal", "groups"), [(0.5, 3), (0, 1)])
def test_a_matrix_of_correlations(signal, groups):
    rng, truth = np.random.default_rng(0), np.arange(210) % groups
    series = signal * rng.normal(size=(3, 120))[truth] + rng.normal(size=(210, 120))
    found = cavity.communities(np.corrcoef(series))
    assert found.groups == groups
    assert accuracy(found.labels, truth) > 0.98


def two_kinds(chances):
    rng = np.random.default_rng(0)
    users, items = np.arange(300) % len(chances), np.arange(200) % len(chances[0])
    links = np.argwhere(rng.random((300, 200)) < np.array(chances)[users][:, items]) + 1
    truth = {f"user {at + 1}": group for at, group in enumerate(users)}
    truth |= {f"item {at + 1}": len(chances) + group for at, group in enumerate(items)}
    return pd.DataFrame(links, columns=["user", "item"]), pd.Series(truth)


@pytest.mark.parametrize(
    "chances", [0.01 + 0.2 * np.eye(3), [[0.25, 0.01, 0.12], [0.01, 0.25, 0.12]], [[0.1]]]
)
def test_two_kinds_of_node_have_groups_on_each_side(chances):
    frame, truth = two_kinds(chances)
    found = cavity.communities(frame)
    assert found.groups == sum(np.shape(chances))
    assert accuracy(found.labels, truth[found.names].to_numpy()) == 1
    assert found.sides.tolist() == [name.startswith("item") for name in found.names]


def test_a_number_of_groups_may_count_the_sides_apart_or_together():
    frame, truth = two_kinds(0.01 + 0.2 * np.eye(3))
    apart, together = cavity.communities(frame, 6), cavity.communities(frame, 3)
    truth = truth[apart.names].to_numpy()
    assert accuracy(apart.labels, truth) == accuracy(together.labels, truth % 3) == 1
    assert accuracy(apart.levels[:, 0], truth % 3) == 1


def contextual(n, p, graph_snr, feature_snr, seed):
    """Each source alone is at its threshold when its snr is 1."""
    sample, rng = BlockModel(2, 5, snr=graph_snr).sample(n, seed), np.random.default_rng(100 + seed)
    means = rng.choice([-1, 1], p) * (feature_snr / n / p) ** 0.25
    return sample, np.outer(2 * sample.signal - 1, means) + rng.normal(size=(n, p))


def predicted_overlap(ratio, graph_snr, feature_snr, size=20_000):
    """Population dynamics for the graph, with state evolution for the attributes."""
    rng, contrast, mu = (
        np.random.default_rng(0),
        np.sqrt(graph_snr / 5),
        np.sqrt(feature_snr * ratio),
    )
    fields, overlaps = np.full(size, 0.3), []
    for _ in range(60):
        q, owners = np.mean(np.tanh(fields) ** 2), np.repeat(np.arange(size), rng.poisson(5, size))
        signs = np.where(rng.random(len(owners)) < (1 + contrast) / 2, 1, -1)
        heard = signs * np.arctanh(contrast * np.tanh(rng.choice(fields, len(owners))))
        snr = feature_snr * q / (1 + mu * q)
        fields = np.bincount(owners, heard, size) + rng.normal(snr, np.sqrt(snr), size)
        overlaps.append(np.abs(np.tanh(fields)).mean())
    return np.mean(overlaps[20:])


def test_attributes_and_edges_find_together_what_neither_shows_alone():
    overlaps = []
    for seed in range(3):
        sample, features = contextual(12_000, 400, 0.9, 0.9, seed)
        found = cavity.communities(sample.data, features=features)
        assert (found.groups, found.used) == (2, ("features",))
        assert not found.detached.any()
        overlaps.append(
            [2 * accuracy(found.labels, sample.signal) - 1, 2 * found.expected_accuracy - 1]
        )
    assert cavity.communities(sample.data).groups == 1
    assert np.mean(overlaps, axis=0) == pytest.approx(predicted_overlap(30, 0.9, 0.9), abs=0.02)


def test_faint_groups_are_found_from_a_further_start():
    sample, features = contextual(3000, 300, 0.8, 0.8, 2)
    found = cavity.communities(sample.data, features=features)
    assert found.groups == 2
    assert accuracy(found.labels, sample.signal) > 0.66


def test_attributes_of_noise_do_not_make_hubs_a_group():
    noise = np.random.default_rng(0).normal(size=(1000, 1))
    found = cavity.communities(nx.barabasi_albert_graph(1000, 3, seed=2), features=noise)
    assert (found.groups, found.used) == (1, ())


def test_attributes_of_other_groups_do_no_harm():
    rng, sample = np.random.default_rng(0), BlockModel(3, 8, snr=3).sample(N)
    others = rng.normal(size=(2, 30))[np.arange(N) % 2] + rng.normal(size=(N, 30))
    plain = accuracy(cavity.communities(sample.data).labels, sample.signal)
    for features in (others, rng.normal(size=(N, 30)), rng.lognormal(size=(N, 1))):
        found = cavity.communities(sample.data, features=features)
        assert accuracy(found.labels, sample.signal) > plain - 0.01


@pytest.mark.parametrize(("n", "p"), [(1000, 100), (400, 500)])
def test_correlated_attributes_help_and_leave_the_probabilities_calibrated(n, p):
    rng, sample = np.random.default_rng(0), BlockModel(2, 6, snr=2.2).sample(n)
    noise = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 4)) @ rng.normal(size=(4, p))
    features = np.outer(2 * sample.signal - 1, rng.normal(size=p)) * 2.4 / np.sqrt(p) + noise
    found, plain = (cavity.communities(sample.data, features=x) for x in (features, None))
    hits = accuracy(found.labels, sample.signal)
    assert hits > accuracy(plain.labels, sample.signal) + 0.04
    assert found.expected_accuracy == pytest.approx(hits, abs=0.03)


def test_rows_of_attributes_are_matched_by_name_and_may_have_gaps():
    sample, features = contextual(600, 40, 2, 40, 0)
    features[np.random.default_rng(0).random(features.shape) < 0.1] = np.nan
    edges = [(f"n{i}", f"n{j}") for i, j in zip(*sparse.triu(sample.data).nonzero(), strict=True)]
    frame = pd.DataFrame(features, [f"n{i}" for i in range(600)]).assign(constant=1.0)
    found = cavity.communities(edges, features=frame[::-1])
    assert (
        accuracy(found.labels, pd.Series(sample.signal, frame.index)[found.names].to_numpy()) > 0.95
    )
    with pytest.raises(ValueError, match=f"no row for 1 node, such as '{edges[0][0]}'"):
        cavity.communities(edges, features=frame.drop(edges[0][0]))
    with pytest.raises(ValueError, match="599 rows, but the graph has 600"):
        cavity.communities(sample.data, features=features[1:])
    with pytest.raises(ValueError, match="varies"):
        cavity.communities(sample.data, features=np.ones((600, 2)))


def test_on_a_lattice_the_attributes_choose_the_groups():
    line, truth = sparse.eye_array(30, k=1), np.arange(900) // 300
    rng, lattice = np.random.default_rng(0), sparse.kronsum(line, line)
    features = 0.4 * rng.normal(size=(3, 20))[truth] + rng.normal(size=(900, 20))
    found = cavity.communities(lattice + lattice.T, features=features)
    assert found.groups == 3
    assert accuracy(found.labels, truth) > 0.97


def test_groups_whose_nodes_take_turns_are_both_sampled(monkeypatch):
    monkeypatch.setattr("cavity.networks.node_effects._SAMPLE", N // 2 + 1)
    rng, truth = np.random.default_rng(0), np.arange(N) % 2
    graph = weighted(NOISE, lambda i, j: rng.lognormal(2.0 * (truth[i] + truth[j])))
    found = cavity.communities(graph)
    assert found.groups == 2
    assert accuracy(found.labels, truth) > 0.97
