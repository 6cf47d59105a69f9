"""A simulated patient scanned twice with a known motion, as files, and the programs that read DICOM independently."""

import re
import subprocess

import numpy as np
import pydicom
import SimpleITK as sitk

from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.transforms.chains.stages import grid_to_world, image_on
from regsure.transforms.files import write_transform
from regsure.transforms.itk import map_points
from Testing.support.dicom_objects import STUDY
from Testing.support.image_files import write_dicom
from Testing.support.transforms import AFFINE, GRID_PAIRS, RIGID, bent, field_of, grid

AROUND = grid((0.2, 0.1, -0.3), size=(30, 30, 30), spacing=(8.0, 8.0, 8.0))  # It holds every grid of GRID_PAIRS.
SPLINE = bent(AROUND, size=6.0)
FIELD = sitk.CompositeTransform([AFFINE, sitk.DisplacementFieldTransform(field_of(bent(AROUND, RIGID), AROUND))])
MOTIONS = {"rigid": RIGID, "affine": AFFINE, "spline": SPLINE, "field": FIELD}
CENTRE = np.array([13.0, 16.0, 0.0])  # Of a ball in the moving image.
FRAMES = {"fixed": "1.2.3.71", "moving": "1.2.3.72"}


def nodes(where):
    return apply_matrix(grid_to_world(where), grid_indices(where.size[::-1]))


def ramp(points):
    """Linear interpolation reproduces it exactly, so a moved value tells where it came from."""
    return 1000 + points @ [3.0, -2.0, 1.0]


def image_of(function, where, dtype=np.float32):
    return image_on(where, function(nodes(where)).reshape(where.size[::-1]).astype(dtype))


def ball(points, radius=20):
    return np.linalg.norm(points - CENTRE, axis=1) < radius


def inside(points, where):
    indices = apply_matrix(np.linalg.inv(grid_to_world(where)), points)
    return np.all((indices >= 0) & (indices <= np.subtract(where.size, 1)), axis=1)


def voxels(image):
    return sitk.GetArrayFromImage(image if isinstance(image, sitk.Image) else sitk.ReadImage(image))


def dice(first, second):
    first, second = (np.ravel(one) > 0 for one in (first, second))
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


class Scans:
    """A fixed and a moving NIfTI file, and transform.h5."""

    def __init__(self, folder, motion="spline", grids="oblique"):
        self.folder, self.transform, self.grids = folder, MOTIONS[motion], GRID_PAIRS[grids]
        self.result = folder / "transform.h5"
        write_transform(self.transform, self.result)
        self.fixed, self.moving = self.write("fixed", self.grids[0]), self.write("moving", self.grids[1])
        self.ends = {"fixed": self.fixed, "moving": self.moving}

    def write(self, side, where):
        sitk.WriteImage(image_of(ramp, where), path := self.folder / f"{side}.nii.gz")
        return path

    def ramp_error(self, moved, where=None):
        """Of a moved ramp on the fixed grid, or another."""
        origins = map_points(self.transform, nodes(where or self.grids[0]))
        covered = inside(origins, self.grids[1])
        assert covered.mean() > 0.3
        return np.abs(np.ravel(moved) - ramp(origins))[covered].max()

    def moved_ball(self):
        return ball(map_points(self.transform, nodes(self.grids[0])))


class DicomScans(Scans):
    """Two studies of one patient, each in a frame of reference of its own."""

    def write(self, side, where, **fields):
        number = 1 + (side != "fixed")
        study = STUDY | {
            "FrameOfReferenceUID": FRAMES.get(side, FRAMES["moving"]),
            "StudyInstanceUID": f"1.2.3.8{number}",
        }
        image = image_of(lambda points: np.rint(ramp(points)), where)
        write_dicom(image, self.folder / side, number=number, **(study | {"PatientPosition": "HFS"} | fields))
        return self.folder / side


def datasets(path):
    return [pydicom.dcmread(file) for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def plastimatch(*arguments):
    subprocess.run(["plastimatch", *map(str, arguments)], check=True, capture_output=True)


def dicom_errors(*paths):
    """What dciodvfy finds in files, or in the first and the last file of folders, without the values that it quotes."""
    errors = set()
    for path in paths:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        for file in {files[0], files[-1]}:
            said = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace", check=False)
            errors |= {line.partition(" = <")[0] for line in re.findall(r"(?:Error|Abort).*", said.stderr)}
    return errors
