"""360 verdicts that were recorded from kube-scheduler 1.34.3, on three random clusters."""

import gzip
import json
from pathlib import Path

import pytest

from tests.support.agreement import differences
from tests.support.serving import pilotage

ORACLE = Path(__file__).parents[1] / "data" / "oracle"


@pytest.mark.parametrize("name", ["1", "2", "3"])
def test_nodes_reasons_and_scores_are_the_schedulers(name, tmp_path):
    cases = json.loads(gzip.decompress((ORACLE / name / "cases.json.gz").read_bytes()))
    probes = json.dumps([case["pod"] for case in cases]).encode()
    flags = "--snapshot", ORACLE / name / "cluster.json.gz", "-f", "-", "-o", "json"
    result = pilotage("explain", *flags, folder=tmp_path, stdin=probes)
    assert result.returncode == 0, result.stderr
    explanations = json.loads(result.stdout)
    assert len(explanations) == 120
    found = {
        each["pod"]: differences(case, each) for case, each in zip(cases, explanations, strict=True)
    }
    assert {pod: each for pod, each in found.items() if each} == {}
