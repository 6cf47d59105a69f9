"""Outside the application, starts the test host, so that the tests here can import qt, slicer and regsure.scene."""

import pytest

from Testing.support.slicer_user import start

start()


@pytest.fixture
def host():
    """The host with an empty scene. The test fails if an error was swallowed or a temporary file is left."""
    from Testing.support.scene import scratch_files

    yield start()
    start().reset()
    assert not scratch_files()
