"""The first-use installation, with the real pip and a wheel made here in place of the real requirements."""

import shutil
import zipfile

import pytest
import qt
import slicer

import regsure
from regsure.scene.headless import main
from regsure.scene.task import run
from regsure.scene.worker.client import worker
from regsure.scene.worker.process import WorkerError, package_folder
from Testing.InSlicer.launching import ROOT


@pytest.fixture
def wheels(host, tmp_path, monkeypatch):
    """A copy of the package that requires regsure-probe, which only the returned folder offers."""
    copy = shutil.copytree(ROOT / "regsure", tmp_path / "copy" / "regsure", ignore=shutil.ignore_patterns("*.npz"))
    (copy / "requirements" / "worker.txt").write_text("# A comment\nregsure-probe>=2\nabsent; os_name == 'other'\n")
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels" / "regsure_probe-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("regsure_probe.py", "")
        wheel.writestr("numba.py", "")  # The worker tries to load that one, and Slicer has none.
        wheel.writestr("regsure_probe-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: regsure-probe\nVersion: 2\n")
        wheel.writestr(
            "regsure_probe-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("regsure_probe-2.dist-info/RECORD", "")
    monkeypatch.setattr(regsure, "__file__", str(copy / "__init__.py"))
    monkeypatch.setattr(worker, "may_install", False)
    monkeypatch.setenv("REGSURE_PACKAGES", str(tmp_path / "packages é"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    worker.stop()
    yield tmp_path / "wheels"
    worker.stop()


def test_packages_are_installed_after_one_prompt_into_their_own_folder(host, wheels):
    host.panel("RegSelect")
    host.answers += [qt.QMessageBox.Cancel, qt.QMessageBox.Ok]
    with pytest.raises(WorkerError, match="cannot run without"):
        run(worker.prepare())
    assert not package_folder().parent.exists()
    run(worker.prepare())
    worker.stop()
    run(worker.prepare())
    assert len(host.dialogs) == 2
    assert "packages: regsure-probe." in host.dialogs[0]
    assert list(package_folder().parent.iterdir()) == [package_folder()]
    assert (package_folder() / "regsure_probe.py").exists()


def test_headless_needs_the_flag_and_a_failed_install_says_what_to_do(wheels, capsys, monkeypatch):
    monkeypatch.setattr(slicer.util, "mainWindow", lambda: None)
    assert main(["demo"]) == 1
    assert "--install-packages" in capsys.readouterr().err
    shutil.rmtree(wheels)
    assert main(["--install-packages"]) == 1
    message = capsys.readouterr().err
    assert "Check the internet connection" in message
    assert "No matching distribution found for regsure-probe" in message
    assert not list(package_folder().parent.glob("*"))
