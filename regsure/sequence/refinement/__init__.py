"""Rigid, affine and deformable fits of frames to their averages."""
