"""What a release offered still works, and what users stored with it still opens.

Each folder in tests/data/released was written by that release. Never edit one to pass a test.
"""

import json
import re

import pytest

from pilotage.framework import Plugin, Reject
from pilotage.framework.near_misses import near_misses
from pilotage.testing import cluster, node, pod
from tests.support import interface
from tests.support.binaries import ROOT
from tests.support.serving import pilotage
from tests.support.signatures import breaks, public_names

RELEASES = sorted((ROOT / "tests" / "data" / "released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def facts(release, name):
    lines = (release / "interface" / f"{name}.txt").read_text().splitlines()
    assert lines
    return lines


@pytest.mark.parametrize("part", interface.PARTS)
def test_nothing_is_gone(release, part, tmp_path):
    now = set(part(release, tmp_path))
    assert [each for each in facts(release, part.__name__) if each not in now] == []


def test_programs_still_work(release):
    now = public_names()
    released = dict(
        re.fullmatch(r"([^(]+)(.*)", each).groups() for each in facts(release, "python")
    )
    problems = {
        name: breaks(signature, now[name]) if name in now else "is gone, or no longer documented"
        for name, signature in released.items()
    }
    assert {name: problem for name, problem in problems.items() if problem} == {}


@pytest.mark.parametrize(
    ("now", "problem"),
    [
        ("(a, b=1, *, c=2)", None),
        ("(a=0, b=1, c=2, d=3, *more, e=4, **options)", None),
        ("(a, *, c=2)", "no longer takes b"),
        ("(a, b=1)", "no longer takes c"),
        ("(a, /, b=1, *, c=2)", "no longer takes a"),
        ("(a, *, b=1, c=2)", "no longer takes b"),
        ("(a, new=0, b=1, *, c=2)", "has new in place of b"),
        ("(a, b, *, c=2)", "another default for b"),
        ("(a, b=1, *, c=3)", "another default for c"),
        ("(a, b=1, *, c=2, d)", "now needs d"),
        ("(a, b=1, *, c=2) async", "called in another way"),
        ("", "called in another way"),
    ],
)
def test_a_signature_may_only_grow(now, problem):
    found = breaks("(a, b=1, *, c=2)", now)
    assert problem in found if problem else found is None


@pytest.mark.parametrize(
    "path",
    [path for release in RELEASES for path in sorted(release.glob("policies/*"))],
    ids=lambda path: f"{path.parents[1].name}-{path.stem}",
)
def test_a_policy_still_means_the_same(path):
    kept = json.loads((path.parents[1] / "answers" / "scheduler-config.json").read_text())
    written = interface.output(f"scheduler-config --config {path.name} -o json", path.parent)
    assert holds(json.loads(written), kept[path.name])


def test_the_snapshot_opens_whole(release):
    command = "snapshot --snapshot snapshot.json --config everything.yaml"
    saved = json.loads(interface.output(command, release))["items"]
    kept = json.loads((release / "snapshot.json").read_text())["items"]
    assert [each for each in kept if not any(holds(other, each) for other in saved)] == []


def test_the_recording_gets_the_same_answers(release, serve):
    server = serve("--snapshot", release / "snapshot.json", "--seed", 0)
    answers = {name: server.post(*call) for name, call in interface.recorded(release).items()}
    assert holds(answers, json.loads((release / "answers" / "recording.json").read_text()))


@pytest.mark.parametrize("name", ["Backfill", "Defragmenter", "FairShare"])
@pytest.mark.parametrize("installed", [False, True])
def test_a_users_plugin_keeps_a_name_that_pilotage_has_taken_since(name, installed, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from pilotage.framework import Plugin, Reject\n"
        f"class {name}(Plugin):\n def filter(self, pod, node): return Reject('my own rule')\n"
    )
    policy = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": name}]}}}]}
    if installed:
        (info := tmp_path / "mine-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[pilotage.plugins]\n{name} = mine:{name}\n")
    (tmp_path / "policy.json").write_text(
        json.dumps(policy | {"load": ["mine.py"] * (not installed)})
    )
    (tmp_path / "cluster.json").write_text(json.dumps([node("a"), pod("p")]))
    flags = "--snapshot", "cluster.json", "--config", "policy.json"
    result = pilotage("explain", "p", *flags, folder=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert b"1 node: my own rule" in result.stdout, result.stderr


def test_a_helper_that_has_the_name_of_a_newer_hook_stays_a_helper():
    class Approved(Plugin):
        def admit(self, pod):
            return "approved" in pod.labels

        def filter(self, pod, node):
            return None if self.admit(pod) else Reject("not approved")

        async def make_room(self, pod, room):
            return room.plan()

        async def post_filter(self, pod, room):
            await self.make_room(pod, room)

    kit = cluster(node("a"), plugins=[Approved])
    assert kit.schedule(pod("yes", labels={"approved": "1"}), pod("no")) == ["a", None]
    assert "Approved.admit is taken as a helper" in next(near_misses(Approved))


def test_a_newer_hook_that_its_plugin_calls_too_is_still_a_hook():
    class Closed(Plugin):
        def admit(self, unit):
            return Reject("closed")

        def unit_key(self, unit):
            return int(bool(self.admit(unit)))

    class Renamed(Closed):
        def admit(self, job):
            return super().admit(job)

    class Wrapping(Plugin):
        def admit(self, job):
            return Closed.admit(self, job)

    for plugin in (Closed, Renamed, Wrapping):
        assert cluster(node("a"), plugins=[plugin]).schedule(pod("p")) == [None]


def holds(whole, part):
    """Whether they are equal, but for keys that `whole` has more."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part
