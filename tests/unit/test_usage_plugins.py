"""LoadAware and TargetLoadPacking, on answers as metrics-server gives them."""

import asyncio
from urllib.parse import unquote_plus

import pytest

from pilotage.framework import ApiError
from pilotage.model import BadInput
from pilotage.testing import cluster, node, pod
from pilotage_plugins.usage import plugin as usage_plugin
from tests.support.certificates import Authority
from tests.support.http_stub import HttpStub
from tests.support.metrics_server import Metrics, moment, usage
from tests.support.workloads import owned, workload

WEB = pod("web", cpu=1)


def measured(cores, *objects, plugin="LoadAware", **args):
    """Nodes of 100 CPUs and 100Gi, so that amounts read as percentages."""
    nodes = (node(name, cpu=100, memory="100Gi") for name in cores)
    world, metrics = cluster(*nodes, *objects, plugins=[plugin], args={plugin: args}), Metrics()
    world.now = 1_800_000_000

    async def get(path):
        status, body = metrics.answer(path)
        if status != 200:
            raise ApiError(status, body["message"])
        return body

    world.plugin(plugin).api.get = get
    for name, used in cores.items():
        if used is not None:
            metrics.set(name, used, at=world.now)
    world.refresh()
    return world, metrics


def limited(manifest, cpu):
    manifest["spec"]["containers"][0]["resources"]["limits"]["cpu"] = cpu
    return manifest


def test_a_node_is_rejected_where_the_pod_would_pass_a_threshold():
    world, metrics = measured({"under": 64.1, "over": 64.2, "swapping": 1})
    metrics.set("swapping", 1, gibibytes=95, at=world.now)
    world.refresh()
    assert world.reasons(WEB) == {
        "over": ["node(s) had cpu usage above the threshold"],
        "swapping": ["node(s) had memory usage above the threshold"],
    }
    [reason] = world.explain(WEB)["nodes"]["over"]["reasons"]
    assert reason["detail"] == "64% measured and 1% for this pod; the threshold is 65%"
    assert [each.title for each in world.plugin("LoadAware").findings()] == []


@pytest.mark.parametrize(
    ("manifest", "cpu", "memory"),
    [
        (pod("p"), 0.25, 200 / 1024),
        (pod("p", cpu=10, memory="10Gi"), 8.5, 7),
        (limited(pod("p", cpu=10, memory="10Gi"), 20), 17, 7),
    ],
)
def test_the_score_is_what_stays_free_after_the_pods_estimate(manifest, cpu, memory):
    world, _ = measured({"a": 20})
    expected = 100 - (20 + cpu + 1 + memory) / 2
    assert world.scores(manifest, "LoadAware")["a"] == pytest.approx(expected, abs=0.01)


def test_a_pod_larger_than_the_threshold_still_gets_a_quiet_node():
    world, _ = measured({"quiet": 5, "warm": 40})
    assert world.fits(pod("big", cpu=90)) == ["quiet"]


def test_a_pod_counts_until_a_sample_covers_it():
    world, metrics = measured({"a": 40})
    assert world.schedule(*(pod(f"p{i}", cpu=10) for i in range(3))) == ["a", "a", None]
    for seconds, fits in ((15, []), (15, ["a"])):  # The window is 20 s long.
        world.now += seconds
        metrics.set("a", 40, at=world.now)
        world.refresh()
        assert world.fits(pod("next", cpu=10)) == fits


def test_a_pod_that_leaves_stops_counting_and_a_trial_leaves_no_trace():
    world, _ = measured({"a": 40})
    first, second, third = (pod(f"p{i}", cpu=10) for i in range(3))
    world.schedule(first, second)
    assert world.fits(first) == ["a"]
    assert world.fits(third) == []
    world.delete(first)
    assert world.fits(third) == ["a"]


def test_after_a_restart_recent_pods_still_count():
    def bound_at(seconds):
        condition = {
            "type": "PodScheduled",
            "status": "True",
            "lastTransitionTime": moment(seconds),
        }
        return {"status": {"conditions": [condition]}}

    world, _ = measured({"recent": 40, "settled": 40})
    world.add(pod("new", cpu=30, node="recent") | bound_at(world.now - 5))
    world.add(pod("old", cpu=30, node="settled") | bound_at(world.now - 60))
    assert world.fits(WEB) == ["settled"]


def test_a_pod_counts_while_it_starts_and_until_a_sample_covers_its_run():
    world, metrics = measured({"a": 40})
    slow, accepted = pod("slow", cpu=30, node="a"), {"startTime": moment(world.now)}

    def fits_after(seconds):
        world.now += seconds
        metrics.set("a", 40, at=world.now)
        world.refresh()
        return world.fits(WEB)

    world.add(slow | {"status": accepted | {"phase": "Pending"}})
    assert fits_after(3000) == []
    running = [{"name": "main", "state": {"running": {"startedAt": moment(world.now)}}}]
    world.add(slow | {"status": accepted | {"phase": "Running", "containerStatuses": running}})
    assert fits_after(15) == []
    assert fits_after(15) == ["a"]


@pytest.mark.parametrize(
    ("listed", "reason", "seconds", "counts"),
    [
        ("containerStatuses", "ImagePullBackOff", 3 * 86400, False),
        ("containerStatuses", "ImagePullBackOff", 400, False),
        ("containerStatuses", "ErrImagePull", 100, True),
        ("containerStatuses", "CreateContainerConfigError", 400, False),
        ("initContainerStatuses", "CrashLoopBackOff", 400, False),
        ("containerStatuses", "ContainerCreating", 400, True),
        ("containerStatuses", "ContainerCreating", 4000, False),
        ("containerStatuses", "PodInitializing", 4000, False),
    ],
)
def test_pods_that_never_start_do_not_close_their_node(listed, reason, seconds, counts):
    world, _ = measured({"a": 6})
    status = {"phase": "Pending", "startTime": moment(world.now - seconds)}
    status[listed] = [{"name": "main", "state": {"waiting": {"reason": reason}}}]
    world.add(*(limited(pod(name, node="a"), 40) | {"status": status} for name in "pq"))
    assert world.fits(WEB) == ([] if counts else ["a"])
    assert [each.title for each in world.plugin("LoadAware").findings()] == (
        ["1 node(s) keep their cpu for pods that are starting"] if counts else []
    )


def test_a_sample_stays_with_its_node_as_nodes_come_and_go():
    world, _ = measured({"busy": 90, "idle": 1})
    world.delete(node("busy"))
    world.add(*(node(f"n{i}") for i in range(40)), node("busy", cpu=100))
    assert list(world.reasons(WEB)) == ["busy"]


@pytest.mark.parametrize("fault", ["down", "stale", "garbled", "silent"])
def test_without_a_sample_requests_are_scored_and_nothing_is_rejected(fault, monkeypatch):
    asked = pod("base", cpu=79, memory="79Gi", node="a")
    world, metrics = measured({"a": 90}, asked)
    plugin = world.plugin("LoadAware")
    assert [each.title for each in plugin.findings()] == ["1 node(s) use over 65% of their cpu"]
    metrics.down = fault == "down"
    if fault == "stale":
        world.now += 181
    elif fault == "garbled":
        metrics.nodes["a"]["usage"]["cpu"] = "lots"
    elif fault == "silent":
        monkeypatch.setattr(usage_plugin, "TIMEOUT_SECONDS", 0.01)
        plugin.api.get = lambda _: asyncio.Event().wait()
    world.refresh()
    assert world.scores(pod("web", cpu=1, memory="1Gi"), "LoadAware") == {"a": 20}
    assert "judged by requests" in world.explain(WEB)["notes"][0]
    assert [each.title for each in plugin.findings()] == ["LoadAware falls back to requests"]
    assert plugin.gauges()["nodes_without_sample"] == 1
    assert plugin.node_usage(plugin.cluster.nodes["a"]) is None


def test_daemon_pods_are_exempt():
    world, _ = measured({"a": 99})
    assert world.scores(owned(WEB, workload("DaemonSet", "agent")), "LoadAware") == {"a": 0}


def test_pods_usage_is_read_again_only_for_someone_who_asks():
    world, metrics = measured({"a": 1}, pod("web", node="a"))
    plugin = world.plugin("LoadAware")
    running, containers = plugin.cluster.pods["default/web"], [{"usage": usage(0.25)}] * 2
    metrics.pods = [{"metadata": {"namespace": "default", "name": "web"}, "containers": containers}]
    world.now += 61
    world.refresh()
    assert plugin.pod_usage(running) is None
    world.refresh()
    assert plugin.pod_usage(running) == {"cpu": 500, "memory": 2 * 2**30}
    metrics.pods[0]["containers"] = [{"usage": {"cpu": "lots"}}]
    world.now += 61
    world.refresh()
    assert plugin.pod_usage(running) is None


def test_target_load_packing_follows_trimarans_curve():
    expected = {0: 40, 20: 70, 40: 100, 41: 39, 70: 20, 120: 0}
    cores = {f"n{used}": used for used in expected}
    world, _ = measured(cores, plugin="TargetLoadPacking", defaultRequests={"cpu": 0})
    scores = world.scores(pod("p"), "TargetLoadPacking")
    assert scores == {f"n{used}": score for used, score in expected.items()}


@pytest.mark.parametrize(
    ("manifest", "score"),
    [(pod("p"), 42), (pod("p", cpu=8), 58), (limited(pod("p", cpu=8), 20), 70)],
)
def test_target_load_packing_estimates_as_trimaran_does(manifest, score):
    world, _ = measured({"a": 0}, plugin="TargetLoadPacking")
    assert world.scores(manifest, "TargetLoadPacking") == {"a": score}


def test_prometheus_is_asked_over_tls_with_the_current_token(tmp_path):
    authority, token = Authority(tmp_path), tmp_path / "token"
    series = [{"metric": {"node": "a"}, "value": [0, value]} for value in ("7", "1")]
    answer = {"status": "success", "data": {"resultType": "vector", "result": series}}
    with HttpStub(lambda _: (200, answer), authority.issue("prometheus")) as stub:
        source = {"type": "Prometheus", "url": f"{stub.url}/prefix", "bearerTokenFile": str(token)}
        args = {"LoadAware": {"source": source | {"caFile": str(authority.certificate)}}}
        world = cluster(node("a"), plugins=["LoadAware"], args=args)
        for word in ("first", "second"):
            token.write_text(f"{word}\n")
            world.refresh()
            path, headers = stub.requests[-1]
            assert path.startswith("/prefix/api/v1/query?")
            assert headers["Authorization"] == f"Bearer {word}"
    assert world.fits(WEB) == []
    assert not world.plugin("LoadAware").permissions


def answered(more, **source):
    """A node that is busy, by an answer with `more` in it. Also gives the first request."""
    result = {"resultType": "vector", "result": [{"metric": {"node": "a"}, "value": [0, "7"]}]}
    with HttpStub(lambda _: (200, {"status": "success", "data": result, **more})) as stub:
        args = {"LoadAware": {"source": {"type": "Prometheus", "url": stub.url, **source}}}
        world = cluster(node("a"), plugins=["LoadAware"], args=args)
        world.refresh()
    return world, stub.requests[0]


def test_a_tenants_header_is_sent():
    _, (_, headers) = answered({}, headers={"X-Scope-OrgID": 42, "X-Team": "ml\n"})
    assert (headers["X-Scope-OrgID"], headers["X-Team"]) == ("42", "ml")


def test_a_label_with_dots_is_quoted_in_the_default_queries():
    _, (path, _) = answered({}, nodeLabel="k8s.node.name")
    assert 'query=sum by ("k8s.node.name") ' in unquote_plus(path)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"warnings": ["store eu-1 is down"]}, "is partial: store eu-1 is down"),
        ({"isPartial": True}, "is partial: isPartial"),
        ({"warnings": ["PromQL info: metric might not be a counter"], "infos": ["a"]}, None),
    ],
)
def test_a_partial_answer_is_not_used(more, words):
    world, _ = answered(more)
    notes = " ".join(world.explain(WEB)["notes"])
    assert words in notes if words else "partial" not in notes
    assert world.fits(WEB) == (["a"] if words else [])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"source": {"type": "Prometheus"}}, "needs a url"),
        ({"source": {"type": "Prometheus", "url": "prometheus:9090"}}, "needs a url"),
        ({"source": {"url": "http://127.0.0.1"}}, "url needs `type: Prometheus`"),
        ({"source": {"type": "metrics-server"}}, "Did you mean 'MetricsServer'"),
        ({"source": {"headers": {"X: Y": "z"}}}, "not the name of a header"),
        ({"source": {"headers": {"X": "a\r\nY: b"}}}, "one line of ASCII"),
        ({"usageThresholds": {"cpu": 650}}, "usageThresholds.cpu"),
        ({"usageThresholds": {"mem": 90}}, "Did you mean 'memory'"),
        ({"intervalSeconds": 300}, "less than staleAfterSeconds"),
    ],
)
def test_bad_arguments_are_named(args, words):
    with pytest.raises(BadInput, match=words):
        cluster(plugins=["LoadAware"], args={"LoadAware": args})
