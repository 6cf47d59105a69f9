"""Hides the installed packages that Slicer does not bundle from this process. The worker still has them."""

import sys
from importlib.machinery import PathFinder

_BUNDLED = {"numpy", "scipy", "SimpleITK", "vtk", "vtkmodules", "packaging", "pydicom"}
_HOST = {"PySide6", "shiboken6", "slicer", "slicer_core", "regsure"}


class _BundledFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        spec = super().find_spec(name, path, target)
        is_hidden = path is None and name not in _BUNDLED | _HOST and spec and "site-packages" in str(spec.origin)
        return None if is_hidden else spec


def block_other_packages():
    sys.meta_path[sys.meta_path.index(PathFinder)] = _BundledFinder
