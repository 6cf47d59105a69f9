"""The versions that a report and a logged run record."""

import platform
import sys

_PACKAGES = ("regsure", "numpy", "scipy", "SimpleITK", "numba", "sklearn", "tifffile")


def package_versions() -> dict[str, str]:
    """Of Python, and of the numerical packages that this process has loaded."""
    versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in _PACKAGES}
    return {name: version for name, version in versions.items() if version} | {"python": platform.python_version()}
