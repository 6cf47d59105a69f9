"""Holding and resampling the frames of a sequence."""
