"""`simulate --scale`, `--replace` and `--strict`."""

import json

import pytest
from typer.testing import CliRunner

from pilotage.cli.main import app
from pilotage.model import BadInput
from pilotage.testing import node, pod
from tests.support.applied import bound_claim, deployed, pool, tracked_class, where, workload
from tests.support.serving import policy
from tests.support.workloads import preferring

NODES = [node("a", cpu=2), node("b", cpu=2)]
STUCK = pod("stuck", cpu=9)


def web(kind="Deployment", cpu=1, **spec):
    return workload(kind, pod("web", cpu=cpu), **spec)


@pytest.fixture
def strictly(tmp_path):
    """The exit status, and the pods that the change leaves pending."""

    def run(cluster, *flags, applied=()):
        for flag, content in (("--snapshot", cluster), ("-f", applied)):
            if content:
                (path := tmp_path / f"{flag}.json").write_text(json.dumps(content))
                flags += (flag, str(path))
        args = ["simulate", "--strict", "-o", "json", *flags]
        result = CliRunner().invoke(app, args, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)["leftPending"]

    return run


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_a_running_workload_is_scaled_without_its_manifest(simulate, kind):
    cluster = [*NODES, *deployed(web(kind, replicas=2), ["a", "a"])]
    up = simulate(cluster, (), "--scale", "web=5")
    assert (list(where(up).values()), len(up["pending"])) == (["b", "b"], 1)
    down = simulate(cluster, (), "--scale", f"{kind}/default/web=1")
    assert (len(down["removed"]), down["placed"]) == (1, {})


def test_a_new_replica_leaves_a_pod_of_its_name_alone(simulate):
    cluster = [*NODES, *deployed(web(replicas=1), ["a"]), pod("web-0", cpu=2, node="b")]
    assert where(simulate(cluster, (), "--scale", "web=2")) == {"web-1": "a"}


def test_scaling_overrides_the_manifest_and_grows_a_share(simulate):
    rule = {"name": "spot", "nodeSelector": {"pool": "spot"}, "maxPercent": 50}
    config = policy("decide", ["ReplicaShare"], {"ReplicaShare": {"rules": [rule]}})
    made = workload("Deployment", pod("web", affinity=preferring("pool", "spot")), replicas=2)
    cluster = [
        node("spot", labels={"pool": "spot"}),
        node("firm"),
        *deployed(made, ["spot", "firm"]),
    ]
    for applied in ((), [made]):
        result = simulate(cluster, applied, "--scale", "deploy/web=6", config=config)
        assert sorted(where(result).values()) == ["firm", "firm", "spot", "spot"]


def test_each_new_pod_of_a_stateful_set_gets_a_volume_of_its_own(simulate):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    made = workload("StatefulSet", pod("db", volumes=volumes), replicas=1)
    storage = [*tracked_class(), pool("b", "1Gi")]
    storage += bound_claim("data-db-0", key="kubernetes.io/hostname", value="a")
    result = simulate([*NODES, *storage, *deployed(made, ["a"])], (), "--scale", "db=3")
    assert (where(result), list(result["pending"])) == ({"db-1": "b"}, ["default/db-2"])


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (("--scale", "web"), "write WORKLOAD=COUNT"),
        (("--scale", "web=-1"), "write WORKLOAD=COUNT"),
        (("--scale", "deployment/wbe=1"), "Did you mean 'Deployment/default/web'"),
        (("--scale", "web=1"), "is ambiguous"),
        (("--scale", "agent=1"), "DaemonSet default/agent has no replicas"),
        (("--replace",), "--replace needs a Deployment"),
        (("--strict", "--fill"), "does not go with --strict"),
    ],
)
def test_what_cannot_be_meant_is_refused(simulate, flags, problem):
    others = deployed(web("StatefulSet"), ["a", "b"])[2:] + deployed(
        workload("DaemonSet", pod("agent")), "a"
    )
    with pytest.raises(BadInput, match=problem):
        simulate([*NODES, *deployed(web(), ["a"]), *others], (), *flags)


def test_only_pods_that_the_change_leaves_pending_fail_it(strictly):
    cluster = [*NODES, STUCK, *deployed(web(replicas=2), ["a", "a"])]
    assert strictly(cluster, "--scale", "web=4") == (0, [])
    assert strictly(cluster, "--scale", "web=5") == (1, ["default/web-2"])
    assert strictly(cluster, "--drain", "a") == (0, [])
    assert strictly(cluster, "--drain", "a,b") == (1, ["default/web-abc-0", "default/web-abc-1"])
    assert strictly(cluster, applied=[STUCK]) == (1, ["default/stuck"])


def test_a_pending_pod_that_loses_its_room_to_the_change_fails_it(strictly):
    cluster = [node("a", cpu=1), pod("waiting", cpu=1)]
    assert strictly(cluster, applied=[pod("urgent", cpu=1, priority=9)]) == (1, ["default/waiting"])


def test_replacing_tries_the_rollout_of_a_change_that_scheduling_does_not_read(strictly):
    made = web(replicas=4, strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
    cluster = [*NODES, *deployed(made, "aabb")]
    assert strictly(cluster, applied=[made]) == (0, [])
    assert strictly(cluster, "--replace", applied=[made]) == (1, ["default/web-0"])
    assert strictly([*cluster, node("c")], "--replace", applied=[made]) == (0, [])
