"""`regsure train-edges` and `regsure edge-map`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import regsure as api
from regsure.edges import learning
from regsure.edges.forest import load_forest
from regsure.edges.prediction import edge_map
from regsure.imaging.volume import Volume
from regsure.jobs.edge_map import EdgeMapJob
from regsure.jobs.job import run_job
from regsure.jobs.train_edges import TrainEdgesJob, read_rows
from regsure.progress import portion
from regsure.samples import Tissue, make_pair, make_scan
from regsure.selection.training.edge_images import read_cases
from Testing.support.command import regsure
from Testing.support.confined import confined_regsure
from Testing.support.pages import parse_page
from Testing.support.services import dask_cluster

view = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def trained(hearts, tmp_path_factory):
    output = tmp_path_factory.mktemp("trained")
    organ = int(Tissue.LEFT_VENTRICLE)
    outcome = regsure("train-edges", hearts / "table.csv", "--organ", organ, "--effort", "fast", "-o", output)
    assert outcome.exit_code == 0, outcome.output
    return output


def test_a_forest_for_one_organ_beats_the_gradient_on_unseen_subjects(trained):
    record = json.loads((trained / "report.json").read_text())
    validation = record["validation"]
    assert (record["training"]["subjects"], validation["subjects"]) == (4, 2)
    assert validation["forest"]["f_score"] > max(0.8, validation["gradient"]["f_score"] + 0.2)
    page = parse_page(trained / "report.html")
    assert f"F-score {validation['forest']['f_score']:.2f}" in page.text
    assert len(page.pictures) == 2


def test_its_edge_map_shows_that_organ_alone_at_another_spacing(trained, tmp_path):
    scan = make_scan("heart", "T2", dimension=2, spacing=(1, 1.5), seed=20)
    sitk.WriteImage(scan.image, tmp_path / "new.nrrd")
    outcome = regsure("edge-map", tmp_path / "new.nrrd", "--forest", trained / "forest.npz", "-o", tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    edges, cavity = view(sitk.ReadImage(tmp_path / "out/edges.nrrd")), view(scan.labels) == Tissue.LEFT_VENTRICLE
    assert edges[cavity & ~ndimage.binary_erosion(cavity)].mean() > 0.4
    assert edges[~ndimage.binary_dilation(cavity, iterations=10)].mean() < 0.03


def test_an_outline_goes_on_beyond_the_fan_but_not_in_a_registration(tmp_path):
    random, (y, x) = np.random.default_rng(0), np.indices((64, 64))
    for n in range(6):
        organ = np.hypot(y - random.uniform(28, 36), x - random.uniform(22, 26)) < 14
        pixels = np.clip(60 + 90 * organ + random.normal(0, 15, x.shape), 1, 255) * (x >= 16)
        for name, values in ("image", pixels), ("labels", organ):
            sitk.WriteImage(sitk.GetImageFromArray(values.astype(np.uint8)), tmp_path / f"{name}{n}.png")
    (tmp_path / "table.csv").write_text("image,labels\n" + "".join(f"image{n}.png,labels{n}.png\n" for n in range(5)))
    run_job(TrainEdgesJob(table=tmp_path / "table.csv", organ=(1,), modality="US", effort="fast"), tmp_path / "out")
    job = EdgeMapJob(image=tmp_path / "image5.png", forest=str(tmp_path / "out/forest.npz"))
    hidden = organ & ~ndimage.binary_erosion(organ) & (x < 15)
    edges = view(job.compute(portion(None)))
    assert edges[hidden].mean() > 0.2 > 0.03 > edges[:, :4].mean()
    assert run_job(job, tmp_path / "map")["modality"] == "US"
    volume = Volume.from_array(np.where(x >= 16, pixels, np.nan), (1, 1))
    assert np.isnan(edge_map(volume, load_forest(job.forest)).voxels[0, :, :16]).all()


def test_large_images_get_a_coarser_spacing_and_a_spacing_too_fine_for_them_all_is_refused(hearts, monkeypatch):
    cases = read_cases(read_rows(hearts / "table.csv")[:2], None, portion(None))
    monkeypatch.setattr(learning, "USUAL_VOXELS", cases[0].image.voxels.size / 4)
    assert learning.train_forest(cases, effort="fast").spacing_mm == pytest.approx(5, rel=0.1)
    monkeypatch.setattr(learning, "_MOST_VOXELS", 4 * cases[0].image.voxels.size)
    with pytest.raises(api.InputError, match="Choose a coarser spacing"):
        learning.train_forest(cases, spacing_mm=1.25)


def test_images_far_past_the_limit_are_refused_from_their_headers(tmp_path):
    (tmp_path / "a.nhdr").write_text(
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1024 1024 400\nencoding: raw\ndata file: a.raw\n"
    )
    with (tmp_path / "a.raw").open("wb") as file:
        file.truncate(400 * 2**20)
    (tmp_path / "table.csv").write_text("image,labels\n" + "a.nhdr,a.nhdr\n" * 6)
    outcome = confined_regsure("train-edges", tmp_path / "table.csv", "-o", tmp_path / "out", memory_bytes=2**30)
    assert outcome.exit_code == 2
    assert "limit of 536,870,912 voxels" in " ".join(outcome.output.split())


def test_a_cluster_grows_the_same_forest(hearts, trained, tmp_path):
    options = "--organ", int(Tissue.LEFT_VENTRICLE), "--effort", "fast", "-o", tmp_path / "out"
    with dask_cluster(tmp_path, workers=1) as address:
        assert regsure("train-edges", hearts / "table.csv", *options, "--scheduler", address).exit_code == 0
    found, expected = (load_forest(folder / "forest.npz").stages[-1] for folder in (tmp_path / "out", trained))
    np.testing.assert_array_equal(found.patches, expected.patches)


def test_it_registers_a_pair(trained):
    pair = make_pair("heart", ("T2", "T2"), "translation", dimension=2, spacing=2.5, seed=21)
    options = {"strategy": "edges+newton", "edge_model": trained / "forest.npz"}
    assert pair.error(api.register(pair.fixed, pair.moving, "translation", **options).transform) < 2.5


@pytest.mark.parametrize(("spacing", "dimension"), [(6, 3), ((4, 4, 16), 2)])
def test_volumes_train_for_all_boundaries_whole_or_by_slices(spacing, dimension):
    scans = [make_scan("heart", "CT", spacing=spacing, seed=seed) for seed in range(2)]
    first, second = (learning.LabelledImage("", "", *map(Volume.from_image, (s.image, s.labels))) for s in scans)
    forest = learning.train_forest([first], effort="fast")
    assert (forest.dimension, forest.hounsfield) == (dimension, True)
    assert learning.try_forest(forest, second, ()).forest.f_score.max() > 0.75


def test_a_3d_forest_learns_one_organ():
    scans = [make_scan("heart", "T1", spacing=6, seed=seed) for seed in range(3)]
    *known, new = (learning.LabelledImage("", "", *map(Volume.from_image, (s.image, s.labels))) for s in scans)
    forest = learning.train_forest(known, organ=[Tissue.LEFT_VENTRICLE], effort="fast")
    assert learning.try_forest(forest, new, [Tissue.LEFT_VENTRICLE]).forest.f_score.max() > 0.8
    with pytest.raises(api.InputError, match="Check the image's spacing"):
        learning.try_forest(replace(forest, spacing_mm=0.01), new, ())


def oblique(image):
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.5, 0.2, 0.4).GetMatrix())
    return sitk.Flip(image, (True, False, False))


@pytest.mark.parametrize(
    "change",
    [
        oblique,
        lambda image: image[:, :, 20],
        lambda image: image[:, 25:26, :],
        lambda image: sitk.Compose([sitk.Cast(sitk.RescaleIntensity(image), sitk.sitkUInt8)] * 3),
    ],
    ids=["oblique", "2D", "coronal slice", "RGB"],
)
def test_an_edge_map_lies_on_its_image(tmp_path, change):
    image = change(make_scan("head", "T2", spacing=(3, 3, 4)).image)
    sitk.WriteImage(image, tmp_path / "image.nrrd")
    assert regsure("edge-map", tmp_path / "image.nrrd", "--forest", "mr", "-o", tmp_path / "out").exit_code == 0
    edges = sitk.ReadImage(tmp_path / "out/edges.nrrd")
    assert edges.IsSameImageGeometryAs(image)
    slope = ndimage.gaussian_gradient_magnitude(Volume.from_image(image).voxels, 0.7)
    assert np.corrcoef(slope.ravel(), view(edges).ravel())[0, 1] > 0.6


def test_tables_as_spreadsheets_save_them_read_alike(hearts, tmp_path):
    rows = "".join(f"{n};S{n};{hearts}/labels{n}.nrrd;{hearts}/image{n}.nrrd;;\r\n;;\r\n" for n in range(6))
    (tmp_path / "table.csv").write_text("\N{BYTE ORDER MARK}My study\r\n\r\n;Subject;LABELS ;Image\r\n" + rows)
    assert read_rows(tmp_path / "table.csv") == read_rows(hearts / "table.csv")


def test_a_picture_of_labels_lies_on_its_image(hearts, tmp_path):
    labels = sitk.ReadImage(hearts / "labels0.nrrd")
    sitk.WriteImage(sitk.Compose([labels] * 3), tmp_path / "labels.png")
    (case,) = read_cases([(hearts / "image0.nrrd", tmp_path / "labels.png", "")], None, portion(None))
    np.testing.assert_array_equal(case.labels.to_world, case.image.to_world)
    np.testing.assert_array_equal(case.labels.voxels[0], view(labels))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("image0.nrrd,labels0.nrrd", [], "no header row"),
        ("image,labels", [], "0 rows"),
        ("image,labels\nimage0.nrrd", [], "'labels' is empty"),
        ("image,labels\nimage0.nrrd,absent.nrrd", [], "line 2: there is no file"),
        ("labels,image\nimage0.nrrd,labels0.nrrd", [], "columns swapped"),
        ("image,labels\nimage0.nrrd,far.nrrd", [], "lies outside its image"),
        ("image,labels\nimage0.nrrd,blank.nrrd", [], "No labelled boundary"),
        ("image,labels\nblank.nrrd,labels0.nrrd", [], "empty or constant"),
        ("image,labels\nimage0.nrrd,labels0.nrrd", ["--organ", 99], "holds the label 99"),
        ("image,labels\nimage0.nrrd,labels0.nrrd", ["--dimension", 3], "single slice"),
        ("image,labels\nimage0.nrrd,labels0.nrrd", ["--spacing-mm", 0.001], "would have"),
        ("image,labels\n" + "image0.nrrd,labels0.nrrd\n" * 10_001, [], "10,001 rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_training_input_is_refused(hearts, tmp_path, table, options, message):
    for name in "image0.nrrd", "labels0.nrrd":
        shutil.copy(hearts / name, tmp_path)
    labels = sitk.ReadImage(hearts / "labels0.nrrd")
    sitk.WriteImage(labels * 0, tmp_path / "blank.nrrd")
    labels.SetOrigin((900, 900))
    sitk.WriteImage(labels, tmp_path / "far.nrrd")
    (tmp_path / "table.csv").write_text(table)
    outcome = regsure("train-edges", tmp_path / "table.csv", *options, "-o", tmp_path / "out")
    assert outcome.exit_code == 2
    assert message in " ".join(outcome.output.split())
    assert not (tmp_path / "out").exists()


def test_one_subject_trains_a_forest_that_says_it_is_not_validated(hearts, tmp_path):
    (tmp_path / "table.csv").write_text("image,labels\n" + f"{hearts}/image0.nrrd,{hearts}/labels0.nrrd\n" * 2)
    record = run_job(TrainEdgesJob(table=tmp_path / "table.csv", effort="fast"), tmp_path / "out")
    assert record["validation"]["images"] == 0
    assert "has not been validated" in parse_page(tmp_path / "out/report.html").text
    assert load_forest(tmp_path / "out/forest.npz").spacing_mm == pytest.approx(2.5)


def test_cancelled_training_leaves_nothing(hearts, tmp_path):
    def cancel(fraction, message):
        if message == "Growing trees":
            raise api.Cancelled

    with pytest.raises(api.Cancelled):
        run_job(TrainEdgesJob(table=hearts / "table.csv", effort="fast"), tmp_path / "out", cancel)
    assert not list(tmp_path.iterdir())
