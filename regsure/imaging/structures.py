"""Named regions: those of an RT structure set, a DICOM segmentation, or Slicer's .seg.nrrd."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from regsure.errors import InputError, refusing_unreadable
from regsure.imaging.formats.dicom.contours import filled, grid_for
from regsure.imaging.formats.dicom.source import dicom_source
from regsure.imaging.formats.itk import movie_image
from regsure.imaging.formats.reading import Reading
from regsure.imaging.formats.sources import open_file
from regsure.imaging.geometry import place
from regsure.imaging.paths import NAME_MARK, format_of, is_dicom, split_names

_LEAST_FRACTION = 0.5  # Of a voxel, in a fractional segmentation.


@dataclass(frozen=True)
class Structure:
    number: int
    name: str
    colour: tuple[int, ...] | None  # RGB, from 0 to 255.
    frame_of_reference: str
    mask: Callable[[], sitk.Image] = sitk.Image  # 1 inside, on a grid that the structures read together share.
    contours: list[np.ndarray] = field(default_factory=list)  # Of an RT structure: closed, (n, 3) in LPS.


def _outlined(dataset: Any) -> list[Structure]:
    """Points and open lines enclose nothing, and are left out."""
    drawings = {int(item.ReferencedROINumber): item for item in dataset.ROIContourSequence}
    structures = []
    for region in dataset.StructureSetROISequence:
        drawing = drawings.get(int(region.ROINumber), {})
        closed = (item for item in drawing.get("ContourSequence") or () if "CLOSED" in item.ContourGeometricType)
        contours = [np.array(item.ContourData, float).reshape(-1, 3) for item in closed if len(item.ContourData) >= 9]
        colour = tuple(map(int, drawing.get("ROIDisplayColor") or ())) or None
        name, frame = str(region.get("ROIName") or ""), str(region.get("ReferencedFrameOfReferenceUID") or "")
        if contours:
            structures.append(Structure(int(region.ROINumber), name, colour, frame, contours=contours))
    return structures


def _segmented(path: Path, dataset: Any) -> list[Structure]:
    import highdicom

    from regsure.imaging.formats.dicom.datasets import parsing

    segmentation = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)

    def mask(number: int) -> sitk.Image:
        with parsing(path):
            if segmentation.get_volume_geometry() is None:
                raise InputError(f"The frames of {path} form no even grid, which is not supported. Export a label map.")
            volume = segmentation.get_volume(segment_numbers=[number])
        inside = volume.array[..., 0] >= _LEAST_FRACTION
        return place(sitk.GetImageFromArray(inside.astype(np.uint8)), volume.affine[:, [2, 1, 0, 3]])

    structures = []
    for number in map(int, segmentation.segment_numbers):
        segment = segmentation.get_segment_description(number)
        shade = segment.get("RecommendedDisplayCIELabValue")
        colour = highdicom.color.CIELabColor.from_dicom_value(shade).to_rgb(clip=True) if shade else None
        frame = str(dataset.get("FrameOfReferenceUID") or "")
        structures.append(Structure(number, segment.segment_label, colour, frame, partial(mask, number)))
    return structures


def _in_dicom(path: Path) -> list[Structure] | None:
    from pydicom.filereader import read_partial

    from regsure.imaging.formats.dicom.datasets import parsing, read_dataset

    with parsing(path), path.open("rb") as file:
        modality = read_partial(file, lambda tag, *_: tag.group > 8, force=True).get("Modality")
        if modality == "RTSTRUCT":
            return _outlined(read_dataset(path))
        return _segmented(path, read_dataset(path)) if modality == "SEG" else None


def _in_nrrd(path: Path) -> list[Structure] | None:
    movie = open_file(path, Reading("still"))
    facts = movie.metadata

    def mask(layer: int, value: int) -> sitk.Image:
        image = movie_image(movie)
        return (sitk.VectorIndexSelectionCast(image, layer) if movie.shape[1] > 1 else image) == value

    structures = []
    for index, key in enumerate(found[1] for key in facts if (found := re.fullmatch(r"(Segment\d+)_Name", key))):
        layer, value = int(facts.get(f"{key}_Layer", index)), int(facts.get(f"{key}_LabelValue", 1))
        colour = tuple(round(255 * float(part)) for part in facts.get(f"{key}_Color", "").split()) or None
        number = value if movie.shape[1] == 1 else index + 1  # Layers may share their values.
        structures.append(Structure(number, facts[f"{key}_Name"], colour, "", partial(mask, layer, value)))
    return structures or None


def listing(structures: list[Structure]) -> str:
    return ", ".join(f"{one.number} {one.name!r}" for one in structures) or "none"


def _named(structures: list[Structure], name: str, path: Path) -> list[Structure]:
    """By its exact name, by its name in any letter case, or by its number. Several names are joined by the mark."""
    for spelling in (
        lambda one: os.path.normpath(one.name) == os.path.normpath(name),  # A name has been part of a path.
        lambda one: one.name.strip().casefold() == name.strip().casefold(),
        lambda one: str(one.number) == name.strip(),
    ):
        if len(found := list(filter(spelling, structures))) == 1:
            return found
    if NAME_MARK in name:
        return [one for part in name.split(NAME_MARK) for one in _named(structures, part, path)]
    raise InputError(
        f"{path} has no single structure {name!r} that encloses anything. Give the name or number of one of: "
        f"{listing(structures)}."
    )


def read_structures(source: str | os.PathLike[str], on: sitk.Image | None = None) -> list[Structure] | None:
    """All the structures of a file, or those named after its path, as in `rs.dcm#GTV`. None for another kind of file.

    Contours are filled on the grid of `on`, the image that they were drawn on.
    """
    path, name = split_names(source)
    structures = None
    with refusing_unreadable(path):
        if path.is_file() and format_of(path) == "nrrd":
            structures = _in_nrrd(path)
        elif path.is_file() and format_of(path) == "dicom" and is_dicom(path):
            structures = _in_dicom(path)
    if structures is None:
        if name:
            raise InputError(f"{path} is no RT structure set, DICOM SEG or .seg.nrrd file, so it has no {name!r}.")
        return None
    structures = _named(structures, name, path) if name else structures
    if not structures:
        raise InputError(f"{path} holds no structure that encloses anything. Choose another file.")
    series = None if on is None else dicom_source(on)
    for one in structures:
        if series and series.frame_of_reference and one.frame_of_reference not in ("", series.frame_of_reference):
            raise InputError(
                f"{one.name!r} in {path} was drawn in another frame of reference than its image. Give it with the "
                "series that it was drawn on."
            )
    if contours := [contour for one in structures for contour in one.contours]:
        grid = grid_for(contours, on)
        return [replace(one, mask=partial(filled, one.contours, *grid)) for one in structures]
    return structures


def label_map(structures: list[Structure]) -> sitk.Image:
    """Each structure under its number, a smaller one over a larger. Names and colours are in Slicer's metadata keys."""
    offset = max(0, 1 - min(one.number for one in structures))  # Some programs count from 0.
    regions = []
    for one in structures:
        mask = one.mask()
        regions.append((np.flatnonzero(sitk.GetArrayViewFromImage(mask)), one.number + offset))
    voxels = np.zeros(mask.GetSize()[::-1], np.min_scalar_type(max(value for _, value in regions)))
    for inside, value in sorted(regions, key=lambda region: -len(region[0])):
        voxels.flat[inside] = value
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(mask)
    for index, one in enumerate(structures):
        facts = {"ID": f"Segment_{one.number}", "Name": one.name, "LabelValue": one.number + offset, "Layer": 0}
        if one.colour:
            facts["Color"] = " ".join(f"{part / 255:.6g}" for part in one.colour)
        for key, fact in facts.items():
            image.SetMetaData(f"Segment{index}_{key}", str(fact))
    return image
