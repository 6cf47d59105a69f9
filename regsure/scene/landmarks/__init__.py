"""LandmarkError in the scene: markups to a live fit, and the fit to a transform and ellipsoids."""

MODULE = "LandmarkError"
