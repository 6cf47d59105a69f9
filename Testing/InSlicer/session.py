"""Runs inside Slicer: installs pytest beside the worker's packages, runs the tests, and quits with their status."""

import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import qt
import slicer

TOOLS = ("pytest", "hypothesis")
TESTS = ("Testing/scene", "Testing/InSlicer/application_checks.py")
LEFT_OUT = "--ignore=Testing/scene/test_host.py"  # It tests the stand-ins.


def run_tests():
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    from regsure.scene.worker.process import package_folder
    from Testing.InSlicer.launching import ROOT, WORK

    tools = WORK / "tools" / package_folder().name
    if not tools.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", tools, *TOOLS], check=True)
    # Last, so that Slicer's own packages win. The scripts that the tests start in another Slicer have only those.
    sys.path += [str(tools), str(package_folder())]
    sys.modules["h5py"] = None  # RegSure would use it if Slicer had it, and only the worker has.
    import pytest

    arguments = json.loads(os.environ["REGSURE_TEST_ARGUMENTS"])
    chosen = [] if any(ROOT / "Testing" in (ROOT / word).parents for word in arguments) else TESTS
    os.chdir(ROOT)
    sys.stdout = sys.stderr = open(1, "w", encoding="utf-8", buffering=1, closefd=False)  # noqa: SIM115
    return int(pytest.main([*chosen, LEFT_OUT, "--capture=sys", *arguments]))


def main():
    status = 1
    try:
        status = run_tests()
    except BaseException:
        traceback.print_exc()
    slicer.util.exit(status)


qt.QTimer.singleShot(0, main)  # Once Slicer has finished starting.
