"""Every DICOM series under each folder, beside dcm2niix: python -m Testing.Benchmarks.dicom_agreement FOLDER..."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import nibabel
import numpy as np
from nibabel import orientations
from pydicom.filereader import read_partial
from scipy import ndimage

from regsure import InputError
from regsure.imaging.formats.sources import open_movie
from regsure.imaging.paths import files_under, is_dicom

LPS_TO_RAS = np.diag([-1, -1, 1, 1])
MOST_CORNER_MM = 0.1
SERIES_NUMBER_TAG = 0x00200011


def all_series(folder):
    """The name that chooses each, and its files."""
    series = defaultdict(list)
    for path in filter(is_dicom, sorted(files_under(folder))):
        with path.open("rb") as file:
            header = read_partial(file, lambda tag, *_: tag > SERIES_NUMBER_TAG, force=True)
        if "SeriesInstanceUID" in header:
            series[header.SeriesInstanceUID, str(header.get("SeriesNumber") or 0)].append(path)
    numbers = Counter(uid for uid, _ in series)
    return [(uid if numbers[uid] == 1 else number, files) for (uid, number), files in series.items()]


def converted(files):
    """dcm2niix's images, as (x, y, z, t) values with their affine; and whether it resampled the slices."""
    with tempfile.TemporaryDirectory() as scratch:
        for number, path in enumerate(files):
            Path(scratch, f"{number}.dcm").symlink_to(path.resolve())
        # "-p n" scales Philips' values as the standard does.
        subprocess.run(["dcm2niix", "-p", "n", "-b", "n", "-f", "out", scratch], capture_output=True, check=False)
        paths = sorted(Path(scratch).glob("*.nii"))
        # Of tilted or uneven slices it also keeps the original, which it does not place rightly.
        evened = [path for path in paths if re.search("_(Tilt|Eq)_", path.name)][-1:]
        images = [nibabel.load(path, mmap=False) for path in evened or paths]
        return [(first_channel(np.asarray(one.dataobj)), one.affine) for one in images], bool(evened)


def first_channel(values):
    return (values["R"] if values.dtype.names else values).reshape((*values.shape, 1, 1)[:4])


def read(folder, series):
    """RegSure's images in the same form, read where the files lie. Several come from one series with two echoes."""
    for axes in None, "ZYX", "ZYXC":  # A lone volume is no sequence until its axes are named.
        try:
            with open_movie(folder, series=series, axes=axes) as movie:
                return [(movie.read(np.arange(len(movie)))[:, 0].T, LPS_TO_RAS @ movie.index_to_world)]
        except InputError as error:
            if "holds 0 series" not in str(error) and (labels := re.findall(r"^  ([\d.]+):", str(error), re.MULTILINE)):
                return [image for label in labels for image in read(folder, label)]
            if not re.search("no sequence|axes", str(error)):
                raise
    raise InputError("No choice of axes opens it.")


def matches(ours, theirs):
    """For each of their volumes, which of ours have its values; and how far the grids' corners lie apart."""
    (values, affine), (other, other_affine) = ours, theirs
    turn = orientations.io_orientation(np.linalg.solve(affine, other_affine))
    other_affine = other_affine @ orientations.inv_ornt_aff(turn, other.shape)
    other = orientations.apply_orientation(other, turn)
    if other.shape[:3] != values.shape[:3]:
        return [], np.inf
    corners = np.array(list(product(*((0, side - 1) for side in values.shape[:3]), [1])))
    apart = np.linalg.norm(corners @ (affine - other_affine).T, axis=1).max()

    def same(one, two):
        return all(np.allclose(one[::step, ::step], two[::step, ::step], rtol=1e-5, atol=1e-3) for step in (8, 1))

    volumes = np.moveaxis(values, 3, 0)
    return [[t for t, one in enumerate(volumes) if same(one, two)] for two in np.moveaxis(other, 3, 0)], apart


def compare(ours, theirs):
    """The outcome, and its details."""
    if not theirs:
        return "read by RegSure alone", str([values.shape for values, _ in ours])
    found, worst = set(), 0.0
    for image in theirs:
        fitting = [(number, *matches(one, image)) for number, one in enumerate(ours)]
        fitting = [(number, times, apart) for number, times, apart in fitting if times and all(times)]
        if not fitting:
            return "other values", f"{image[0].shape} beside {[values.shape for values, _ in ours]}"
        number, times, apart = fitting[0]
        last = -1
        for candidates in times:
            last = min((time for time in candidates if time > last), default=None)
            if last is None:
                return "other order", str([candidates[0] for candidates in times])
            found.add((number, last))
        worst = max(worst, apart)
    count = sum(values.shape[3] for values, _ in ours)
    if len(found) < count:
        return "more volumes", f"{count} beside {len(found)}"
    return "agrees" if worst <= MOST_CORNER_MM else "other geometry", f"{count} volumes, corners within {worst:.4f} mm"


def compare_resampled(ours, theirs):
    """Two interpolations differ, so they are compared by correlation, in place and one of our slices off."""
    ((values, affine),), ((other, other_affine),) = ours, theirs
    moved = ndimage.affine_transform(
        other[..., 0], np.linalg.solve(other_affine, affine), 0, values.shape[:3], float, order=1, cval=np.nan
    )
    inside = np.isfinite(moved)
    scores = [np.corrcoef(moved[inside], np.roll(values[..., 0], step, 2)[inside])[0, 1] for step in (0, -1, 1)]
    return "resampled", "correlation {:.4f}; a slice off, {:.4f} and {:.4f}".format(*scores)


def main(folders):
    counts = Counter()
    for series, files in (item for folder in folders for item in all_series(folder)):
        (theirs, evened), place = converted(files), Path(os.path.commonpath([path.parent for path in files]))
        try:
            outcome, details = (compare_resampled if evened else compare)(read(place, series), theirs)
        except InputError as error:
            outcome, details = "refused" if theirs else "refused by both", str(error).replace(str(place), "It")
        counts[outcome] += 1
        print(f"{files[0]}: {outcome}; {details}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
