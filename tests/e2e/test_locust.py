"""The load test runs, and finds no wrong answer."""

import json
import subprocess
import sys

import pytest

from tests.support.binaries import ROOT
from tests.support.processes import isolated_env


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
