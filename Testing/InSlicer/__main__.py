"""python -m Testing.InSlicer SLICER [PYTEST ARGUMENTS]: needs only the standard library, and a screen.

The worker's packages and pytest go into .slicer-test in the checkout. Slicer's packages and settings stay as they are.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from Testing.InSlicer.launching import ROOT, WORK, slicer_command

if len(sys.argv) < 2:
    sys.exit("Give the path of the Slicer program, or of its folder.")
given = Path(sys.argv[1]).absolute()
places = given, given / "Slicer", given / "Slicer.exe", given / "Contents" / "MacOS" / "Slicer"
program = next((place for place in places if place.is_file()), None) or sys.exit(f"There is no Slicer at {given}.")
environment = {"REGSURE_PACKAGES": str(WORK / "packages")} | os.environ | {"REGSURE_TEST_SLICER": str(program)}
environment["REGSURE_TEST_ARGUMENTS"] = json.dumps(sys.argv[2:])  # Slicer would run a first one that ends in .py.
for command in (
    slicer_command(program, ROOT / "Resources" / "RegSureHeadless.py", "--install-packages"),
    slicer_command(program, Path(__file__).with_name("session.py"), window=True),
):
    # On Windows, Slicer prints only into a pipe.
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        while printed := process.stdout.read1():
            sys.stdout.buffer.write(printed)
            sys.stdout.buffer.flush()
    if process.returncode:
        sys.exit(process.returncode)
