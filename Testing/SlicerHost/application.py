"""The stand-in for slicer.app, over a real scene with Slicer's own logics."""

import types

import slicer
import vtk
from PySide6.QtCore import Property, QEvent, QObject, Signal
from PySide6.QtWidgets import QApplication

_LOGICS = {
    "Data": "vtkSlicerDataModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Models": "vtkSlicerModelsLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Sequences": "vtkSlicerSequencesLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Plots": "vtkSlicerPlotsLogic",
    "Cameras": "vtkSlicerCamerasModuleLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
}


def _start_logics(temporary):
    scene = slicer.mrmlScene = slicer.vtkMRMLScene()
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    application.SetTemporaryPath(temporary)
    scene.SetCacheManager(slicer.vtkCacheManager())
    scene.SetDataIOManager(slicer.vtkDataIOManager())
    scene.GetDataIOManager().SetCacheManager(scene.GetCacheManager())
    scene.GetCacheManager().SetRemoteCacheDirectory(temporary)
    application.SetSliceLogics(vtk.vtkCollection())
    application.SetViewLogics(vtk.vtkCollection())
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
    for singleton in (slicer.vtkMRMLLayoutNode(), slicer.vtkMRMLCrosshairNode()):
        scene.AddNode(singleton)
    slicer.modules = types.SimpleNamespace()
    logics = {"Colors": application.GetColorLogic()} | {name: getattr(slicer, kind)() for name, kind in _LOGICS.items()}
    for name, logic in logics.items():
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
    application.GetColorLogic().AddDefaultColorNodes()
    return application


class _IOManager:
    """Scenes only: slicer-core has no readers for the other file types."""

    def __init__(self, logic):
        self._logic = logic

    def loadNodes(self, kind, properties, nodes, messages):
        assert kind == "SceneFile"
        return slicer.mrmlScene.ReadFromMRB(properties["fileName"], bool(properties.get("clear")), messages)

    def saveNodes(self, kind, properties, messages):
        assert kind == "SceneFile"
        return slicer.mrmlScene.WriteToMRB(properties["fileName"], None, messages)


class qSlicerApplication(QObject):
    """Slicer as started with --no-main-window."""

    startupCompleted = Signal()
    aboutToQuit = Signal()
    applicationName = Property(str, lambda self: "Slicer")
    temporaryPath = Property(
        str, lambda self: self._logic.GetTemporaryPath(), lambda self, path: self._logic.SetTemporaryPath(path)
    )

    def __init__(self, temporary):
        super().__init__()
        self._logic = _start_logics(temporary)
        self._windows = []

    def applicationLogic(self):
        return self._logic

    def processEvents(self, *flags):
        QApplication.processEvents(*flags)
        QApplication.sendPostedEvents(None, QEvent.DeferredDelete)

    def testingEnabled(self):
        return False

    def topLevelWidgets(self):
        return self._windows

    def layoutManager(self):
        return None

    def coreIOManager(self):
        return _IOManager(self._logic)

    def moduleManager(self):
        return types.SimpleNamespace(module=lambda name: getattr(slicer.modules, name.lower(), None))
