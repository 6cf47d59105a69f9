"""Loads .ui files with the stand-ins, and refuses what Qt 5.15 would silently misread."""

import re
from pathlib import Path
from xml.etree import ElementTree

from PySide6 import QtUiTools, QtWidgets

from Testing.SlicerHost import ctk_widgets, mrml_widgets

STAND_INS = {kind.__name__: kind for kind in (*ctk_widgets.WIDGETS, *mrml_widgets.WIDGETS)}
_HANDLED_BY_LOADER = {"buddy"}


def check_ui_file(path):
    text = Path(path).read_text(encoding="utf-8")
    assert not re.search(r"\w+::\w+::\w+", text), f"{path} spells an enum the Qt 6 way"
    root = ElementTree.fromstring(text)
    declared = {element.text for element in root.iterfind("customwidgets/customwidget/class")}
    for widget in root.iter("widget"):
        name = widget.get("class")
        assert name in declared if name in STAND_INS else hasattr(QtWidgets, name), f"{name}: undeclared or no stand-in"
        meta = (STAND_INS.get(name) or getattr(QtWidgets, name)).staticMetaObject
        for setting in {element.get("name") for element in widget.iterfind("property")} - _HANDLED_BY_LOADER:
            assert meta.indexOfProperty(setting) >= 0, f"{name} has no property {setting}"


class QUiLoader(QtUiTools.QUiLoader):
    def load(self, file):
        check_ui_file(file.fileName())
        return super().load(file)

    def createWidget(self, kind, parent=None, name=""):
        if kind not in STAND_INS:
            return super().createWidget(kind, parent, name)
        widget = STAND_INS[kind](parent)
        widget.setObjectName(name)
        return widget
