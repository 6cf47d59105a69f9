"""The host must refuse what would break in Slicer, or the other tests here prove nothing."""

import numpy as np
import pytest
import qt
import slicer

from Testing.InSlicer.launching import ROOT
from Testing.SlicerHost.ui_loader import check_ui_file


@pytest.mark.parametrize(
    "code",
    [
        "qt.QLineEdit().text()",
        "qt.QCheckBox().isChecked()",
        "qt.QLineEdit().setText(text='keyword')",
        "qt.QLabel().myOwnAttribute = 1",
        "qt.QTimer().singleShot = True",
        "qt.QDoubleSpinBox().connect('valueChanged(int)', print)",
        "qt.QPushButton().clicked.connect(print)",
        "qt.QSpinBox().setValue(np.int64(1))",
        "qt.Qt.AlignmentFlag.AlignRight",
        "bytes(qt.QByteArray(b'abc'))",
    ],
)
def test_what_pythonqt_refuses_is_refused(code):
    with pytest.raises((AttributeError, TypeError)):
        exec(code, {"qt": qt, "np": np})


def test_the_product_may_use_only_checked_names():
    qt6_only = compile("qt.QProcess().startCommand", str(ROOT / "regsure" / "scene" / "example.py"), "exec")
    with pytest.raises(AssertionError, match="has not been checked"):
        exec(qt6_only)


def test_an_error_in_a_slot_or_an_observer_fails_the_test(host):
    button, node = qt.QPushButton(), slicer.vtkMRMLTextNode()
    button.connect("clicked()", lambda: 1 / 0)
    node.AddObserver("ModifiedEvent", lambda *event: 1 / 0)
    for trigger in (button.click, node.Modified):
        trigger()
        with pytest.raises(ZeroDivisionError):
            host.raise_swallowed()


def test_a_selector_gets_no_scene_from_its_parent(host):
    parent = slicer.qMRMLWidget()
    selector = slicer.qMRMLNodeComboBox(parent)
    parent.setMRMLScene(slicer.mrmlScene)
    assert not selector.enabled


@pytest.mark.parametrize(
    "widget",
    [
        '<widget class="QLabel"><property name="alignment"><set>Qt::AlignmentFlag::AlignTop</set></property></widget>',
        '<widget class="QLabel"><property name="texts"/></widget>',
        '<widget class="qMRMLNodeComboBox"/>',
    ],
)
def test_a_ui_file_that_slicer_would_misread_is_refused(tmp_path, widget):
    (tmp_path / "panel.ui").write_text(f"<ui>{widget}</ui>")
    with pytest.raises(AssertionError):
        check_ui_file(tmp_path / "panel.ui")
