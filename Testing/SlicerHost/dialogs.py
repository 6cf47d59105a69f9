"""Stand-ins for modal dialogs."""

from PySide6.QtCore import QObject
from PySide6.QtGui import QDesktopServices as _QDesktopServices
from PySide6.QtWidgets import QFileDialog as _QFileDialog

from Testing.support.slicer_user import ask, dialogs


class QFileDialog(_QFileDialog):
    getExistingDirectory = staticmethod(lambda parent, caption, folder="": ask(caption))
    getSaveFileName = staticmethod(lambda parent, caption, path="", filter="": ask(caption))  # A string, not a pair.
    getOpenFileName = getSaveFileName


class QDesktopServices(_QDesktopServices):
    openUrl = staticmethod(lambda url: dialogs.append(url.toLocalFile()) or True)


def main_window():
    """What slicer.util.mainWindow looks for."""
    return QObject(objectName="qSlicerMainWindow")
