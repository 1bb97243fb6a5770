"""`pilotage audit` on 5,000 nodes and 150,000 pods, against only loading them."""

import resource
import subprocess
from collections.abc import Iterator
from pathlib import Path

import orjson

from loadtest import generate
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, snapshot
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, policy

PODS = 150_000
# It says nothing of what it reads, so each pod has to be taken off its node. A third are refused.
RULE = f"""
from pilotage.framework import Reject, filter_plugin

@filter_plugin
def no_zone(pod, node):
    if node.labels.get("{generate.ZONE}") == "zone-0":
        return Reject("node(s) were in zone-0")
"""
QUOTA = {
    "name": "cpu",
    "namespaces": [f"team-{i}" for i in range(generate.NAMESPACES)],
    "nodeSelector": {"pool": "cpu"},
    "limits": {"pods": PODS},
}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    config = policy("decide", ["NoZone", "PoolQuota"], {"PoolQuota": {"quotas": [QUOTA]}})
    (folder / "no_zone.py").write_text(RULE)
    (folder / "audit.json").write_bytes(orjson.dumps(config | {"load": ["no_zone.py"]}))
    flags = "--snapshot", snapshot(folder, NODES, PODS), "--config", "audit.json"
    loading, auditing = [], []
    for _ in range(repeats):
        loading.append(_run(folder, "check", *flags)[0])
        seconds, printed = _run(folder, "audit", *flags, "-o", "json")
        auditing.append(seconds)
        report = orjson.loads(printed)
        assert report["judged"] == PODS
        assert len(report["refused"]) > PODS // 4
    name = f"`audit` of {PODS:,} pods, loading included, against only loading them"
    yield ratio(name, auditing, loading, "s", at_most=2)


def _run(folder: Path, *args: object) -> tuple[float, bytes]:
    """The command's processor time, and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command, env = [str(PILOTAGE), *map(str, args)], isolated_env(folder)
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder, env=env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout
