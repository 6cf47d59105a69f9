"""A transform in the file of another program."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from regsure.errors import InputError, require_choice
from regsure.imaging.files import ImageSource
from regsure.imaging.formats.nifti import save
from regsure.imaging.geometry import apply_matrix
from regsure.jobs.handover.fields import displacements, mapping_of, on_grid, sampling_gap, volume_changes
from regsure.jobs.handover.image_files import nifti_image, write_time_points
from regsure.jobs.handover.images import time_points_of
from regsure.jobs.handover.options import EXPORT_FORMATS
from regsure.jobs.handover.route import End, ResultSource, Route, find_route
from regsure.jobs.job import require_own_folder
from regsure.outputs import AnyPath, staged_folder, write_text
from regsure.transforms.chains.stages import grid_to_world, inverse_matrix
from regsure.transforms.formats.fields import FNIRT_FIELD, NIFTYREG_INTENT, NIFTYREG_POSITIONS, VECTORS
from regsure.transforms.formats.frames import is_nifti
from regsure.transforms.formats.freesurfer import lta_text
from regsure.transforms.formats.matrices import matrix_text
from regsure.transforms.itk import to_matrix

CLOSE_ENOUGH_MM = 0.05


def _save_field(path: Path, vectors: np.ndarray, end: End, intent: int, name: str = "", kind: int = 0) -> None:
    """(z, y, x, d) vectors on an end's grid. FSL keeps them along the fourth axis, and the others along the fifth."""
    array = vectors.transpose(2, 1, 0, 3)
    image = nifti_image(array if intent == FNIRT_FIELD else array[:, :, :, None], grid_to_world(end.grid), end.frame)
    image.header["intent_code"], image.header["intent_name"], image.header["intent_p1"] = intent, name, kind
    save(image, path)


def note_sampling_gap(route: Route, gap: float) -> None:
    if gap > CLOSE_ENOUGH_MM:
        text = f"The field is exact at its own points. Between them it differs from the result by up to {gap:.2g} mm."
        route.note("field_sampled", text)


def _write_partners(route: Route, folder: Path) -> None:
    """FSL counts along the voxel axes, which a converter may turn round. So an image that is not NIfTI comes along."""
    for end, name in (route.destination, "fixed"), (route.source, "moving"):
        if is_nifti(end.path) and not end.is_lost:
            continue
        if end.image is None:
            route.note(
                "voxel_order", f"The transform holds for the {name} image in the voxel order that was registered."
            )
        else:
            write_time_points(time_points_of(end.image), folder / f"{name}.nii.gz")
            route.note("voxel_order", f"Give FSL the {name}.nii.gz in this folder. Another conversion may not fit.")


def _fsl(route: Route, folder: Path) -> None:
    to_reference, to_input = route.destination.frame.to_fsl, route.source.frame.to_fsl
    if route.is_linear:
        matrix = to_reference @ inverse_matrix(to_input @ to_matrix(route.pull))
        write_text(folder / "transform.mat", matrix_text(matrix))
    else:
        mapping = mapping_of(route.pull)

        def relative(points: np.ndarray) -> np.ndarray:
            return apply_matrix(to_input, mapping(points)) - apply_matrix(to_reference, points)

        _save_field(
            folder / "warp.nii.gz", on_grid(route.destination.grid, relative, 3), route.destination, FNIRT_FIELD
        )
    _write_partners(route, folder)


def _freesurfer(route: Route, folder: Path) -> None:
    if not route.is_linear:
        raise InputError("An LTA file holds no deformation. Export to 'field', and use 'mri_warp_convert --initk'.")
    write_text(folder / "transform.lta", lta_text(to_matrix(route.pull), route.destination.frame, route.source.frame))


def _niftyreg(route: Route, folder: Path) -> None:
    to_reference, to_floating = route.destination.frame.to_scanner, route.source.frame.to_scanner
    if route.is_linear:
        matrix = to_floating @ to_matrix(route.pull) @ np.linalg.inv(to_reference)
        write_text(folder / "transform.txt", matrix_text(matrix))
        return
    mapping = mapping_of(route.pull)
    positions = on_grid(route.destination.grid, lambda points: apply_matrix(to_floating, mapping(points)), 3)
    path, vectors = folder / "deformation.nii.gz", positions[..., : route.dimension]
    _save_field(path, vectors, route.destination, VECTORS, NIFTYREG_INTENT, NIFTYREG_POSITIONS)


def _field(route: Route, folder: Path) -> None:
    mapping, end = mapping_of(route.pull), route.destination
    _save_field(folder / "field.nii.gz", displacements(mapping, end.grid)[..., : route.dimension], end, VECTORS)
    changes = volume_changes(mapping, end.grid).T
    image = nifti_image(changes if route.dimension == 3 else changes[..., 0], grid_to_world(end.grid), end.frame)
    save(image, folder / "jacobian.nii.gz")


def _dicom(route: Route, folder: Path) -> None:
    from regsure.jobs.handover.dicom.registration import write_registration

    note_sampling_gap(route, write_registration(folder / "registration.dcm", route, CLOSE_ENOUGH_MM))


_WRITERS = {"dicom": _dicom, "fsl": _fsl, "freesurfer": _freesurfer, "niftyreg": _niftyreg, "field": _field}


def write_export(route: Route, to: str, folder: Path) -> list[str]:
    """Write into the empty folder, and return the names of the files."""
    require_choice("format", to, EXPORT_FORMATS)
    route.require_sound()
    if route.fixed.dicom and route.moving.dicom:
        from regsure.jobs.handover.dicom.objects import read_header, require_one_patient

        require_one_patient(route, *(read_header(end.files[0]) for end in (route.fixed.dicom, route.moving.dicom)))
    _WRITERS[to](route, folder)
    if to != "dicom" and not route.is_linear:
        note_sampling_gap(route, sampling_gap(mapping_of(route.pull), route.destination.grid))
    return sorted(file.name for file in folder.iterdir())


def export(
    result: ResultSource,
    to: str,
    output: AnyPath,
    *,
    inverse: bool = False,
    then: Sequence[ResultSource] = (),
    fixed: ImageSource | None = None,
    moving: ImageSource | None = None,
    convention: str | Sequence[str] | None = None,
    confirm: Collection[str] = (),
) -> list[Path]:
    """Write a result into the folder `output` for another program, and return the paths.

    to: "dicom", "fsl", "freesurfer", "niftyreg", or "field" for a displacement field and its Jacobian map.
    fixed, moving: the two images. DICOM needs them for a result that is not a folder.
    The other options are those of `apply`.
    """
    route = find_route(
        result, then=then, inverse=inverse, fixed=fixed, moving=moving, convention=convention, confirm=confirm
    )
    require_own_folder(output, "export")
    with staged_folder(output, inputs=[end.path for end in (route.fixed, route.moving) if end.path]) as folder:
        names = write_export(route, to, folder)
    route.warn()
    return [Path(output, name) for name in names]
