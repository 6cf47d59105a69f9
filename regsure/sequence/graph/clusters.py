"""Dividing the tree into groups by normalized cuts."""

import heapq

import numpy as np

from regsure.sequence.graph.tree import Tree

# A steady sequence is cut while it has more than about 2 / _CLEAN_CUT frames; weak edges are cut sooner.
_CLEAN_CUT = 0.01
_MOST_DRIFT = 0.25  # Of the field, within one group.
_LEAST_FRAMES = 4


def cut_tree(
    tree: Tree, likeness: np.ndarray, drift: np.ndarray, counted: np.ndarray, count: int | None = None
) -> np.ndarray:
    """Each frame's group, numbered in order of time.

    likeness: the weight of each frame's edge to its parent.
    drift: each frame's position, in fields of view.
    counted: the frames that can make a group; the others go with the branch that they hang on.
    count: how many groups to make, if there are that many counted frames. Without it, cutting goes on while there
        is a clean cut, or a group drifts so far that its frames would hardly overlap.
    """
    order = tree.order
    weights = np.where(tree.parents >= 0, np.maximum(likeness, 1e-6), 0)
    volumes = (weights + np.bincount(tree.parents[order[1:]], weights[order[1:]], len(order)))[order]
    weights, drift, counted, ends = weights[order], drift[order], counted[order], _subtree_ends(tree)
    finished: list[np.ndarray] = []
    waiting: list[tuple[float, int, np.ndarray, slice]] = []

    def offer(members: np.ndarray) -> None:
        """Queue a group, given as places in `order`, with its best cut. Cutting one edge frees one subtree."""
        starts, stops = np.arange(len(members)), np.searchsorted(members, ends[members])
        volume, frames = (np.r_[0, np.cumsum(values[members])] for values in (volumes, counted))
        below, frames_below = volume[stops] - volume[starts], frames[stops] - frames[starts]
        allowed = np.flatnonzero(np.minimum(frames_below, frames[-1] - frames_below) >= (1 if count else _LEAST_FRAMES))
        if allowed.size:
            costs = weights[members[allowed]] * (1 / below[allowed] + 1 / (volume[-1] - below[allowed]))
            best = allowed[costs.argmin()]
            spread = np.ptp(np.quantile(drift[members[counted[members]]], [0.05, 0.95], axis=0), axis=0).max()
            if count or costs.min() < _CLEAN_CUT or spread > _MOST_DRIFT:
                heapq.heappush(waiting, (costs.min(), members[0], members, slice(best, stops[best])))
                return
        finished.append(members)

    offer(np.arange(len(order)))
    while waiting and len(waiting) + len(finished) != count:
        _, _, members, branch = heapq.heappop(waiting)
        offer(members[branch])
        offer(np.delete(members, branch))
    groups = np.empty(len(order), int)
    parts = [order[members] for members in (*finished, *(entry[2] for entry in waiting))]
    for number, frames in enumerate(sorted(parts, key=np.mean)):
        groups[frames] = number
    return groups


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """The sorted frames of each group."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _subtree_ends(tree: Tree) -> np.ndarray:
    """For each place in the tree's order, the place just past that node's descendants."""
    sizes, parents = [1] * len(tree.order), tree.parents.tolist()
    for node in tree.order[:0:-1].tolist():
        sizes[parents[node]] += sizes[node]
    return np.arange(len(sizes)) + np.array(sizes)[tree.order]
