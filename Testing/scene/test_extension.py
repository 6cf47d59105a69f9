"""What a built extension holds, and what the three panels have in common."""

import json
import re
from xml.etree import ElementTree

import pytest
import qt
import slicer

from Testing.InSlicer.launching import MODULES, ROOT


@pytest.mark.parametrize("name", MODULES)
def test_every_file_of_a_module_is_in_its_install_list(name):
    script = (ROOT / name / "CMakeLists.txt").read_text()
    listed = set(re.findall(r"[\w/]+\.\w+", script.partition("slicer_add_python_unittest")[0]))
    files = {path.relative_to(ROOT / name).as_posix() for path in (ROOT / name).rglob("*") if path.is_file()}
    assert listed == {file for file in files if "__pycache__" not in file} - {"CMakeLists.txt"}
    assert f"add_subdirectory({name})" in (ROOT / "CMakeLists.txt").read_text()
    assert f"class {name}(ScriptedLoadableModule):" in (ROOT / name / f"{name}.py").read_text()  # For Extension Wizard.


def test_every_file_of_the_package_and_the_entry_script_are_installed():
    script = (ROOT / "CMakeLists.txt").read_text()
    assert re.search(r"GLOB_RECURSE PACKAGE_FILES .* regsure/\*\)", script)
    assert all(f"Resources/{file.name}" in script for file in (ROOT / "Resources").glob("*.py"))


def test_the_metadata_suits_extension_wizard_and_the_catalog():
    script = (ROOT / "CMakeLists.txt").read_text()
    assert re.search(r'set\(EXTENSION_HOMEPAGE ".*"\)', script)  # Without it, Select Extension fails.
    assert all((ROOT / name).is_file() for name in re.findall(r"_FILE \${CMAKE_CURRENT_SOURCE_DIR}/(.*)\)", script))
    assert {"$schema", "category", "scm_url"} <= json.loads((ROOT / "RegSure.json").read_text()).keys()


def controls(widget):
    """The widgets that a user operates, without their inner parts."""
    for child in widget.children():
        if hasattr(child, "toolTip"):
            if child.className() in ("QWidget", "QFrame", "QGroupBox", "qMRMLWidget", "ctkCollapsibleButton"):
                yield from controls(child)
            elif child.className() not in ("QLabel", "QProgressBar"):
                yield child


@pytest.mark.parametrize("name", MODULES)
def test_every_control_has_a_tooltip_and_a_disabled_button_says_why(host, name):
    found = list(controls(host.panel(name).form))
    assert len(found) > 10
    assert [control.name for control in found if not control.toolTip] == []
    disabled = [button for button in found if isinstance(button, qt.QPushButton) and not button.enabled]
    assert disabled
    assert [button.name for button in disabled if "<b>" not in button.toolTip] == []


@pytest.mark.parametrize("name", MODULES)
def test_the_panels_are_laid_out_alike(host, name):
    panel = host.panel(name)
    buttons = [control.text for control in controls(panel.form) if isinstance(control, qt.QPushButton)]
    assert "Load sample" in buttons
    assert "Save report..." in buttons
    assert panel.status.hint.text.startswith("Choose")
    assert panel.parent.minimumSizeHint.width() <= 480
    assert slicer.util.getModule(name).categories == ("Registration",)
    strings = ElementTree.parse(ROOT / name / "Resources" / "UI" / f"{name}.ui").iterfind(".//property/string")
    assert not any(string.get("notr") for string in strings)


@pytest.mark.parametrize("name", MODULES)
def test_a_scene_from_a_newer_release_is_refused_and_left_alone(host, name):
    panel = host.panel(name)
    node = panel.logic.getParameterNode()
    node.SetParameter("format", "99")
    assert "newer RegSure" in panel.status.message.details.text
    panel.ui.model.setCurrentIndex(1 + (panel.ui.model.currentIndex == 1))
    assert node.GetParameter("format") == "99"


@pytest.mark.parametrize("name", MODULES)
def test_adding_a_scene_keeps_what_the_panel_had_chosen(host, name, tmp_path):
    (tmp_path / "other.mrml").write_text('<MRML version="Slicer4.4.0"><Text id="vtkMRMLTextNode1" name="Note"/></MRML>')
    panel = host.panel(name)
    host.click(panel, panel.ui.sampleButton)
    selectors = {key: box for key, box in vars(panel.ui).items() if box.className() == "qMRMLNodeComboBox"}
    chosen = {key: box.currentNode() for key, box in selectors.items()}
    assert any(chosen.values())
    slicer.mrmlScene.SetURL(str(tmp_path / "other.mrml"))
    assert slicer.mrmlScene.Import()
    assert {key: getattr(panel.settings, key) for key in selectors} == chosen
    assert {key: box.currentNode() for key, box in selectors.items()} == chosen
