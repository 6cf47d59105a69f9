"""Checks of ITK transform files. Given too few numbers, ITK's readers invent the rest or crash."""

import math
import re
from pathlib import Path

from regsure.errors import InputError
from regsure.tables import read_text

_STAGE = re.compile(
    r"Transform:\s*([A-Za-z0-9]+)_(?:double|float)_([23])_\2\s+(?:Parameters:(.*)\nFixedParameters:(.*))?"
)
# The parameters of each kind in 2D and 3D. All but a translation also need a centre.
_COUNTS = {
    "TranslationTransform": (2, 3),
    "ScaleTransform": (2, 3),
    "VersorTransform": (3, 3),
    "QuaternionRigidTransform": (7, 7),
    "ScaleVersor3DTransform": (9, 9),
    "ScaleSkewVersor3DTransform": (15, 15),
    **dict.fromkeys(("Euler2DTransform", "Rigid2DTransform", "Euler3DTransform", "VersorRigid3DTransform"), (3, 6)),
    **dict.fromkeys(("Similarity2DTransform", "Similarity3DTransform"), (4, 7)),
    **dict.fromkeys(("AffineTransform", "MatrixOffsetTransformBase", "Rigid3DTransform"), (6, 12)),
}


def _is_whole(kind: str, dimension: int, parameters: list[float], fixed: list[float]) -> bool:
    if kind in _COUNTS:
        centred = kind == "TranslationTransform" or len(fixed) >= dimension
        return centred and len(parameters) == _COUNTS[kind][dimension - 2]
    if "BSpline" in kind or "DisplacementField" in kind:
        return len(fixed) == dimension * (3 + dimension) and len(parameters) == dimension * math.prod(fixed[:dimension])
    return True


def _is_whole_stage(text: str) -> bool:
    stage = _STAGE.fullmatch(text + " ")
    if not stage:
        return False
    try:
        parameters, fixed = ([float(word) for word in (line or "").split()] for line in (stage[3], stage[4]))
    except ValueError:
        return False
    return _is_whole(stage[1], int(stage[2]), parameters, fixed)


def require_whole_text(path: Path) -> None:
    lines = (line.strip() for line in read_text(path).split("\n"))
    text = "\n".join(line for line in lines if line and not line.startswith("#"))
    for number, stage in enumerate(re.split(r"\n(?=Transform:)", text), 1):
        if not _is_whole_stage(stage):
            raise InputError(
                f"{path} is not a complete ITK transform: transform {number} needs the lines Transform, Parameters and "
                "FixedParameters, with the right count of numbers. Save it again from Slicer or ITK."
            )


def require_whole_matlab(path: Path) -> None:
    from scipy.io import loadmat

    try:
        loadmat(path)["fixed"]
    except Exception as error:  # Whatever the damage leads scipy to.
        raise InputError(
            f"{path} is truncated, or not ITK's binary format. Save it again from Slicer or ITK."
        ) from error
