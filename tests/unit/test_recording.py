"""`serve --record` and `pilotage replay` as commands."""

import json
import os
import signal

import pytest

from pilotage.recording import folder as folders
from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.processes import wait_for
from tests.support.secrets import SECRET
from tests.support.serving import pilotage, policy

RELEASED = ROOT / "tests/data/released/0.1.0"
RULE = """
from pilotage.framework import Reject, filter_plugin

@filter_plugin
def banned(pod, node):
    return Reject("banned") if node.name in ("a", "cpu-a1") else None
"""
TELLTALE = """
from pilotage.framework import Plugin, Reject

class Telltale(Plugin):
    def filter(self, pod, node):
        return Reject(pod.annotations["errors"]) if node.name == "a" else None

    def assign(self, pod, node):
        return {"db-password": "hunter2"}
"""


@pytest.fixture
def replay(tmp_path):
    (tmp_path / "rule.py").write_text(RULE)
    (tmp_path / "new.json").write_text(json.dumps(policy(enabled=["Banned"], load=["rule.py"])))

    def run(*flags, status=0):
        result = pilotage("replay", *flags, "-o", "json", folder=tmp_path)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout) if result.stdout else result.stderr.decode()

    return run


@pytest.fixture
def recording(serve, tmp_path):
    def start(*objects, flags=(), config=None):
        (path := tmp_path / "cluster.json").write_text(json.dumps(objects))
        return serve("--snapshot", path, "--record", tmp_path / "rec", *flags, config=config)

    return start


def place(server, manifest, nodes=("a", "b")):
    kept = server.post("filter", {"Pod": manifest, "NodeNames": nodes})["NodeNames"]
    server.post("prioritize", {"Pod": manifest, "NodeNames": kept})
    names = {"PodName": manifest["metadata"]["name"], "PodNamespace": "default"}
    assert server.post("bind", names | {"Node": kept[0]}) == {"Error": ""}


def test_two_runs_in_one_folder_replay_with_the_pods_that_only_requests_named(
    recording, replay, tmp_path
):
    server = recording(node("a", cpu=1), node("b"))
    place(server, pod("p", cpu=1))
    place(server, pod("q", cpu=1))
    server.process.stop(signal.SIGTERM)
    server.restart()
    place(server, pod("r", cpu=1))
    server.process.stop(signal.SIGTERM)
    own = replay("rec", "--strict")
    assert (own["changed"], own["calls"], own["complete"], own["notes"]) == ([], 9, True, [])
    changed = replay("rec", "--config", "new.json", "--strict", status=1)["changed"]
    assert [(each["pod"], each["was"], each["now"], each["boundTo"]) for each in changed] == [
        (f"default/{name}", "a, b", "b", "a") for name in "pr"
    ]
    journal = tmp_path / "rec/journal-0001.jsonl"
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    assert "Left out 6 requests that came after a journal's end" in replay("rec")["notes"]


def test_a_recording_in_shadow_mode_is_compared_with_keeping_every_node(recording, replay):
    server = recording(node("a"), config=policy("shadow"))
    server.post("filter", {"Pod": pod("p"), "Nodes": {"items": [node("a"), node("b")]}})
    server.process.stop(signal.SIGTERM)
    assert replay("rec", "--config", server.config)["changed"] == []
    found = replay("rec", "--config", "new.json")
    assert [each["plugin"] for each in found["changed"]] == ["Banned"]
    assert "was in shadow mode" in found["notes"][0]


def test_a_recording_that_reached_its_limit_says_so(recording, replay, tmp_path):
    server = recording(node("a"), node("b"), flags=("--record-limit", 1))
    for i in range(100):
        place(server, pod(f"p{i}"))
    server.process.stop(signal.SIGTERM)
    assert sum(each.stat().st_size for each in (tmp_path / "rec").iterdir()) < 2**20
    found = replay("rec", "--config", "new.json")
    assert 50 < len(found["changed"]) < 100
    assert "reached --record-limit" in found["notes"][0]


def test_no_secret_reaches_a_recording(recording, tmp_path):
    notes = SECRET | {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    container = {"name": "c", "env": [{"name": "A", "value": "hunter2"}], "args": ["hunter2"]}
    known, sent = (pod(name, annotations=notes, containers=[container]) for name in "pq")
    (tmp_path / "telltale.py").write_text(TELLTALE)
    config = policy("decide", ["Telltale"], load=["telltale.py"])
    server = recording(node("a", annotations=notes), node("b"), known, config=config)
    place(server, known)
    server.post("filter", {"Pod": sent, "Nodes": {"items": [node("c", annotations=notes)]}})
    place(server, sent)
    server.process.stop(signal.SIGTERM)
    saved = "".join(each.read_text() for each in (tmp_path / "rec").iterdir())
    assert "default/q" in saved
    assert "hunter2" not in saved


def test_a_released_recording_asks_for_a_snapshot_and_works_with_one(replay):
    assert "--snapshot" in replay(RELEASED / "recording", status=2)
    flags = RELEASED / "recording", "--snapshot", RELEASED / "snapshot.json"
    own = replay(*flags)
    assert (own["changed"], own["calls"]) == ([], 5)
    changed = replay(*flags, "--config", "new.json")["changed"]
    assert ("shop/web-3", "Banned") in [(each["pod"], each["plugin"]) for each in changed]
    assert replay(*flags, "--config", "new.json", "--recorded-with", "new.json")["changed"] == []


def test_a_folder_that_holds_no_recording_is_refused(replay):
    assert "holds no recording" in replay(".", status=2)
    assert "is a file" in replay("new.json", status=2)
    assert "No such file" in replay("nowhere", status=2)


def test_a_stuck_disk_holds_nobody_up_and_ends_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_WAITING_BYTES", 1000)
    folder = folders.Folder(tmp_path, 2**20)
    os.mkfifo(journal := tmp_path / "journal-0001.jsonl")
    for _ in range(20):
        folder.add_line(b"x" * 99 + b"\n")
    assert not folder.open
    pipe = os.open(journal, os.O_RDONLY | os.O_NONBLOCK)
    folder.close()
    assert b"the disk could not keep up" in os.read(pipe, 10_000)
    os.close(pipe)


def test_a_disk_that_fails_ends_the_recording(tmp_path):
    folder = folders.Folder(tmp_path / "rec", 2**20)
    (tmp_path / "rec").rmdir()
    folder.add_line(b"{}\n")
    wait_for(lambda: not folder.open)
