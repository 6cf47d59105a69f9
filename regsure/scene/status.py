"""The part of every panel under its main button: why it is disabled, progress with Cancel, and the verdict."""

from collections.abc import Iterable
from typing import Any

import qt
from slicer.i18n import tr as _

from regsure.verdict import Verdict

# Translucent, so that the theme's own text colour reads well in the light and in the dark style.
_COLOURS: dict[str, tuple[int, int, int]] = {
    Verdict.RELIABLE: (46, 160, 67),
    Verdict.CHECK: (227, 160, 8),
    Verdict.FAILED: (218, 54, 51),
    "note": (128, 128, 128),
}


def verdict_title(verdict: str) -> str:
    titles = {Verdict.RELIABLE: _("Reliable"), Verdict.CHECK: _("Check the result"), Verdict.FAILED: _("Failed")}
    return str(titles[Verdict(verdict)])


def plain_label() -> Any:
    """A wrapping label that never reads a node's name as HTML."""
    label = qt.QLabel()
    label.textFormat = qt.Qt.PlainText
    label.wordWrap = True
    label.textInteractionFlags = qt.Qt.TextSelectableByMouse
    return label


class Banner:
    """A coloured box with a bold title and lines of detail. It is hidden while it has no title."""

    def __init__(self, layout: Any) -> None:
        self.frame = qt.QFrame()
        self.title, self.details = plain_label(), plain_label()
        self.frame.objectName = "banner"
        self.title.styleSheet = "font-weight: bold"
        inside = qt.QVBoxLayout(self.frame)
        inside.addWidget(self.title)
        inside.addWidget(self.details)
        layout.addWidget(self.frame)
        self._kind = ""
        self.clear()

    def show(self, kind: str, title: str, details: Iterable[str] = ()) -> None:
        """`kind` is a verdict or "note"."""
        if kind != self._kind:  # A style sheet is slow to apply, and a live panel calls this for every drag.
            self._kind = kind
            colour = ", ".join(map(str, _COLOURS[kind]))
            self.frame.styleSheet = f"#banner {{background: rgba({colour}, 40); border-left: 5px solid rgb({colour})}}"
        lines = list(details)
        if len(lines) > 1:
            lines = [f"• {line}" for line in lines]
        self.title.text = title
        self.details.text = "\n".join(lines)
        self.details.visible = bool(self.details.text)
        self.frame.visible = bool(title)

    def clear(self) -> None:
        self.show("note", "")


class Status:
    """`message` tells how the last action ended; `verdict` describes the result that the scene holds."""

    def __init__(self, area: Any) -> None:
        layout = qt.QVBoxLayout(area)
        layout.setContentsMargins(0, 0, 0, 0)
        self.hint = plain_label()
        self.bar = qt.QProgressBar()
        self.cancelButton = qt.QPushButton(_("Cancel"))
        self.cancelButton.toolTip = _("Stop the work and leave the scene as it was.")
        row = qt.QHBoxLayout()
        row.addWidget(self.bar, 1)
        row.addWidget(self.cancelButton)
        layout.addLayout(row)
        layout.addWidget(self.hint)
        self.message, self.verdict = Banner(layout), Banner(layout)
        self.show_busy(False)

    def show_hint(self, text: str) -> None:
        self.hint.text = text
        self.hint.visible = bool(text)

    def show_busy(self, busy: bool) -> None:
        self.bar.visible = self.cancelButton.visible = busy
        self.bar.value = 0
        self.show_hint("")

    def show_progress(self, fraction: float, message: str) -> None:
        self.bar.value = max(self.bar.value, round(100 * fraction))
        self.show_hint(message)
