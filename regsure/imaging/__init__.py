"""Reading, writing, geometry, pyramids and resampling."""
