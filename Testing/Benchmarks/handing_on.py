"""The figures of docs/benchmarks/files.md: python -m Testing.Benchmarks.handing_on DATA_FOLDER speed|inverse|sarcoma"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import regsure
from regsure.imaging.files import read_image
from regsure.imaging.resampling import Grid, resample
from regsure.transforms.files import write_transform
from regsure.transforms.itk import map_points
from Testing.support.command import regsure as command
from Testing.support.handover import datasets, dice, dicom_errors, plastimatch, voxels
from Testing.support.transforms import field_of, points_in

PAIRS = {
    "One head, twice": ("open/brain/01a/T1.nii.gz", "open/brain/01b/T1.nii.gz"),
    "Two heads": ("evaluation/oasis/1000_t1.nii.gz", "evaluation/oasis/1006_t1.nii.gz"),
}


def timed(work):
    """The result, and the seconds on the clock and of the processor."""
    clock, processor = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - clock, time.process_time() - processor


def refined(image, size):
    steps = np.divide(image.GetSize(), size)
    origin = image.TransformContinuousIndexToPhysicalPoint(((steps - 1) / 2).tolist())
    return Grid(size, origin, tuple(steps * image.GetSpacing()), image.GetDirection())


def speed(data, _):
    """A head at 512 x 512 x 300, through a result as it comes, and through the same one as a 2 mm field."""
    fixed, moving = (read_image(data / name) for name in PAIRS["Two heads"])
    result = regsure.register(fixed, moving, "deformable", history=False)
    coarse = refined(fixed, tuple((np.multiply(fixed.GetSize(), fixed.GetSpacing()) // 2).astype(int).tolist()))
    field = sitk.DisplacementFieldTransform(field_of(result.transform, coarse))
    regsure.apply(field, sitk.Cast(moving, sitk.sitkInt16), fixed=fixed)  # Loads the kernels.
    large = [resample(image, refined(image, (512, 512, 300)), sitk.Transform()) for image in (fixed, moving)]
    fixed, moving = (sitk.Cast(image, sitk.sitkInt16) for image in large)
    for name, transform in (result.strategy, result.transform), ("2 mm field", field):
        ours, *our_seconds = timed(partial(regsure.apply, transform, moving, fixed=fixed, interpolation="linear"))
        itks, *itk_seconds = timed(partial(sitk.Resample, moving, fixed, transform))
        print(f"{name}: clock and processor seconds {np.round(our_seconds, 2)}, ITK {np.round(itk_seconds, 2)}")
        print(f"  {np.mean(voxels(ours) != voxels(itks)):.2g} of the voxels differ")


def inverse(data, scratch):
    for name, files in PAIRS.items():
        result = regsure.register(*(data / file for file in files), "deformable", history=False)
        back, _, seconds = timed(partial(getattr, result, "inverse"))
        points = points_in(result.fixed_grid, 200_000)
        there = map_points(result.transform, points)
        for side, transform in ("transform", result.transform), ("inverse", back):
            write_transform(transform, scratch / f"{side}.h5")
        sizes = [round((scratch / f"{side}.h5").stat().st_size / 1e6, 1) for side in ("transform", "inverse")]
        print(f"{name}, {result.strategy}: inverted in {seconds:.1f} processor seconds; files of {sizes} MB")
        for how, returned in ("apply", regsure.apply(result, there)), ("inverse", map_points(back, there)):
            misses = np.linalg.norm(returned - points, axis=1)
            print(f"  {how}: at most {misses.max():.2g} mm, {np.mean(misses > 0.1):.2%} over 0.1 mm")


def sarcoma(data, scratch):
    """The manual's walk-through. The CT's own contour, which no step sees, is the measure."""
    series, contours = data / "open/sarcoma/dicom", data / "open/sarcoma/dicom_contours"
    ct, mr, pet, drawn = series / "CT", series / "MR_T1", series / "PET", contours / "MR_T1.dcm"
    for arguments in (
        ("register", ct, mr, "--moving-target", drawn, "--shared-frame", "no", "-o", scratch / "at"),
        ("apply", scratch / "at", mr, drawn, "-o", scratch / "on-ct"),
        ("export", scratch / "at", "--to", "dicom", "-o", scratch / "reg"),
        ("apply", scratch / "at", pet, "-o", scratch / "pet"),
    ):
        print(command(*arguments).output)
    outputs = [scratch / name for name in ("on-ct/MR_T1", "on-ct/MR_T1.dcm", "reg/registration.dcm", "pet/PET")]
    for output, source in zip(outputs, (mr, drawn, mr, pet), strict=True):
        keys = "FrameOfReferenceUID", "StudyInstanceUID", "PatientID"
        joined = all(
            one.get(key) == host.get(key) for host in datasets(ct)[:1] for one in datasets(output) for key in keys
        )
        print(f"{output.name}: with the CT {joined}; new errors {dicom_errors(output) - dicom_errors(ct, source)}")
    masks = []
    for path in outputs[1], contours / "CT.dcm":
        plastimatch("convert", "--input", path, "--referenced-ct", ct, "--output-ss-img", scratch / "mask.nrrd")
        masks.append(voxels(scratch / "mask.nrrd"))
    print(f"Dice with the CT's contour, both read by plastimatch: {dice(*masks):.3f}")


if __name__ == "__main__":
    figures = {figure.__name__: figure for figure in (speed, inverse, sarcoma)}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("figure", choices=figures)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures[options.figure](options.data, Path(folder))
