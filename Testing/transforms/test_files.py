from contextlib import suppress

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from regsure import InputError
from regsure.transforms.files import read_transform, write_transform
from Testing.support.image_files import patch

POINTS = np.random.default_rng(0).uniform(5, 35, (6, 3)).tolist()
EULER = sitk.Euler3DTransform((10, 20, 30), 0.1, -0.2, 0.3, (4, 5, 6))
ELASTIX_EULER = """// Written by elastix
(Transform "EulerTransform")
(TransformParameters 0.1 -0.2 0.3 4 5 6)
(InitialTransformParameterFileName "NoInitialTransform")
(FixedImageDimension 3)
(CenterOfRotationPoint 10 20 30)
(ComputeZYX "false")
"""
ELASTIX_SPLINE = f"""(Transform "RecursiveBSplineTransform")
(TransformParameters {"1 " * 125}{"0 " * 250})
(InitialTransformParametersFileName "C:\\old place\\TransformParameters.0.txt")
(HowToCombineTransforms "Compose")
(FixedImageDimension 3)
(GridSize 5 5 5)
(GridSpacing 100 100 100)
(GridOrigin -200 -200 -200)
(GridDirection 1 0 0 0 1 0 0 0 1)
"""


def mapped(transform):
    return np.array([transform.TransformPoint(point) for point in POINTS])


@pytest.mark.parametrize("ending", ["h5", "tfm"])
def test_nested_composite_round_trip(tmp_path, ending):
    spline = sitk.BSplineTransformInitializer(sitk.Image([40] * 3, sitk.sitkUInt8), [2] * 3)
    spline.SetParameters(np.random.default_rng(0).normal(size=spline.GetNumberOfParameters()))
    transform = sitk.CompositeTransform([EULER, sitk.CompositeTransform([EULER, spline])])
    write_transform(transform, path := tmp_path / f"résultat 変換.{ending}")
    np.testing.assert_allclose(mapped(read_transform(path)), mapped(transform))
    assert transform.GetNumberOfTransforms() == 2


@pytest.mark.parametrize("ending", ["nrrd", "nii.gz"])
def test_displacement_field(tmp_path, ending):
    sitk.WriteImage(sitk.TransformToDisplacementField(EULER, size=[40] * 3), path := tmp_path / f"warp.{ending}")
    np.testing.assert_allclose(mapped(read_transform(path)), mapped(EULER), atol=1e-4)


def test_elastix_chain_that_was_moved(tmp_path):
    (tmp_path / "TransformParameters.0.txt").write_text(ELASTIX_EULER)
    (tmp_path / "TransformParameters.1.txt").write_text(ELASTIX_SPLINE, newline="\r\n")
    found = mapped(read_transform(tmp_path / "TransformParameters.1.txt"))
    np.testing.assert_allclose(found, mapped(EULER) + np.array([1, 0, 0]))
    (tmp_path / "TransformParameters.0.txt").unlink()
    with pytest.raises(InputError, match="missing"):
        read_transform(tmp_path / "TransformParameters.1.txt")


@pytest.mark.parametrize("ending", ["h5", "tfm", "mat"])
@pytest.mark.parametrize("kept", [0, 0.3, 0.6, 0.85, 0.95])
def test_truncated_transform_is_refused(tmp_path, ending, kept):
    write_transform(sitk.Euler3DTransform((10.25, 20.25, 30.25), 0.1), path := tmp_path / f"cut.{ending}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="cut"):
        read_transform(path)


TYPED = "#Insight Transform File V1.0\nTransform: Euler3DTransform_double_3_3\nParameters: {}\nFixedParameters: {}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_typed_transform(tmp_path, newline):
    (tmp_path / "typed.txt").write_text(TYPED.format("0.1 -0.2  0.3 4 5 6", "10 20 30"), newline=newline)
    np.testing.assert_allclose(mapped(read_transform(tmp_path / "typed.txt")), mapped(EULER))


@pytest.mark.parametrize("numbers", [("0 0", "0 0 0"), ("0 0 0 0 0 0", ""), ("0,1 0 0 0 0 0", "0 0 0"), ("", "")])
def test_mistyped_transform_is_refused(tmp_path, numbers):
    (tmp_path / "typed.tfm").write_text(TYPED.format(*numbers))
    with pytest.raises(InputError, match="right count of numbers"):
        read_transform(tmp_path / "typed.tfm")


@pytest.mark.parametrize("stages", [1, 2])
def test_text_cut_at_any_byte_is_refused_unless_it_ends_in_a_stages_last_number(tmp_path, stages):
    shift = sitk.AffineTransform(np.eye(3).ravel(), (1.25, 2.5, 3.75), (10.25, 20.25, 30.25))
    write_transform(sitk.CompositeTransform([EULER, shift]) if stages > 1 else shift, path := tmp_path / "cut.tfm")
    content, accepted = path.read_bytes(), []
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with suppress(InputError):
            read_transform(path)
            accepted.append(length)
    # From there on, what is left is a whole file without its last line break, and nothing in it tells otherwise.
    ends = [content.find(b"#Transform 2"), len(content) - 1] if stages > 1 else [len(content) - 1]
    last_numbers = [content.rfind(b" 30.25", 0, end) + 2 for end in ends]
    assert all(
        any(start <= length <= end for start, end in zip(last_numbers, ends, strict=True)) for length in accepted
    )
    assert set(ends) <= set(accepted)


@pytest.mark.parametrize("ending", ["tfm", "h5", "mat"])
def test_capital_ending_or_byte_order_mark(tmp_path, ending):
    write_transform(EULER, path := tmp_path / f"motion.{ending}")
    (tmp_path / path.name.upper()).write_bytes("\ufeff".encode() * (ending == "tfm") + path.read_bytes())
    np.testing.assert_allclose(mapped(read_transform(tmp_path / path.name.upper())), mapped(EULER))


MATRIX = "1 0 0 4.5\n0 1 0 -2\n0 0 1 3\n0 0 0 1\n"
RAS_FIELD = "NRRD0004\ntype: float\ndimension: 4\nspace: RAS\nsizes: 3 1 1 1\nkinds: vector domain domain domain\n"
RAS_FIELD += "space directions: none (1,0,0) (0,1,0) (0,0,1)\nencoding: text\n\n1 2 3\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("flirt.mat", MATRIX, "bare matrix"),
        ("aladin.txt", MATRIX, "bare matrix"),
        ("cut.xfm", f"MNI Transform File\n\nTransform_Type = Linear;\nLinear_Transform =\n{MATRIX[:-9]}", "lacks"),
        ("afni.aff12.1D", "1 0 0 4 0 1 0 5 0 0 1 6", "not supported"),
        ("talairach.m3z", "\0\1", "not in a transform format"),
        ("two.tfm", 2 * TYPED.format("0 0 0 1 2 3", "0 0 0"), "only the first"),
        ("field.nrrd", RAS_FIELD, "may not be LPS"),
    ],
)
def test_what_itk_would_misread_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_transform(tmp_path / name)


def test_nifti_field_follows_its_own_intent_and_voxels(tmp_path):
    sitk.WriteImage(sitk.TransformToDisplacementField(EULER, size=[40] * 3), path := tmp_path / "warp.nii")
    still = sitk.Image([40] * 3, sitk.sitkVectorFloat64)
    sitk.WriteImage(still, tmp_path / "warp.nii.gz")
    np.testing.assert_allclose(mapped(read_transform(tmp_path / "warp.nii.gz")), POINTS)
    patch(path, 68, "<h", 1006)  # Displacements in RAS
    np.testing.assert_allclose(mapped(read_transform(path)) - POINTS, (mapped(EULER) - POINTS) * [-1, -1, 1])
    patch(path, 328, "10s", b"NREG_TRANS")
    patch(path, 56, "<f", 5)  # A velocity grid
    with pytest.raises(InputError, match="NiftyReg"):
        read_transform(path)


def test_typed_transform_needs_no_last_line_break(tmp_path):
    (tmp_path / "typed.tfm").write_text(TYPED.format("0.1 -0.2 0.3 4 5 6", "10 20 30").strip())
    np.testing.assert_allclose(mapped(read_transform(tmp_path / "typed.tfm")), mapped(EULER))


def test_class_that_simpleitk_lacks(tmp_path):
    text = TYPED.replace("Euler3D", "Rigid3D").format("0 -1 0 1 0 0 0 0 1 4 5 6", "0 0 0")
    (tmp_path / "rigid.tfm").write_text(text)
    assert read_transform(tmp_path / "rigid.tfm").TransformPoint((1, 2, 3)) == (2, 6, 9)


def elastix_shift(path, shift, earlier="NoInitialTransform", how="Compose"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'(Transform "TranslationTransform")\n(TransformParameters {shift} 0 0)\n(FixedImageDimension 3)\n'
        f'(InitialTransformParameterFileName "{earlier}")\n(HowToCombineTransforms "{how}")'
    )
    return path


@pytest.mark.parametrize("named", ["{folder}/a/first.txt", "a/first.txt", "../a/first.txt"])
@pytest.mark.parametrize("how", ["Compose", "Add"])
def test_elastix_takes_the_file_that_is_named_before_its_namesake(tmp_path, monkeypatch, named, how):
    monkeypatch.chdir(tmp_path)
    elastix_shift(tmp_path / "a/first.txt", 1)
    elastix_shift(tmp_path / "b/first.txt", 5000)
    second = elastix_shift(tmp_path / "b/second.txt", 100, named.format(folder=tmp_path), how)
    assert read_transform(second).TransformPoint((0, 0, 0)) == (101, 0, 0)


def test_elastix_stage_in_an_itk_file_and_in_toml(tmp_path):
    write_transform(EULER, tmp_path / "stage.h5")
    (tmp_path / "0.txt").write_text('(Transform "File")\n(TransformFileName "stage.h5")\n')
    (tmp_path / "1.toml").write_text(
        'Transform = "TranslationTransform"\nTransformParameters = [1, 0, 0]\nFixedImageDimension = 3\n'
        'InitialTransformParameterFileName = "0.txt"\n'
    )
    np.testing.assert_allclose(mapped(read_transform(tmp_path / "1.toml")), mapped(EULER) + np.array([1, 0, 0]))


def test_image_or_nan_is_no_transform(tmp_path):
    sitk.WriteImage(sitk.Image([4] * 3, sitk.sitkFloat32), tmp_path / "scan.nrrd")
    with pytest.raises(InputError, match="not a displacement field"):
        read_transform(tmp_path / "scan.nrrd")
    write_transform(sitk.TranslationTransform(3, (np.nan, 0, 0)), tmp_path / "nan.h5")
    with pytest.raises(InputError, match="not finite"):
        read_transform(tmp_path / "nan.h5")


WORDS = st.sampled_from(["", "0", "-1", "2", "7", "1e999", "nan", "1e12", '"', ")", "(", "\n", "x", "\0", "1 2"])


@given(st.sampled_from([ELASTIX_EULER, ELASTIX_SPLINE]), st.lists(st.tuples(st.integers(-30, 20), WORDS), max_size=3))
def test_damaged_elastix_file_is_read_or_refused(tmp_path, text, changes):
    (tmp_path / "TransformParameters.0.txt").write_text(ELASTIX_EULER)
    words = text.split(" ")
    for position, word in changes:
        words[position % len(words)] = word
    (tmp_path / "damaged.txt").write_text(" ".join(words))
    with suppress(InputError):
        assert np.isfinite(mapped(read_transform(tmp_path / "damaged.txt"))).all()
