"""Stand-ins for CTK's widgets. Each public name is a property, slot, signal or invokable of the original."""

from PySide6.QtCore import Property, Signal
from PySide6.QtWidgets import QGroupBox, QHBoxLayout, QLineEdit, QToolButton, QWidget


def stored(kind, name, default, changed=None):
    """A Qt property that keeps its value, and then calls the method named `changed`."""

    def put(self, value):
        vars(self)["_" + name] = value
        if changed:
            getattr(self, changed)()

    return Property(kind, lambda self: vars(self).get("_" + name, default), put)


def side_by_side(parent, *widgets):
    row = QHBoxLayout(parent)
    row.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        row.addWidget(widget)


class ctkCollapsibleButton(QGroupBox):
    contentsCollapsed = Signal(bool)
    text = stored(str, "text", "", "_fold")
    collapsed = stored(bool, "collapsed", False, "_fold")
    _was_collapsed = False

    def _fold(self):
        self.setTitle(("▸ " if self.collapsed else "▾ ") + self.text)
        self.setMaximumHeight(22 if self.collapsed else 16777215)
        if self.collapsed != self._was_collapsed:
            self._was_collapsed = self.collapsed
            self.contentsCollapsed.emit(self.collapsed)


class ctkPathLineEdit(QWidget):
    Dirs, Files, Drives, Readable, Writable = 1, 2, 4, 16, 32
    currentPathChanged = Signal(str)
    currentPath = Property(str, lambda self: self._edit.text(), lambda self, path: self._edit.setText(path))
    filters = stored(int, "filters", 7)
    nameFilters = stored("QStringList", "nameFilters", [])
    showHistoryButton = stored(bool, "showHistoryButton", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._edit = QLineEdit()
        self._edit.textChanged.connect(self.currentPathChanged)
        side_by_side(self, self._edit, QToolButton(text="..."))


WIDGETS = (ctkCollapsibleButton, ctkPathLineEdit)
