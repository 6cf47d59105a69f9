"""Registering a pair of images."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import regsure
from regsure.errors import InputError
from regsure.jobs.handover.options import IMAGE_FORMATS
from regsure.jobs.pair import Images, JudgedPairJob
from regsure.jobs.settings import convention_option, option
from regsure.progress import Progress, portion
from regsure.report.record import Record
from regsure.selection.options import DEFORMABLE_STRATEGIES, EFFORTS, MODELS, SELECTORS, STRATEGIES

if TYPE_CHECKING:
    from regsure.pairs.result import Registration

_SHARED = {"auto": None, "yes": True, "no": False}


@dataclass(frozen=True, kw_only=True)
class RegisterJob(JudgedPairJob["Registration"]):
    """Align two images, and judge the result.

    Writes transform.h5 (fixed points to moving points, as ITK and Slicer read it), inverse.h5 if it is deformable,
    registered.nrrd, error_map.nrrd, each candidate's transform, report.json and report.html.
    """

    name: ClassVar[str] = "register"

    model: str = option("rigid", "The kind of motion.", choices=MODELS)
    effort: str = option("standard", "Run one strategy, race a few, or run them all.", choices=EFFORTS)
    strategy: str | None = option(
        None, "Use this measure and optimizer, and choose none.", choices=STRATEGIES + DEFORMABLE_STRATEGIES
    )
    initial: tuple[Path, ...] | None = option(
        None, "A transform to start from, which the result includes. Give a warp before its affine transform."
    )
    convention: tuple[str, ...] | None = convention_option()
    landmark_error_mm: tuple[float, ...] | None = option(
        None, "A pair's standard deviation along each axis, or one for each pair. By default it is estimated."
    )
    shared_frame: str = option(
        "auto", "Whether the images may be aligned as stored; auto asks DICOM and the modalities.", choices=(*_SHARED,)
    )
    stiffness: float = option(1.0, "A factor on how firmly a deformation resists the images, from 0.1 to 100.")
    keep_volume: Path | None = option(None, "A mask or structure of the moving image whose volume must not change.")
    seed: int = option(0, "The same inputs and seed give the same result.")
    labels: tuple[Path, ...] | None = option(
        None, "A label map of the moving image, to carry along as labels.nrrd. Several keep their names in labels/."
    )
    format: str = option("nrrd", "Of the registered image; 'input' is the moving image's own.", choices=IMAGE_FORMATS)
    inverse_file: bool = option(True, "Write inverse.h5 beside a deformable transform.")
    fill: float | None = option(None, "The value beyond the moving image. By default air for CT, and else 0.")
    transform_only: bool = option(
        False, "Write the transforms and report.json, but not the registered image or the page."
    )
    selector: str | None = option(None, "What chooses the strategy.", choices=SELECTORS, or_file=True)
    edge_model: tuple[Path, ...] | None = option(None, "A forest from train-edges, or one for each image.")
    history: str | None = option(None, "The run database: a file, a URL, or 'off'.", database=True)

    def check(self) -> None:
        super().check()
        if self.seed < 0:
            raise InputError(f"'seed' must be 0 or more, not {self.seed}.")

    def compute(self, progress: Progress | None = None, images: Images | None = None) -> "Registration":
        """Register, and write nothing."""
        names = "effort strategy fixed_mask moving_mask modalities tolerance_mm seed selector history"
        names += " stiffness keep_volume fixed_labels moving_labels fixed_target moving_target landmark_error_mm"
        options: dict[str, Any] = {name: getattr(self, name) for name in names.split()}
        options["shared_frame"] = _SHARED[self.shared_frame]
        if self.fixed_landmarks:
            options["landmarks"] = self.fixed_landmarks, self.moving_landmarks
        if self.edge_model:
            one_for_both = len(self.edge_model) == 1
            options["edge_model"] = self.edge_model[0] if one_for_both else self.edge_model
        given = {name: value for name, value in options.items() if value is not None}
        fixed, moving = images or self.read(progress)
        if self.initial:
            frames = self.frames((fixed, moving))
            given["initial"] = regsure.read_transform(self.initial, *frames, convention=self.convention)
        result: Registration = regsure.register(fixed, moving, self.model, progress=progress, **given)
        return result

    def write(
        self, result: "Registration", folder: Path, progress: Progress | None = None, images: Images | None = None
    ) -> Record:
        """Write everything but report.json, whose content is returned."""
        from regsure.jobs.handover import registered
        from regsure.jobs.handover.route import checksum
        from regsure.pairs.checking.measuring import measure
        from regsure.report.pair_record import registration_values, write_transforms

        report = portion(progress)
        fixed, moving = images or self.read(progress)
        checksums = {"fixed": checksum(fixed), "moving": checksum(moving)}
        drawings = replace(self.drawings(), carried=self.labels or ())
        behaviour = vars(result.deformation) if result.deformation else {}
        measurements = measure((fixed, moving), result.transform, drawings, guided=True, **behaviour)
        record = self.record(**registration_values(result), checksums=checksums, measurements=measurements)
        write_transforms(result, folder)
        route = registered.route_of(result, (fixed, moving), (self.fixed, self.moving))
        if self.inverse_file:
            registered.write_inverse(folder, route)
        registered.write_labels(self.labels or (), folder, route, self.format)
        if not self.transform_only:
            report(0.1, "Resampling")
            registered.write_registered(folder, route, self.format, self.fill)
        record["reasons"] += route.reasons
        if self.transform_only:
            return record
        from regsure.report.pairs.page import write_registration_page

        report(0.5, "Writing the report")
        write_registration_page(folder, record, result, fixed, moving, drawings)
        return record

    @classmethod
    def sample(cls, folder: Path) -> Self:
        from regsure.imaging.files import write_image
        from regsure.samples import make_pair

        pair = make_pair("head", ("T1", "T2"), spacing=2.0, degrees=14, shift_mm=12)
        for name, image in ("fixed", pair.fixed), ("moving", pair.moving), ("labels", pair.moving_labels):
            write_image(image, folder / f"{name}.nrrd")
        return cls(fixed=folder / "fixed.nrrd", moving=folder / "moving.nrrd", history="off")
