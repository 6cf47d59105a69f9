"""Stand-ins for slicer.ScriptedLoadableModule and SampleData, and the loading of a module as Slicer does it."""

import importlib.util
import sys
import types
import unittest
from dataclasses import dataclass, field
from pathlib import Path

import qt
import slicer


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent
        self.moduleName = type(self).__name__

    def resourcePath(self, filename):
        return str(Path(self.parent.path).parent / "Resources" / filename)


class ScriptedLoadableModuleWidget:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Widget")
        self.parent = parent
        self.layout = parent.layout()

    def resourcePath(self, filename):
        return str(Path(slicer.util.modulePath(self.moduleName)).parent / "Resources" / filename)

    def setup(self):
        pass

    def cleanup(self):
        pass


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        node = slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(self.moduleName)
            node.SetName(self.moduleName)
            node = slicer.mrmlScene.AddNode(node)
        node.SetAttribute("ModuleName", self.moduleName)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.app.processEvents()

    def runTest(self):
        # Slicer calls every member with "test" in its name, so a helper must not have it there.
        for name in [name for name in dir(self) if "test" in name and callable(getattr(self, name))]:
            self.setUp()
            getattr(self, name)()
            self.tearDown()


class SampleDataLogic:
    @staticmethod
    def registerCustomSampleDataSource(
        category, sampleName, uris, fileNames, nodeNames, customDownloader, thumbnailFileName
    ):
        assert isinstance(uris, str), "Slicer fails on a source without `uris`, even if it has a custom downloader"
        assert Path(thumbnailFileName).is_file()
        source = types.SimpleNamespace(sampleName=sampleName, customDownloader=customDownloader)
        vars(slicer.modules).setdefault("sampleDataSources", {}).setdefault(category, []).append(source)


@dataclass(slots=True)
class qSlicerScriptedLoadableModule:
    name: str
    path: str
    title: str = ""
    categories: list = field(default_factory=list)
    dependencies: list = field(default_factory=list)
    contributors: list = field(default_factory=list)
    helpText: str = ""
    acknowledgementText: str = ""
    _widget: object = None

    def __setattr__(self, name, value):
        """PythonQt gives a list of strings back as a tuple."""
        object.__setattr__(self, name, tuple(value) if isinstance(value, list) else value)

    def widgetRepresentation(self):
        if self._widget is None:
            parent = slicer.qMRMLWidget()
            parent.setLayout(qt.QVBoxLayout())
            parent.setMRMLScene(slicer.mrmlScene)
            self._widget = getattr(sys.modules[self.name], self.name + "Widget")(parent)
            self._widget.setup()
        return qSlicerScriptedLoadableModuleWidget(self._widget)


@dataclass
class qSlicerScriptedLoadableModuleWidget:
    _widget: object

    def self(self):
        return self._widget


def load_folder(folder):
    """Every .py directly in the folder is a module, and needs a class of its name."""
    sys.path.append(str(folder))
    for path in sorted(folder.glob("*.py")):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        source = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(source)
        module = qSlicerScriptedLoadableModule(path.stem, str(path))
        setattr(slicer.modules, path.stem + "Instance", getattr(source, path.stem)(module))
        setattr(slicer.modules, path.stem.lower(), module)
