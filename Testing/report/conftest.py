import pytest

from Testing.support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
