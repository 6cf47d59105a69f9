"""A movie's report, played in a browser."""

import numpy as np
from scipy import ndimage

from Testing.support.browser import canvas_pixels, opened
from Testing.support.command import regsure


def test_movie_plays_before_and_after_and_jumps_to_the_doubted_frame(browser, tmp_path):
    rng = np.random.default_rng(0)
    scene = ndimage.gaussian_filter(rng.normal(size=(80, 80)), 2)
    frames = np.array([scene[y : y + 64, x : x + 64] for y, x in 8 + np.outer(np.arange(12) % 3 - 1, (3, 2))])
    frames[7] = rng.normal(size=(64, 64)) * scene.std()
    np.save(tmp_path / "movie.npy", frames.astype(np.float32))
    assert regsure("sequence", tmp_path / "movie.npy", "--model", "translation", "-o", tmp_path / "out").exit_code == 0
    with opened(browser, tmp_path / "out" / "report.html") as page:
        page.wait_for_selector("#player[aria-busy=false]")
        shown = []
        for frame in "0", "2":
            page.fill("[name=frame]", frame)
            shown.append([canvas_pixels(canvas)[12:-12, 12:-12] for canvas in page.locator("#player canvas").all()])
        before, after = np.abs(np.subtract(*shown)).mean(axis=(1, 2, 3))
        assert after < 5 < 20 < before
        page.click("text=Next doubted frame")
        caption = page.inner_text("#player output")
        assert (caption.split(",")[0], caption.split()[-1]) == ("Frame 7", "poor")
        page.click("[name=play]")
        page.wait_for_selector("#player output:not(:has-text('Frame 7'))")
