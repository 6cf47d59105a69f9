"""What the file formats and the fitting both stand on: option values, point lists and ellipsoids."""
