"""The minimum spanning tree of the frame graph, and the positions that the graph's edges imply.

A graph is given by its `pairs`, the (edges, 2) frames that each edge joins. Shifts are (z, y, x) voxels.
"""

from dataclasses import dataclass
from typing import Self

import networkx as nx
import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve

_WIDEST_BAND = 64  # The banded solver is far quicker than the general one, while edges are no longer than this.
_NEIGHBOUR_WEIGHT = 1e-9  # Ties each node to the next, so faintly that it counts only where no edge does.
_L1_ROUNDS = 6  # Enough to bring the positions near the majority of the edges,
_CAUCHY_ROUNDS = 4  # and then to take the last pull out of the false ones.


def near_pairs(frames: np.ndarray, width: int) -> np.ndarray:
    """(pairs, 2): each of the sorted `frames` with the next `width` of them."""
    first, steps = np.divmod(np.arange(len(frames) * width), width)
    places = np.c_[first, first + steps + 1]
    return frames[places[places[:, 1] < len(frames)]]


def adjacency_matrix(count: int, pairs: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """The whole frame graph, for scipy's csgraph.

    It has `width` times as many edges as its tree. For 10,000 frames, networkx took 0.36 s to span it and 0.17 s to
    find its components, and csgraph 0.03 s for both. Aligning that many small frames takes about a second in all.
    """
    return sparse.csr_array((weights, tuple(pairs.T.astype(np.int32))), shape=(count, count))


@dataclass(frozen=True)
class Tree:
    """A spanning tree of the frames, hung from its root."""

    graph: nx.Graph  # Each edge has its "weight", and as "pair" its index among the frame graph's pairs.
    order: np.ndarray  # Depth first: a node comes before its descendants, which follow it without a gap.
    parents: np.ndarray  # -1 at the root.
    edges: np.ndarray  # For each node, the index of the pair that joins it to its parent; -1 at the root.
    weights: np.ndarray  # For each node, the weight of that edge; 0 at the root.

    @classmethod
    def minimal(cls, count: int, pairs: np.ndarray, weights: np.ndarray, root: int = 0) -> Self:
        """The minimum spanning tree of a connected graph."""
        # Only the order of the weights matters. Ranks name the edges, and none is 0, which would mean no edge.
        ranked = np.argsort(weights, kind="stable")
        ranks = np.arange(1.0, len(pairs) + 1)
        spanning = csgraph.minimum_spanning_tree(adjacency_matrix(count, pairs[ranked], ranks))
        return cls.of_edges(pairs, weights, ranked[spanning.data.astype(int) - 1], root)

    @classmethod
    def of_edges(cls, pairs: np.ndarray, weights: np.ndarray, chosen: np.ndarray, root: int) -> Self:
        """The tree of the pairs with the indices `chosen`."""
        graph = nx.Graph()
        graph.add_node(root)
        for pair, ends, weight in zip(chosen.tolist(), pairs[chosen].tolist(), weights[chosen].tolist(), strict=True):
            graph.add_edge(*ends, weight=weight, pair=pair)
        return cls._rooted(graph, root)

    @classmethod
    def _rooted(cls, graph: nx.Graph, root: int) -> Self:
        order = [root]
        parents = np.full(len(graph), -1)
        edges = np.full(len(graph), -1)
        weights = np.zeros(len(graph))
        for parent, child in nx.dfs_edges(graph, root):
            edge = graph.get_edge_data(parent, child)
            order.append(child)
            parents[child] = parent
            edges[child] = edge["pair"]
            weights[child] = edge["weight"]
        return cls(graph, np.array(order), parents, edges, weights)

    def hung_from(self, root: int) -> Self:
        return self._rooted(self.graph, root)

    def positions(self, pairs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Each node's shift from the root, added up along its path. `shifts` lead from a pair's first to its second."""
        positions = np.zeros((len(self.order), 3))
        for child in self.order[1:]:
            edge = self.edges[child]
            step = shifts[edge] if pairs[edge, 1] == child else -shifts[edge]
            positions[child] = positions[self.parents[child]] + step
        return positions


def agreed_positions(count: int, pairs: np.ndarray, shifts: np.ndarray, trust: np.ndarray, scale: float) -> np.ndarray:
    """The positions that best fit all edges at once, with node 0 at 0. Each pair has its lower node first.

    Along a tree, errors add up and one false edge displaces all beyond it. Here the edges outvote it, by iteratively
    reweighted least squares (Holland and Welsch, 1977): first for absolute misfits, and then with Cauchy's weights,
    which let go of the edges that miss by much more than `scale` voxels. `trust` is each edge's own weight.
    A node that no edge holds stays with its neighbours.
    """
    if not len(pairs):
        return np.zeros((count, 3))
    first, second = pairs.T
    trust = trust / trust.max()
    weights = trust
    for done in range(_L1_ROUNDS + _CAUCHY_ROUNDS):
        positions = _least_squares_positions(count, pairs, shifts, weights)
        misses = positions[second] - positions[first] - shifts
        squared_misses = np.einsum("ij,ij->i", misses, misses) / scale**2
        if squared_misses.max() < 1:
            break
        weights = trust / (np.sqrt(1 + squared_misses) if done < _L1_ROUNDS else 1 + squared_misses)
    return positions - positions[0]


def _least_squares_positions(count: int, pairs: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Solve the normal equations, whose matrix is the graph's weighted Laplacian."""
    first, second = pairs.T
    lengths = second - first
    near = lengths <= _WIDEST_BAND
    # Row k of `bands` is the matrix's k-th diagonal below the main one.
    bands = np.zeros((np.max(lengths, initial=1, where=near) + 1, count))
    bands[0] = np.bincount(first, weights, count) + np.bincount(second, weights, count) + 2 * _NEIGHBOUR_WEIGHT
    bands[0, 0] += 1  # Holds node 0 at 0.
    bands[0, -1] -= _NEIGHBOUR_WEIGHT  # The last node has one neighbour.
    bands[1] = -_NEIGHBOUR_WEIGHT
    bands[lengths[near], first[near]] -= weights[near]
    right_sides = np.transpose(
        [np.bincount(second, along, count) - np.bincount(first, along, count) for along in weights * shifts.T]
    )
    if near.all():
        return linalg.solveh_banded(bands, right_sides, lower=True, check_finite=False)
    lower = sparse.dia_array((bands[1:], -np.arange(1, len(bands))), shape=(count, count))
    lower = lower - adjacency_matrix(count, pairs[~near, ::-1], weights[~near])
    return spsolve((lower + lower.T + sparse.diags_array(bands[0])).tocsc(), right_sides)
