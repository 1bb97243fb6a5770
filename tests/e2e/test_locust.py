"""The load test runs, and finds no wrong answer."""

import json
import subprocess
import sys

import pytest

from pilotage.testing import node
from tests.support.binaries import ROOT
from tests.support.processes import free_port, isolated_env


@pytest.mark.parametrize(
    ("flags", "verbs"),
    [
        (["--nodes=100"], {"/filter", "/prioritize", "/bind"}),
        (["--nodes=20", "--mode=decide", "--form=nodes"], {"/filter", "/bind"}),
        (["--nodes=1", "--payloads=examples/payloads"], {"/filter", "/prioritize", "/preempt"}),
    ],
)
def test_a_short_run_writes_its_report(tmp_path, flags, verbs):
    command = [
        sys.executable,
        "-m",
        "loadtest.run",
        "--cycles=250",
        f"--report={tmp_path}/r",
        *flags,
    ]
    result = subprocess.run(
        command, cwd=ROOT, env=isolated_env(tmp_path), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "Aggregated" in result.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert {each["name"]: each["num_failures"] for each in report} == dict.fromkeys(verbs, 0)
    assert (tmp_path / "r.html").stat().st_size


def run_module(folder, *command):
    options = {"cwd": ROOT, "env": isolated_env(folder), "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-m", *command], timeout=120, **options)


def plain_locust(folder, url):
    flags = "--headless", "--cycles=100", f"--host={url}", f"--json-file={folder}/r"
    return run_module(folder, "locust", "-f", "loadtest/locustfile.py", *flags)


def test_plain_locust_binds_pods_on_the_demo(tmp_path, serve):
    server = serve("--demo")
    result = plain_locust(tmp_path, server.url)
    assert result.returncode == 0, result.stderr
    assert server.metric("decisions_total", verb="bind") > 50


def test_a_run_that_binds_nothing_fails(tmp_path, serve):
    (tmp_path / "full.json").write_text(json.dumps(node("a", cpu="1m")))
    result = plain_locust(tmp_path, serve("--snapshot", tmp_path / "full.json").url)
    assert (result.returncode, "No pod went through" in result.stderr) == (1, True)
    result = plain_locust(tmp_path, f"http://127.0.0.1:{free_port()}")
    assert (result.returncode, "Connection refused" in result.stderr) == (1, True)


@pytest.mark.parametrize(("flags", "status"), [("--help", 0), ("", 2), ("x 1", 2), ("0 5", 2)])
def test_the_generator_says_how_it_is_used(tmp_path, flags, status):
    result = run_module(tmp_path, "loadtest.generate", *flags.split())
    assert (result.returncode, "usage:" in result.stdout + result.stderr) == (status, True)
