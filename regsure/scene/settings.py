"""Typed attributes that live in a parameter node, and so are saved with the scene."""

import json
from typing import Any, Generic, TypeVar

import slicer
from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.scene.task import Node

Kind = TypeVar("Kind")

_FORMAT = 1


class Field(Generic[Kind]):
    """An attribute that is kept in the node under its own name, or under `stored_as` if saved scenes use another."""

    def __init__(self, stored_as: str = "") -> None:
        self.name = stored_as

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    def __get__(self, settings: "Settings", owner: type) -> Kind:
        return self.read(settings.checked_node())

    def __set__(self, settings: "Settings", value: Kind) -> None:
        node = settings.checked_node()
        if value != self.read(node):
            modifying = node.StartModify()
            node.SetParameter("format", str(_FORMAT))
            self.write(node, value)
            node.Modified()
            node.EndModify(modifying)

    def read(self, node: Node) -> Kind:
        raise NotImplementedError

    def write(self, node: Node, value: Kind) -> None:
        raise NotImplementedError


class Value(Field[Kind]):
    """Anything that JSON can hold."""

    def __init__(self, default: Kind, stored_as: str = "") -> None:
        super().__init__(stored_as)
        self.default = default

    def read(self, node: Node) -> Kind:
        value: Kind = json.loads(node.GetParameter(self.name) or json.dumps(self.default))
        return value

    def write(self, node: Node, value: Kind) -> None:
        node.SetParameter(self.name, json.dumps(value))


class Reference(Field[Any]):
    """A node, or None. It follows renaming and importing, and becomes None when the node is deleted."""

    def read(self, node: Node) -> Node:
        return node.GetNodeReference(self.name)

    def write(self, node: Node, value: Node) -> None:
        node.SetNodeReferenceID(self.name, value.GetID() if value else None)


class References(Field[list[Node]]):
    """A list of nodes."""

    def read(self, node: Node) -> list[Node]:
        found = (node.GetNthNodeReference(self.name, n) for n in range(node.GetNumberOfNodeReferences(self.name)))
        return [other for other in found if other is not None]

    def write(self, node: Node, value: list[Node]) -> None:
        node.RemoveNodeReferenceIDs(self.name)
        for other in value:
            node.AddNodeReferenceID(self.name, other.GetID())


class Settings:
    """A view of a vtkMRMLScriptedModuleNode. A subclass lists its fields as class attributes."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "node" and name not in self.fields():
            raise AttributeError(f"There is no setting {name!r}. The settings are: {', '.join(self.fields())}.")
        super().__setattr__(name, value)

    @classmethod
    def fields(cls) -> dict[str, Field[Any]]:
        return {name: field for kind in cls.__mro__ for name, field in vars(kind).items() if isinstance(field, Field)}

    def replace(self, name: str, node: Node) -> Node:
        """Refer to `node` under this name, and delete the node that was referred to."""
        earlier = getattr(self, name)
        setattr(self, name, node)
        if earlier is not None:
            slicer.mrmlScene.RemoveNode(earlier)
        return node

    def checked_node(self) -> Node:
        if int(self.node.GetParameter("format") or _FORMAT) > _FORMAT:
            raise InputError(_("This scene was saved by a newer RegSure. Update the extension to use it here."))
        return self.node
