"""What users bring, through the API and the command line."""

import threading
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from scipy import ndimage

import regsure
from regsure import tasks
from regsure.imaging.formats.sources import open_movie
from regsure.jobs.job import run_job
from regsure.jobs.sequence import SequenceJob
from regsure.sequence.frames import store
from regsure.sequence.options import METHODS, MODELS
from regsure.sequence.result import Alignment
from regsure.sequence.spectral.fourier import Fourier
from regsure.sequence.summary import summarise
from Testing.support import command
from Testing.support.movies import film, jitter, misses, tissue

SHIFTS = jitter(40)
FRAMES = film(SHIFTS)
NOISE = np.random.default_rng(1).normal(100, 30, FRAMES.shape).astype(np.float32)


@pytest.fixture(params=["api", "command line"])
def align(request, tmp_path):
    """Aligns an array through either door, and gives the alignment and the aligned frames."""

    def by_api(frames, model="translation"):
        aligned = regsure.align_sequence(frames, model)
        return aligned, aligned.apply(frames)

    def by_command(frames, model="translation"):
        axes = "TYX" if frames.ndim == 3 else "TZYX"
        tifffile.imwrite(tmp_path / "in.tif", frames, photometric="minisblack", metadata={"axes": axes})
        outcome = command.regsure("sequence", tmp_path / "in.tif", "--model", model, "-o", tmp_path / "out")
        aligned = Alignment.load(tmp_path / "out/transforms.npz")
        assert outcome.exit_code == 3 * (aligned.verdict == "failed"), outcome.output
        return aligned, tifffile.imread(tmp_path / "out/aligned.tif")

    return by_api if request.param == "api" else by_command


def test_a_long_movie_streams_from_disk_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 2**20)
    monkeypatch.setenv("REGSURE_THREADS", "2")
    cycle = np.kron(FRAMES, np.ones((4, 4))).astype(np.uint16)
    tifffile.imwrite(tmp_path / "long.tif", (cycle[i % 40] for i in range(1200)), shape=(1200, 192, 256), dtype="u2")
    job = SequenceJob(input=tmp_path / "long.tif")
    regsure.align_sequence(cycle[:3]).apply(cycle[:3])  # Loading the kernels is not what is measured.
    tracemalloc.start()
    try:
        aligned = job.compute()
        written = job.write_frames(aligned, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < job.input.stat().st_size / 3
    assert misses(aligned, 4 * np.tile(SHIFTS, (30, 1))).max() < 1
    assert tifffile.memmap(written, mode="r").shape == (1200, 192, 256)


def test_the_work_for_17000_small_frames_grows_linearly(monkeypatch):
    counted = {"forward": 0, "backward": 0}

    def counting(original):
        def transform(self, images):
            counted[original.__name__] += len(images)
            return original(self, images)

        return transform

    for name in counted:
        monkeypatch.setattr(Fourier, name, counting(getattr(Fourier, name)))
    monkeypatch.setenv("REGSURE_THREADS", "1")
    shifts = jitter(17_000, 3).round().astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(tissue(), (24, 24))[20 - shifts[:, 1], 20 - shifts[:, 0]]
    aligned = regsure.align_sequence(frames)
    assert np.std(aligned.shifts - shifts, axis=0).max() < 0.03
    assert counted["forward"] < 1.1 * 17_000  # One spectrum for each frame, whatever its number of edges.
    assert counted["backward"] < 8 * 17_000


def test_deformed_volumes_have_compact_transforms(align, tmp_path):
    shifts = jitter(4, 2, 3)
    frames = film(shifts, (32, 48, 48), tissue((48, 64, 64)))
    aligned, result = align(frames, "deformable")
    aligned.save(tmp_path / "stored.npz")
    assert (tmp_path / "stored.npz").stat().st_size < 3 * frames.nbytes / 50
    assert misses(aligned, shifts).max() < 0.1
    assert result.shape == frames.shape


@pytest.mark.parametrize("model", ["translation", "rigid"])
def test_sparse_spots_and_half_pixel_shifts_neither_wrap_nor_ring(align, model):
    random, scene = np.random.default_rng(0), np.zeros((80, 96))
    scene[random.integers(80, size=25), random.integers(96, size=25)] = 65535
    shifts = random.integers(-6, 6, (10, 2)) / 2
    frames = np.array([ndimage.shift(scene, shift[::-1], order=1)[16:64, 16:80] for shift in shifts]).astype(np.uint16)
    aligned, result = align(frames, model)
    assert misses(aligned, shifts).max() < 0.2
    assert result.dtype == np.uint16
    assert (result.max(axis=(1, 2)) <= frames.max(axis=(1, 2))).all()
    assert np.mean(result == 0) > 0.95


def test_a_jump_of_five_pixels_in_counts_of_100_to_130(align):
    shifts = np.repeat([[0, 0], [5, 0]], 10, axis=0)
    counts = 100 + np.random.default_rng(0).poisson(np.clip(film(shifts, noise=0) - 120, 0, None) / 5)
    assert misses(align(np.minimum(counts, 130).astype(np.uint16))[0], shifts).max() < 0.25


SPOILT = {
    "blank": lambda: np.zeros_like(FRAMES),
    "grey": lambda: np.full_like(FRAMES, 77.7),
    "not a number": lambda: np.full_like(FRAMES, np.nan),
    "noise": lambda: NOISE,
    "blurred": lambda: ndimage.gaussian_filter(FRAMES, (0, 5, 5)),
    "another field": lambda: film(SHIFTS, scene=tissue(seed=5)),
}
PLACES = {
    "first": [0],
    "last": [39],
    "long run": range(14, 24),
    "long first run": range(9),
    "alternate": range(1, 24, 2),
}


def _spoil(kind, poor):
    return np.where(np.isin(np.arange(40), poor)[:, None, None], SPOILT[kind](), FRAMES)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", SPOILT)
def test_poor_frames_are_flagged_never_anchors_and_harmless(kind, place):
    poor = list(PLACES[place])
    aligned = regsure.align_sequence(_spoil(kind, poor))
    assert aligned.poor_frames == poor
    assert not set(aligned.local_anchors) & set(poor)
    assert np.delete(misses(aligned, SHIFTS), poor).max() < 0.08
    assert np.delete(aligned.quality, poor).min() > 0.85 > 0.6 > aligned.quality[poor].max()
    assert np.abs(aligned.shifts).max() < 9


@pytest.mark.parametrize("model", MODELS)
def test_poor_runs_in_every_model(align, model):
    frames = _spoil("noise", range(20, 29))
    frames[:8] = 0
    aligned, result = align(frames, model)
    assert aligned.poor_frames == [*range(8), *range(20, 29)]
    assert misses(aligned, SHIFTS)[~aligned.poor].max() < 0.1
    assert result.shape == frames.shape


def test_poor_frames_do_not_lower_the_ssim():
    scores = []
    for frames in FRAMES, _spoil("noise", range(14, 24)):
        aligned = regsure.align_sequence(frames, anchor=3)
        with open_movie(frames) as movie:
            scores.append(summarise(aligned, movie, aligned.canvas()).mean_ssim)
    np.testing.assert_allclose(*scores, atol=0.03)
    assert scores[0][0] < 0.4 < 0.9 < scores[0][1]


def test_good_frames_that_lie_farther_apart_than_the_graph_is_wide():
    aligned = regsure.align_sequence(_spoil("noise", [index for index in range(40) if index % 8]))
    assert misses(aligned, SHIFTS)[::8].max() < 0.08
    assert (len(aligned.poor_frames), aligned.verdict) == (35, "check")


@pytest.mark.parametrize("model", ["translation", "deformable"])
def test_pure_noise_fails_and_is_not_moved(align, model):
    aligned, result = align(NOISE[:12], model)
    assert aligned.verdict == "failed"
    np.testing.assert_allclose(result, NOISE[:12], atol=0.01)


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_frames(align, count):
    aligned, result = align(FRAMES[:count])
    assert misses(aligned, SHIFTS[:count]).max() < 0.05
    assert (aligned.verdict, aligned.poor_frames) == ("reliable", [])
    np.testing.assert_array_equal(result[aligned.anchor], FRAMES[aligned.anchor])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_frames_in_every_model_and_method(count, model, method):
    assert misses(regsure.align_sequence(FRAMES[:count], model, method=method), SHIFTS[:count]).max() < 0.05


@pytest.mark.parametrize("kind", ["blank", "noise"])
def test_of_two_frames_the_poor_one_is_not_the_anchor(kind):
    aligned = regsure.align_sequence(_spoil(kind, [0])[:2])
    assert (aligned.anchor, aligned.poor_frames, aligned.shifts.any()) == (1, [0], False)


@pytest.mark.parametrize("model", MODELS)
def test_nan_borders(align, model):
    frames = FRAMES[:12].copy()
    for index, frame in enumerate(frames):
        frame[: 2 + index % 4] = frame[:, -5:] = np.nan
    frames[3, 20, 20] = np.inf
    aligned, result = align(frames, model)
    assert misses(aligned, SHIFTS[:12]).max() < 0.12
    assert np.isfinite(result[4:, 14:-8, 8:-14]).all()


def test_a_colour_cine_is_2d(tmp_path):
    colour = np.clip(FRAMES[:8, ..., None] * (1, 0.8, 0.5), 0, 255).astype(np.uint8)
    for frames in colour, colour[:, None], colour[:, None, ..., 0], sitk.GetImageFromArray(colour, isVector=True):
        aligned = regsure.align_sequence(frames)
        assert aligned.transform(0).GetDimension() == 2
        assert misses(aligned, SHIFTS[:8]).max() < 0.08


@pytest.mark.parametrize(
    ("model", "method"), [("translation", "robust"), ("deformable", "robust"), ("rigid", "two-stage")]
)
def test_cancelling_at_any_moment_leaves_nothing(tmp_path, model, method):
    np.save(tmp_path / "in.npy", FRAMES[:8])
    job, fractions = SequenceJob(input=tmp_path / "in.npy", model=model, method=method), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGSURE_THREADS", "1")  # So that the calls come in the same order each time.
        run_job(job, tmp_path / "whole", lambda fraction, message: fractions.append(fraction))
        assert 0 <= min(fractions) <= max(fractions) <= 1
        assert np.diff(fractions).min() > -1e-9
        for moment in np.linspace(0, len(fractions) - 3, 6).astype(int):
            calls = iter(range(moment))

            def cancel(fraction, message, calls=calls):
                if next(calls, None) is None:
                    raise regsure.Cancelled

            with pytest.raises(regsure.Cancelled):
                run_job(job, tmp_path / "out", cancel)
            assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "whole"]


@pytest.mark.parametrize("model", ["translation", "deformable"])
@pytest.mark.parametrize("shape", [(48, 64), (16, 28, 32)])
def test_large_frames_are_worked_on_in_slabs_which_change_nothing(monkeypatch, model, shape):
    frames = film(jitter(4, 2, len(shape)), shape, tissue((40, 48, 48)) if len(shape) == 3 else None)
    whole = regsure.align_sequence(frames, model)
    expected = whole.apply(frames, "all")
    monkeypatch.setattr(tasks, "_SLAB_VALUES", 1000)
    np.testing.assert_array_equal(regsure.align_sequence(frames, model).shifts, whole.shifts)
    np.testing.assert_allclose(whole.apply(frames, "all"), expected, atol=1e-3)


def test_cancel_is_asked_for_inside_a_large_frame(monkeypatch):
    aligned, calls = regsure.align_sequence(FRAMES[:1]), []
    monkeypatch.setattr(tasks, "_SLAB_VALUES", 64)
    monkeypatch.setattr(tasks, "_QUIET_SECONDS", -1)
    aligned.apply(FRAMES[:1], progress=lambda fraction, message: calls.append(fraction))
    assert len(calls) >= 48


def test_cancel_reaches_another_thread_after_the_callers_own_tasks_are_done(monkeypatch):
    monkeypatch.setenv("REGSURE_THREADS", "2")
    both_working, caller = threading.Barrier(2), threading.current_thread()

    def cancel(fraction, message):
        if fraction == 1:
            raise regsure.Cancelled

    def task(number):
        both_working.wait()
        while threading.current_thread() is not caller:
            pulse.check()

    pulse = tasks.SharedProgress(cancel)
    with pytest.raises(regsure.Cancelled):
        tasks.run_tasks(task, range(2), pulse, "")
