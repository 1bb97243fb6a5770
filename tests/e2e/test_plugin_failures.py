"""A plugin's mistake is named in the reply, the log and the metrics, and the server goes on."""

import uuid

import pytest

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.processes import wait_for
from tests.support.serving import Server, policy

FAULTY = [str(ROOT / "tests/data/plugins/faulty.py")]
LATE = "deadline", "ran past its deadline of 0.5 s"
CASES = [
    ("pre_filter", "raises", "exception", "ZeroDivisionError"),
    ("filter", "raises", "exception", "(faulty.py, line "),
    ("filter", "exits", "exception", "SystemExit"),
    ("filter", "text", "result", "it returned 'fine'"),
    ("filter", "sleeps", *LATE),
    ("filter", "loops", *LATE),
    ("filter", "loops-in-bare-except", *LATE),
    ("score", "nan", "result", "NaN"),
    ("score", "text", "result", "where a number is expected"),
    ("reserve", "raises", "exception", "ZeroDivisionError"),
    ("permit", "raises", "exception", "ZeroDivisionError"),
    ("permit", "loops", *LATE),
    ("pre_bind", "text", "result", "it returned 'fine'"),
]


def profile(on_error):
    entry = {"name": "Faulty", "onError": on_error, "timeoutSeconds": 0.5}
    return {"schedulerName": on_error, "plugins": {"multiPoint": {"enabled": [entry]}}}


CONFIG = {"mode": "decide", "load": FAULTY, "profiles": [profile("fail"), profile("skip")]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("faulty"), "--demo", config=CONFIG)
    yield started
    started.stop()


def attempt(server, on_error, **labels):
    """Filter and bind a new pod. Gives the first error, or an empty text."""
    uid = str(uuid.uuid4())
    manifest = pod(uid, labels=labels, schedulerName=on_error)
    manifest["metadata"]["uid"] = uid
    filtered = server.post("filter", {"Pod": manifest, "NodeNames": ["cpu-a1", "cpu-c2"]})
    if filtered["Error"]:
        return filtered["Error"]
    [chosen] = filtered["NodeNames"]
    binding = {"PodName": uid, "PodNamespace": "default", "PodUID": uid, "Node": chosen}
    return server.post("bind", binding).get("Error") or ""


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize(("hook", "fault", "cause", "words"), CASES)
def test_a_failure_is_named_and_contained(server, on_error, hook, fault, cause, words):
    def counted():
        return server.metric("plugin_failures_total", plugin="Faulty", hook=hook, cause=cause)

    before, logged = counted(), len(server.logs("plugin failed"))
    error = attempt(server, on_error, at=hook, fault=fault)
    if on_error == "fail":
        assert f"plugin Faulty failed in {hook}: " in error
        assert words in error
    else:
        assert error == ""
    assert counted() == before + 1
    [line] = wait_for(lambda: server.logs("plugin failed")[logged:])
    assert (line["plugin"], line["hook"], line["skipped"]) == ("Faulty", hook, on_error == "skip")
    assert words in line["error"]
    assert attempt(server, on_error) == ""
    assert server.metric("claims") == 0


def test_a_skipped_plugin_that_keeps_overrunning_is_rested(serve):
    server = serve("--demo", config=CONFIG)
    for _ in range(6):
        assert attempt(server, "skip", at="filter", fault="loops") == ""
    assert server.metric("plugin_failures_total", plugin="Faulty") == 3


def test_the_failure_reaches_the_pod_and_spares_the_others(plane, stack, mode):
    plane.create(node("a"), node("b"))
    stack(mode, [{"name": "Faulty", "timeoutSeconds": 0.3}], load=FAULTY)
    plane.create(
        pod("looping", labels={"at": "filter", "fault": "loops"}),
        pod("nan", labels={"at": "score", "fault": "nan"}),
        pod("healthy"),
    )
    plane.wait_message("plugin Faulty failed in filter", "looping")
    plane.wait_message("plugin Faulty failed in score", "nan")
    assert set(plane.wait_bound(1)) == {"healthy"}


def test_a_skipped_failure_does_not_hold_the_pod(plane, stack, mode):
    plane.create(node("a"), node("b"))
    server = stack(mode, [{"name": "Faulty", "onError": "skip"}], load=FAULTY)
    plane.create(pod("nan", labels={"at": "score", "fault": "nan"}))
    plane.wait_bound(1)
    assert server.metric("plugin_failures_total", plugin="Faulty", hook="score") == 1


def test_a_failing_refresh_is_tried_again(serve, tmp_path):
    (tmp_path / "feed.py").write_text(
        "from pilotage.framework import Plugin\n"
        "class Feed(Plugin):\n"
        "    refresh_seconds = 0.02\n"
        "    def refresh(self):\n"
        "        raise OSError('the feed is down')\n"
    )
    server = serve("--demo", config=policy("decide", ["Feed"], load=["feed.py"]))
    wait_for(lambda: server.metric("plugin_failures_total", plugin="Feed", hook="refresh") >= 3)
    assert attempt(server, "default-scheduler") == ""
