"""What a file leaves in doubt about its image. It travels in the image's metadata, and joins a result's reasons."""

import SimpleITK as sitk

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


def pair_caveats(fixed: sitk.Image, moving: sitk.Image) -> tuple[list[str], bool]:
    """Sentences for a result, and whether one image may be mirrored against the other.

    The match itself may not tell: a head fits its own mirror image well, above all in ultrasound.
    """
    sides: dict[str, list[str]] = {}
    for side, image in ("fixed", fixed), ("moving", moving):
        for text in caveats(image):
            sides.setdefault(text, []).append(side)
    sentences = [f"{'Each' if len(who) > 1 else 'The ' + who[0]} image {text}" for text, who in sides.items()]
    mirrored = (
        len({image.GetMetaData(_MIRROR) if image.HasMetaDataKey(_MIRROR) else "" for image in (fixed, moving)}) > 1
    )
    return sentences + [
        "So left and right may be swapped between the two images. Check that they are not."
    ] * mirrored, mirrored
