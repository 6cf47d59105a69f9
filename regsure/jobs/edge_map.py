"""Writing an image's probabilistic edge map."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from regsure.jobs.job import Job
from regsure.jobs.settings import argument, option
from regsure.progress import Progress, portion
from regsure.report.record import Record
from regsure.selection.options import MODALITIES

if TYPE_CHECKING:
    import SimpleITK as sitk

    from regsure.edges.forest import Forest
    from regsure.imaging.volume import Volume

_MODALITIES = ("US", "CT", "MR")


@dataclass(frozen=True, kw_only=True)
class EdgeMapJob(Job):
    """Show what an edge forest sees in an image.

    Writes edges.nrrd, the probability of an edge on the image's grid, with report.json and report.html.
    """

    name: ClassVar[str] = "edge-map"

    image: Path = argument("The image: NRRD, NIfTI, MetaImage, TIFF, PNG, JPEG or a DICOM folder.")
    forest: str = option(
        "auto", "A built-in forest, or a file from train-edges.", choices=("auto", *_MODALITIES), or_file=True
    )
    series: str | None = option(None, "Which series of a DICOM folder: number, modality or description.")

    def run(self, folder: Path, progress: Progress) -> Record:
        from regsure.imaging.files import write_image
        from regsure.report.edge_pages import write_edge_page

        edges, volume, modality, forest = self._find(progress)
        progress(0.9, "Writing the edge map")
        write_image(edges, folder / "edges.nrrd")
        record = self.record(modality=modality, dimension=forest.dimension)
        write_edge_page(folder, record, volume, edges, forest.hounsfield)
        return record

    def compute(self, progress: Progress) -> "sitk.Image":
        """The edge map alone, with no file and no page."""
        return self._find(progress)[0]

    def _find(self, progress: Progress) -> tuple["sitk.Image", "Volume", str, "Forest"]:
        import SimpleITK as sitk

        from regsure.edges.forest import load_forest
        from regsure.edges.prediction import edge_map
        from regsure.imaging.files import read_image
        from regsure.pairs.prepare import checked_image, prepared_volume

        progress(0.0, "Reading the image")
        trained = None if self.forest in ("auto", *_MODALITIES) else load_forest(self.forest)
        stated = trained.modality if trained else self.forest
        image = checked_image(read_image(self.image, series=self.series), "given")
        volume, modality, _ = prepared_volume(image, None, stated if stated in MODALITIES else None, "given")
        forest = trained or load_forest(modality, 2 if volume.size.min() == 1 else 3)
        found = edge_map(volume, forest, portion(progress, 0.1, 0.8), completed=True)
        return sitk.Resample(found.to_image(dimension=image.GetDimension()), image), volume, modality, forest
