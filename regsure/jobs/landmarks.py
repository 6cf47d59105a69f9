"""Registering two lists of landmarks."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from regsure.errors import InputError
from regsure.imaging.points.options import COORDINATES, DECIMAL_MARKS, SPACES, UNITS
from regsure.jobs.job import Job
from regsure.jobs.settings import argument, convention_option, option
from regsure.landmarks.common.options import KINDS, METHODS, MODELS, NOISES, PAIRINGS, TOLERANCE
from regsure.progress import Progress
from regsure.report.record import Record

if TYPE_CHECKING:
    from regsure.imaging.points.image_space import ImageSpace
    from regsure.imaging.points.lists import Pairs, PointList
    from regsure.landmarks.assessment import Assessment
    from regsure.landmarks.checking import Check
    from regsure.landmarks.result import LandmarkFit


@dataclass(frozen=True, kw_only=True)
class LandmarksJob(Job):
    """Register two lists of landmarks, and bound the error at each target with an ellipsoid.

    Reads Slicer .mrk.json and .fcsv, CSV and TSV, ImageJ, elastix, transformix, BigWarp and MNI .tag files. Give a file
    that holds both lists twice. Writes transform.h5 (fixed points to moving points), ellipsoids.mrk.json, report.json
    and report.html; with images, also error-map.nrrd and registered.nrrd.
    """

    name: ClassVar[str] = "landmarks"

    fixed: Path = argument("The fixed landmarks.")
    moving: Path = argument("The moving landmarks.")
    targets: Path | None = option(None, "The points whose error matters. By default the landmarks themselves.")
    targets_in: str = option("fixed", "The image that the targets were placed in.", choices=SPACES)
    model: str = option("auto", "The kind of motion; auto takes the narrowest linear one that fits.", choices=MODELS)
    kind: str = option("position", "Bound a target's true position, or where it will be observed.", choices=KINDS)
    confidence: float = option(0.95, "How often a target lies inside its ellipsoid.")
    tolerance: float = option(TOLERANCE, "The longest radius that counts as reliable, in the unit.")
    allow_unusual: bool = option(False, "Accept a turn or scale that looks like a mix-up of axes, units or order.")
    method: str = option("analytic", "How ellipsoids are sized; the others are for comparison.", choices=METHODS)
    noise: str = option("auto", "The shape of the estimated localisation error.", choices=NOISES)
    localization_error: tuple[float, ...] | None = option(
        None, "The standard deviation of a pair's error, or one for each axis. By default it is estimated."
    )
    assumed_error: float | None = option(
        None, "The error that stands in when pairs are too few for an estimate. By default a moving pixel, or else 1."
    )
    pairing: str = option("auto", "How points are paired; auto takes matching labels, else order.", choices=PAIRINGS)
    leave_out: str | None = option(None, "Labels of pairs to leave out, between commas; unlabelled ones count from 1.")
    check_transform: tuple[Path, ...] | None = option(None, "Another transform to check against the landmarks.")
    convention: tuple[str, ...] | None = convention_option()
    unit: str = option("mm", "The unit of plain numbers and of all results.", choices=UNITS)
    pixels: bool = option(False, "Files that state no unit hold pixel indices, to be converted into the unit.")
    fixed_coordinates: str = option("auto", "The system of fixed points whose file states none.", choices=COORDINATES)
    moving_coordinates: str = option("auto", "The system of moving points whose file states none.", choices=COORDINATES)
    decimal_mark: str = option("auto", "In point tables; the other mark then groups thousands.", choices=DECIMAL_MARKS)
    fixed_image: Path | None = option(None, "The image of the fixed landmarks, for an error map.")
    moving_image: Path | None = option(None, "The image of the moving landmarks, to resample onto the fixed image.")
    fixed_series: str | None = option(None, "Which DICOM series or time point of the fixed image.")
    moving_series: str | None = option(None, "Which DICOM series or time point of the moving image.")
    fixed_pixel_size: tuple[float, ...] | None = option(None, "In the unit. It replaces the fixed image's geometry.")
    moving_pixel_size: tuple[float, ...] | None = option(None, "In the unit. It replaces the moving image's geometry.")

    def check(self) -> None:
        super().check()
        if self.moving_image and not self.fixed_image:
            raise InputError("The moving image is resampled onto the fixed image. Give the fixed image too.")
        for side, size, image in (
            ("fixed", self.fixed_pixel_size, self.fixed_image),
            ("moving", self.moving_pixel_size, self.moving_image),
        ):
            if size and not (image or self.pixels):
                raise InputError(f"A {side} pixel size needs the {side} image, or points that are in 'pixels'.")

    def run(self, folder: Path, progress: Progress) -> Record:
        from regsure.landmarks.common.ellipsoid_markups import write_ellipsoids
        from regsure.report.landmarks.page import landmark_values, write_landmark_page
        from regsure.transforms.files import write_transform

        progress(0.0, "Reading")
        fixed, moving = self._space("fixed"), self._space("moving")
        progress(0.2, "Fitting")
        fit = self._fit(fixed, moving)
        result = self._assess(fit, moving if self.targets_in == "moving" else fixed)
        checks = self._checks(fit.pairs)
        write_transform(fit.transform, folder / "transform.h5")
        write_ellipsoids(folder / "ellipsoids.mrk.json", result.ellipsoids, result.labels, self.unit, self.tolerance)
        self._write_images(folder, fit, fixed, moving, progress)
        progress(0.7, "Writing the report")
        record = self.record(**landmark_values(result, checks))
        write_landmark_page(folder, record, result, fixed.image, moving.image)
        return record

    def _checks(self, pairs: "Pairs") -> list[tuple[str, "Check"]]:
        from regsure.imaging.points.lists import with_dimensions
        from regsure.landmarks.checking import check_pairs
        from regsure.transforms.files import conventions_for, read_transform

        paths, checks = self.check_transform or (), []
        points = with_dimensions(pairs.fixed[pairs.used], 3, "fixed landmarks")
        for path, convention in zip(paths, conventions_for(self.convention, len(paths)), strict=True):
            transform = read_transform(path, self.fixed_image, self.moving_image, convention=convention, points=points)
            checks.append((path.name, check_pairs(transform, pairs, self.confidence)))
        return checks

    def _space(self, side: str) -> "ImageSpace":
        from regsure.imaging.caveats import PRINT_SPACING_KEY, UNSCALED_CODES, caveats
        from regsure.imaging.files import read_image
        from regsure.imaging.points.image_space import ImageSpace
        from regsure.imaging.time_points import still_image

        path, pixel_size = getattr(self, f"{side}_image"), getattr(self, f"{side}_pixel_size")
        image = None
        if path:
            image = still_image(read_image(path, series=getattr(self, f"{side}_series")), f"The {side} image")
            in_pixels = self.pixels or self._points_as_stated(getattr(self, side), side).unit == "px"
            if image.HasMetaDataKey(PRINT_SPACING_KEY) and not in_pixels:  # They were placed on it as Slicer loads it.
                image.SetSpacing([float(step) for step in image.GetMetaData(PRINT_SPACING_KEY).split()])
            unscaled = any(caveat.code in UNSCALED_CODES for caveat in caveats(image))
            if unscaled and in_pixels and self.unit != "px" and not pixel_size:
                raise InputError(
                    f"The {side} points are pixel indices, and the {side} image does not state its slice spacing or a "
                    f"known unit. Give the {side} pixel size along each axis, or choose the unit px."
                )
        return ImageSpace.of(side, self.unit, image, pixel_size)

    def _points_as_stated(self, path: Path, side: str) -> "PointList":
        from regsure.landmarks.point_files import read_points

        coordinates = getattr(self, f"{side}_coordinates")
        return read_points(path, side=side, coordinates=coordinates, decimal_mark=self.decimal_mark)

    def _read_points(self, path: Path, space: "ImageSpace") -> "PointList":
        return space.physical(self._points_as_stated(path, space.side), pixels=self.pixels)

    def _left_out_labels(self) -> list[str]:
        """Semicolons separate the labels if there are any, so that a label may hold a comma."""
        text = self.leave_out or ""
        separator = ";" if ";" in text else ","
        return [label for label in text.split(separator) if label.strip()]

    def _fit(self, fixed: "ImageSpace", moving: "ImageSpace") -> "LandmarkFit":
        from regsure.imaging.points.lists import with_dimensions
        from regsure.landmarks.fit import fit_landmarks

        fixed_points = self._read_points(self.fixed, fixed)
        moving_points = self._read_points(self.moving, moving)
        if fixed.image is not None:
            dimensions = fixed.image.GetDimension()
            if moving.image is not None and moving.image.GetDimension() != dimensions:
                raise InputError("One image is 2D and the other 3D. Give both in 2D or both in 3D.")
            positions = with_dimensions(moving_points.positions, dimensions, "moving landmarks")
            moving_points = replace(moving_points, positions=positions)
        fit = fit_landmarks(
            fixed_points,
            moving_points,
            self.model,
            noise=self.noise,
            localization_error=self.localization_error,
            assumed_error=moving.assumed_error if self.assumed_error is None else self.assumed_error,
            pairing=self.pairing,
            leave_out=self._left_out_labels(),
            unit=self.unit,
        )
        fixed.require_on_image(fit.pairs.fixed[fit.used])
        moving.require_on_image(fit.pairs.moving[fit.used])
        return fit

    def _assess(self, fit: "LandmarkFit", target_space: "ImageSpace") -> "Assessment":
        from regsure.landmarks.assessment import assess

        return assess(
            fit,
            self._read_points(self.targets, target_space) if self.targets else None,
            space=self.targets_in,
            confidence=self.confidence,
            kind=self.kind,
            method=self.method,
            tolerance=self.tolerance,
            allow_unusual=self.allow_unusual,
        )

    def _write_images(
        self, folder: Path, fit: "LandmarkFit", fixed: "ImageSpace", moving: "ImageSpace", progress: Progress
    ) -> None:
        """The error map, if there is a fixed image, and the registered image, if there are both."""
        if fixed.image is None:
            return
        from regsure.imaging.files import write_image
        from regsure.imaging.resampling import Grid, resample
        from regsure.landmarks.error_map import error_map

        grid = Grid.of(fixed.image)
        progress(0.3, "Mapping the error")
        errors = error_map(fit, grid, self.confidence, kind=self.kind, method=self.method)
        write_image(errors, folder / "error-map.nrrd")
        if moving.image is not None:
            progress(0.5, "Resampling")
            write_image(resample(moving.image, grid, fit.transform), folder / "registered.nrrd")

    @classmethod
    def sample(cls, folder: Path) -> Self:
        from regsure.imaging.files import write_image
        from regsure.imaging.points.formats.markups import write_points
        from regsure.landmarks.sample import make_sample

        sample = make_sample()
        for name in ("fixed", "moving", "targets"):
            write_points(folder / f"{name}.mrk.json", getattr(sample, name))
        write_image(sample.fixed_image, folder / "fixed.nrrd")
        write_image(sample.moving_image, folder / "moving.nrrd")
        return cls(
            fixed=folder / "fixed.mrk.json",
            moving=folder / "moving.mrk.json",
            targets=folder / "targets.mrk.json",
            fixed_image=folder / "fixed.nrrd",
            moving_image=folder / "moving.nrrd",
        )
