"""The reports in a real browser, opened from their files with no network."""

import shutil
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import sync_playwright

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_PIXELS_AS_TEXT = """(canvas) => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return [canvas.height, Array.from(pixels, (value) => String.fromCharCode(256 + value)).join("")];
}"""
HOSTILE = '=1+1</script></textarea><img src=x onerror="window.ran=1">, "é"; &amp; \\1'


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "The browser tests need chromium on the PATH. scripts/test installs it."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@contextmanager
def opened(browser, path):
    """The page in a new profile. A script's error, a request to a server or users' text that runs fails the test."""
    with browser.new_context(offline=True, viewport={"width": 1120, "height": 900}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto(path.absolute().as_uri())
        yield page
        assert page.evaluate("window.ran") is None
        assert problems == []


def canvas_pixels(canvas):
    """(y, x, RGB)"""
    height, text = canvas.evaluate(_PIXELS_AS_TEXT)
    return np.frombuffer(text.encode("utf-16-le"), np.uint16).reshape(height, -1, 4)[..., :3].astype(int) - 256


def download(page, action, path):
    with page.expect_download() as started:
        action()
    started.value.save_as(path)
    return path
