"""Movies whose frames match well in the wrong place: either the result is right, or the verdict says that it is not."""

import numpy as np
import pytest
from scipy import ndimage

import regsure
from Testing.support.movies import film, jitter, misses, tissue, turn

SHAPE, COUNT = (72, 88), 24
ROW, COLUMN = np.indices(SHAPE)
SCENE_ROW, SCENE_COLUMN = np.indices(tissue().shape)
TIME = np.arange(COUNT)[:, None]
MOTIONS = {
    "jitter": jitter(COUNT),
    "under a pixel": jitter(COUNT, 0.9),
    "slow drift": TIME / COUNT * (7, 3),
    "none": np.zeros((COUNT, 2)),
}
SHIFTS = MOTIONS["jitter"]


def normal(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def letters(frames):
    strokes = (ROW % 24 < 9) & (COLUMN % 11 < 2) | (ROW % 24 == 4) & (COLUMN % 11 < 7)
    return np.where(strokes, 900, frames)


PATTERNS = {
    "pixel noise": lambda frames: frames + 150 * normal(SHAPE),
    "column and row noise": lambda frames: frames + 300 * normal(SHAPE[1]) + 300 * normal((SHAPE[0], 1), 2),
    "uneven gain": lambda frames: (frames + 500) * (1 + 0.2 * normal(SHAPE)),
    "dust": lambda frames: (frames + 2000) * (1 - 9 * ndimage.gaussian_filter(1.0 * (normal(SHAPE) > 2.9), 1.5)),
    "field stop": lambda frames: (frames + 2000) * (np.hypot(ROW - 36, COLUMN - 44) < 42) + 2 * normal(frames.shape),
    "burned-in text": letters,
}


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_fixed_pattern_that_outshines_the_tissue_does_not_pin_the_frames(pattern, motion):
    shifts = MOTIONS[motion]
    aligned = regsure.align_sequence(PATTERNS[pattern](film(shifts, SHAPE)))
    assert misses(aligned, shifts).max() < 0.3
    assert not aligned.poor_frames


@pytest.mark.parametrize("pattern", ["pixel noise", "column and row noise", "dust"])
def test_a_lone_jump_under_a_pattern_is_found_but_is_less_sure(pattern):
    shifts = (TIME > 16) * np.array([5.3, -3.2])
    aligned = regsure.align_sequence(PATTERNS[pattern](film(shifts, SHAPE)))
    assert (misses(aligned, shifts).max() < 0.5, aligned.verdict) == (True, "check")


@pytest.mark.parametrize(("model", "method"), [("rigid", "robust"), ("deformable", "robust"), ("affine", "two-stage")])
def test_the_pattern_is_left_out_in_every_model_and_the_result_says_so(model, method):
    frames = PATTERNS["pixel noise"](film(SHIFTS, SHAPE))
    frames[[0, 9]] = 0
    aligned = regsure.align_sequence(frames, model, method=method)
    assert (aligned.verdict, aligned.poor_frames) == ("reliable", [0, 9])
    assert misses(aligned, SHIFTS)[~aligned.poor].max() < 0.3
    assert any("pattern that stays put" in reason for reason in aligned.reasons)


def test_a_pattern_on_every_slice_of_a_stack():
    shifts = jitter(8, 2, 3)
    frames = film(shifts, (16, 32, 32), tissue((40, 48, 48))) + 150 * normal((32, 32))
    assert misses(regsure.align_sequence(frames), shifts).max() < 0.2


def spot(row, column, radius):
    return np.hypot(SCENE_ROW - row, SCENE_COLUMN - column) < radius


def test_still_tissue_is_not_moved_after_cells_that_flash_or_light_that_fades():
    cells = [ndimage.gaussian_filter(300.0 * spot(60 + 8 * n, 70 + 37 * n % 60, 4), 1.5) for n in range(6)]
    flashes = np.tensordot(np.random.default_rng(0).exponential(size=(COUNT, 6)), cells, 1)
    still = film(MOTIONS["none"], SHAPE)
    for frames in still + flashes[:, 44:116, 56:144], still * (1 - TIME[..., None] / 40) + 10 * normal(SHAPE):
        assert np.abs(regsure.align_sequence(frames).shifts).max() < 0.1


def test_a_small_object_over_a_still_background_is_not_followed_but_named():
    moving = film(2 * SHIFTS, SHAPE, tissue(seed=2) * spot(80, 100, 7), noise=0)
    aligned = regsure.align_sequence(film(MOTIONS["none"], SHAPE) + moving)
    assert np.abs(aligned.shifts).max() < 0.2
    assert (aligned.verdict, "part of the field" in aligned.reasons[1]) == ("check", True)


def _flow():
    blood = film(SHIFTS + TIME * (3, 0), SHAPE, 3 * (tissue(seed=2) - 100) * (np.abs(SCENE_ROW - 80) < 8), noise=0)
    return film(SHIFTS, SHAPE, tissue() / 4) + blood


MISLEADING = {
    "grid": (
        lambda: film(SHIFTS, SHAPE, 30 * np.cos(np.pi * SCENE_ROW / 4) * np.cos(np.pi * SCENE_COLUMN / 4)),
        "other",
    ),
    "straight vessel": (lambda: film(SHIFTS, SHAPE, 200 * np.exp(-(((SCENE_ROW - 80) / 3) ** 2))), "other shifts"),
    "flowing blood": (_flow, "out of place"),
    "turns": (lambda: film(SHIFTS, SHAPE, matrices=[turn(4 * np.sin(n / 3)) for n in range(COUNT)]), "out of place"),
    "zoom": (lambda: film(SHIFTS, SHAPE, matrices=np.eye(2) * (1 + 0.07 * np.sin(TIME[..., None]))), "out of place"),
    "thin stack": (lambda: film(jitter(6, 1, 3), (3, 32, 32), tissue((40, 48, 48))), "only 3 slices"),
}


@pytest.mark.parametrize("kind", MISLEADING)
def test_what_a_shift_cannot_settle_is_not_called_reliable(kind):
    frames, cause = MISLEADING[kind]
    aligned = regsure.align_sequence(frames(), "translation")
    assert aligned.verdict == "check"
    assert any(cause in reason for reason in aligned.reasons)


def test_tiny_frames_do_not_bear_a_rich_model():
    assert regsure.align_sequence(film(jitter(COUNT, 1), (8, 8)), "affine").verdict == "check"


@pytest.mark.parametrize("shape", [(8, 180), (150, 10)])
def test_narrow_strips(shape):
    shifts = jitter(COUNT, 1.5)
    aligned = regsure.align_sequence(film(shifts, shape))
    assert (aligned.verdict, misses(aligned, shifts).max() < 0.1) == ("reliable", True)


def _wash_in(contrast):
    vessel = contrast * (np.abs(SCENE_ROW - 80) < 6)
    scenes = (0.4 * tissue() + vessel / (1 + np.exp((SCENE_COLUMN - 70 - 2 * n) / 2)) for n in range(COUNT))
    return [film([SHIFTS[n]], (96, 112), scene, seed=n)[0] for n, scene in enumerate(scenes)]


@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_a_bright_front_of_contrast_agent_is_not_taken_for_motion(model):
    assert misses(regsure.align_sequence(_wash_in(200), model), SHIFTS).max() < 0.6
    assert misses(regsure.align_sequence(_wash_in(500), model), SHIFTS).max() < 0.6  # It outshines all else.


def test_a_field_of_noise_does_not_turn_a_small_object():
    matrices = [turn(4 * np.sin(n / 3)) for n in range(COUNT)]
    frames = film(SHIFTS, (128, 160), tissue() * spot(80, 100, 12), 10, matrices=matrices)
    assert misses(regsure.align_sequence(frames, "rigid"), SHIFTS, matrices).max() < 1
