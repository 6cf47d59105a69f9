"""The choices of `apply` and `export`. Needs only the standard library."""

from typing import Any

from regsure.errors import InputError

EXPORT_FORMATS = ("dicom", "fsl", "freesurfer", "niftyreg", "field")
AS_INPUT, DICOM = "input", "dicom"
IMAGE_FORMATS = (AS_INPUT, "nrrd", "nii", "nii.gz", "mha", "mgz", "tif", "png", DICOM)
INTERPOLATIONS = ("auto", "linear", "nearest")
# What stops an export, or the writing of DICOM, until the user confirms it by name.
FAILED, REJECTED, CHANGED, PATIENTS, FRAME = DOUBTS = ("failed", "rejected", "changed", "patients", "frame")
CONFIRM_HELP = (
    "Go on although the verdict is failed, a reviewer rejected the result, the images have changed, the patients' IDs "
    "differ, or an input lies in another DICOM frame of reference."
)


class Unconfirmed(InputError):
    """Something that the user may confirm by its name, `doubt`."""

    def __init__(self, doubt: str, problem: str) -> None:
        super().__init__(f"{problem} To go on all the same, confirm '{doubt}' (--confirm {doubt}).")
        self.doubt, self.problem = doubt, problem

    def __reduce__(self) -> tuple[Any, ...]:
        return Unconfirmed, (self.doubt, self.problem)
