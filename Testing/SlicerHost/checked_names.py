"""The product may use only those members of Qt, CTK and Slicer's widgets that checked_names.txt lists.

PySide6 offers much that Qt 5.15 under PythonQt does not. Before adding a name, find it in Qt 5.15 as a property, slot
or signal, in PythonQt's generated wrappers, or as a Q_PROPERTY, Q_INVOKABLE, slot or signal in Slicer 5.10 or CTK.
"""

import sys
from pathlib import Path

_HOST = Path(__file__).resolve().parent
_PRODUCT = tuple(str(_HOST.parents[1] / name) for name in ("regsure", "RegSelect", "MSTSequence", "LandmarkError"))
_LINES = (line.split() for line in (_HOST / "checked_names.txt").read_text().splitlines())
CHECKED = {words[0].rstrip(":"): set(words[1:]) for words in _LINES}


def require_checked(kind, name):
    caller = sys._getframe(1)
    while caller.f_code.co_filename.startswith(str(_HOST)):
        caller = caller.f_back
    if caller.f_code.co_filename.startswith(_PRODUCT) and not any(
        name in CHECKED.get(base.__name__, ()) for base in kind.__mro__
    ):
        raise AssertionError(f"{kind.__name__}.{name} has not been checked against Slicer: see {__file__}")
