"""What the three module classes have in common: their description, their sample data and their self-test.

Slicer runs the entry files at every start, so they and this file import nothing heavy until it is used.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from regsure.scene.worker.process import package_folder
from regsure.transforms.formats import hdf5

hdf5.package_folders.append(package_folder())


def made_when_called(name: str) -> Callable[..., Any]:
    """Stands for the class "module:Class". Slicer looks up each module's widget class when it starts."""
    return lambda *arguments: resolve_name(name)(*arguments)


def imported_when_asked(name: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that offers the class "module:Class"."""

    def find(wanted: str) -> Any:
        if wanted != name.partition(":")[2]:
            raise AttributeError(wanted)
        return resolve_name(name)

    return find


def once_started(action: Callable[[], object]) -> None:
    """Call it when Slicer's own modules are loaded. They already are if Extension Wizard adds ours."""
    if hasattr(slicer.modules, "markups"):
        action()
    else:
        slicer.app.connect("startupCompleted()", action)


def describe(module: Any, title: str, help_text: str, sample_name: str, logic: str) -> None:
    """Fill in a ScriptedLoadableModule, and offer the sample of its `logic` class in the Sample Data module."""
    parent = module.parent
    parent.title = title
    parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
    parent.contributors = ["The RegSure developers"]
    parent.helpText = help_text + " " + _("RegSure is research software and not a medical device.")
    parent.acknowledgementText = _("Part of the RegSure extension. Its manual names the methods that it builds on.")

    def register_sample() -> None:
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="RegSure",
            sampleName=sample_name,
            uris="",  # Slicer requires one, though nothing is downloaded.
            fileNames=None,
            nodeNames=None,
            customDownloader=lambda source: resolve_name(logic)().loadSample(),
            thumbnailFileName=module.resourcePath(f"Icons/{module.moduleName}.png"),
        )

    once_started(register_sample)


class SelfTest(ScriptedLoadableModuleTest):
    """Slicer runs every method with "test" in its name, each in an empty scene."""

    def setUp(self) -> None:
        from regsure.scene.worker.client import worker

        slicer.mrmlScene.Clear()
        worker.may_install |= slicer.app.testingEnabled()  # Under ctest, nobody can answer the prompt.
