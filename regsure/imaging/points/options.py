"""What may be said of a point list, and the limits on one. Needs only the standard library."""

COORDINATES = ("auto", "LPS", "RAS")
DECIMAL_MARKS = ("auto", "point", "comma")
SPACES = ("fixed", "moving")
UNITS = ("mm", "um", "nm", "px")
MILLIMETRES = {"mm": 1.0, "um": 1e-3, "nm": 1e-6}
ASSUMED_ERROR = 1.0  # The localisation error, in the points' unit, where neither pairs nor an image tell it.
MAX_POINTS = 100_000
MAX_COORDINATE = 1e12
