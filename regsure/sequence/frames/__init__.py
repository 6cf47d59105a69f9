"""Reading, holding and resampling the frames of a sequence."""
