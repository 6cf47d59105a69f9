"""What the three module classes have in common: their description, their sample data and their self-test."""

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from regsure.scene.worker.client import worker


def describe(module: Any, title: str, help_text: str, sample_name: str, load_sample: Callable[[], object]) -> None:
    """Fill in a ScriptedLoadableModule, and offer its generated sample in the Sample Data module."""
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
            customDownloader=lambda source: load_sample(),
            thumbnailFileName=module.resourcePath(f"Icons/{module.moduleName}.png"),
        )

    slicer.app.connect("startupCompleted()", register_sample)


class SelfTest(ScriptedLoadableModuleTest):
    """Slicer runs every method with "test" in its name, each in an empty scene."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()
        worker.may_install |= slicer.app.testingEnabled()  # Under ctest, nobody can answer the prompt.
