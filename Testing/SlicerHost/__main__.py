"""python -m Testing.SlicerHost SCRIPT [ARGS]: what `Slicer --no-main-window --python-script SCRIPT -- ARGS` does.

Only the packages that Slicer bundles can be imported, and the repository is not on the path.
"""

import runpy
import sys
from pathlib import Path

from Testing.InSlicer.launching import ROOT
from Testing.SlicerHost.bundled import block_other_packages

block_other_packages()

from Testing.support.slicer_user import start  # noqa: E402

sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT]
host = start()
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    host.raise_swallowed()
sys.exit("The script did not call sys.exit, so Slicer would never quit.")
