"""Reading point files, under the path that the manual gives."""

from regsure.imaging.points.files import read_points

__all__ = ["read_points"]
