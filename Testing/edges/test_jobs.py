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
from regsure.imaging.volume import Volume
from regsure.jobs.edge_examples import read_cases
from regsure.jobs.job import run_job
from regsure.jobs.train_edges import TrainEdgesJob, read_rows
from regsure.progress import portion
from regsure.samples import Tissue, make_pair, make_scan
from Testing.support.command import regsure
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
    first, second = (learning.Labelled("", "", *map(Volume.from_image, (s.image, s.labels))) for s in scans)
    forest = learning.train_forest([first], effort="fast")
    assert (forest.dimension, forest.hounsfield) == (dimension, True)
    assert learning.try_forest(forest, second, ()).forest.f_score.max() > 0.75


def test_a_3d_forest_learns_one_organ():
    scans = [make_scan("heart", "T1", spacing=6, seed=seed) for seed in range(3)]
    *known, new = (learning.Labelled("", "", *map(Volume.from_image, (s.image, s.labels))) for s in scans)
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
