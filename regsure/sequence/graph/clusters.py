"""Dividing the tree into groups by normalized cuts (Shi and Malik, 2000, doi:10.1109/34.868688)."""

import heapq
from typing import NamedTuple

import numpy as np

from regsure.sequence.graph.tree import Tree

# A steady sequence is cut while it has more than about 2 / _CLEAN_CUT frames; weak edges are cut sooner.
_CLEAN_CUT = 0.01
_MOST_DRIFT = 0.25  # Of the field, within one group.
_DRIFT_QUANTILES = (0.05, 0.95)  # A few stray frames are no drift.
_LEAST_FRAMES = 4  # An average of fewer is hardly better than one frame.
_LEAST_SIMILARITY = 1e-6  # No part of the tree may have a volume of 0.


class _Cut(NamedTuple):
    """The best cut of a group. Cuts sort by their cost."""

    cost: float
    top: int  # The group's first member, which breaks ties.
    members: np.ndarray  # Places in the tree's depth-first order.
    branch: slice  # The members that the cut sets free.


def cut_tree(
    tree: Tree, similarity: np.ndarray, drift: np.ndarray, counted: np.ndarray, count: int | None = None
) -> np.ndarray:
    """Each frame's group, numbered in order of time.

    similarity: the weight of each frame's edge to its parent.
    drift: each frame's position, in fields of view.
    counted: the frames that can make a group; the others go with the branch that they hang on.
    count: how many groups to make, if there are that many counted frames. Without it, cutting goes on while there
        is a clean cut, or a group drifts so far that its frames would hardly overlap.
    """
    order = tree.order
    weights = np.where(tree.parents >= 0, np.maximum(similarity, _LEAST_SIMILARITY), 0)
    degrees = weights + np.bincount(tree.parents[order[1:]], weights[order[1:]], len(order))
    # From here on, nodes go by their place in the depth-first order.
    weights, degrees, drift, counted = (values[order] for values in (weights, degrees, drift, counted))
    subtree_ends = _subtree_ends(tree)
    least_frames = 1 if count else _LEAST_FRAMES

    def best_cut(members: np.ndarray) -> _Cut | None:
        """Cutting one edge frees one subtree, which is a run of members. So running sums price all cuts at once.

        Asking networkx for each edge's `normalized_cut_size` would take time in the square of the frame count.
        """
        stops = np.searchsorted(members, subtree_ends[members])
        volume_below, volume = _subtree_sums(degrees[members], stops)
        frames_below, frames = _subtree_sums(counted[members], stops)
        allowed = np.flatnonzero(np.minimum(frames_below, frames - frames_below) >= least_frames)
        if not allowed.size:
            return None
        costs = weights[members[allowed]] * (1 / volume_below[allowed] + 1 / (volume - volume_below[allowed]))
        low, high = np.quantile(drift[members[counted[members]]], _DRIFT_QUANTILES, axis=0)
        if count or costs.min() < _CLEAN_CUT or (high - low).max() > _MOST_DRIFT:
            best = allowed[costs.argmin()]
            return _Cut(costs.min(), members[0], members, slice(best, stops[best]))
        return None

    finished: list[np.ndarray] = []
    waiting: list[_Cut] = []

    def add_group(members: np.ndarray) -> None:
        cut = best_cut(members)
        if cut is None:
            finished.append(members)
        else:
            heapq.heappush(waiting, cut)

    add_group(np.arange(len(order)))
    while waiting and len(waiting) + len(finished) != count:
        cheapest = heapq.heappop(waiting)
        add_group(cheapest.members[cheapest.branch])
        add_group(np.delete(cheapest.members, cheapest.branch))
    groups = np.empty(len(order), int)
    parts = [order[members] for members in (*finished, *(cut.members for cut in waiting))]
    for number, frames in enumerate(sorted(parts, key=np.mean)):
        groups[frames] = number
    return groups


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """The sorted frames of each group."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _subtree_sums(values: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, float]:
    """The sum of values[i : stops[i]] for each i, and the sum of all."""
    running = np.r_[0, np.cumsum(values)]
    return running[stops] - running[:-1], running[-1]


def _subtree_ends(tree: Tree) -> np.ndarray:
    """For each place in the tree's order, the place just past that node's descendants."""
    sizes = [1] * len(tree.order)
    parents = tree.parents.tolist()
    for node in tree.order[:0:-1].tolist():
        sizes[parents[node]] += sizes[node]
    return np.arange(len(sizes)) + np.array(sizes)[tree.order]
