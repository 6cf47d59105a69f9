"""Fiducial registration and its error ellipsoids."""
