"""The file formats of point lists."""
