"""Keeps each widget in step with the setting of the same name."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import qt
import slicer

from regsure.scene.settings import Settings
from regsure.scene.task import Node


class _Kind(NamedTuple):
    signal: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], None]


def _by_property(signal: str, name: str) -> _Kind:
    return _Kind(signal, lambda widget: getattr(widget, name), lambda widget, value: setattr(widget, name, value))


def _check_nodes(widget: Any, nodes: list[Node]) -> None:
    for node in (*widget.checkedNodes(), *nodes):
        widget.setCheckState(node, qt.Qt.Checked if node in nodes else qt.Qt.Unchecked)


_KINDS = {
    "qMRMLNodeComboBox": _Kind(
        "currentNodeChanged(vtkMRMLNode*)", lambda box: box.currentNode(), lambda box, node: box.setCurrentNode(node)
    ),
    "qMRMLCheckableNodeComboBox": _Kind("checkedNodesChanged()", lambda box: list(box.checkedNodes()), _check_nodes),
    "QComboBox": _Kind(
        "currentIndexChanged(int)",
        lambda box: box.itemData(box.currentIndex),
        lambda box, value: box.setCurrentIndex(box.findData(value)),
    ),
    "QCheckBox": _by_property("toggled(bool)", "checked"),
    "QSpinBox": _by_property("valueChanged(int)", "value"),
    "QDoubleSpinBox": _by_property("valueChanged(double)", "value"),
    "QLineEdit": _by_property("textChanged(QString)", "text"),
    "ctkPathLineEdit": _by_property("currentPathChanged(QString)", "currentPath"),
}


class Binding:
    """`store` is called with the name and the value of each of the user's changes."""

    def __init__(self, widgets: Mapping[str, Any], store: Callable[[str, Any], None]) -> None:
        self._widgets, self._store = widgets, store
        self._showing = False
        self.suspended = False  # While the node selectors drop their nodes and list them anew.
        for name, widget in self._widgets.items():
            self._connect(name, widget)

    def _connect(self, name: str, widget: Any) -> None:
        kind = _KINDS[widget.className()]

        def store() -> None:
            if not (self._showing or self.suspended or slicer.mrmlScene.IsBatchProcessing()):
                self._store(name, kind.read(widget))

        def let_go(node: Node) -> None:
            # The selector would move on to a neighbouring node, which might then be overwritten as an output.
            if node is widget.currentNode():
                widget.setCurrentNode(None)

        widget.connect(kind.signal, store)
        if widget.className() == "qMRMLNodeComboBox":
            widget.connect("nodeAboutToBeRemoved(vtkMRMLNode*)", let_go)

    def show(self, settings: Settings) -> None:
        """Put the settings into the widgets."""
        self._showing = True
        try:
            for name, widget in self._widgets.items():
                kind, value = _KINDS[widget.className()], getattr(settings, name)
                if kind.read(widget) != value:
                    kind.write(widget, value)
        finally:
            self._showing = False
