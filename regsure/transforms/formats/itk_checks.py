"""Checks of ITK transform files. Given too few numbers, ITK's readers invent the rest or crash."""

import math
import re
from pathlib import Path

from regsure.errors import InputError
from regsure.tables import parse_number, read_text

_STAGE = re.compile(
    r"Transform:\s*([A-Za-z0-9]+)_(?:double|float)_([23])_\2\s+(?:Parameters:(.*)\nFixedParameters:(.*))?"
)
# A last line that has lost nothing, though no line break follows: no centre, or one that ends in Euler's switch.
_CLOSED = re.compile(r"FixedParameters:((\s+0)*|(\s+\S+){3}\s+[01])")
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


def _refuse_bare_matrix(path: Path, text: str) -> None:
    words = text.replace(",", " ").split(maxsplit=16)
    if len(words) in (9, 12, 16) and None not in map(parse_number, words):
        raise InputError(
            f"{path} is a bare matrix, as FSL, NiftyReg and greedy write, and does not say in which space and "
            "direction it acts. Convert it to an ITK transform, for example with c3d_affine_tool."
        )


def whole_text(path: Path) -> str:
    """The text of a transform file as ITK can read it."""
    written = read_text(path)
    _refuse_bare_matrix(path, written)
    lines = [line for line in map(str.strip, written.splitlines()) if line]
    text = "\n".join(line for line in lines if not line.startswith("#"))
    stages = re.split(r"\n(?=Transform:)", text)
    is_composite = "CompositeTransform" in stages[0]
    if (is_composite and len(stages) == 1) or (lines and "#Transform".startswith(lines[-1].rstrip(" 0123456789"))):
        stages.append("")  # One is announced and does not follow.
    for number, stage in enumerate(stages, 1):
        if not _is_whole_stage(stage):
            raise InputError(
                f"{path} is not a complete ITK transform: transform {number} needs the lines Transform, Parameters "
                "and FixedParameters, with the right count of numbers. Save it again from Slicer or ITK."
            )
    if not written.rstrip(" \t").endswith(("\n", "\r")) and not _CLOSED.fullmatch(lines[-1]):
        raise InputError(
            f"{path} does not end with a line break, so its last number may be cut short. "
            "Copy it again, or add the line break if the number is whole."
        )
    if len(stages) > 1 and not is_composite:
        raise InputError(
            f"{path} lists {len(stages)} transforms without saying how they combine, and ITK would use only the first. "
            "Load it in Slicer and save it again."
        )
    return text + "\n"


def require_whole_matlab(path: Path) -> None:
    from scipy.io import loadmat

    try:
        loadmat(path)["fixed"]
    except Exception as error:  # Whatever the damage leads scipy to.
        with path.open(encoding="latin-1") as file:
            _refuse_bare_matrix(path, file.read(2000))
        raise InputError(
            f"{path} is truncated, or not ITK's binary format. Save it again from Slicer or ITK."
        ) from error
