"""The stages of an ANTs registration. A warp holds only its own, and the names of the files say what comes before."""

import filecmp
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from regsure.errors import InputError

_WARP = re.compile(r"(.*?)(\d?)(Inverse)?Warp\.nii(\.gz)?")
_STAGE = re.compile(r"(GenericAffine|Affine|Rigid|Similarity|\w*Translation)\.mat|BSpline\.txt|Warp\.nii(\.gz)?")


def is_inverse_warp(path: Path) -> bool:
    match = _WARP.fullmatch(path.name)
    return bool(match and match[3])


def _stage_file(path: Path, start: str) -> Path | None:
    files = [file for file in path.parent.glob(f"{glob.escape(start)}*") if _STAGE.fullmatch(file.name[len(start) :])]
    if len(files) > 1:
        names = " and ".join(sorted(file.name for file in files))
        raise InputError(f"{path} may build on {names}, which different runs wrote. Give it with the right one.")
    return files[0] if files else None


def _unlisted(files: list[Path], listed: Sequence[Path]) -> list[Path]:
    return [file for file in files if not any(other.is_file() and filecmp.cmp(file, other) for other in listed)]


def earlier_stages(path: Path, listed: Sequence[Path]) -> list[Path]:
    """The files that a fixed point passes through after this warp, but for those `listed` in its chain already."""
    match = _WARP.fullmatch(path.name)
    if not match:
        return []
    prefix, number = match[1], match[2]
    if (affine := path.with_name(f"{prefix}{number}Affine.txt")).is_file():  # As the older program ANTS names it.
        return _unlisted([affine], listed)
    stages = []
    for earlier in reversed(range(int(number or 0))):
        file = _stage_file(path, f"{prefix}{earlier}")
        if file is None and any(other.suffix == ".mat" for other in listed):
            continue
        if file is None:
            raise InputError(
                f"{path} is a later stage of an ANTs registration, and stage {earlier} is missing, such as "
                f"{prefix}{earlier}GenericAffine.mat. Put it in the same folder. If the warp is the whole transform, "
                "name the convention 'itk'."
            )
        stages.append(file)
    return _unlisted(stages, listed)
