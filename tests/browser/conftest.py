import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.diagnosis import demo_policy, write_snapshot
from tests.support.serving import Server

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so it must be gone before other modules' tests."""
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """A script's error, a breach of the content policy or a call to another host fails the test."""
    opened, faults = browser.new_page(viewport={"width": 1360, "height": 860}), []

    def heard(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    opened.on("console", heard)
    opened.on("pageerror", lambda error: faults.append(str(error)))
    opened.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield opened
    opened.close()
    assert faults == []


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    """For tests that only look."""
    server = Server(tmp_path_factory.mktemp("demo"), "--demo", config=demo_policy())
    yield server
    server.stop()


@pytest.fixture
def serve_objects(serve, tmp_path):
    return lambda objects, **more: serve("--snapshot", write_snapshot(tmp_path, objects), **more)
