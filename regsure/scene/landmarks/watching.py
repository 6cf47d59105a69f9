"""Observers on a changing set of nodes."""

from collections.abc import Callable, Iterable
from typing import Any

from regsure.scene.task import Node


class Watch:
    """Calls `action(node)` on these events of exactly the nodes last given to `only`."""

    def __init__(self, events: Iterable[int], action: Callable[[Node], object]) -> None:
        self._events = tuple(events)
        self._action = action
        self._tags: dict[Node, list[int]] = {}

    @property
    def nodes(self) -> list[Node]:
        return list(self._tags)

    def add(self, node: Node) -> None:
        if node not in self._tags:
            self._tags[node] = [node.AddObserver(event, self._relay) for event in self._events]

    def remove(self, node: Node) -> None:
        for tag in self._tags.pop(node, ()):
            node.RemoveObserver(tag)

    def only(self, nodes: Iterable[Node | None]) -> None:
        wanted = [node for node in nodes if node is not None]
        for node in self._tags.keys() - wanted:
            self.remove(node)
        for node in wanted:
            self.add(node)

    def _relay(self, node: Node, event: Any) -> None:
        self._action(node)
