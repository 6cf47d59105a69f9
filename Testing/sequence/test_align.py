"""Known motion is recovered by every model and method."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import regsure
from regsure.samples import make_sequence
from regsure.sequence.options import METHODS, MODELS
from regsure.threads import limit_threads
from Testing.support.movies import film, jitter, misses, tissue, turn

SHIFTS = jitter(24)
FRAMES = film(SHIFTS)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS)
def test_every_model_and_method_finds_shifts(model, method):
    aligned = regsure.align_sequence(FRAMES[:12], model, method=method)
    assert misses(aligned, SHIFTS[:12]).max() < 0.15
    assert (aligned.verdict, aligned.poor_frames) == ("reliable", [])
    assert aligned.transform(aligned.anchor).TransformPoint((20.0, 30.0)) == (20, 30)
    assert aligned.parents[aligned.anchor] == -1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("depth", [2, 20])
def test_volumes_with_unequal_spacing(model, depth):
    shifts = jitter(6, 2, 3) * (1, 1, depth > 2)
    frames = film(shifts, (depth, 28, 32), tissue((40, 48, 48)))
    assert misses(regsure.align_sequence(frames, model, (0.8, 1.0, 2.5)), shifts).max() < 0.1


@pytest.mark.parametrize("degrees", [np.linspace(0, 120, 24), jitter(24, 20, 1)[:, 0], [0, 28]], ids=len)
@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_turns_that_no_shift_can_match(model, degrees):
    shifts, matrices = SHIFTS[: len(degrees)], [turn(angle) for angle in degrees]
    aligned = regsure.align_sequence(film(shifts, (64, 64), matrices=matrices), model)
    assert misses(aligned, shifts, matrices).max() < 0.15
    assert not aligned.poor_frames


def test_a_model_that_cannot_follow_the_motion_is_not_called_reliable():
    frames = film(SHIFTS, (64, 64), matrices=[turn(3 * index) for index in range(24)])
    aligned = regsure.align_sequence(frames, "translation")
    assert aligned.verdict == "check"
    assert any("richer model" in reason for reason in aligned.reasons)


def test_strain():
    matrices = np.eye(2) + np.random.default_rng(0).normal(0, 0.03, (24, 2, 2))
    aligned = regsure.align_sequence(film(SHIFTS, (64, 64), matrices=matrices), "affine")
    assert misses(aligned, SHIFTS, matrices).max() < 0.06


@pytest.mark.parametrize(("method", "groups"), [("robust", 1), ("robust", 3), ("two-stage", 2), ("one-stage", None)])
def test_deformation_is_undone_without_folds(method, groups):
    movie = make_sequence("heart", "T2", "deformable", count=12, bend_mm=5)
    aligned = regsure.align_sequence(movie.frames, "deformable", movie.spacing, method=method, groups=groups)
    rigid = regsure.align_sequence(movie.frames, "rigid", movie.spacing)
    error = movie.errors(aligned.anchor, aligned.transform).mean()
    assert error < min(0.6, movie.errors(rigid.anchor, rigid.transform).mean() / 3)
    motion = aligned.motion
    assert min(motion.pose(i).volume_changes_on(motion.shape, motion.from_voxels).min() for i in range(12)) > 0


@pytest.mark.parametrize("model", ["translation", "rigid", "deformable"])
def test_a_field_that_drifts_out_of_view(model):
    shifts = jitter(90, 2) + np.linspace(0, 1, 90)[:, None] * (130, 30)
    aligned = regsure.align_sequence(film(shifts, noise=8), model)
    centre = np.array([31.5, 23.5])
    # Far outside a frame a transform is not determined, so follow the place that each frame looks at.
    seen = [aligned.transform(i).TransformPoint(centre - shifts[i] + shifts[aligned.anchor]) for i in range(90)]
    assert np.abs(seen - centre).max() < (0.25 if model == "translation" else 0.8)
    assert len(aligned.local_anchors) > 3


def test_errors_do_not_add_up_as_they_do_from_frame_to_frame():
    shifts = jitter(150)
    frames = film(shifts, noise=40)
    robust, chained = (regsure.align_sequence(frames, method=method) for method in ("robust", "sequential"))
    assert misses(robust, shifts).mean() < min(0.2, misses(chained, shifts).mean() / 2)


def test_frames_so_dim_that_two_hardly_correlate():
    shifts = jitter(200)
    aligned = regsure.align_sequence(film(shifts, noise=100))
    assert np.median(misses(aligned, shifts)) < 0.3
    assert len(aligned.poor_frames) <= 4


@pytest.mark.parametrize("jump", [26, 38])
def test_a_jump_of_about_half_the_field_is_not_taken_the_wrong_way_round(jump):
    shifts = np.repeat([[0, 0], [jump, 0]], 10, axis=0)
    assert misses(regsure.align_sequence(film(shifts)), shifts).max() < 0.1


def _changing_scene():
    scenes = (np.cos(step / 16) * tissue() + np.sin(step / 16) * tissue(seed=3) for step in range(24))
    return np.array([film([shift], scene=scene)[0] for shift, scene in zip(SHIFTS, scenes, strict=True)])


def _with(place, value):
    frames = FRAMES.copy()
    frames[(slice(None), *place)] = value
    return frames


ROW, COLUMN = np.indices(FRAMES.shape[1:])
DISTURBED = {
    "flicker": lambda: FRAMES * np.where(np.arange(24) % 9 < 3, 0.1, 1)[:, None, None],
    "another scene by degrees": _changing_scene,
    "uneven light": lambda: FRAMES * np.exp(-((COLUMN - 32) ** 2) / 900) + 300 * np.exp(-((ROW - 9) ** 2) / 500),
    "hot pixels": lambda: _with(([5, 17, 30, 31, 40], [9, 50, 22, 41, 12]), 4000),
    "dead pixels": lambda: _with(([5, 17, 30, 31, 40], [9, 50, 22, 41, 12]), -4000),
    "ultrasound fan": lambda: _with((np.abs(COLUMN - 32) > 0.7 * ROW,), 0),
    "caption": lambda: _with(np.s_[2:10, 2:30], 255 * (np.random.default_rng(0).random((8, 28)) > 0.5)),
    "large offset": lambda: FRAMES.astype(float) * 1e-3 + 1e9,
    "tiny values": lambda: FRAMES * 1e-25,
    "huge values": lambda: FRAMES * 1e25,
}


@pytest.mark.parametrize("kind", DISTURBED)
def test_what_does_not_move_or_is_not_motion_misleads_nothing(kind):
    aligned = regsure.align_sequence(DISTURBED[kind]())
    assert misses(aligned, SHIFTS).max() < 0.35
    assert not aligned.poor_frames


@pytest.mark.parametrize("model", ["translation", "rigid", "deformable"])
def test_a_mask_chooses_between_two_motions(model):
    other = jitter(24, seed=1)
    frames = np.concatenate([FRAMES, 3 * film(other, scene=tissue(seed=1))], axis=2)
    mask = np.arange(128) >= np.full((48, 1), 64)
    for inside, shifts, middle in (~mask, SHIFTS, 32.0), (mask, other, 96.0):
        aligned = regsure.align_sequence(frames, model, mask=inside)
        moved = [aligned.transform(index).TransformPoint((middle, 24.0)) for index in range(24)]
        np.testing.assert_allclose(np.subtract(moved, (middle, 24)), shifts - shifts[aligned.anchor], atol=0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", ["translation", "affine"])
def test_the_user_may_name_the_anchor(model, method):
    aligned = regsure.align_sequence(FRAMES[:10], model, method=method, anchor=7)
    assert aligned.anchor == 7
    np.testing.assert_allclose(aligned.shifts, SHIFTS[:10] - SHIFTS[7], atol=0.1)


@pytest.mark.parametrize("method", ["robust", "two-stage"])
def test_the_user_may_give_the_number_of_groups(method):
    aligned = regsure.align_sequence(FRAMES, method=method, groups=3)
    assert aligned.groups[aligned.local_anchors].tolist() == [0, 1, 2]
    assert aligned.anchor in aligned.local_anchors


def test_a_baseline_that_goes_astray_says_so():
    frames = FRAMES.copy()
    frames[7] = 0
    aligned = regsure.align_sequence(frames, method="sequential")
    assert misses(aligned, SHIFTS)[8:].min() > 2
    assert aligned.verdict == "check"


@pytest.mark.parametrize("model", ["translation", "deformable"])
def test_the_thread_count_changes_nothing_and_the_input_is_left_alone(model):
    frames = film(jitter(40), (96, 96))
    frames.flags.writeable = False
    results = []
    try:
        for threads in (1, 3):
            limit_threads(threads)
            results.append(regsure.align_sequence(frames, model, groups=2).apply(frames))
    finally:
        limit_threads(None)
    np.testing.assert_array_equal(*results)


@settings(max_examples=15)
@given(st.integers(0, 999), st.booleans(), st.floats(0.01, 100), st.floats(0.1, 10))
def test_shifts_do_not_depend_on_order_gain_or_unit(seed, backwards, gain, spacing):
    frames = film(jitter(8, seed=seed), seed=seed)
    plain = regsure.align_sequence(frames, anchor=0).shifts
    step = -1 if backwards else 1
    other = regsure.align_sequence(frames[::step] * gain, spacing=spacing, anchor=7 * backwards).shifts
    np.testing.assert_allclose(other[::step] / spacing, plain, atol=0.02)


def test_lists_of_arrays_and_of_images_are_sequences():
    expected = regsure.align_sequence(FRAMES[:5], spacing=(2, 3)).shifts
    images = [sitk.GetImageFromArray(frame) for frame in FRAMES[:5]]
    for image in images:
        image.SetSpacing((2, 3))
    np.testing.assert_array_equal(regsure.align_sequence(list(FRAMES[:5]), spacing=(2, 3)).shifts, expected)
    np.testing.assert_array_equal(regsure.align_sequence(images).shifts, expected)
    np.testing.assert_array_equal(regsure.align_sequence(sitk.JoinSeries(images)).shifts, expected)


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        (np.zeros((0, 20, 20)), {}, "empty"),
        ([], {}, "shape"),
        (None, {}, "shape"),
        (np.ones((5, 20, 20)), {}, "blank"),
        (np.full((5, 20, 20), np.nan), {}, "blank"),
        (FRAMES[:, :4], {}, "too small"),
        (FRAMES.astype(complex), {}, "type"),
        ([FRAMES[0], FRAMES[1, 1:]], {}, "differ in shape"),
        (np.broadcast_to(0, (2_000_000, 64, 64)), {}, "limits"),
        (FRAMES, {"model": "elastic"}, "Unknown model"),
        (FRAMES, {"method": "best"}, "Unknown method"),
        (FRAMES, {"anchor": 24}, "anchor"),
        (FRAMES, {"anchor": 1.5}, "anchor"),
        (FRAMES, {"groups": 0}, "groups"),
        (FRAMES, {"width": 0}, "width"),
        (FRAMES, {"channel": 1}, "no channel 1"),
        (FRAMES, {"spacing": (1, 0)}, "positive"),
        (FRAMES, {"spacing": (1, np.nan)}, "positive"),
        (FRAMES, {"node_spacing": 0.5}, "node_spacing"),
        (FRAMES, {"axes": "TZYX"}, "axes"),
        (FRAMES, {"mask": np.ones((9, 9))}, "shape"),
        (FRAMES, {"mask": np.zeros((48, 64))}, "covers nothing"),
        (FRAMES, {"mask": ROW < 3}, "less than 8"),
    ],
)
def test_bad_input_is_refused_with_its_cause(frames, options, cause):
    with pytest.raises(regsure.InputError, match=cause):
        regsure.align_sequence(frames, **options)


def test_faint_sparse_spots_in_a_large_field():
    random, shifts = np.random.default_rng(0), jitter(8, 9).round().astype(int)
    scene = np.zeros((900, 900), np.float32)
    scene[random.integers(900, size=120), random.integers(900, size=120)] = 9
    scene = ndimage.gaussian_filter(scene, 1.2)
    frames = np.array([np.roll(scene, shift, (1, 0)) for shift in shifts]) + random.normal(0, 0.5, (8, 900, 900))
    aligned = regsure.align_sequence(frames.astype(np.float32))
    assert misses(aligned, shifts).mean() < 0.7
    assert not aligned.poor_frames


def test_a_fan_is_recognised_despite_frames_of_noise():
    frames = DISTURBED["ultrasound fan"]()
    frames[[0, 23]] = np.random.default_rng(0).normal(100, 30, frames[:2].shape)
    aligned = regsure.align_sequence(frames)
    assert aligned.poor_frames == [0, 23]
    assert misses(aligned, SHIFTS)[1:-1].max() < 0.1


@pytest.mark.parametrize("drift", [0, 60])
def test_an_object_on_an_empty_ground_is_followed(drift):
    rows, columns = np.indices(tissue().shape)
    scene = tissue() * (np.hypot(rows - 80, columns - 100) < 24)
    shifts = (SHIFTS + np.linspace(-0.5, 0.5, 24)[:, None] * (drift, 0)).round()
    frames = film(shifts, (80, 128), scene, noise=0).round()
    aligned = regsure.align_sequence(frames + (frames > 0) * np.random.default_rng(0).normal(0, 3, frames.shape))
    assert misses(aligned, shifts).max() < 0.1


def test_single_photons():
    shifts = jitter(60)
    brightness = np.clip(film(shifts, (128, 128), noise=0) - 110, 0, None)
    aligned = regsure.align_sequence(
        np.random.default_rng(0).poisson(0.15 * brightness / brightness.mean()).astype("u1")
    )
    assert misses(aligned, shifts).mean() < 0.3
    assert not aligned.poor_frames


def test_a_large_squeeze_of_changing_texture_is_tracked():
    scales = np.linspace(1, 0.65, 16)
    scenes = [np.cos(step / 6) * tissue() + np.sin(step / 6) * tissue(seed=3) for step in range(16)]
    matrices = [np.diag([scale, 1]) for scale in scales]
    frames = [
        film([(0, 0)], (80, 96), scene, matrices=[matrix])[0] for scene, matrix in zip(scenes, matrices, strict=True)
    ]
    aligned = regsure.align_sequence(frames, "deformable")
    assert np.quantile(misses(aligned, np.zeros((16, 2)), matrices), 0.85) < 2  # Without tracking, 12.
    assert not aligned.poor_frames
