"""The tree, its cuts and the positions, against networkx and brute force."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import regsure
from regsure.sequence.graph.clusters import cut_tree
from regsure.sequence.graph.tree import Tree, agreed_positions, near_pairs
from regsure.sequence.options import METHODS
from Testing.support.movies import film, jitter

GRAPHS = st.integers(2, 40), st.integers(1, 6), st.integers(0, 999)


def _random_tree(count, width, seed):
    pairs = near_pairs(np.arange(count), width)
    weights = np.random.default_rng(seed).random(len(pairs))
    return pairs, weights, Tree.minimal(count, pairs, weights, seed % count)


@given(*GRAPHS)
def test_the_tree_is_the_minimum_spanning_tree(count, width, seed):
    pairs, weights, tree = _random_tree(count, width, seed)
    graph = nx.Graph([(*pair, {"weight": weight}) for pair, weight in zip(pairs.tolist(), weights, strict=True)])
    assert weights[tree.edges[tree.order[1:]]].sum() == pytest.approx(nx.minimum_spanning_tree(graph).size("weight"))


@given(*GRAPHS)
def test_consistent_shifts_give_the_true_positions(count, width, seed):
    pairs, weights, tree = _random_tree(count, width, seed)
    truth = np.random.default_rng(seed).normal(0, 9, (count, 3))
    shifts = truth[pairs[:, 1]] - truth[pairs[:, 0]]
    np.testing.assert_allclose(tree.positions(pairs, shifts), truth - truth[tree.order[0]], atol=1e-9)
    np.testing.assert_allclose(agreed_positions(count, pairs, shifts, weights + 0.1, 1), truth - truth[0], atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_the_user_gets_a_weighted_tree_whose_paths_lead_to_the_anchor(method):
    frames = film(jitter(8))
    frames[5] = np.random.default_rng(0).permuted(frames[5])
    aligned = regsure.align_sequence(frames, method=method, anchor=2)
    tree = aligned.tree
    assert nx.is_tree(tree)
    assert dict(nx.bfs_predecessors(tree, 2)) == {frame: aligned.parents[frame] for frame in range(8) if frame != 2}
    assert [frame for frame, poor in tree.nodes(data="poor") if poor] == [5]
    assert 5 in max(tree.edges, key=lambda edge: tree.edges[edge]["weight"])


def test_false_edges_are_outvoted_also_with_long_edges():
    random = np.random.default_rng(0)
    pairs = np.r_[near_pairs(np.arange(200), 6), [[0, 150], [3, 199]]]
    truth = random.normal(0, 9, (200, 3))
    shifts = truth[pairs[:, 1]] - truth[pairs[:, 0]]
    shifts[::23] += random.normal(0, 30, shifts[::23].shape)
    np.testing.assert_allclose(agreed_positions(200, pairs, shifts, np.ones(len(pairs)), 1), truth - truth[0], atol=0.1)


@given(*GRAPHS)
def test_the_first_cut_is_the_least_normalized_cut(count, width, seed):
    _, likeness, tree = _random_tree(count, width, seed)
    likeness = likeness[tree.edges] + 0.01
    graph = nx.Graph([(node, tree.parents[node], {"weight": likeness[node]}) for node in tree.order[1:]])
    groups = cut_tree(tree, likeness, np.zeros((count, 3)), np.ones(count, bool), 2)
    sides = (nx.node_connected_component(nx.restricted_view(graph, [], [edge]), edge[0]) for edge in graph.edges)
    least = min(nx.normalized_cut_size(graph, side, weight="weight") for side in sides)
    assert nx.normalized_cut_size(graph, set(np.flatnonzero(groups)), weight="weight") == pytest.approx(least)


def test_the_number_of_groups_follows_length_and_drift():
    def group_count(count, drift):
        pairs = near_pairs(np.arange(count), 1)
        tree = Tree.minimal(count, pairs, np.ones(count - 1))
        return cut_tree(tree, np.ones(count), np.linspace(0, (0, 0, drift), count), np.ones(count, bool)).max() + 1

    assert [group_count(100, 0), group_count(1000, 0), group_count(100, 2)] == [1, 8, 8]
