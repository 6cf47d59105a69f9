"""What `register` itself hands on: the inverse, the registered image, and the label maps that it carries along."""

from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import read_labels
from regsure.imaging.paths import ending_of, split_names
from regsure.jobs.handover.image_files import write_time_points
from regsure.jobs.handover.images import Resampling, keep_segments
from regsure.jobs.handover.options import AS_INPUT, DICOM, Unconfirmed
from regsure.jobs.handover.route import End, Link, Route
from regsure.pairs.result import Registration
from regsure.transforms.chains.warping import warp
from regsure.transforms.files import INVERSE, write_transform


def route_of(result: Registration, images: Sequence[sitk.Image], paths: Sequence[Path]) -> Route:
    """From the fixed and the moving image, and their files."""
    fixed, moving = (
        End(side, path, loaded=image) for side, path, image in zip(("fixed", "moving"), paths, images, strict=True)
    )
    return Route([Link(result.transform, result.verdict, result)], fixed, moving)


def write_inverse(folder: Path, route: Route) -> None:
    """Every tool inverts a linear transform itself."""
    if not route.is_linear:
        write_transform(route.moving_to_fixed(), folder / INVERSE)


def _ending(image_format: str, source: Path | None) -> str:
    """NRRD stands in for a format that is no single file."""
    if image_format in (AS_INPUT, DICOM):
        return (ending_of(source) if source else "") or ".nrrd"
    return f".{image_format}"


def write_registered(folder: Path, route: Route, image_format: str, fill: float | None) -> None:
    moving = route.moving.image
    if image_format == DICOM and route.moving.dicom is None:
        raise InputError("The moving image is not DICOM, so no series can be derived from it. Choose another format.")
    if image_format in (AS_INPUT, DICOM) and route.moving.dicom is not None:
        from regsure.jobs.handover.dicom import objects, series

        try:
            with objects.quietly():
                series.write_series([moving], folder / "registered", route, Resampling(fill=fill))
            return
        except Unconfirmed as doubt:  # The registration itself is still worth having.
            advice = f"The registered image is NRRD. 'regsure apply' with --confirm {doubt.doubt} writes DICOM."
            route.note("no_dicom_written", f"{doubt.problem} {advice}")
    path = folder / f"registered{_ending(image_format, route.moving.path)}"
    write_time_points([warp(moving, route.fixed.grid, route.pull, fill=fill)], path, space=route.fixed.frame)


def _label_names(sources: Sequence[Path], image_format: str) -> list[str]:
    names: list[str] = []
    for source in sources:
        path, structures = split_names(source)
        stem = path.name.removesuffix(ending_of(path) or path.suffix)
        stem += "".join(letter if letter.isalnum() else "_" for letter in (f"_{structures}" if structures else ""))
        ending = _ending(image_format, path)
        name = f"labels/{stem}{ending}" if len(sources) > 1 else f"labels{ending}"
        while name.casefold() in map(str.casefold, names):
            name = f"labels/{len(names) + 1}_{Path(name).name}"
        names.append(name)
    return names


def write_labels(sources: Sequence[Path], folder: Path, route: Route, image_format: str) -> None:
    for source, name in zip(sources, _label_names(sources, image_format), strict=True):
        labels = read_labels(source, route.moving.image)
        moved = warp(labels, route.fixed.grid, route.pull, labels=True)
        keep_segments(labels, moved)
        write_time_points([moved], folder / name, source=split_names(source)[0], space=route.fixed.frame, compress=True)
        if not sitk.GetArrayViewFromImage(moved).any():
            text = f"No label of {source.name} lands in the fixed image. Check that it lies on the moving image."
            route.note("labels_outside", text)
