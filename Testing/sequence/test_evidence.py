"""No motion and the simpler model compete with every fit, and each frame's error is estimated."""

import re
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import regsure
from regsure.samples import make_sequence
from regsure.sequence import second_looks
from regsure.sequence.result import Alignment
from Testing.support.movies import film, jitter, misses, tissue, turn

SHAPE, COUNT = (96, 112), 16
SHIFTS, STILL = jitter(COUNT), np.zeros((COUNT, 2))
ROW, COLUMN = np.indices(tissue().shape)


def codes(aligned):
    return {reason.code for reason in aligned.reasons}


def noisy(frames, noise, seed=0):
    return (frames + np.random.default_rng(seed).normal(0, noise, np.shape(frames))).astype(np.float32)


def filmed(scenes, shifts, shape=SHAPE):
    pairs = enumerate(zip(scenes, shifts, strict=True))
    return np.array([film([shift], shape, scene, seed=index)[0] for index, (scene, shift) in pairs])


def test_the_default_model_is_the_simplest_that_the_frames_ask_for():
    shifted = regsure.align_sequence(film(SHIFTS, SHAPE))
    matrices = [turn(0.2 * index) for index in range(COUNT)]
    turned = regsure.align_sequence(film(SHIFTS, SHAPE, matrices=matrices))
    assert (shifted.model, shifted.verdict, turned.model, turned.verdict) == (
        *("translation", "reliable"),
        *("rigid", "reliable"),
    )
    assert misses(turned, SHIFTS, matrices).max() < 0.15


@pytest.mark.parametrize("model", ["auto", "rigid"])
def test_a_head_that_nods_is_followed_and_is_no_fixed_pattern(model):
    z, y, x = np.indices((40, 56, 56)) - np.reshape((19.5, 27.5, 27.5), (3, 1, 1, 1))
    head = tissue((40, 56, 56)) * ndimage.gaussian_filter(1.0 * ((z / 12) ** 2 + (y / 19) ** 2 + (x / 16) ** 2 < 1), 1)
    matrices = Rotation.from_euler("x", np.linspace(0, 5, 10)[:, None], degrees=True).as_matrix()
    aligned = regsure.align_sequence(film(np.zeros((10, 3)), (28, 44, 44), head, matrices=matrices), model)
    assert (aligned.model, aligned.verdict, "pattern_left_out" in codes(aligned)) == ("rigid", "reliable", False)
    assert misses(aligned, np.zeros((10, 3)), matrices).max() < 0.1


def _contrasts(kind):
    head = make_sequence("head", "T2", count=1, spacing=2.0, shift_mm=0).frames[0].clip(0)
    head = np.pad(head / np.percentile(head, 99), 12)
    rows, columns = np.indices(head.shape)
    for index, time in enumerate(np.linspace(0, 1, COUNT)):
        spot = np.exp(-((np.hypot(rows - 45 - 11 * (index // 4), columns - 45 - 9 * (index // 4)) / 7) ** 4))
        yield (
            200
            * {
                "diffusion": head * np.exp(-np.interp(head, [0.4, 1], [0.7, 3])) if index % 4 else head,
                "labelling": head if index < 2 else 0.3 * np.sqrt(head),
                "inversion": head * np.abs(1 - 2 * np.exp(-(0.1 + 3 * time**2) / (0.3 + head))),
                "cells that fire": head / 2 + 2 * spot,
            }[kind]
        )


@pytest.mark.parametrize("shifts", [STILL, SHIFTS], ids=["still", "moving"])
@pytest.mark.parametrize("kind", ["diffusion", "labelling", "inversion", "cells that fire"])
def test_a_change_of_contrast_is_not_taken_for_motion(kind, shifts):
    aligned = regsure.align_sequence(filmed(list(_contrasts(kind)), shifts, (120, 104)))
    assert misses(aligned, shifts).max() < 0.5


def test_a_still_diffusion_series_is_reliable():
    aligned = regsure.align_sequence(filmed(list(_contrasts("diffusion")), STILL, (120, 104)))
    assert aligned.verdict == "reliable"


def test_frames_that_show_nothing_stay_put_in_a_jitter_and_follow_a_drift():
    drift = np.arange(COUNT)[:, None] * (1.0, 0.5)
    for shifts in (SHIFTS, drift):
        frames = film(shifts, SHAPE)
        frames[[3, 4, 12]] = 0
        aligned = regsure.align_sequence(frames)
        assert aligned.poor_frames == [3, 4, 12]
        wanted = (drift - drift[aligned.anchor])[[3, 4, 12]] * (shifts is drift)
        np.testing.assert_allclose(np.abs(aligned.shifts[[3, 4, 12], :2]), np.abs(wanted), atol=0.1)


def test_a_body_whose_outline_turns_into_a_rim_is_not_moved_onto_it():
    body = ndimage.gaussian_filter(1.0 * (np.hypot(*(np.indices(SHAPE) - 50.0)) < 35), 1.2)
    weighted = body * np.exp(-np.interp(body, [0.4, 1], [0.7, 3]))
    aligned = regsure.align_sequence(noisy([weighted if index % 4 else body for index in range(13)], 0.01))
    assert np.abs(aligned.shifts).max() < 0.25


def test_bands_that_move_through_the_slices_move_nothing():
    volume = film([(0, 0, 0)], (20, 40, 40), tissue((40, 48, 48)), noise=0)[0]
    bands = 1 + 0.4 * np.sin(np.arange(20) / 1.5 + np.arange(8)[:, None])
    aligned = regsure.align_sequence(noisy(volume * bands[..., None, None], 2))
    assert np.abs(aligned.shifts).max() < 0.1


@pytest.mark.parametrize("brightness", [0, 100, 300])
def test_bands_that_roll_down_the_rows_are_left_out_or_named(brightness):
    bands = 1 + 0.5 * np.sin(np.arange(SHAPE[0]) / 2 + np.arange(COUNT)[:, None])
    frames = film(SHIFTS, SHAPE, ndimage.gaussian_filter(tissue(), 1) / 2 + brightness) * bands[..., None]
    aligned = regsure.align_sequence(frames)
    if brightness < 300:
        assert misses(aligned, SHIFTS).max() < 0.2
    else:  # They are twenty times as strong as the tissue.
        assert (aligned.verdict, "bands_or_tissue" in codes(aligned)) == ("check", True)


def test_long_edges_that_move_are_aligned_once_though_they_look_like_bands(monkeypatch):
    frames = film(SHIFTS, SHAPE, tissue() + tissue()[:, :1])
    monkeypatch.setattr(second_looks, "may_have_bands", lambda view: True)
    monkeypatch.setattr(second_looks, "find_motion", Mock(wraps=second_looks.find_motion))
    assert misses(regsure.align_sequence(frames), SHIFTS).max() < 0.2
    assert second_looks.find_motion.call_count == 1


def test_layers_that_move_apart_are_not_taken_for_bands():
    frames = film(STILL, SHAPE, tissue() / 3 + 3 * tissue()[:, :1])
    frames[8:, 56:] = np.roll(frames[8:, 56:], 5, axis=1)
    aligned = regsure.align_sequence(frames)
    assert (aligned.verdict, "bands_left_out" in codes(aligned)) == ("check", False)


def test_grain_that_holds_the_frames_back_is_named_though_their_contrast_changes():
    frames = filmed(list(_contrasts("cells that fire")), np.arange(COUNT)[:, None] * (0.4, 0.1), (120, 104))
    grain = np.random.default_rng(3).normal(0, 12, (120, 104))
    aligned = regsure.align_sequence(frames + grain + grain[0])
    assert (aligned.verdict, "pattern_holds_frames" in codes(aligned)) == ("check", True)


def test_a_direction_that_the_frames_do_not_hold_stays_put():
    _, y, x = np.indices((12, 48, 48))
    shifts = jitter(8, 2)
    bottles = [700 / (1 + np.exp(2 * (np.hypot(x - 24 - dx, y - 24 - dy) - 13))) for dx, dy in shifts]
    aligned = regsure.align_sequence(noisy(bottles, 2))
    assert misses(aligned, np.pad(shifts, [(0, 0), (0, 1)])).max() < 0.1
    assert "ambiguous_shifts" in codes(aligned)


@pytest.mark.parametrize("distance", [5, 22])
def test_a_part_that_moves_in_one_frame_is_named_with_its_place(distance):
    frames = film(jitter(60), (128, 128))
    frames[41, 96:] = np.roll(frames[41, 96:], distance, axis=1)
    aligned = regsure.align_sequence(frames)
    (doubt,) = (reason for reason in aligned.reasons if reason.code == "motion_left")
    assert (aligned.verdict, doubt.startswith("In frame 41,"), "deformable" in doubt) == ("check", True, True)
    assert int(re.search(r"voxel \(\d+, (\d+)\)", doubt)[1]) > 85
    assert aligned.errors[41] > aligned.tolerance > 5 * np.delete(aligned.errors, 41).max()


def bending(amplitude, count=COUNT):
    rows, columns = np.indices(SHAPE)
    places = (
        [
            rows + 30 + amplitude * np.sin(n) * np.sin(columns / 15),
            columns + 40 + amplitude * np.sin(n) * np.cos(rows / 40),
        ]
        for n in range(count)
    )
    return noisy([ndimage.map_coordinates(tissue(), place) for place in places], 2)


@pytest.mark.parametrize("amplitude", [1, 2, 4])
def test_tissue_that_bends_is_no_fixed_pattern(amplitude):
    patterns = {"pattern_left_out", "pattern_holds_frames", "aligned_on_background", "small_moving_layer"}
    linear, bent = (regsure.align_sequence(bending(amplitude), model) for model in ("auto", "deformable"))
    assert not patterns & (codes(linear) | codes(bent))
    assert bent.verdict == "reliable"
    assert any("deformable" in reason for reason in linear.reasons)


def test_the_estimated_error_follows_the_true_one_and_the_tolerance_decides(tmp_path):
    shifts = jitter(60)
    for noise in (20, 60):
        frames = film(shifts, noise=noise)
        aligned = regsure.align_sequence(frames)
        assert 0.7 < np.median(aligned.errors) / np.median(misses(aligned, shifts)) < 4
    frames = film(shifts, noise=20)
    strict = regsure.align_sequence(frames, tolerance=0.01)
    assert (regsure.align_sequence(frames).verdict, strict.verdict) == ("reliable", "check")
    assert "above_tolerance" in codes(strict)
    strict.save(tmp_path / "a.npz")
    stored = Alignment.load(tmp_path / "a.npz")
    assert (stored.tolerance, stored.errors.tolist()) == (0.01, strict.errors.tolist())


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, np.inf, "1"])
def test_a_tolerance_must_be_a_length(tolerance):
    with pytest.raises(regsure.InputError, match="tolerance"):
        regsure.align_sequence(film(SHIFTS), tolerance=tolerance)


@pytest.mark.parametrize("method", ["template", "sequential"])
def test_a_baseline_does_not_start_from_a_blank_frame(method):
    frames = film(SHIFTS)
    frames[0] = 0
    aligned = regsure.align_sequence(frames, method=method)
    assert (aligned.anchor, aligned.poor_frames, aligned.verdict) == (1, [0], "reliable")
    assert misses(aligned, SHIFTS)[1:].max() < 0.2


@pytest.mark.parametrize("bend", [0, 2])
def test_the_deformable_model_does_not_shrink_a_lesion_that_enhances(bend):
    lesion = np.exp(-((np.hypot(ROW - 76, COLUMN - 92) / 8) ** 2))
    rows, columns = np.indices(SHAPE)
    frames = [
        ndimage.map_coordinates(
            tissue() + 50 * min(n, 3) * lesion, [rows + 30 + bend * np.sin(n) * np.sin(columns / 30), columns + 40]
        )
        for n in range(6)
    ]
    aligned = regsure.align_sequence(noisy(frames, 2), "deformable")
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    x, y = aligned.propagate(8 * np.c_[np.cos(angles), np.sin(angles)] + (52, 46), frame=0).T
    areas = np.sum(x * np.roll(y, 1, axis=0) - y * np.roll(x, 1, axis=0), axis=0)
    assert np.abs(areas / areas[0] - 1).max() < 0.04


@pytest.mark.parametrize(("count", "shape", "blur"), [(2, SHAPE, 0), (3, SHAPE, 3), (12, SHAPE, 6), (30, (14, 14), 0)])
def test_grain_that_cannot_be_left_out_is_a_doubt(count, shape, blur):
    scene, shifts = ndimage.gaussian_filter(tissue(), blur), jitter(count)
    frames = film(shifts, shape, scene)
    grain = np.random.default_rng(count).normal(0, 2 * scene.std(), (2, *shape))
    aligned = regsure.align_sequence(frames + grain[0] + grain[1, 0])
    assert (aligned.verdict, "pattern_holds_frames" in codes(aligned)) == ("check", True)
    assert "pattern_holds_frames" not in codes(regsure.align_sequence(frames))


@pytest.mark.parametrize("swing", [0, 6])
def test_a_faint_part_that_swings_in_noise_is_a_doubt_though_it_smears_the_average(swing):
    scene = ndimage.gaussian_filter(tissue(), 2)
    still, swinging = (film(SHIFTS + np.outer(np.sin(np.arange(COUNT)), (x, 0)), SHAPE, scene) for x in (0, swing))
    aligned = regsure.align_sequence(noisy(np.concatenate([still[:, :64], swinging[:, 64:]], axis=1), 25))
    doubts = [reason for reason in aligned.reasons if reason.code == "motion_left"]
    assert (aligned.verdict, len(doubts)) == (("check", 1) if swing else ("reliable", 0))
    assert all(int(re.search(r"voxel \(\d+, (\d+)\)", doubt)[1]) > 56 for doubt in doubts)
    assert (aligned.errors.max() > aligned.tolerance) == bool(swing)


def test_slabs_are_not_sought_in_frames_that_have_drifted_away():
    shifts = np.arange(60)[:, None] * (2.0, 0.5)
    aligned = regsure.align_sequence(film(shifts, (64, 64), tissue((200, 320))))
    assert aligned.verdict == "reliable"


@pytest.mark.parametrize("model", ["auto", "deformable"])
def test_spots_that_light_up_side_by_side_are_no_part_that_moves(model):
    spots = [np.exp(-((np.hypot(ROW - 76, COLUMN - 90 - 12 * (n // 3)) / 9) ** 4)) for n in range(6)]
    aligned = regsure.align_sequence(filmed([tissue() + 400 * spot for spot in spots], STILL[:6]), model)
    path = aligned.propagate([(46.0, 44.0)], frame=0)
    assert np.ptp(path, axis=0).max() < 1
    assert not any("small part of the field still moves" in reason for reason in aligned.reasons)


def test_a_lone_spot_that_jumps_may_be_another_that_flashes():
    rows, columns = np.indices((32, 32))
    spots = [200 * np.exp(-((np.hypot(rows - 16, columns - 14 - 4 * (n // 6)) / 2.5) ** 2)) for n in range(12)]
    assert regsure.align_sequence(noisy(spots, 8)).verdict == "check"


@pytest.mark.parametrize("seed", [1, 6, 9, 11, 15])
def test_long_cells_that_fire_in_turn_are_not_laid_on_one_another(seed):
    random = np.random.default_rng(seed)
    y, x = np.indices((128, 128))
    cells = [
        np.exp(
            -(((x - 25 - 15 * n - random.uniform(-0.15, 0.15) * (y - 64)) / random.uniform(3, 5)) ** 2)
            - ((y - random.uniform(50, 78)) / random.uniform(22, 38)) ** 2
        )
        for n in range(6)
    ]
    lit = np.repeat(random.permutation(6), 25)
    frames = [random.poisson(50 + 16 * sum(cells) + 80 * random.uniform(0.5, 1) * cells[n]) for n in lit]
    assert np.abs(regsure.align_sequence(np.array(frames, np.uint16)).shifts).max() < 1
