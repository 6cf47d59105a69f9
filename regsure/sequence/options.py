"""The values that the options of `align_sequence` take. Needs only the standard library."""

MODELS = ("auto", "translation", "rigid", "affine", "deformable")
METHODS = ("robust", "two-stage", "one-stage", "sequential", "template")
CANVASES = ("auto", "anchor", "common", "all")
INTERPOLATIONS = ("linear", "cubic", "nearest")
GRAPH_WIDTH = 6

MOST_GRAPH_WIDTH = 64
LEAST_SIDE = 8  # Pixels along x and y.
