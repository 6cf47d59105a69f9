"""What a file leaves in doubt about its image. It travels in the image's metadata, and joins a result's reasons."""

import json

import SimpleITK as sitk

from regsure.verdict import Reason

KEY_PREFIX = "RegSure_"
_KEY = f"{KEY_PREFIX}doubts"
PRINT_SPACING_KEY = f"{KEY_PREFIX}print_spacing"  # What ITK and Slicer make of a picture's dots per inch.
# A caveat continues the sentence "The fixed image ...". Those with the code "file_caveat" only inform.
NO_SLICE_SPACING = Reason("no_slice_spacing", "states no slice spacing, so one had to be assumed. Give its 'spacing'.")
NO_CALIBRATION = Reason("no_calibration", "states no pixel size, so one pixel counts as 1 mm. Give its 'spacing'.")
OTHER_UNIT = "other_unit"  # A code: the file states a unit that is not converted.
SPACING_CODES = ("no_slice_spacing", "no_calibration", "loaded_otherwise")
UNSCALED_CODES = ("no_slice_spacing", OTHER_UNIT)  # Its lengths or their proportions are not known.
PLACE_CODES = (*UNSCALED_CODES, "no_calibration", "may_be_mirrored")  # It may lie elsewhere.
BOUNDLESS_CODES = ("sides_unknown", "spacing_unknown")  # With these, no error bound holds.


def set_caveats(image: sitk.Image, found: list[Reason]) -> None:
    if found:
        image.SetMetaData(_KEY, json.dumps([image.GetSpacing()[:3], [(one.code, one) for one in found]]))


def caveats(image: sitk.Image) -> list[Reason]:
    """Those about the spacing lapse when the image is given another."""
    if not image.HasMetaDataKey(_KEY):
        return []
    spacing, found = json.loads(image.GetMetaData(_KEY))
    changed = tuple(spacing) != image.GetSpacing()[:3]
    return [Reason(code, text) for code, text in found if not (changed and code in (*SPACING_CODES, OTHER_UNIT))]


def pair_caveats(fixed: sitk.Image, moving: sitk.Image) -> list[Reason]:
    """The two images' caveats, followed by what no match could reveal.

    A head fits its own mirror image well, above all in ultrasound, and two stacks that are squashed alike fit too.
    """
    sides: dict[Reason, list[str]] = {}
    for side, image in ("fixed", fixed), ("moving", moving):
        for caveat in caveats(image):
            sides.setdefault(caveat, []).append(side)
    reasons = [
        Reason("file_caveat", f"{'Each' if len(who) > 1 else 'The ' + who[0]} image {caveat}")
        for caveat, who in sides.items()
    ]
    if any(caveat.code == "may_be_mirrored" and len(who) == 1 for caveat, who in sides.items()):
        text = "So left and right may be swapped between the two images. Check that they are not."
        reasons.append(Reason("sides_unknown", text))
    if NO_SLICE_SPACING in sides:
        text = "Without the slice spacing (--fixed-spacing, --moving-spacing), angles and distances may be wrong."
        reasons.append(Reason("spacing_unknown", text))
    elif any(caveat.code == OTHER_UNIT for caveat in sides):
        text = "Until the spacing is given in mm (--fixed-spacing, --moving-spacing), no error can be given in mm."
        reasons.append(Reason("spacing_unknown", text))
    return reasons
