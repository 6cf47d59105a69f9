"""Every `regsure` command inside 3D Slicer, with the same arguments and exit statuses.

Slicer --no-splash --no-main-window --python-script RegSureHeadless.py -- [--install-packages] [--scene FILE] COMMAND

Slicer needs this file to be ASCII, and does not quit unless it calls sys.exit.
"""

import sys
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
try:
    from regsure.scene.headless import main

    status = main(sys.argv[1:])
except BaseException:
    traceback.print_exc()
    status = 1
sys.exit(status)
