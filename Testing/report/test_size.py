"""A page stays under 10 MB, whatever it shows."""

import numpy as np
import SimpleITK as sitk

from regsure.report import page
from regsure.samples import make_pair
from Testing.support.cohorts import write_pair
from Testing.support.command import regsure


def test_six_label_maps_of_noise_cost_the_viewer_detail_and_no_layer(tmp_path):
    pair, labels = make_pair(dimension=2, spacing=2), []
    finer = [sitk.Expand(image, [1400 // side for side in image.GetSize()]) for image in (pair.fixed, pair.moving)]
    for index, image in enumerate(finer):
        sitk.WriteImage(image, tmp_path / f"{index}.nrrd")
    for seed in range(6):
        noise = np.random.default_rng(seed).integers(256, size=finer[1].GetSize()[::-1], dtype="u1")
        (image := sitk.GetImageFromArray(noise)).CopyInformation(finer[1])
        sitk.WriteImage(image, tmp_path / f"labels{seed}.nrrd")
        labels += ["--labels", tmp_path / f"labels{seed}.nrrd"]
    regsure("register", tmp_path / "0.nrrd", tmp_path / "1.nrrd", *labels, "--effort", "fast", "-o", tmp_path / "out")
    text = (tmp_path / "out/report.html").read_text()
    assert 2_000_000 < len(text.encode()) < 10_000_000
    assert (text.count("Drawn on moving"), "left out, to keep" in text) == (6, False)


def test_the_largest_picture_is_the_first_to_go(tmp_path, monkeypatch):
    fixed, _ = write_pair(tmp_path, make_pair(dimension=2, spacing=2))
    regsure("edge-map", fixed, "-o", tmp_path / "whole")
    whole = (tmp_path / "whole/report.html").read_bytes()
    monkeypatch.setattr(page, "MOST_PAGE_BYTES", len(whole) - 1000)
    regsure("edge-map", fixed, "-o", tmp_path / "cut")
    cut = (tmp_path / "cut/report.html").read_bytes()
    assert len(cut) <= page.MOST_PAGE_BYTES
    assert (cut.count(b"<img "), cut.count(b"left out, to keep")) == (whole.count(b"<img ") - 1, 1)
