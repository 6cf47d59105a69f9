"""Puts a correction on top of the transforms that nodes already have, without moving any other node."""

from collections.abc import Collection, Sequence

import slicer

from regsure.scene import transforms
from regsure.scene.task import Node
from regsure.scene.transforms import VtkTransform
from regsure.scene.volumes import add_node

_MOVES = "RegSure.Moves"  # The role of a correction node's references to the nodes that go directly under it.


def set_parent(node: Node, parent: Node) -> None:
    node.SetAndObserveTransformNodeID(parent.GetID() if parent else None)


def _children(transform: Node) -> list[Node]:
    nodes = slicer.util.getNodesByClass("vtkMRMLTransformableNode")
    return [node for node in nodes if node.GetParentTransformNode() is transform]


def _moves_only(node: Node, movers: Collection[Node]) -> bool:
    children = _children(node) if node.IsA("vtkMRMLTransformNode") else []
    return node in movers or (bool(children) and all(_moves_only(child, movers) for child in children))


def _top(node: Node, movers: Collection[Node]) -> Node:
    """The node, or the highest transform above it from which nothing but `movers` hangs."""
    parent = node.GetParentTransformNode()
    return _top(parent, movers) if parent is not None and _moves_only(parent, movers) else node


def vacate(transform: Node) -> None:
    """Free a transform node for new content. What hangs from it stays in place, under a copy."""
    if children := _children(transform):
        copy = add_node(transform.GetClassName(), transform.GetName() + " before")
        copy.CopyContent(transform)
        set_parent(copy, transform.GetParentTransformNode())
        for child in children:
            set_parent(child, copy)


class Correction:
    """Transform nodes that move some nodes in the world. The first is the one above the first of those nodes.

    A correction goes above every parent that only these nodes use. It stays below a parent that others share, and
    then holds the same motion in that parent's coordinates. Nodes under different shared parents need one each.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = list(nodes)

    @classmethod
    def create(cls, movers: Sequence[Node], name: str, *, linear: bool, into: Node = None) -> "Correction":
        """A correction that is not applied yet. `into` is a transform node to use in place of a new one."""
        if into is not None and any(into in transforms.parents(mover) for mover in movers):
            vacate(into)
        kind = "vtkMRMLLinearTransformNode" if linear else "vtkMRMLTransformNode"
        correction = cls([add_node(kind, name) if into is None else into])
        correction._link(movers, kind, name)
        return correction

    def regroup(self, movers: Sequence[Node]) -> None:
        """Be about other nodes from now on, of which the first is the same. It must then be set and applied again."""
        self.apply(False)
        # One that the user has put under this correction by hand moves already.
        movers = [mover for mover in movers if set(self.nodes).isdisjoint(transforms.parents(mover))]
        Correction(self.nodes[1:]).remove()
        del self.nodes[1:]
        self._link(movers, self.nodes[0].GetClassName(), self.nodes[0].GetName())

    def _link(self, movers: Sequence[Node], kind: str, name: str) -> None:
        """Give each group of movers under one shared parent its node. The first group takes the one that there is."""
        groups: dict[Node, list[Node]] = {}
        for top in dict.fromkeys(_top(mover, movers) for mover in movers):
            groups.setdefault(top.GetParentTransformNode(), []).append(top)
        self.nodes += [add_node(kind, name) for _ in range(len(groups) - 1)]
        for node, (shared, tops) in zip(self.nodes, groups.items(), strict=True):
            set_parent(node, shared)
            node.RemoveNodeReferenceIDs(_MOVES)
            for top in tops:
                node.AddNodeReferenceID(_MOVES, top.GetID())

    def set(self, fixed_to_moving: VtkTransform) -> None:
        """Set the motion, as a mapping of RAS world points."""
        for node in self.nodes:
            shared = transforms.to_world(node)
            local = transforms.in_turn(shared, fixed_to_moving, transforms.inverse(shared))
            transforms.set_from_parent(node, local if transforms.parents(node) else fixed_to_moving)

    @property
    def applied(self) -> bool:
        return any(top.GetParentTransformNode() is node for node, top in self._links())

    def apply(self, applied: bool = True) -> None:
        """Put the nodes under the correction, or back where they were."""
        for node, top in self._links():
            before, after = node.GetParentTransformNode(), node
            if top.GetParentTransformNode() in (before, after):  # Else the user has since put it elsewhere.
                set_parent(top, after if applied else before)

    def remove(self, keep: Node = None) -> None:
        """Put the nodes back, and delete the transform nodes, except `keep` and any that are in other use."""
        self.apply(False)
        for node in self.nodes:
            node.RemoveNodeReferenceIDs(_MOVES)
            if node is not keep and not _children(node):
                slicer.mrmlScene.RemoveNode(node)

    def _links(self) -> list[tuple[Node, Node]]:
        return [
            (node, top)
            for node in self.nodes
            for index in range(node.GetNumberOfNodeReferences(_MOVES))
            if (top := node.GetNthNodeReference(_MOVES, index)) is not None
        ]
