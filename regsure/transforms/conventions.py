"""The conventions that a user names for a transform file that does not state its own. Needs nothing."""

CONVENTIONS = {
    "fsl": "FLIRT's matrix, or a field of displacements",
    "fsl-absolute": "a field of positions",
    "niftyreg": "reg_aladin's matrix",
    "greedy": "greedy's or c3d's matrix",
    "itk": "fixed to moving, in LPS",
    "ras": "fixed to moving, in RAS",
}
AUTOMATIC = "auto"
CONVENTION_CHOICES = (AUTOMATIC, *CONVENTIONS)
