"""The way from one image to another: a result or any tool's transform, or a chain of them, in either direction."""

import logging
import os
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError, require_choice
from regsure.imaging.files import ImageSource, files_of, read_image
from regsure.imaging.formats.dicom.source import DicomSource, dicom_source
from regsure.imaging.geometry import apply_matrix
from regsure.imaging.resampling import Grid
from regsure.jobs.handover.options import CHANGED, DOUBTS, FAILED, REJECTED, Unconfirmed
from regsure.outputs import AnyPath
from regsure.pairs.result import Origin, Registration
from regsure.report.pair_record import grid_from, origin_from
from regsure.report.record import read_record
from regsure.report.review import is_rejected
from regsure.transforms.chains.inversion import inverted, map_points_back
from regsure.transforms.chains.solving import lengths
from regsure.transforms.chains.stages import corners_of, grid_to_world, in_turn, stages_of, through
from regsure.transforms.files import INVERSE, TRANSFORM, TransformSource, conventions_for, read_link, read_transform
from regsure.transforms.formats.frames import ImageFrame, Sides, spatial_grid
from regsure.verdict import Reason, Verdict

ResultSource: TypeAlias = Registration | TransformSource

_SAME_PLACE = 0.01  # Of a voxel.
_ROUND_TRIP_MM = 0.1
_VISIBLE_MISS = 0.5  # Of a voxel's longest side.
_PROBES = 20_000
_REJECTED = "A reviewer has rejected the registration."
_CLOCK_SECONDS = 2  # A report's time is rounded, and so are those of some file systems.


def checksum(image: sitk.Image) -> int:
    """Of the voxels and the DICOM frame of reference, to tell later whether a file still holds this image."""
    source = dicom_source(image)
    return zlib.crc32(
        sitk.GetArrayViewFromImage(image), zlib.crc32(source.frame_of_reference.encode() if source else b"")
    )


def same_grid(first: Grid, second: Grid) -> bool:
    tolerance = _SAME_PLACE * min(first.spacing)
    return first.size == second.size and np.allclose(corners_of(first), corners_of(second), atol=tolerance, rtol=0)


@dataclass
class End:
    """The image at one end of a transform, as far as it is known. It is read only if its grid is not enough."""

    side: str  # "fixed" or "moving"
    source: ImageSource | None = None
    series: str | None = None
    spacing: Sequence[float] | None = None  # The user's, in place of the file's.
    registered_grid: Grid | None = None
    registered_checksum: int | None = None
    registered_at: float | None = None  # It stands in for a checksum.
    loaded: sitk.Image | None = None  # The source, if it has been read already.

    @property
    def path(self) -> Path | None:
        return Path(self.source) if isinstance(self.source, str | os.PathLike) else None

    @property
    def is_lost(self) -> bool:
        """Whether the file that was registered is no longer where it was."""
        return self.registered_at is not None and self.path is not None and not self.path.exists()

    @cached_property
    def image(self) -> sitk.Image | None:
        if self.loaded is not None:
            return self.loaded
        return (
            None
            if self.source is None or self.is_lost
            else read_image(self.source, series=self.series, spacing=self.spacing)
        )

    @property
    def known_grid(self) -> Grid | None:
        return self.registered_grid or (None if self.image is None else spatial_grid(self.image))

    @property
    def grid(self) -> Grid:
        if (grid := self.known_grid) is None:
            raise InputError(f"The grid of the {self.side} image is not known. Give that image (--{self.side}).")
        return grid

    @cached_property
    def frame(self) -> ImageFrame:
        if self.image is None or not same_grid(spatial_grid(self.image), self.grid):
            return ImageFrame(self.grid)
        return ImageFrame.of(self.image, self.path)

    @property
    def dicom(self) -> DicomSource | None:
        return None if self.image is None else dicom_source(self.image)

    def change(self) -> str:
        """How the image differs from the one that was registered, if it does."""
        if self.path and self.is_lost:
            return f"The {self.side} image {self.path.name} is no longer where it was. Give it with --{self.side}."
        if self.image is None:
            return ""
        changed = not same_grid(spatial_grid(self.image), self.grid)
        if self.registered_checksum is not None:
            changed |= checksum(self.image) != self.registered_checksum
        elif self.registered_at is not None and self.path is not None:
            files = self.dicom.files if self.dicom else files_of(self.path)
            changed |= max(file.stat().st_mtime for file in files) > self.registered_at + _CLOCK_SECONDS
        return f"The {self.side} image has changed since it was registered. Register again." if changed else ""

    def given(self, source: ImageSource | None, series: str | None) -> "End":
        """With the image that the user names in place of the recorded one."""
        if source is None:
            return self
        return replace(self, source=source, series=series or self.series, registered_at=None)


@dataclass
class Link:
    """One transform of a route, from its fixed points to its moving points."""

    transform: sitk.Transform
    verdict: Verdict | None = None
    registration: Registration | None = None
    inverse_file: Path | None = None
    is_rejected: bool = False  # By its last review.

    def inverse(self) -> sitk.Transform:
        if self.registration is not None:
            return self.registration.inverse
        if self.inverse_file is not None and self.inverse_file.is_file():
            return read_transform(self.inverse_file)
        return inverted(self.transform)


@dataclass
class Route:
    """Things travel from `source` to `destination`: from the moving image to the fixed one, unless it is `inverse`."""

    links: list[Link]  # A fixed point passes through the first one first.
    fixed: End
    moving: End
    inverse: bool = False
    confirmed: Collection[str] = ()
    reasons: list[Reason] = field(default_factory=list)  # What the user should know about the outputs.
    is_in_doubt: bool = False  # Whether the outputs may be wrong even if the registration is right.

    @property
    def source(self) -> End:
        return self.fixed if self.inverse else self.moving

    @property
    def destination(self) -> End:
        return self.moving if self.inverse else self.fixed

    @cached_property
    def _fixed_to_moving(self) -> sitk.Transform:
        return in_turn([link.transform for link in self.links])

    @property
    def dimension(self) -> int:
        return int(self._fixed_to_moving.GetDimension())

    @property
    def is_linear(self) -> bool:
        return bool(self._fixed_to_moving.IsLinear())

    @cached_property
    def pull(self) -> sitk.Transform:
        """From the destination's points to the source's, as resampling needs it."""
        return self.moving_to_fixed() if self.inverse else self._fixed_to_moving

    def moving_to_fixed(self) -> sitk.Transform:
        """The inverse as an ITK transform, with a note if it misses in a sample of the fixed image's points."""
        back = in_turn([link.inverse() for link in reversed(self.links)])
        if not self.is_linear and (grid := self.fixed.known_grid):
            indices = np.random.default_rng(0).random((_PROBES, 3)) * (np.array([*grid.size, 1][:3]) - 1)
            points = apply_matrix(grid_to_world(grid), indices)
            misses = lengths(through(stages_of(self._fixed_to_moving) + stages_of(back), points) - points)
            if share := np.mean(misses > _ROUND_TRIP_MM):
                report = self.doubt if misses.max() > _VISIBLE_MISS * max(grid.spacing) else self.note
                report(
                    "inverse_misses",
                    f"The inverse transform misses by more than {_ROUND_TRIP_MM} mm at {100 * share:.2g}% of the "
                    f"points, and by up to {misses.max():.2g} mm. Points that 'regsure apply' moves are not affected.",
                )
        return back

    def push(self, points: np.ndarray) -> np.ndarray:
        """Where (n, 3) points of the source arrive."""
        if self.inverse:
            return through(stages_of(self._fixed_to_moving), points)
        moved = map_points_back(self._fixed_to_moving, points)
        if lost := np.count_nonzero(np.isnan(moved[:, 0]) & ~np.isnan(points[:, 0])):
            raise InputError(f"The transform folds where {lost} of the points lie, so they have no one place to go.")
        return moved

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the results on the way. One from another tool has none, so the whole is then not reliable."""
        verdicts = {link.verdict for link in self.links}
        worst = next((one for one in (Verdict.FAILED, Verdict.CHECK) if one in verdicts), None)
        return Verdict.RELIABLE if verdicts == {Verdict.RELIABLE} and len(self.links) == 1 else worst

    def note(self, code: str, text: str) -> None:
        if text not in self.reasons:
            self.reasons.append(Reason(code, text))

    def doubt(self, code: str, text: str) -> None:
        self.note(code, text)
        self.is_in_doubt = True

    @property
    def verdict_on_outputs(self) -> Verdict | None:
        return Verdict.CHECK if self.is_in_doubt and self.verdict != Verdict.FAILED else self.verdict

    def warn(self) -> None:
        """For a Python caller, who gets no report."""
        if self.verdict == Verdict.FAILED:
            logging.getLogger("regsure").warning("The registration's verdict is 'failed'.")
        for reason in self.reasons:
            logging.getLogger("regsure").warning(reason)

    def require_confirmed(self, doubt: str, problem: str) -> None:
        if doubt not in self.confirmed:
            raise Unconfirmed(doubt, problem)
        self.note(f"confirmed_{doubt}", f"The user confirmed this: {problem.partition('. ')[0].rstrip('.')}.")

    def require_sound(self) -> None:
        """Before anything is written for a program that will trust it."""
        if self.verdict == Verdict.FAILED:
            self.require_confirmed(FAILED, "The registration's verdict is 'failed'.")
        if any(link.is_rejected for link in self.links):
            self.require_confirmed(REJECTED, _REJECTED)
        for end in self.fixed, self.moving:
            if change := end.change():
                self.require_confirmed(CHANGED, change)


def _registered_end(side: str, origin: Origin | None, grid: Grid | None) -> End:
    if origin is None:
        return End(side, registered_grid=grid)
    return End(side, origin.path, origin.series, origin.spacing, grid, origin.checksum, origin.read_at)


def _recorded_end(record: Mapping[str, Any], folder: AnyPath, side: str) -> End:
    return _registered_end(side, origin_from(record, folder, side), grid_from(record.get(f"{side}_grid")))


def _fits_headers(settings: Mapping[str, Any], *ends: End) -> bool:
    """Whether a result's transform holds between images as they are read. A landmark fit may have its own geometry."""
    unit = settings.get("unit", "mm")
    if any(settings.get(f"{end.side}_pixel_size") for end in ends):
        return False
    if unit == "px":
        grids = [end.known_grid for end in ends]
        return all(grid and np.allclose(grid_to_world(grid), np.eye(4)) for grid in grids)
    return bool(unit == "mm")


def _as_result(source: object) -> tuple[Link | None, End, End]:
    """The link of one of our results, and its fixed and moving end. Another transform has still to be read."""
    if isinstance(source, Registration):
        fixed = _registered_end("fixed", source.origins[0], source.fixed_grid)
        moving = _registered_end("moving", source.origins[1], source.moving_grid)
        return Link(source.transform, source.verdict, source), fixed, moving
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):  # noqa: PTH112 (Path's may raise)
        return None, End("fixed"), End("moving")
    record = read_record(source)
    if not Path(source, TRANSFORM).is_file():
        raise InputError(f"{source} holds a result of '{record['job']}', with no transform.h5. Choose a registration.")
    verdict = Verdict(record.get("fit_verdict") or record["verdict"]) if record.get("verdict") else None
    link = Link(
        read_transform(source), verdict, inverse_file=Path(source, INVERSE), is_rejected=is_rejected(source, record)
    )
    fixed, moving = _recorded_end(record, source, "fixed"), _recorded_end(record, source, "moving")
    if not _fits_headers(record["settings"], fixed, moving):
        raise InputError(
            f"The landmarks of {source} were fitted in another unit or pixel size than the millimetres of the images' "
            f"headers. Fit them in mm, or give its {TRANSFORM} to use it as it stands."
        )
    return link, fixed, moving


def _as_list(source: object) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def _frame_of(*ends: End) -> ImageFrame | None:
    return next((end.frame for end in ends if end.known_grid), None)


def find_route(
    result: ResultSource,
    *,
    then: Sequence[ResultSource] | ResultSource = (),
    inverse: bool = False,
    fixed: ImageSource | None = None,
    moving: ImageSource | None = None,
    fixed_series: str | None = None,
    moving_series: str | None = None,
    convention: str | Sequence[str] | None = None,
    confirm: Collection[str] | str = (),
) -> Route:
    """The options are those of `regsure.apply`."""
    confirmed = [confirm] if isinstance(confirm, str) else list(confirm or ())
    for doubt in confirmed:
        require_choice("confirmation", doubt, DOUBTS)
    steps = [_as_list(step) for step in (result, *_as_list(then or ()))]
    if not all(steps):
        raise InputError("The list of transforms is empty. Give at least one.")
    conventions = iter(conventions_for(convention, sum(map(len, steps))))
    named_steps = [[(source, next(conventions)) for source in step] for step in steps]
    chain = [entry for step in reversed(named_steps) for entry in step]
    sources = [source for source, _ in chain]

    known, fixed_ends, moving_ends = map(list, zip(*map(_as_result, sources), strict=True))
    fixed_ends[0] = fixed_ends[0].given(fixed, fixed_series)
    moving_ends[-1] = moving_ends[-1].given(moving, moving_series)
    links = []
    for index, (link, (source, named)) in enumerate(zip(known, chain, strict=True)):
        if link is None:  # Its images are its own, or those of the results on either side of it.
            before = _frame_of(fixed_ends[index], *moving_ends[:index][-1:])
            after = _frame_of(moving_ends[index], *fixed_ends[index + 1 :][:1])
            link = Link(read_link(source, Sides(before, after, named), sources))
        links.append(link)
    route = Route(links, fixed_ends[0], moving_ends[-1], inverse, confirmed)
    if any(link.is_rejected for link in links):
        route.doubt("rejected", _REJECTED)
    for near, far in zip(moving_ends, fixed_ends[1:], strict=False):
        if near.registered_grid and far.registered_grid and not same_grid(near.registered_grid, far.registered_grid):
            text = "One result's fixed image is not on the grid of the next one's moving image. Check their order."
            route.doubt("chain_gap", text)
    return route
