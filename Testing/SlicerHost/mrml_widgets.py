"""Stand-ins for Slicer's widgets. Each public name is a property, slot, signal or invokable of the original.

As in Slicer, none of them has a scene until `setMRMLScene` is called on it.
"""

import slicer
import vtk
from PySide6.QtCore import Property, Qt, Signal
from PySide6.QtWidgets import QComboBox, QSlider, QSpinBox, QToolButton, QWidget

from Testing.SlicerHost.ctk_widgets import side_by_side, stored


class qMRMLWidget(QWidget):
    _scene = None

    def setMRMLScene(self, scene):
        self._scene = scene

    def mrmlScene(self):
        return self._scene


class qMRMLNodeComboBox(QWidget):
    """Like the original, it selects a neighbour when its node is removed, and the first node if it has no None.

    When a scene has been imported or closed, it drops all its nodes, with the usual signals, and lists them anew.
    """

    _signatures = ("currentNodeChanged(vtkMRMLNode*)", "nodeAboutToBeRemoved(vtkMRMLNode*)")
    currentNodeChanged = Signal(object)
    nodeAboutToBeRemoved = Signal(object)
    nodeTypes = stored("QStringList", "nodeTypes", [])
    hideChildNodeTypes = stored("QStringList", "hideChildNodeTypes", [])
    showChildNodeTypes = stored(bool, "showChildNodeTypes", True)
    showHidden = stored(bool, "showHidden", False)
    noneEnabled = stored(bool, "noneEnabled", False)
    noneDisplay = stored(str, "noneDisplay", "None")
    addEnabled = stored(bool, "addEnabled", True)
    removeEnabled = stored(bool, "removeEnabled", True)
    renameEnabled = stored(bool, "renameEnabled", False)
    selectNodeUponCreation = stored(bool, "selectNodeUponCreation", True)
    baseName = stored(str, "baseName", "")
    currentNodeID = Property(
        str, lambda self: self._box.currentData() or "", lambda self, id: self.setCurrentNodeID(id)
    )

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene = None
        self._box = QComboBox()
        self._box.setSizeAdjustPolicy(QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self._box.currentIndexChanged.connect(self._announce)
        side_by_side(self, self._box)
        self.setEnabled(False)

    def setMRMLScene(self, scene):
        if scene is self._scene:
            return
        self._scene = scene
        self.setEnabled(True)
        if self.noneEnabled:
            self._box.addItem(self.noneDisplay, "")
        self._rebuild()

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def added(caller, event, node):
            if not scene.IsImporting():
                self._add(node)

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def removed(caller, event, node):
            if not scene.IsClosing():
                self._remove(node.GetID())

        scene.AddObserver(scene.NodeAddedEvent, added, 10)
        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, removed, -10)
        for event in (scene.EndImportEvent, scene.EndCloseEvent):
            scene.AddObserver(event, self._rebuild)

    def _rebuild(self, *event):
        for id in filter(None, [self._box.itemData(row) for row in range(self._box.count())]):
            self._remove(id)
        for node in self._scene.GetNodes():
            self._add(node)

    def _add(self, node):
        fits = any(map(node.IsA, self.nodeTypes)) if self.showChildNodeTypes else node.GetClassName() in self.nodeTypes
        hidden = node.GetHideFromEditors() and not self.showHidden
        if fits and not hidden and not any(map(node.IsA, self.hideChildNodeTypes)):
            self._box.addItem(node.GetName(), node.GetID())

    def _remove(self, id):
        if self._box.findData(id) >= 0:
            if node := self._scene.GetNodeByID(id):
                self.nodeAboutToBeRemoved.emit(node)
            self._box.removeItem(self._box.findData(id))

    def _announce(self, index):
        self.currentNodeChanged.emit(self.currentNode())

    def currentNode(self):
        return self._scene.GetNodeByID(self.currentNodeID) if self.currentNodeID else None

    def setCurrentNodeID(self, id):
        index = self._box.findData(id)
        self._box.setCurrentIndex(max(index, 0) if self.noneEnabled else index)

    def setCurrentNode(self, node):
        self.setCurrentNodeID(node.GetID() if node else "")

    def addNode(self):
        node = self._scene.AddNewNodeByClass(self.nodeTypes[0], self._scene.GenerateUniqueName(self.baseName or "Node"))
        if self.selectNodeUponCreation:
            self.setCurrentNode(node)
        return node


class qMRMLCheckableNodeComboBox(qMRMLNodeComboBox):
    checkedNodesChanged = Signal()

    def __init__(self, parent=None):
        super().__init__(parent)
        self._checked = []

    def _announce(self, index=0):
        self._box.setEditable(True)
        self._box.setEditText(", ".join(node.GetName() for node in self._checked) or "None")

    def _remove(self, id):
        self._checked = [node for node in self._checked if node.GetID() != id]
        super()._remove(id)

    def checkedNodes(self):
        return sorted(self._checked, key=lambda node: self._box.findData(node.GetID()))

    def setCheckState(self, node, state):
        if self._box.findData(node.GetID()) >= 0 and (state == Qt.Checked) != (node in self._checked):
            (self._checked.append if state == Qt.Checked else self._checked.remove)(node)
            self._announce()
            self.checkedNodesChanged.emit()


class qSlicerMarkupsPlaceWidget(qMRMLWidget):
    ShowPlaceMultipleMarkupsOption, HidePlaceMultipleMarkupsOption = 0, 1
    ForcePlaceSingleMarkup, ForcePlaceMultipleMarkups = 2, 3
    buttonsVisible = stored(bool, "buttonsVisible", True)
    placeMultipleMarkups = stored(int, "placeMultipleMarkups", 0)
    placeModeEnabled = Property(bool, lambda self: self._placing(), lambda self, on: self.setPlaceModeEnabled(on))

    def __init__(self, parent=None):
        super().__init__(parent)
        self._node = None
        self._button = QToolButton(text="Place", enabled=False)
        self._button.clicked.connect(lambda: self.setPlaceModeEnabled(not self._placing()))
        self._delete = QToolButton(text="Delete")
        side_by_side(self, self._button, self._delete)

    def _placing(self):
        interaction = slicer.app.applicationLogic().GetInteractionNode()
        active = self._node is not None and slicer.modules.markups.logic().GetActiveListID() == self._node.GetID()
        return active and interaction.GetCurrentInteractionMode() == interaction.Place

    def placeButton(self):
        return self._button

    def deleteButton(self):
        return self._delete

    def currentNode(self):
        return self._node

    def setCurrentNode(self, node):
        self._node = node
        self._button.setEnabled(node is not None)

    def setPlaceModeEnabled(self, on):
        interaction = slicer.app.applicationLogic().GetInteractionNode()
        if on:
            assert self._scene is not None, "Slicer cannot place points without setMRMLScene"
            slicer.modules.markups.logic().SetActiveList(self._node)
            interaction.SetPlaceModePersistence(self.placeMultipleMarkups == self.ForcePlaceMultipleMarkups)
        interaction.SetCurrentInteractionMode(interaction.Place if on else interaction.ViewTransform)


class qMRMLSequenceBrowserSeekWidget(qMRMLWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self._slider = QSlider(Qt.Horizontal)
        side_by_side(self, self._slider)

    def setMRMLSequenceBrowserNode(self, browser):
        self._slider.setMaximum(browser.GetNumberOfItems() - 1 if browser else 0)
        self._slider.setValue(browser.GetSelectedItemNumber() if browser else 0)


class qMRMLSequenceBrowserPlayWidget(qMRMLWidget):
    RecordingControlsVisible = stored(bool, "RecordingControlsVisible", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        # First, previous, play, next, last, the rate and the loop: as wide as the original.
        side_by_side(
            self, *(QToolButton(text=sign) for sign in "«<▶>»"), QSpinBox(suffix="fps", value=10), QToolButton(text="↻")
        )

    def setMRMLSequenceBrowserNode(self, browser):
        self.setEnabled(browser is not None)


WIDGETS = (
    *(qMRMLWidget, qMRMLNodeComboBox, qMRMLCheckableNodeComboBox, qSlicerMarkupsPlaceWidget),
    *(qMRMLSequenceBrowserSeekWidget, qMRMLSequenceBrowserPlayWidget),
)
