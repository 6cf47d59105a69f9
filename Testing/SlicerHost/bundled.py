"""Hides the installed packages that Slicer does not bundle from this process. The worker still has them."""

import importlib.machinery
import sys

_BUNDLED = {"numpy", "scipy", "SimpleITK", "vtk", "vtkmodules", "packaging", "pydicom"}
_HOST = {"PySide6", "shiboken6", "slicer", "slicer_core", "regsure"}


class _Blocker:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if path is None and name not in _BUNDLED | _HOST:
            spec = importlib.machinery.PathFinder.find_spec(name)
            if spec is not None and "site-packages" in str(spec.origin):
                raise ModuleNotFoundError(f"No module named {name!r} (Slicer does not bundle it)", name=name)


def block_other_packages():
    sys.meta_path.insert(0, _Blocker)
