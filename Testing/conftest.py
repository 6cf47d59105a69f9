"""Settings for every test: repeatable property tests, and nothing written to the user's own folders."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Hypothesis also draws the constants of whichever modules are imported, which differ with the order of the tests.
providers._get_local_constants = lambda: providers._local_constants
settings.register_profile(
    "regsure",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("regsure")


@pytest.fixture(scope="session", autouse=True)
def _private_run_database(tmp_path_factory):
    """Runs are logged to a scratch database, also by the processes that tests start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGSURE_HISTORY", str(tmp_path_factory.mktemp("history") / "runs.sqlite"))
        yield
