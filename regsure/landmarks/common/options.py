"""The values that the landmark options take, and the limits on input. Needs only the standard library."""

MODELS = ("auto", "rigid", "similarity", "affine", "thin-plate")
NOISES = ("auto", "round", "anisotropic")
KINDS = ("observed", "position")
METHODS = ("analytic", "leave-one-out", "published")
PAIRINGS = ("auto", "label", "order", "geometry")

KIND_NAMES = {"observed": "the observed position", "position": "the true position"}
UNIT_SYMBOLS = {"mm": "mm", "um": "\N{MICRO SIGN}m", "nm": "nm", "px": "px"}

TOLERANCE = 2.0  # In the points' unit.

MAX_SPLINE_PAIRS = 2_000
MAX_GEOMETRY_POINTS = 200
