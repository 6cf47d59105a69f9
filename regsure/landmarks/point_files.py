"""`read_points`: a point file of any format, in LPS."""

from regsure.imaging.points.files import read_point_file
from regsure.imaging.points.formats.reading import ReadingOptions
from regsure.imaging.points.lists import PointList
from regsure.outputs import AnyPath


def read_points(
    path: AnyPath, *, side: str = "fixed", coordinates: str = "auto", decimal_mark: str = "auto"
) -> PointList:
    """Read Slicer .mrk.json or .fcsv, BigWarp, elastix, transformix, MNI .tag, or a CSV or TSV table such as ImageJ's.

    Args:
        side: "fixed" or "moving": the list to take from a file that holds both.
        coordinates: "LPS" or "RAS", for a file that states neither. "auto" takes a plain table as LPS.
        decimal_mark: "point" or "comma"; the other then groups thousands. "auto" refuses a number that is unclear.
    """
    return read_point_file(path, ReadingOptions(side, coordinates, decimal_mark))
