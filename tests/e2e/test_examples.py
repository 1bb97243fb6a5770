"""The example plugins behind the real kube-scheduler, and the tutorial word for word."""

import os
import re
import shutil
import subprocess
import sys
import time

import httpx
import pytest

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.http_stub import HttpStub
from tests.support.metrics_server import moment
from tests.support.processes import Process, free_port, isolated_env, wait_for
from tests.support.readings import wait_refreshes
from tests.support.serving import PILOTAGE, pilotage

TYPE = "node.kubernetes.io/instance-type"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


def example(name):
    return [str(ROOT / "examples" / "plugins" / name)]


def test_maintenance_is_weighed_against_the_run_time(plane, stack):
    plane.create(node("a", annotations={"ops/maintenance": moment(time.time() + 3600)}))
    plane.create(node("typo", annotations={"ops/maintenance": "tonight"}))
    stack("advise", ["MaintenanceWindow"], load=example("maintenance.py"))
    plane.create(pod("short", activeDeadlineSeconds=600), pod("long", activeDeadlineSeconds=7200))
    plane.create(pod("endless"))
    plane.wait_message("node(s) had maintenance planned", count=2)
    plane.wait_message("node(s) had an unreadable ops/maintenance", count=2)
    assert plane.wait_bound(1) == {"short": "a"}


def test_the_cheapest_node_follows_the_price_feed(plane, stack, mode):
    prices = {"large": 2.0, "small": 1.0}
    plane.create(*(node(kind, cpu=8, labels={TYPE: kind}) for kind in prices))
    with HttpStub(lambda _: (200, prices)) as feed:
        args = {"CheapestNode": {"url": feed.url, "intervalSeconds": 0.1, "maxPrice": 0.5}}
        enabled = [{"name": "CheapestNode", "weight": 10}]
        server = stack(mode, enabled, args, load=example("cheapest.py"))

        def set_prices(**new):
            prices.update(new)
            wait_refreshes(server)

        set_prices()
        plane.create(pod("first", cpu=1), pod("second", cpu=1))
        assert set(plane.wait_bound(2).values()) == {"small"}
        set_prices(large=9.0, small=9.0)
        plane.create(pod("third", cpu=1))
        plane.wait_message("node(s) cost too much", "third")
        # No pod or node changes, so only Pilotage can tell kube-scheduler to try again.
        set_prices(large=1.0)
        assert plane.wait_bound(1, "third") == {"third": "large"}
        assert server.metric("plugin_failures_total") == 0


def test_a_pod_pending_too_long_is_reported_once(plane, stack):
    plane.create(node("a"))
    args = {"PendingTooLong": {"afterSeconds": 1}}
    server = stack("advise", ["PendingTooLong"], args, load=example("pending_too_long.py"))
    plane.create(pod("small"), pod("huge", cpu=100))

    def events():
        return plane.call("GET", "/api/v1/events", fieldSelector="reason=PendingTooLong")["items"]

    wait_for(events)
    wait_refreshes(server, 5)
    [event] = events()
    assert event["involvedObject"]["name"] == "huge"
    assert "Insufficient cpu" in event["message"]


def test_an_installed_package_offers_its_plugin(plane, stack, tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "examples" / "package", tmp_path / "package")
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site"]
    subprocess.run([*install, package], check=True)
    assert b"TeamNodes" not in pilotage("plugins", folder=tmp_path).stdout
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert b"TeamNodes" in pilotage("plugins", folder=tmp_path).stdout
    plane.create(node("theirs", cpu=64, labels={"team": "ml"}), node("common"))
    stack("advise", ["TeamNodes"])
    plane.create(pod("web", cpu=4))
    assert plane.wait_bound(1) == {"web": "common"}


def test_the_tutorial_works_word_for_word(tmp_path):
    """A block is a file, named just above it, or commands with their output. `...` is any text."""
    port, folder, servers, commands = free_port(), tmp_path / "empty", [], 0
    text = (ROOT / "docs" / "tutorial.md").read_text().replace("8888", str(port))
    folder.mkdir()
    env = isolated_env(tmp_path, PATH=f"{PILOTAGE.parent}{os.pathsep}{os.environ['PATH']}")
    try:
        for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", text, re.S):
            if language != "console":
                (folder / re.findall(r"`(\w+\.(?:py|yaml|json))`", prose)[-1]).write_text(block)
                continue
            for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
                command, _, expected = step.partition("\n")
                commands += 1
                if command.startswith("pilotage serve"):
                    line = ["sh", "-c", f'cd "$0" && exec {command}', folder]
                    servers.append(Process(line, tmp_path / "serve.log", env))
                    servers[-1].wait_until(lambda: ready(port), "the tutorial's server")
                    continue
                result = subprocess.run(
                    command, shell=True, cwd=folder, env=env, capture_output=True, text=True
                )
                assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
                assert matches(expected, result.stdout), f"{command}\n{result.stdout}"
    finally:
        for server in servers:
            server.stop()
    assert commands == text.count("\n$ ")


def ready(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success
    except httpx.TransportError:
        return False


def matches(expected, output):
    parts = (re.escape(part.strip()) for part in expected.split("..."))
    return re.fullmatch(".*".join(parts), output.strip(), re.S)
