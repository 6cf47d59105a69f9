"""The report's viewer, driven in a browser."""

import numpy as np
import pytest
import SimpleITK as sitk

from regsure.report.mosaic import mosaic
from regsure.samples import make_pair
from Testing.support.browser import HOSTILE, canvas_pixels, opened
from Testing.support.cohorts import write_pair
from Testing.support.command import regsure

SPOT = np.array([30.0, -20.0, 16.0])  # Left, anterior and superior.
RED, YELLOW = (255, 70, 70), (255, 225, 0)


def ball(image, centre, radius=12):
    points = sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry(image)))
    mask = sitk.GetImageFromArray((np.linalg.norm(points - centre, axis=-1) < radius).astype(np.uint8))
    mask.CopyInformation(image)
    return mask


def geometry(image):
    return image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()


def picture(page, plane=0):
    page.wait_for_selector("#viewer[aria-busy=false]")
    return canvas_pixels(page.locator("#viewer canvas").nth(plane))


def probe(page):
    page.wait_for_selector("#viewer[aria-busy=false]")
    return page.inner_text("#probe")


def place_of(pixels, colour):
    """Across and down, from 0 to 1."""
    return (np.argwhere((pixels == colour).all(axis=-1)).mean(axis=0) / pixels.shape[:2])[::-1]


@pytest.fixture(scope="module")
def pair():
    return make_pair("head", ("T1", "T2"), degrees=10, shift_mm=10)


def checked(folder, fixed, moving, transform, *options):
    for name, image in ("fixed", fixed), ("moving", moving):
        sitk.WriteImage(image, folder / f"{name}.nrrd")
    sitk.WriteTransform(transform, folder / "t.h5")
    ended = regsure(
        "check", folder / "fixed.nrrd", folder / "moving.nrrd", folder / "t.h5", *options, "-o", folder / "out"
    )
    assert ended.exit_code == 0, ended.output
    return folder / "out" / "report.html"


@pytest.mark.parametrize("stored_as", ["LPS", "SRA"])
def test_target_is_where_the_letters_say_however_the_voxels_are_stored(browser, tmp_path, pair, stored_as):
    sitk.WriteImage(ball(pair.moving, pair.transform.TransformPoint(SPOT)), tmp_path / "target.nrrd")
    fixed = sitk.DICOMOrient(pair.fixed, stored_as)
    report = checked(tmp_path, fixed, pair.moving, pair.transform, "--moving-target", tmp_path / "target.nrrd")
    with opened(browser, report) as page:
        place = [part.split() for part in probe(page).removeprefix("At ").split(" mm")[0].split(", ")]
        assert [side for side, _ in place] == ["L", "A", "S"]
        np.testing.assert_allclose([float(value) for _, value in place], np.abs(SPOT), atol=4)
        assert "".join(page.locator(".letter").all_inner_texts()) == "RLAP" + "RLSI" + "APSI"
        for plane, towards in enumerate([(1, -1), (1, -1), (-1, -1)]):
            assert (np.sign(place_of(picture(page, plane), RED) - 0.5) == towards).all()


def test_controls_change_what_is_shown(browser, tmp_path, pair):
    twin = sitk.Resample(pair.fixed, pair.moving, pair.transform.GetInverse())
    name = '"' + HOSTILE.replace('"', '""') + '"'
    (tmp_path / "f.csv").write_text(f"label,x,y,z\n{name},0,0,0", encoding="utf-8")
    x, y, z = pair.transform.TransformPoint((0, 0, 0))
    (tmp_path / "m.csv").write_text(f"label,x,y,z\n{name},{x},{y},{z}", encoding="utf-8")
    landmarks = "--fixed-landmarks", tmp_path / "f.csv", "--moving-landmarks", tmp_path / "m.csv"
    with opened(browser, checked(tmp_path, pair.fixed, twin, pair.transform, *landmarks)) as page:
        assert HOSTILE in page.inner_text("#measurements")
        page.click("text=Middle")
        page.uncheck("[name=outlines]")
        page.check("[value=difference]")
        after = picture(page).std()
        page.check("[name=before]")
        assert picture(page).std() > 2 * after
        assert "Estimated error" not in probe(page)

        page.fill("[name=fade]", "0")
        fixed = picture(page)
        page.fill("[name=fade]", "1")
        moving = picture(page)
        page.check("[value=checkerboard]")
        board, square = picture(page), max(fixed.shape) // 8
        first, second = (
            np.s_[3 * square + 5 : 4 * square, 3 * square + 5 : 4 * square],
            np.s_[4 * square + 5 : 5 * square, 3 * square + 5 : 4 * square],
        )
        assert (board[first] == fixed[first]).all()
        assert (board[second] == moving[second]).all()
        assert np.abs(fixed - moving).mean() > 5

        page.fill("[name=fade]", "0")
        white = page.get_by_role("form", name="Fixed window").locator("[name=high]")
        white.fill(str(2 * float(white.input_value())))
        assert picture(page).mean() == pytest.approx(fixed.mean() / 2, rel=0.2)

        page.uncheck("[name=before]")
        start, slider = probe(page), page.get_by_label("Axial slice")
        level = int(slider.input_value())
        page.locator("canvas").first.press("ArrowUp")
        page.locator("canvas").first.dispatch_event("wheel", {"deltaY": -100})
        assert probe(page) != start
        assert int(slider.input_value()) == level + 2
        page.locator("canvas").first.click(position={"x": 120, "y": 230})
        assert probe(page).startswith("At R")
        assert ", P " in probe(page)
        page.select_option("[name=map]", label="Estimated error")
        red, green, _ = picture(page)[150:250, 150:250].mean(axis=(0, 1))
        assert green > red + 15
        assert page.pdf(format="A4").count(b"/Type /Page\n") in (1, 2)


def test_flat_deformation_has_its_jacobian_and_pet_has_colour(browser, tmp_path):
    pair = make_pair("head", ("T1", "T2"), "deformable", dimension=2, spacing=2)
    sitk.WriteImage(pair.fixed_labels, tmp_path / "f.nrrd")
    sitk.WriteImage(pair.moving_labels, tmp_path / "m.nrrd")
    labels = "--fixed-labels", tmp_path / "f.nrrd", "--moving-labels", tmp_path / "m.nrrd"
    options = "--model", "deformable", "--modalities", "MR", "PET", "--effort", "fast", *labels
    assert regsure("register", *write_pair(tmp_path, pair), *options, "-o", tmp_path / "out").exit_code == 0
    with opened(browser, tmp_path / "out" / "report.html") as page:
        assert (page.locator("#viewer canvas").count(), page.locator(".letter").count()) == (1, 0)
        assert (picture(page) == YELLOW).all(axis=-1).any()
        page.uncheck("[name=outlines]")
        plain = picture(page)
        assert plain[..., 0].mean() > plain[..., 2].mean() + 15
        page.select_option("[name=map]", label="Volume change (Jacobian)")
        assert (picture(page) != plain).any()
        assert 0.3 < float(probe(page).split()[-1]) < 3
        assert "guided the registration" in page.inner_text("#measurements")


def test_noise_cannot_swell_the_page():
    noise = np.random.default_rng(0).integers(256, size=(150, 150, 155), dtype=np.uint8)
    assert 3 * len(mosaic(noise)["source"]) < 6e6
