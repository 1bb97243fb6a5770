import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from tests.support import forking
from tests.support.binaries import Unavailable
from tests.support.serving import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
forking.enable()
structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipping_the_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_the_unavailable())


def _skipping_the_unavailable():
    try:
        return (yield)
    except Unavailable as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture
def serve(tmp_path):
    """Starts `pilotage serve` with some flags, and stops it after the test."""
    started = []

    def start(*flags, **options):
        started.append(Server(tmp_path, *flags, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()
        print(server.process.output()[-6000:])
        assert "Traceback" not in server.process.output()


@pytest.fixture
def anyio_backend():
    return "asyncio"
