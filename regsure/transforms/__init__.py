"""The one transform type, in its linear and B-spline forms, and its files. Needs only what Slicer bundles."""
