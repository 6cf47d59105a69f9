"""The values that the landmark options take, and the limits on input. Needs only the standard library."""

MODELS = ("auto", "rigid", "similarity", "affine", "thin-plate")
NOISES = ("auto", "round", "anisotropic")
COORDINATES = ("auto", "LPS", "RAS")
DECIMAL_MARKS = ("auto", "point", "comma")
KINDS = ("observed", "position")
METHODS = ("analytic", "leave-one-out", "published")
PAIRINGS = ("auto", "label", "order", "geometry")
SPACES = ("fixed", "moving")
UNITS = ("mm", "um", "nm", "px")

KIND_NAMES = {"observed": "the observed position", "position": "the true position"}
UNIT_SYMBOLS = {"mm": "mm", "um": "\N{MICRO SIGN}m", "nm": "nm", "px": "px"}
MILLIMETRES = {"mm": 1.0, "um": 1e-3, "nm": 1e-6}

TOLERANCE = 2.0  # In the points' unit.
ASSUMED_ERROR = 1.0  # Likewise. It stands in for the localisation error where neither pairs nor an image tell it.

MAX_POINTS = 100_000
MAX_SPLINE_PAIRS = 2_000
MAX_GEOMETRY_POINTS = 200
MAX_COORDINATE = 1e12
