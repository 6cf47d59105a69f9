"""The frame graph, its minimum spanning tree, and the positions that its edges imply."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve

_WIDEST_BAND = 64  # The banded solver is far quicker than the general one, while edges are no longer than this.
_FAINT = 1e-9


def near_pairs(frames: np.ndarray, width: int) -> np.ndarray:
    """(pairs, 2): each of the sorted `frames` with the next `width` of them."""
    first, steps = np.divmod(np.arange(len(frames) * width), width)
    places = np.c_[first, first + steps + 1]
    return frames[places[places[:, 1] < len(frames)]]


def as_graph(count: int, pairs: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((weights, tuple(pairs.T.astype(np.int32))), shape=(count, count))


@dataclass(frozen=True)
class Tree:
    """A spanning tree, hung from its root."""

    parents: np.ndarray  # -1 at the root.
    order: np.ndarray  # Depth first: a node comes before its descendants, which follow it without a gap.
    edges: np.ndarray  # For each node, the index of the pair that joins it to its parent; -1 at the root.

    @classmethod
    def minimal(cls, count: int, pairs: np.ndarray, weights: np.ndarray, root: int = 0) -> "Tree":
        """The minimum spanning tree of a connected graph."""
        # Only the order of the weights matters. Ranks name the edges, and none is 0, which would mean no edge.
        ranked = np.argsort(weights, kind="stable")
        spanning = csgraph.minimum_spanning_tree(as_graph(count, pairs[ranked], np.arange(1.0, len(pairs) + 1)))
        return cls.of_edges(count, pairs, ranked[spanning.data.astype(int) - 1], root)

    @classmethod
    def of_edges(cls, count: int, pairs: np.ndarray, chosen: np.ndarray, root: int) -> "Tree":
        graph = as_graph(count, pairs[chosen], np.ones(len(chosen)))
        order, parents = csgraph.depth_first_order(graph, root, directed=False)
        first, second = pairs[chosen].T
        edges = np.full(count, -1)
        edges[np.where(parents[first] == second, first, second)] = chosen
        return cls(np.maximum(parents, -1).astype(int), order.astype(int), edges)

    def hung_from(self, root: int, pairs: np.ndarray) -> "Tree":
        return self.of_edges(len(self.order), pairs, self.edges[self.edges >= 0], root)

    def positions(self, pairs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Each node's shift from the root, added up along its path."""
        children = self.order[1:]
        edges = self.edges[children]
        totals = np.zeros((len(self.order), 3))
        totals[children] = np.where((pairs[edges, 1] == children)[:, None], shifts[edges], -shifts[edges])
        above = np.where(self.parents < 0, self.order[0], self.parents)
        while (above != self.order[0]).any():  # Each round doubles the length of path that is summed.
            totals, above = totals + totals[above], above[above]
        return totals


def agreed_positions(count: int, pairs: np.ndarray, shifts: np.ndarray, trust: np.ndarray, scale: float) -> np.ndarray:
    """The positions that best fit all edges at once, with node 0 at 0. Each pair has its lower node first.

    Along a tree, errors add up and one false edge displaces all beyond it. Here the edges outvote it: the fit
    minimises absolute misfits first, and then lets go of the edges that miss by much more than `scale`.
    A node that no edge holds stays with its neighbours.
    """
    if not len(pairs):
        return np.zeros((count, 3))
    first, second = pairs.T
    near = second - first <= _WIDEST_BAND
    weights = trust = trust / trust.max()
    for attempt in range(10):
        bands = np.zeros((np.max(second - first, initial=1, where=near) + 1, count))
        bands[0] = np.bincount(first, weights, count) + np.bincount(second, weights, count) + 2 * _FAINT
        bands[0, [0, -1]] += 1, -_FAINT
        bands[1] = -_FAINT
        bands[(second - first)[near], first[near]] -= weights[near]
        pulls = np.transpose([np.bincount(second, p, count) - np.bincount(first, p, count) for p in weights * shifts.T])
        if near.all():
            positions = linalg.solveh_banded(bands, pulls, lower=True, check_finite=False)
        else:
            lower = sparse.dia_array((bands[1:], -np.arange(1, len(bands))), shape=(count, count))
            lower = lower - as_graph(count, pairs[~near, ::-1], weights[~near])
            positions = spsolve((lower + lower.T + sparse.diags_array(bands[0])).tocsc(), pulls)
        misses = positions[second] - positions[first] - shifts
        excess = 1 + np.einsum("ij,ij->i", misses, misses) / scale**2
        if excess.max() < 2:
            break
        weights = trust / (np.sqrt(excess) if attempt < 6 else excess)
    return positions - positions[0]
