"""Similarity measures, motion models and optimizers, for 2D and 3D."""
