"""How the application is started for tests."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("RegSelect", "MSTSequence", "LandmarkError")
WORK = ROOT / ".slicer-test"


def slicer_command(program, script, *arguments, window=False):
    """Runs a script in a Slicer that has the checkout's modules and none of the user's settings."""
    return [
        *(
            program,
            "--no-splash",
            "--ignore-slicerrc",
            "--disable-settings",
            *([] if window else ["--no-main-window", "--exit-after-startup"]),
        ),
        *("--additional-module-paths", *(ROOT / name for name in MODULES)),
        *("--python-script", script, "--", *map(os.fspath, arguments)),
    ]
