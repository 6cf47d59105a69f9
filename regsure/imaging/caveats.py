"""What a file leaves in doubt about its image. It travels in the image's metadata, and joins a result's reasons."""

import SimpleITK as sitk

from regsure.verdict import Reason

KEY_PREFIX = "RegSure_"
_TEXT, _MIRROR = f"{KEY_PREFIX}caveats", f"{KEY_PREFIX}may_be_mirrored"


def add_caveat(image: sitk.Image, text: str, *, may_be_mirrored: bool = False) -> None:
    """`text` continues the sentence "The fixed image ..."."""
    image.SetMetaData(_TEXT, "|".join([*caveats(image), text]))
    if may_be_mirrored:
        image.SetMetaData(_MIRROR, text)


def note_no_calibration(image: sitk.Image) -> None:
    """For an image whose spacing is a default, or comes from dots per inch."""
    add_caveat(
        image, f"has no calibration that ITK and Slicer read, so one pixel counts as {image.GetSpacing()[0]:.3g} mm."
    )


def caveats(image: sitk.Image) -> list[str]:
    return image.GetMetaData(_TEXT).split("|") if image.HasMetaDataKey(_TEXT) else []


def pair_caveats(fixed: sitk.Image, moving: sitk.Image) -> list[Reason]:
    """The two images' caveats. The last has the code "sides_unknown" if one may be mirrored against the other.

    The match itself may not tell: a head fits its own mirror image well, above all in ultrasound.
    """
    sides: dict[str, list[str]] = {}
    for side, image in ("fixed", fixed), ("moving", moving):
        for text in caveats(image):
            sides.setdefault(text, []).append(side)
    reasons = [
        Reason("file_caveat", f"{'Each' if len(who) > 1 else 'The ' + who[0]} image {text}")
        for text, who in sides.items()
    ]
    mirror_caveats = {image.GetMetaData(_MIRROR) if image.HasMetaDataKey(_MIRROR) else "" for image in (fixed, moving)}
    if len(mirror_caveats) > 1:
        text = "So left and right may be swapped between the two images. Check that they are not."
        reasons.append(Reason("sides_unknown", text))
    return reasons
