"""The usage plugins against a real Prometheus."""

import pytest

from pilotage.testing import cluster, node, pod
from tests.support.processes import free_port, wait_for
from tests.support.prometheus import Prometheus
from tests.support.readings import gauge

GIB = 2**30
CPU = "sum by (node) (rate(container_cpu_usage_seconds_total[2m]))"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    usage = {"busy": (7, 4 * GIB), "idle": (1, 2 * GIB)}
    server = Prometheus(tmp_path_factory.mktemp("prometheus"), usage)
    yield {"type": "Prometheus", "url": server.url}
    server.stop()


def measured(source, *objects, plugins=("LoadAware",)):
    args = {"LoadAware": {"source": source}}
    world = cluster(node("busy"), node("idle"), *objects, plugins=plugins, args=args)
    world.refresh()
    return world


def notes(world):
    return " ".join(world.explain(pod("web"))["notes"])


@pytest.mark.parametrize("more", [{}, {"nodeLabel": "host"}])
def test_the_default_queries_give_the_cores_and_bytes_of_living_containers(source, more):
    world = measured(source | more, pod("on-idle", node="idle"))
    plugin = world.plugin("LoadAware")
    busy, running = plugin.cluster.nodes["busy"], plugin.cluster.pods["default/on-idle"]
    assert plugin.node_usage(busy) == pytest.approx({"cpu": 7000, "memory": 4 * GIB}, rel=0.02)
    assert plugin.pod_usage(running) == pytest.approx({"cpu": 1000, "memory": 2 * GIB}, rel=0.02)
    assert world.fits(pod("web")) == ["idle"]
    assert notes(world) == ""


def test_a_node_with_no_sample_is_judged_by_requests(source):
    world = measured(source, node("new"))
    assert world.fits(pod("web")) == ["idle", "new"]
    assert "missing or stale: new" in notes(world)


def test_queries_and_the_label_can_be_chosen(source):
    queries = {"cpu": f'label_replace(8 - {CPU}, "host", "$1", "node", "(.+)")'}
    world = measured(source | {"queries": queries, "nodeLabel": "host"})
    assert world.fits(pod("web")) == ["busy"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("no_such_metric", "missing or stale: busy, idle"),
        (f"{CPU} * 0 / 0", "missing or stale: busy, idle"),
        (f"{CPU} / 0", "missing or stale: busy, idle"),
        ("sum(", "the cpu query failed: "),
        ("1", "gives a scalar"),
        ("up[1m]", "gives a matrix"),
        ("vector(1)", "gives no label node"),
    ],
)
def test_an_unusable_result_blocks_nothing_and_is_explained(source, query, words):
    world = measured(source | {"queries": {"cpu": query}})
    assert world.fits(pod("web")) == ["busy", "idle"]
    assert words in notes(world)


def test_a_wrong_address_is_explained_without_its_password(source):
    closed = f"http://user:secret@127.0.0.1:{free_port()}"
    for url, words in ((closed, "ConnectError"), (f"{source['url']}/nowhere", "HTTP 404")):
        world = measured(source | {"url": url})
        assert world.fits(pod("web")) == ["busy", "idle"]
        assert words in notes(world)
        assert "secret" not in notes(world)


def test_a_source_is_named_once_for_both_plugins(source):
    world = measured(source, plugins=["TargetLoadPacking", "LoadAware"])
    # 1 CPU in use and 1 for the pod are 25% of 8.
    assert world.scores(pod("web"), "TargetLoadPacking") == pytest.approx({"idle": 77.5}, abs=1)


def test_pods_avoid_the_node_that_prometheus_calls_busy(source, plane, stack, mode):
    plane.create(node("busy", cpu=10), node("idle", cpu=8))
    server = stack(mode, ["LoadAware"], {"LoadAware": {"source": source, "intervalSeconds": 0.5}})
    wait_for(lambda: gauge(server, "source_up") == 1)
    plane.create(*(pod(f"p{i}", cpu=1) for i in range(3)))
    assert set(plane.wait_bound(3).values()) == {"idle"}
