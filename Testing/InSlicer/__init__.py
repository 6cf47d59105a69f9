"""Runs the tests of the three modules in an installed 3D Slicer: see scripts/test-in-slicer."""
