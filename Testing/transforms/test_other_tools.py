"""Files as other tools write them: by nitransforms where it can, and otherwise by the tool's own definition."""

import nibabel
import nitransforms
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataset import Dataset

import regsure
from regsure import InputError, read_transform
from regsure.imaging.geometry import apply_matrix, grid_indices
from regsure.landmarks.checking import check_transform
from regsure.selection.training.manifest import read_known_pairs
from regsure.transforms.chains.stages import grid_to_world
from regsure.transforms.formats.frames import ImageFrame
from regsure.transforms.itk import map_points, to_matrix
from Testing.support.command import regsure as command
from Testing.support.transforms import AFFINE, GRID_PAIRS, RAS, RIGID, bent, field_of, largest_gap, noise_on, points_in

FLIP = np.diag([*RAS, 1])
IN_RAS = FLIP @ to_matrix(AFFINE) @ FLIP


class Pair:
    def __init__(self, folder, name):
        self.grids, self.files = GRID_PAIRS[name], (folder / "fixed.nii.gz", folder / "moving.nii.gz")
        for where, file in zip(self.grids, self.files, strict=True):
            sitk.WriteImage(noise_on(where), file)
        self.fixed, self.moving = map(nibabel.load, self.files)
        self.points = points_in(self.grids[0])

    def gap(self, source, truth=AFFINE, **options):
        return largest_gap(read_transform(source, *self.files, **options), truth, self.points)

    def save_flirt(self, path):
        nitransforms.Affine(IN_RAS, reference=self.fixed).to_filename(path, fmt="fsl", moving=self.moving)
        return path.with_name(f"{path.name}.000").rename(path) if not path.exists() else path

    def save_field(self, path, vectors, intent=0, p1=0, name=""):
        """(n, 3) vectors in the order of the fixed voxels. FSL's fields have four axes, and others five."""
        array = vectors.reshape(*self.fixed.shape[::-1], 3).transpose(2, 1, 0, 3).astype(np.float32)
        image = nibabel.Nifti1Image(array[:, :, :, None] if intent == 1007 else array, self.fixed.affine)
        image.header["intent_code"], image.header["intent_p1"], image.header["intent_name"] = intent, p1, name
        image.to_filename(path)
        return path

    def nodes(self):
        return apply_matrix(grid_to_world(self.grids[0]), grid_indices(self.fixed.shape[::-1]))


@pytest.fixture(params=GRID_PAIRS)
def pair(request, tmp_path):
    return Pair(tmp_path, request.param)


@pytest.fixture
def oblique(tmp_path):
    return Pair(tmp_path, "oblique")


def test_flirt_matrix(pair, tmp_path):
    assert pair.gap(pair.save_flirt(tmp_path / "flirt.mat"), convention="fsl") < 1e-3


def test_flirt_matrix_says_what_is_missing(oblique, tmp_path):
    path = oblique.save_flirt(tmp_path / "flirt.mat")
    with pytest.raises(InputError, match=r"bare matrix.*--convention.*fsl.*niftyreg.*greedy"):
        read_transform(path, *oblique.files)
    with pytest.raises(InputError, match="Give the fixed and the moving"):
        read_transform(path, convention="fsl")
    with pytest.raises(InputError, match="in place of the DICOM series"):
        read_transform(path, ImageFrame(oblique.grids[0], instances=frozenset("1")), oblique.files[1], convention="fsl")


@pytest.mark.parametrize(
    ("convention", "matrix"), [("niftyreg", IN_RAS), ("greedy", IN_RAS), ("itk", to_matrix(AFFINE))]
)
@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ", "])
def test_bare_matrix(oblique, tmp_path, convention, matrix, delimiter):
    np.savetxt(path := tmp_path / "matrix.txt", matrix, delimiter=delimiter)
    path.write_text(path.read_text().strip())
    assert oblique.gap(path, convention=convention) < 1e-3


def test_niftyreg_follows_the_sform_where_itk_follows_the_qform(oblique, tmp_path):
    """An identity in NiftyReg's world pairs the voxels that the two sforms pair."""
    sform = IN_RAS @ oblique.moving.affine
    image = nibabel.Nifti1Image(np.asarray(oblique.moving.dataobj), None)
    image.set_qform(oblique.moving.affine, 1)
    image.set_sform(sform, 4)
    image.to_filename(oblique.files[1])
    np.savetxt(tmp_path / "aladin.txt", np.eye(4))
    assert oblique.gap(tmp_path / "aladin.txt", AFFINE.GetInverse(), convention="niftyreg") < 1e-3


def lta(kind, matrix, source, destination):
    volumes = [str(nitransforms.io.lta.VolumeGeometry.from_image(image)) for image in (source, destination)]
    rows = "\n".join(" ".join(map(str, row)) for row in matrix)
    return (
        f"# file\ntype      = {kind} # LINEAR\nnxforms   = 1\nmean      = 0 0 0\nsigma     = 1\n1 4 4\n{rows}\n"
        f"src volume info\n{volumes[0]}\ndst volume info\n{volumes[1]}\nsubject bert\nfscale 0.15"
    )


def test_lta_of_either_type_and_direction(pair, tmp_path):
    path, back = tmp_path / "reg.lta", np.linalg.inv(IN_RAS)
    for text in (
        lta(1, back, pair.moving, pair.fixed),
        lta(1, IN_RAS, pair.fixed, pair.moving),
        lta(0, np.linalg.solve(pair.fixed.affine, back @ pair.moving.affine), pair.moving, pair.fixed),
    ):
        path.write_text(text)
        assert pair.gap(path) < 1e-3
    nitransforms.Affine(IN_RAS, reference=pair.fixed).to_filename(path, fmt="fs", moving=pair.moving)
    assert pair.gap(path) < 1e-3


def test_register_dat(pair, tmp_path):
    fixed, moving = (
        nibabel.MGHImage(np.asarray(image.dataobj), image.affine).header.get_vox2ras_tkr() @ np.linalg.inv(image.affine)
        for image in (pair.fixed, pair.moving)
    )
    matrix = moving @ IN_RAS @ np.linalg.inv(fixed)
    np.savetxt(tmp_path / "register.dat", matrix, header="bert\n3.5\n3.75\n0.15", footer="round", comments="")
    assert pair.gap(tmp_path / "register.dat") < 1e-3


def test_xfm_with_an_inverted_part(oblique, tmp_path):
    def linear(matrix, flag=""):
        rows = "\n".join(" ".join(map(str, row)) for row in matrix[:3])
        return f"Transform_Type = Linear;\n{flag}Linear_Transform =\n{rows};\n"

    first = FLIP @ to_matrix(RIGID) @ FLIP
    parts = linear(first) + linear(first @ IN_RAS, "Invert_Flag = True;\n")
    (tmp_path / "talairach.xfm").write_text(f"MNI Transform File\n% made by hand; for a test\n\n{parts}")
    assert oblique.gap(tmp_path / "talairach.xfm") < 1e-3


def fsl_coordinates(image, points):
    indices = apply_matrix(np.linalg.inv(image.affine), points * RAS)
    if np.linalg.det(image.affine) > 0:
        indices[:, 0] = image.shape[0] - 1 - indices[:, 0]
    return indices * image.header.get_zooms()


@pytest.mark.parametrize("absolute", [False, True])
def test_fnirt_field(oblique, tmp_path, absolute):
    truth = sitk.DisplacementFieldTransform(field_of(bent(oblique.grids[0]), oblique.grids[0]))
    vectors = fsl_coordinates(oblique.moving, map_points(truth, oblique.nodes()))
    vectors -= 0 if absolute else fsl_coordinates(oblique.fixed, oblique.nodes())
    assert oblique.gap(oblique.save_field(tmp_path / "warp.nii.gz", vectors, 2006), truth) < 1e-3
    unmarked = oblique.save_field(tmp_path / "unmarked.nii.gz", vectors)
    assert oblique.gap(unmarked, truth, convention="fsl-absolute" if absolute else "fsl") < 1e-3
    with pytest.raises(InputError, match="--convention"):
        oblique.gap(unmarked)


@pytest.mark.parametrize("kind", [0, 1, 2])
def test_niftyreg_positions_displacements_and_control_points(pair, tmp_path, kind):
    vectors = (map_points(AFFINE, pair.nodes()) - (pair.nodes() if kind == 1 else 0)) * RAS
    assert pair.gap(pair.save_field(tmp_path / "cpp.nii", vectors, 1007, kind, "NREG_TRANS")) < 1e-3


def test_ants_warp_brings_its_affine_transform_once(oblique, tmp_path):
    field = field_of(bent(oblique.grids[0], RIGID), oblique.grids[0])
    warp, affine = tmp_path / "sub01_1Warp.nii.gz", tmp_path / "sub01_0GenericAffine.mat"
    for path in warp, tmp_path / "sub01_1InverseWarp.nii.gz":
        sitk.WriteImage(field, path)
    alone = sitk.DisplacementFieldTransform(field)
    with pytest.raises(InputError, match=r"sub01_0GenericAffine\.mat"):
        oblique.gap(warp)
    sitk.WriteTransform(AFFINE, affine)
    assert oblique.gap(warp, sitk.CompositeTransform([AFFINE, alone])) < 1e-3
    assert oblique.gap([warp, affine], sitk.CompositeTransform([AFFINE, alone])) < 1e-3
    assert oblique.gap(warp, alone, convention="itk") < 1e-3
    assert oblique.gap(path, sitk.CompositeTransform([alone, AFFINE.GetInverse()])) < 1e-3


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def save_registration(path, **values):
    dataset = item(
        SOPClassUID="1.2.840.10008.5.1.4.1.1.66.1", SOPInstanceUID="1.9", FrameOfReferenceUID="1.1", **values
    )
    pydicom.dcmwrite(path, dataset, implicit_vr=True, enforce_file_format=True)
    return path


def matrix_item(matrix):
    return item(FrameOfReferenceTransformationMatrix=[f"{value:.9f}" for value in matrix.ravel()])


def test_dicom_registration_follows_the_frames_of_reference(oblique, tmp_path):
    def frame_item(uid, *matrices):
        sequence = [item(MatrixSequence=list(map(matrix_item, matrices)))]
        return item(FrameOfReferenceUID=uid, MatrixRegistrationSequence=sequence)

    def gap(truth, *uids):
        frames = [ImageFrame(where, None, uid) for where, uid in zip(oblique.grids, uids, strict=True)]
        return largest_gap(read_transform(path, *frames), truth, oblique.points)

    first = to_matrix(RIGID)
    items = [frame_item("1.1", np.eye(4)), frame_item("1.2", first, np.linalg.inv(first @ to_matrix(AFFINE)))]
    path = save_registration(tmp_path / "REG", RegistrationSequence=items)
    assert max(gap(AFFINE, None, None), gap(AFFINE, "1.1", "1.2"), gap(AFFINE.GetInverse(), "1.2", "1.1")) < 1e-3
    with pytest.raises(InputError, match="other frames"):
        gap(AFFINE, "1.1", "1.7")
    save_registration(path, RegistrationSequence=[*items, frame_item("1.3", first)])
    assert gap(sitk.CompositeTransform([AFFINE, RIGID]), "1.3", "1.2") < 1e-3
    with pytest.raises(InputError, match="3 frames"):
        gap(AFFINE, None, None)


def test_deformable_dicom_registration_adds_its_vectors_between_two_matrices(oblique, tmp_path):
    where = oblique.grids[0]
    lattice = item(
        ImagePositionPatient=[f"{value:.6f}" for value in where.origin],
        ImageOrientationPatient=[f"{value:.9f}" for value in np.reshape(where.direction, (3, 3)).T[:2].ravel()],
        GridDimensions=list(where.size),
        GridResolution=list(where.spacing),
        VectorGridData=(0.1 * oblique.nodes()).astype("<f4").tobytes(),
    )
    entry = item(
        SourceFrameOfReferenceUID="1.2",
        PreDeformationMatrixRegistrationSequence=[matrix_item(to_matrix(RIGID))],
        DeformableRegistrationGridSequence=[lattice],
        PostDeformationMatrixRegistrationSequence=[matrix_item(to_matrix(AFFINE))],
    )
    found = read_transform(save_registration(tmp_path / "reg.dcm", DeformableRegistrationSequence=[entry]))
    expected = map_points(AFFINE, map_points(RIGID, oblique.points) + 0.1 * oblique.points)
    np.testing.assert_allclose(map_points(found, oblique.points), expected, atol=1e-3)


def test_every_door_takes_another_tools_file(oblique, tmp_path):
    flirt, points = oblique.save_flirt(tmp_path / "flirt.mat"), oblique.points[:8]
    fixed = sitk.Resample(sitk.ReadImage(oblique.files[1]), noise_on(oblique.grids[0]), AFFINE)
    sitk.WriteImage(fixed, oblique.files[0])
    (tmp_path / "reg.lta").write_text(lta(1, IN_RAS, oblique.fixed, oblique.moving))
    assert regsure.rank(*oblique.files, [RIGID, tmp_path / "reg.lta"]).order == [1, 0]
    assert check_transform(tmp_path / "reg.lta", points, map_points(AFFINE.GetInverse(), points)).mean < 1e-3

    options = "--convention", "fsl", "-o", tmp_path / "out"
    assert command("register", *oblique.files, "--initial", flirt, "--effort", "fast", *options).exit_code == 0
    assert oblique.gap(tmp_path / "out") < 0.5

    (tmp_path / "pairs.csv").write_text("fixed,moving,truth,convention\nfixed.nii.gz,moving.nii.gz,flirt.mat,FSL\n")
    (known,) = read_known_pairs(tmp_path / "pairs.csv")
    np.testing.assert_allclose(known.moving_points, map_points(AFFINE, known.fixed_points), atol=1e-3)

    for name, values in ("f.csv", points), ("m.csv", map_points(AFFINE, points)):
        np.savetxt(tmp_path / name, values, delimiter=",", header="l,p,s", comments="")
    images = "--fixed-image", oblique.files[0], "--moving-image", oblique.files[1]
    files = tmp_path / "f.csv", tmp_path / "m.csv", "--check-transform", flirt
    assert command("landmarks", *files, *images, *options[:3], tmp_path / "marks").exit_code == 0
    assert command("rank", *oblique.files, flirt, tmp_path / "out", *options[:3], tmp_path / "ranks").exit_code == 0
