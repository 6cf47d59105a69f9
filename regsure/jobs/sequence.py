"""Aligning the frames of a sequence."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from regsure.errors import InputError
from regsure.jobs.job import Job
from regsure.jobs.settings import argument, option
from regsure.progress import Progress, portion
from regsure.report.record import Record
from regsure.sequence.options import CANVASES, GRAPH_WIDTH, INTERPOLATIONS, METHODS, MODELS

if TYPE_CHECKING:
    from regsure.imaging.movie import Movie
    from regsure.jobs.sequence_propagation import Drawing
    from regsure.report.sequence.record import Curves
    from regsure.sequence.result import Alignment

TRANSFORMS = "transforms.npz"


@dataclass(frozen=True, kw_only=True)
class SequenceJob(Job):
    """Align the frames of a 2D or 3D sequence, and mark the poor ones.

    Writes aligned.* in the input's format, transforms.npz, motion.csv, report.json and report.html. For volumes that
    move rigidly, also MCFLIRT's motion.par and a BIDS confounds.tsv.
    """

    name: ClassVar[str] = "sequence"

    input: Path = argument("A TIFF, NIfTI, NRRD, DICOM or .npy file, or a folder of frames.")
    model: str = option("auto", "The kind of motion; auto is translation or rigid, as the frames ask.", choices=MODELS)
    method: str = option("robust", "Our method, the published two-stage one, or a baseline.", choices=METHODS)
    channel: int | None = option(None, "The channel to estimate on, from 0. By default the most telling one.")
    mask: Path | None = option(None, "An image of one frame's size that is not zero where motion is estimated.")
    anchor: int | None = option(None, "The frame that the others are brought to, from 0. By default it is chosen.")
    groups: int | None = option(None, "How many groups the tree is cut into. By default as many as are needed.")
    width: int = option(GRAPH_WIDTH, "How many frames ahead each frame is compared with.")
    node_spacing: float | None = option(None, "Between the deformable model's nodes, in the units of the spacing.")
    tolerance: float | None = option(None, "The largest error that is called reliable, in the units of the spacing.")
    canvas: str = option(
        "auto",
        "The output's field: the anchor's, what every frame covers, or what any does.",
        choices=CANVASES,
    )
    drop_poor: bool = option(False, "Leave the poor frames out of the output.")
    interpolation: str = option("linear", "Cubic is sharper; choose nearest for label maps.", choices=INTERPOLATIONS)
    transforms: Path | None = option(None, f"The {TRANSFORMS} of an earlier run: apply it, and estimate nothing.")
    propagate: Path | None = option(None, "A label map or point file of one frame, to carry through all the frames.")
    frame: int | None = option(None, "The frame that it was drawn on, from 0.")
    spacing: tuple[float, ...] | None = option(None, "Of the voxels along x, y and z, if not the file's.")
    axes: str | None = option(None, "A letter of TCZYX for each axis, slowest first, if the file does not tell.")
    series: str | None = option(None, "Which series of a file or DICOM folder that holds several.")
    planes: int | None = option(None, "How many planes take turns in the pages, if the file does not tell.")
    channels: int | None = option(None, "How many channels take turns within each of those planes.")
    fill: float | None = option(None, "The value outside a frame. By default air for CT, and else 0.")

    def check(self) -> None:
        super().check()
        if (self.propagate is None) != (self.frame is None):
            raise InputError("'propagate' and 'frame' go together. Give the drawing and the frame that it was made on.")

    def open(self, frame_shape: tuple[int, ...] | None = None) -> "Movie":
        from regsure.imaging.formats.sources import open_movie

        options = {name: getattr(self, name) for name in ("axes", "series", "spacing", "planes", "channels")}
        return open_movie(self.input, frame_shape=frame_shape, **options)

    def compute(self, progress: Progress | None = None) -> "Alignment":
        """Align, or load the stored alignment, and write nothing."""
        stored = self._stored()
        if stored is not None:
            return stored
        with self.open() as movie:
            return self._align(movie, portion(progress))

    def write_frames(self, alignment: "Alignment", folder: Path, progress: Progress | None = None) -> Path:
        """Write the aligned frames alone, and return their file. `alignment.canvas(job.canvas)` tells their box."""
        with self.open(alignment.motion.shape) as movie:
            return self._write_frames(alignment, movie, folder, progress)

    def write_report(self, alignment: "Alignment", folder: Path, progress: Progress | None = None) -> Record:
        """Write everything but the frames and report.json, whose content is returned."""
        with self.open(alignment.motion.shape) as movie:
            return self._write_report(alignment, movie, folder, progress)

    def run(self, folder: Path, progress: Progress) -> Record:
        progress(0, "Opening the sequence")
        alignment = self._stored()
        with self.open(None if alignment is None else alignment.motion.shape) as movie:
            drawing = self._drawing(movie)
            share = 0.0  # Of the progress bar, for the estimate.
            if alignment is None:
                share = 0.6 if self.model in ("auto", "translation") else 0.8
                alignment = self._align(movie, portion(progress, 0, share))
            self._write_frames(alignment, movie, folder, portion(progress, share, 0.92))
            carried = None
            if drawing is not None and self.frame is not None:
                carried = drawing.write(folder, alignment, movie, self.frame, portion(progress, 0.92, 0.92))
            return self._write_report(alignment, movie, folder, portion(progress, 0.92, 1), carried)

    @classmethod
    def sample(cls, folder: Path) -> Self:
        import numpy as np
        import tifffile

        from regsure.samples import make_sequence

        poor = {0: "blank", 17: "blurred", 18: "blurred", **dict.fromkeys(range(33, 41), "noise"), 52: "blank"}
        movie = make_sequence("head", "T2", count=64, spacing=1.25, shift_mm=24, poor=poor)
        frames = np.clip(movie.frames, 0, None).round().astype(np.uint16)
        facts = {"axes": "TYX", "unit": "mm", "finterval": 0.5}
        tifffile.imwrite(folder / "movie.tif", frames, imagej=True, resolution=(0.8, 0.8), metadata=facts)
        return cls(input=folder / "movie.tif", groups=3)

    def _drawing(self, movie: "Movie") -> "Drawing | None":
        """It is read first, so that a mistake in it costs no alignment."""
        if self.propagate is None:
            return None
        from regsure.jobs.sequence_propagation import read_drawing

        if self.frame not in range(len(movie)):
            raise InputError(f"'frame' must be a whole number from 0 to {len(movie) - 1}, not {self.frame}.")
        return read_drawing(self.propagate, movie)

    def _stored(self) -> "Alignment | None":
        from regsure.sequence.result import Alignment

        return None if self.transforms is None else Alignment.load(self.transforms)

    def _align(self, movie: "Movie", progress: Progress) -> "Alignment":
        from regsure.sequence.align import align_movie
        from regsure.sequence.estimate import AlignmentOptions

        request = AlignmentOptions(
            self.model, self.method, self.width, self.groups, self.anchor, self.node_spacing, self.tolerance
        )
        return align_movie(movie, request, self.channel, self.mask, progress)

    def _write_frames(self, alignment: "Alignment", movie: "Movie", folder: Path, progress: Progress | None) -> Path:
        progress = movie.watch(progress)
        aligned = alignment.aligned_movie(
            movie, self.canvas, interpolation=self.interpolation, drop_poor=self.drop_poor, fill=self.fill
        )
        path = folder / f"aligned{movie.suffix}"
        assert movie.write is not None
        movie.write(aligned, path, progress)
        return path

    def _write_report(
        self,
        alignment: "Alignment",
        movie: "Movie",
        folder: Path,
        progress: Progress | None,
        carried: "Curves | None" = None,
    ) -> Record:
        import numpy as np

        from regsure.report.sequence.confounds import has_head_motion, mcflirt_parameters, write_head_motion
        from regsure.report.sequence.page import write_sequence_page
        from regsure.report.sequence.record import sequence_values, write_motion_table
        from regsure.sequence.summary import summarise

        canvas = alignment.canvas(self.canvas)
        summary = summarise(alignment, movie, canvas, movie.watch(portion(progress, 0, 0.6)), mask=self.mask)
        portion(progress)(0.6, "Writing the report")
        alignment.save(folder / TRANSFORMS)
        write_motion_table(folder / "motion.csv", alignment, movie)
        if has_head_motion(alignment):
            anchor = movie.read(np.array([alignment.anchor]))[0].mean(axis=0)
            write_head_motion(folder, mcflirt_parameters(alignment, anchor))
        record = self.record(**sequence_values(alignment, movie, canvas, summary, self.drop_poor))
        write_sequence_page(folder, record, alignment, summary, carried, portion(progress, 0.7, 1))
        return record
