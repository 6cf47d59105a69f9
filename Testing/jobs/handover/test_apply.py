"""Images, series, label maps and points, each moved in the right direction and kept in its own format."""

import json

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure import InputError
from regsure.imaging.files import read_image
from regsure.imaging.resampling import Grid
from regsure.jobs.handover.route import same_grid
from regsure.landmarks.common.ellipsoid_markups import Description, write_ellipsoids
from regsure.landmarks.common.ellipsoids import Ellipsoids
from regsure.landmarks.point_files import read_points
from regsure.transforms.itk import map_points, to_matrix
from Testing.support.command import regsure as command
from Testing.support.handover import MOTIONS, Scans, ball, dice, image_of, inside, nodes, ramp, voxels
from Testing.support.landmark_files import SPELLINGS
from Testing.support.transforms import AFFINE, GRID_PAIRS, RAS, RIGID, bent, grid, points_in


@pytest.fixture
def scans(tmp_path):
    return Scans(tmp_path)


def applied(scans, source, **options):
    return regsure.apply(scans.result, source, scans.folder / "out", **scans.ends, **options)


@pytest.mark.parametrize("grids", GRID_PAIRS)
@pytest.mark.parametrize("motion", ["rigid", "spline", "field"])
def test_an_image_goes_either_way(tmp_path, motion, grids):
    scans = Scans(tmp_path, motion, grids)
    moved = sitk.ReadImage(applied(scans, scans.moving))
    assert same_grid(Grid.of(moved), scans.grids[0])
    assert scans.ramp_error(voxels(moved)) < 0.01
    back = voxels(regsure.apply(scans.result, scans.fixed, inverse=True, **scans.ends)).ravel()
    origins = regsure.apply(scans.result, nodes(scans.grids[1]))
    assert np.abs(map_points(scans.transform, origins) - nodes(scans.grids[1]))[back > 0].max() < 1e-3
    assert np.abs(back - ramp(origins))[inside(origins, scans.grids[0])].max() < 0.3  # 0.1 mm of the ramp.


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".mgz"])
def test_a_label_map_keeps_its_name_format_type_and_values(scans, ending):
    labels = image_of(lambda points: 7 * ball(points) + 300 * ball(points, 10), scans.grids[1], np.int16)
    source = scans.folder / f"Atlas v1.2{ending}"
    if ending == ".mgz":
        sitk.WriteImage(labels, scans.folder / "labels.nii")
        nibabel.save(nibabel.load(scans.folder / "labels.nii"), source)
    else:
        sitk.WriteImage(labels, source)
    output = applied(scans, source)
    moved = read_image(output)
    assert (output.name, moved.GetPixelID()) == (source.name, read_image(source).GetPixelID())
    assert same_grid(Grid.of(moved), scans.grids[0])
    expected = sitk.Resample(labels, sitk.ReadImage(scans.fixed), scans.transform, sitk.sitkNearestNeighbor)
    assert np.mean(voxels(moved) != voxels(expected)) < 1e-3
    assert set(np.unique(voxels(moved))) == {0, 7, 307}


def test_the_format_the_grid_and_the_fill_can_be_chosen(scans):
    assert applied(scans, scans.moving, format="mha").name == "moving.mha"
    coarse = sitk.ReadImage(applied(scans, scans.moving, keep_spacing=True))
    assert set(np.round(coarse.GetSpacing(), 3)) <= {3.5, 4.0, 3.75}
    assert scans.ramp_error(voxels(coarse), Grid.of(coarse)) < 0.01
    wide = grid(size=(40, 30, 30))
    moved = voxels(applied(scans, scans.moving, reference=image_of(ramp, wide), fill=-5))
    assert (scans.ramp_error(moved, wide) < 0.01, moved.min()) == (True, -5)


def test_a_4d_series_keeps_its_time_step(scans):
    moving = nibabel.load(scans.moving)
    series = nibabel.Nifti1Image(moving.get_fdata(dtype=np.float32)[..., None] * np.float32([1, 2, 3]), moving.affine)
    series.header.set_xyzt_units("mm", "sec")
    series.header["pixdim"][4] = 2.5
    series.to_filename(scans.folder / "bold.nii.gz")
    moved = nibabel.load(applied(scans, scans.folder / "bold.nii.gz"))
    assert (moved.header.get_zooms()[3], moved.header.get_xyzt_units()) == (2.5, ("mm", "sec"))
    np.testing.assert_allclose(moved.affine, nibabel.load(scans.fixed).affine, atol=1e-4)
    assert max(scans.ramp_error(moved.get_fdata()[..., time].T / (time + 1)) for time in range(3)) < 0.01


def test_a_series_that_starts_empty_is_interpolated(scans, caplog):
    moving = sitk.ReadImage(scans.moving)
    moved = voxels(regsure.apply(scans.result, sitk.JoinSeries(moving * 0, moving), **scans.ends))
    assert (scans.ramp_error(moved[1]) < 0.01, caplog.text) == (True, "")


@pytest.mark.parametrize(("inner", "outer"), [(7, np.nan), (1.0000001, 0)])
def test_a_mask_as_spm_writes_it_gains_no_new_values(scans, inner, outer):
    mask = image_of(lambda points: np.where(ball(points), inner, np.where(ball(points, 30), 0, outer)), scans.grids[1])
    moved = np.nan_to_num(voxels(regsure.apply(scans.result, mask, **scans.ends)))
    assert set(np.unique(moved)) == {0, np.float32(inner)}


def test_a_segmentation_keeps_its_layers_names_and_colours(scans):
    layers = [image_of(lambda points, r=radius: ball(points, r), scans.grids[1], np.uint8) for radius in (20, 12)]
    segmentation = sitk.Compose(layers)
    fields = {}
    for index, name in enumerate(["Läsion", "Core"]):
        facts = {"ID": f"s{index}", "Name": name, "Color": f"0.{index + 1} 0 1", "Layer": index, "LabelValue": 1}
        fields |= {f"Segment{index}_{key}": str(value) for key, value in facts.items()}
    for key, value in (fields | {"Segment0_Extent": "3 9 3 9 3 9"}).items():
        segmentation.SetMetaData(key, value)
    sitk.WriteImage(segmentation, scans.folder / "tumour.seg.nrrd")
    output = applied(scans, scans.folder / "tumour.seg.nrrd")
    moved = sitk.ReadImage(output)
    assert {key: moved.GetMetaData(key) for key in fields} == fields
    assert moved.GetMetaData("Segment0_Extent") == "0 23 0 27 0 19"
    assert nrrd.read_header(str(output))["kinds"][1:] == ["domain"] * 3
    assert dice(voxels(moved)[..., 0], scans.moved_ball()) > 0.9
    assert 0 < voxels(moved)[..., 1].sum() < voxels(moved)[..., 0].sum() / 3


def markups(points):
    controls = [{"label": f"P{index}", "position": list(point)} for index, point in enumerate(points * RAS)]
    return json.dumps({"markups": [{"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": controls}]})


def rows(points, pattern):
    return "".join(pattern.format(*point, name=f"P{index}") for index, point in enumerate(points))


POINT_FILES = {
    "a.mrk.json": markups,
    "a.fcsv": lambda points: (
        "# Markups fiducial file version = 4.10\n# CoordinateSystem = 0\n"
        + rows(points * RAS, "id,{},{},{},0,0,0,1,1,1,0,{name},,\n")
    ),
    "a.csv": lambda points: "name,x,y,z,dose\n" + rows(points, "{name},{},{},{},1.5\n"),
    "excel.csv": lambda points: (
        "name;R;A;S\r\n" + rows(points * RAS, "{name};{:.4f};{:.4f};{:.4f}\r\n").replace(".", ",")
    ),
}


@pytest.mark.parametrize("name", POINT_FILES)
def test_points_go_against_the_transform_and_only_their_coordinates_change(scans, name):
    fixed = points_in(scans.grids[0], 5)
    moving = map_points(scans.transform, fixed)
    (source := scans.folder / name).write_text(POINT_FILES[name](moving), newline="")
    output = applied(scans, source)
    np.testing.assert_allclose(read_points(output).positions, fixed, atol=1e-3)
    assert read_points(output).labels == read_points(source).labels
    back = regsure.apply(scans.result, output, scans.folder / "back", inverse=True)
    np.testing.assert_allclose(read_points(back).positions, moving, atol=1e-3)
    assert name.endswith("json") or output.read_bytes().count(b",") == source.read_bytes().count(b",")


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_a_point_file_is_written_back(scans, name):
    fixed = points_in(scans.grids[0], 9)
    spelled = SPELLINGS[name](map_points(scans.transform, fixed), [f"P{index}" for index in range(9)])
    (source := scans.folder / name).write_text(spelled, encoding="utf-8", newline="")
    moved = read_points(applied(scans, source))
    np.testing.assert_allclose(moved.positions[moved.placed] * (0.001 if moved.unit == "um" else 1), fixed, atol=1e-3)


def test_error_ellipsoids_turn_and_stretch_with_their_centres(tmp_path):
    shape = np.array([[9.0, 2, 0], [2, 4, 1], [0, 1, 1]])
    regions = Ellipsoids.from_shapes(np.array([[5.0, 10, 15]]), shape[None], 0.95, "position")
    write_ellipsoids(source := tmp_path / "ellipsoids.mrk.json", regions, ["a"], "mm", 2)
    output = regsure.apply(AFFINE, source, tmp_path / "out", inverse=True)
    (point,) = json.loads(output.read_text())["markups"][0]["controlPoints"]
    semi_axes = np.reshape(point["orientation"], (3, 3)) * Description.parse(point["description"]).radii
    linear = to_matrix(AFFINE)[:3, :3]
    np.testing.assert_allclose(semi_axes @ semi_axes.T, linear @ shape @ linear.T, atol=1e-4)
    np.testing.assert_allclose(point["position"], AFFINE.TransformPoint((5, 10, 15)))


def test_a_chain_leads_through_each_result_in_turn(scans):
    """The moving image meets the first result first, so a fixed point passes through the last one first."""
    whole = sitk.CompositeTransform([MOTIONS["spline"], RIGID, AFFINE])
    points = points_in(scans.grids[0])
    chain = {"then": [RIGID, AFFINE]}
    there = regsure.apply(scans.result, points, inverse=True, **chain)
    np.testing.assert_allclose(there, map_points(whole, points), atol=1e-6)
    np.testing.assert_allclose(regsure.apply(scans.result, there, **chain), points, atol=1e-3)
    scans.transform = whole
    assert scans.ramp_error(voxels(applied(scans, scans.moving, **chain))) < 0.01


def test_an_inverse_that_misses_says_so(scans, caplog):
    regsure.apply(scans.result, scans.fixed, inverse=True, **scans.ends)
    assert not caplog.text
    folded = bent(scans.grids[0], size=60)
    regsure.apply(folded, scans.fixed, inverse=True, **scans.ends)
    assert "The inverse transform misses by more than 0.1 mm" in caplog.text


def test_a_2d_picture_and_its_points(tmp_path):
    picture = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(picture, isVector=True), source := tmp_path / "stain.png")
    shift = sitk.TranslationTransform(2, (3, 2))
    moved = voxels(regsure.apply(shift, source, tmp_path / "out", fixed=source))
    np.testing.assert_array_equal(moved[:-2, :-3], picture[2:, 3:])
    np.testing.assert_allclose(regsure.apply(shift, [[5.0, 5.0]]), [[2, 3]])


def test_the_command_takes_another_tools_transform(scans):
    regsure.export(AFFINE, "fsl", scans.folder / "fsl", **scans.ends)
    ends = "--fixed", scans.fixed, "--moving", scans.moving
    arguments = "apply", scans.folder / "fsl/transform.mat", scans.moving, *ends, "-o", scans.folder / "out"
    assert command(*arguments).exit_code == 2
    assert command(*arguments, "--convention", "fsl").exit_code == 0
    scans.transform = AFFINE
    assert scans.ramp_error(voxels(scans.folder / "out/moving.nii.gz")) < 0.01


def test_what_cannot_be_done_is_refused_and_nothing_is_lost(scans):
    before = scans.moving.read_bytes()
    with pytest.raises(InputError, match="would replace the input"):
        regsure.apply(scans.result, scans.moving, scans.folder, **scans.ends)
    with pytest.raises(InputError, match=r"grid of the fixed image is not known.*--fixed"):
        regsure.apply(scans.result, scans.moving)
    with pytest.raises(InputError, match="Two outputs would be called"):
        applied(scans, [scans.moving, scans.moving])
    with pytest.raises(InputError, match="is not DICOM"):
        applied(scans, scans.moving, format="dicom")
    with pytest.raises(InputError, match="cannot hold a volume"):
        applied(scans, scans.moving, format="png")
    with pytest.raises(InputError, match="2D"):
        regsure.apply(sitk.TranslationTransform(2), scans.moving, **scans.ends)
    assert (scans.moving.read_bytes(), (scans.folder / "out").exists()) == (before, False)
