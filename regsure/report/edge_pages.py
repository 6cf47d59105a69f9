"""report.html of an edge map and of a forest's training."""

from dataclasses import dataclass, field
from functools import reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk
from PIL import Image

from regsure.edges.working_grid import unit_range, upright
from regsure.imaging.volume import Volume
from regsure.report.page import write_page, write_thumbnail
from regsure.report.record import Record
from regsure.verdict import Reason

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from regsure.edges.learning import ForestEvaluation
    from regsure.edges.scoring import EdgeCounts

_PIXELS = 384
_MOST_PICTURES = 8
_DIMMED = 0.75  # The brightness of an image under coloured layers.
_FEWEST_DETECTIONS = 10  # With fewer, a threshold's precision is noise and is not plotted.
_EDGE_COLOUR, _TRUTH_COLOUR = (1.0, 0.45, 0.05), (0.1, 0.9, 1.0)


def _picture(like: Volume, grey: np.ndarray, *layers: tuple[np.ndarray, tuple[float, ...]]) -> np.ndarray:
    """A slice from 0 to 1, in the proportions of the volume's, under layers of (opacity, colour)."""
    pixels = np.nan_to_num(grey)[..., None] * np.ones(3) * (_DIMMED if layers else 1)
    for opacity, colour in layers:
        pixels += np.clip(np.nan_to_num(opacity), 0, 1)[..., None] * (colour - pixels)
    extent = (like.size * like.spacing)[:2]
    width, height = np.maximum(extent * _PIXELS / extent.max(), 1).astype(int).tolist()
    return np.asarray(Image.fromarray((255 * pixels).astype(np.uint8)).resize((width, height)))


def write_edge_page(folder: Path, record: Record, volume: Volume, edges: sitk.Image, hounsfield: bool) -> None:
    image, found = upright(volume, 2), upright(Volume.from_image(edges), 2)
    middle = len(image.voxels) // 2
    grey, strength = unit_range(image.voxels[middle], hounsfield), found.voxels[middle]
    pictures = {
        "Image": _picture(image, grey),
        "Edge map": _picture(image, strength),
        "Both": _picture(image, grey, (strength, _EDGE_COLOUR)),
    }
    write_thumbnail(folder, pictures["Both"])
    write_page(folder, "edge_map.html", record, pictures=pictures)


def _at_best(tally: "EdgeCounts") -> dict[str, float]:
    from regsure.edges.scoring import THRESHOLDS

    best = int(tally.f_score.argmax())
    rates = {"f_score": tally.f_score, "precision": tally.precision, "recall": tally.recall, "threshold": THRESHOLDS}
    return {name: float(values[best]) for name, values in rates.items()}


@dataclass
class ForestValidation:
    """What is kept of the evaluations on unseen images."""

    count: int  # Of the images to come. The pictures are spread over them, as a subject's images tend to be adjacent.
    names: list[str] = field(default_factory=list)
    tallies: list[tuple["EdgeCounts", ...]] = field(
        default_factory=list
    )  # The forest's, then the gradient's at each blur.
    pictures: list[tuple[str, np.ndarray]] = field(default_factory=list)

    def add(self, name: str, evaluation: "ForestEvaluation") -> None:
        self.names.append(name)
        self.tallies.append((evaluation.forest, *evaluation.gradients))
        pictures_due = _MOST_PICTURES * len(self.names) / self.count
        if len(self.pictures) < pictures_due:
            z = int(evaluation.truth.sum(axis=(1, 2)).argmax())
            layers = (2 * evaluation.edges.voxels[z], _EDGE_COLOUR), (0.8 * evaluation.truth[z], _TRUTH_COLOUR)
            self.pictures.append(
                (name, _picture(evaluation.image, unit_range(evaluation.image.voxels[z], False), *layers))
            )

    def totals(self) -> tuple["EdgeCounts", "EdgeCounts"]:
        """Of the forest, and of the gradient magnitude at its best blur."""
        forest, *gradients = (reduce(add, column) for column in zip(*self.tallies, strict=True))
        return forest, max(gradients, key=lambda tally: tally.f_score.max())

    def values(self) -> dict[str, Any]:
        if not self.tallies:
            return {}
        forest, gradient = self.totals()
        best = forest.f_score.argmax()
        each = [
            {"name": name, "f_score": row[0].f_score[best]} for name, row in zip(self.names, self.tallies, strict=True)
        ]
        return {"forest": _at_best(forest), "gradient": _at_best(gradient), "each_image": each}

    def reasons(self) -> list[Reason]:
        if not self.tallies:
            text = "No subject was kept out of training, so nothing is known of how the forest does on a new one."
            return [Reason("not_validated", text)]
        forest, gradient = (tally.f_score.max() for tally in self.totals())
        if forest > gradient:
            return []
        text = "The forest does no better than plain gradient magnitude. Check the labels, or add subjects."
        return [Reason("no_better_than_gradient", text)]


def _curves(validation: ForestValidation) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((5, 4.2))
    axes = figure.add_axes(
        (0.13, 0.12, 0.83, 0.85), xlim=(0, 1.02), ylim=(0, 1.02), xlabel="recall", ylabel="precision"
    )
    for tally, name, colour in zip(
        validation.totals(), ("forest", "gradient magnitude"), ("#d9480f", "#5b6675"), strict=True
    ):
        found = tally.detected >= _FEWEST_DETECTIONS
        best = tally.f_score.argmax()
        axes.plot(tally.recall[found], tally.precision[found], color=colour, label=name)
        axes.plot(tally.recall[best], tally.precision[best], "o", color=colour)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def write_training_page(folder: Path, record: Record, validation: ForestValidation) -> None:
    curves = _curves(validation) if validation.tallies else None
    write_page(folder, "train_edges.html", record, curves=curves, pictures=validation.pictures)
