"""Stand-ins for modal dialogs. A test queues the user's answers; a dialog that nobody expected is an error."""

from PySide6.QtCore import QObject
from PySide6.QtGui import QDesktopServices as _QDesktopServices
from PySide6.QtWidgets import QFileDialog as _QFileDialog

answers = []
shown = []


def ask(text, **options):
    """Takes the place of slicer.util.messageBox."""
    shown.append(text)
    assert answers, f"A dialog would block here: {text}"
    return answers.pop(0)


class QFileDialog(_QFileDialog):
    getExistingDirectory = staticmethod(lambda parent, caption, folder="": ask(caption))
    getSaveFileName = staticmethod(lambda parent, caption, path="", filter="": ask(caption))  # A string, not a pair.
    getOpenFileName = getSaveFileName


class QDesktopServices(_QDesktopServices):
    openUrl = staticmethod(lambda url: shown.append(url.toLocalFile()) or True)


def main_window():
    """What slicer.util.mainWindow looks for."""
    return QObject(objectName="qSlicerMainWindow")
