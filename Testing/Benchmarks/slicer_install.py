"""The first-use installation as on a Mac: python -m Testing.Benchmarks.slicer_install PYTHON3.12 FOLDER

Makes a Python with Slicer 5.12's packages in FOLDER, installs the worker's packages with the last numba for x86_64
Macs, runs the modules' self-tests, and checks that the requirements resolve for Slicer's three platforms.
It needs the package index.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SLICER = ("numpy==2.4.6", "scipy==1.17.1", "SimpleITK==2.5.5", "pydicom==3.0.2", "packaging")
HOST = ("slicer-core==5.12.4", "PySide6-Essentials")
PLATFORMS = {
    "Windows": ["win_amd64"],
    "Linux": ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))],
    "macOS x86_64": ["macosx_13_0_x86_64"],
}
SELF_TESTS = """
import sys, numpy
for name in ("RegSelect", "MSTSequence", "LandmarkError"):
    getattr(sys.modules[name], name + "Test")().runTest()
print("Self-tests passed, with numpy", numpy.__version__, "in Slicer's process")
sys.exit(0)
"""


def output_of(*command, **environment):
    options = {"cwd": ROOT, "env": os.environ | environment, "text": True, "stdout": subprocess.PIPE}
    return subprocess.run(command, check=True, **options).stdout


def resolved(python, tags):
    requirements = ROOT / "regsure" / "requirements"
    report = output_of(
        *(python, "-m", "pip", "install", "--dry-run", "--quiet", "--report", "-", "--ignore-installed"),
        *("--only-binary", ":all:", "--target", "unused", *(f"--platform={tag}" for tag in tags)),
        *("-r", requirements / "worker.txt", "-c", requirements / "bundled.txt"),
    )
    return {entry["metadata"]["name"]: entry["metadata"]["version"] for entry in json.loads(report)["install"]}


def main(interpreter, folder):
    folder = Path(folder).absolute()
    python, packages = folder / "slicer" / "bin" / "python", folder / "packages"
    output_of(interpreter, "-m", "venv", folder / "slicer")
    output_of(python, "-m", "pip", "install", "--quiet", "--no-compile", *SLICER, *HOST)
    before = output_of(python, "-m", "pip", "freeze")
    (folder / "mac.txt").write_text("numba==0.62.1")
    (folder / "self_tests.py").write_text(SELF_TESTS)
    host, settings = (python, "-m", "Testing.SlicerHost"), {"REGSURE_PACKAGES": str(packages), "REGSURE_HISTORY": "off"}
    entry = ROOT / "Resources" / "RegSureHeadless.py"
    output_of(*host, entry, "--install-packages", PIP_CONSTRAINT=str(folder / "mac.txt"), **settings)
    print("In the worker:", *sorted(path.stem for path in packages.glob("*/num*.dist-info")))
    print("Size:", sum(path.stat().st_size for path in packages.rglob("*")) // 10**6, "MB")
    assert output_of(python, "-m", "pip", "freeze") == before, "Slicer's packages were changed"
    for name, tags in PLATFORMS.items():
        versions = resolved(python, tags)
        print(f"{name}: numba {versions['numba']}, numpy {versions['numpy']}", flush=True)
    print(output_of(*host, folder / "self_tests.py", **settings))


if __name__ == "__main__":
    main(*sys.argv[1:])
