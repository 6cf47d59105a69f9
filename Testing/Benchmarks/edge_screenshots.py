"""The pictures of the manual's pages on edge maps and ranking, from simulated images.

python -m Testing.Benchmarks.edge_screenshots
"""

import io
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image

import regsure
from regsure.edges.forest import load_forest
from regsure.edges.prediction import edge_map
from regsure.edges.working_grid import unit_range
from regsure.imaging.masks import blank_padding
from regsure.imaging.volume import Volume
from regsure.report.pairs.ranking_plots import ranking_figures
from regsure.samples import make_pair, make_scan

FOLDER = Path(__file__).parents[2] / "Resources" / "Screenshots"


def edge_maps():
    columns, grid = [], None
    for contrast, modality in ("US", "US"), ("CT", "CT"), ("T2", "MR"):
        scan = make_scan("heart", contrast, dimension=2, spacing=0.8, seed=3)
        volume = blank_padding(Volume.from_image(scan.image), fan=modality == "US")
        grid = grid or (volume.voxels.shape, volume.to_world)
        edges = edge_map(volume, load_forest(modality, 2))
        grey = unit_range(volume.resampled(*grid).voxels, modality == "CT")
        columns.append(np.vstack([grey[0], edges.resampled(*grid).voxels[0]]))
    pixels = 255 * np.nan_to_num(np.hstack(columns)).clip(0, 1)
    Image.fromarray(pixels.astype(np.uint8)).quantize(32).save(FOLDER / "edge-maps.png", optimize=True)


def ranking():
    pair, rng = make_pair("head", ("CT", "T1"), spacing=2.5), np.random.default_rng(0)
    transforms = {
        f"{size:.1f} mm off": sitk.CompositeTransform([pair.transform, sitk.TranslationTransform(3, shift.tolist())])
        for shift in rng.normal(size=(14, 3)) * np.linspace(0.3, 6, 14)[:, None]
        for size in [np.linalg.norm(shift)]
    }
    page = Image.new("RGB", (900, 693), "white")
    figures = ranking_figures(regsure.rank(pair.fixed, pair.moving, transforms))
    for figure, corner in zip(figures.values(), ((0, 0), (0, 297), (450, 297)), strict=True):
        figure.savefig(content := io.BytesIO(), dpi=90)
        page.paste(Image.open(content), corner)
    page.quantize(128, Image.Quantize.FASTOCTREE).save(FOLDER / "ranking-plots.png", optimize=True)


if __name__ == "__main__":
    edge_maps()
    ranking()
