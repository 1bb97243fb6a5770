"""What `explain`, `diagnose` and the log say in cases that are easy to misread."""

import json
import time

from structlog.testing import capture_logs

from pilotage.insight.diagnosis import diagnose, finish
from pilotage.insight.diagnosis.readings import Readings
from pilotage.insight.explainer import Explainer
from pilotage.testing import node, pod
from tests.support.objects import ENDS, GATED, RACK, budget, created, gang, gpu_quota, unschedulable
from tests.support.rig import Rig
from tests.support.serving import pilotage, policy
from tests.support.teams import team


def explained(rig, name):
    with Explainer(rig.engine).explaining(rig.pod(name)) as explanation:
        return explanation.as_json()


def run(folder, command, *objects, config=None):
    (folder / "c.json").write_text(json.dumps({"kind": "List", "items": objects}))
    (folder / "p.json").write_text(json.dumps(config))
    flags = ("--config", "p.json") if config else ()
    return pilotage(
        command, "--snapshot", "c.json", "-o", "json", *flags, folder=folder
    ).stdout.decode()


def test_the_budget_that_stops_a_preemption_is_named():
    old = pod("old", gpu=8, node="a", labels={"app": "old"})
    objects = (
        node("a", gpu=8),
        old,
        budget("keep", {"app": "old"}, 0),
        pod("new", gpu=8, priority=9),
    )
    rig = Rig(*objects, enabled=["PreemptionGuard"])
    assert explained(rig, "new")["notes"] == [
        "but for the disruption budget default/keep (which allows 0), "
        "it would fit by preempting: default/old on a"
    ]
    assert rig.preempt("new", a=["old"]) == {}


def test_a_condition_from_another_policy_is_pointed_out(tmp_path):
    said = "0/1 nodes are available: 1 node(s) would exceed quota team for nvidia.com/gpu. pre"
    objects = node("h0", gpu=8), unschedulable(pod("new", gpu=1), said)
    (note,) = json.loads(run(tmp_path, "explain", *objects))[0]["notes"]
    assert "last said node(s) would exceed quota team for nvidia.com/gpu. Unless" in note
    same = unschedulable(
        pod("new", gpu=9), "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    )
    assert json.loads(run(tmp_path, "explain", objects[0], same))[0]["notes"] == []


def test_the_closest_node_lacks_the_least(tmp_path):
    held = pod("x", gpu=8, node="a"), pod("y", gpu=1, node="b")
    found = run(tmp_path, "diagnose", node("a", gpu=8), node("b", gpu=8), *held, pod("new", gpu=8))
    assert "closest is b: 1 short" in found


def test_relaxing_a_gangs_topology_is_a_fix():
    nodes = [node(name, gpu=8, labels={"rack": name}) for name in "ab"]
    found = explained(Rig(*nodes, *gang("job", 2, gpu=8, annotations=RACK)), "job-0")
    text = "make the gang's required topology a preferred one"
    assert found["fixes"] == [{"text": text, "nodes": ["a", "b"]}]


def test_a_gang_whose_victims_are_leaving_waits_for_them():
    victims = [pod(f"v-{name}", gpu=8, node=name) for name in "ab"]
    rig = Rig(node("a", gpu=8), node("b", gpu=8), *victims, *gang("job", 2, gpu=8, priority=9))
    for name in ("v-a", "v-b"):
        rig.change(name, terminating=True, preempted=True, deletion_time=rig.now + 30)
    assert explained(rig, "job-0")["notes"][0] == (
        "it is waiting for these pods to leave: default/v-a on a, default/v-b on b"
    )


def test_a_quota_that_holds_too_much_is_exceeded(tmp_path):
    objects = node("a", gpu=32), pod("old", gpu=32, node="a")
    for limit, word in ((16, "exceeded"), (32, "reached")):
        config = policy(enabled=["PoolQuota"], args=gpu_quota(limit))
        assert f"Quota team is {word}" in run(tmp_path, "diagnose", *objects, config=config)


def test_a_pod_that_is_dated_ahead_makes_no_other_overdue(tmp_path):
    now = time.time()
    pods = *created(now - 5, pod("new", cpu=1)), *created(now + 3600, pod("odd", node="a"))
    assert "overdue" not in run(tmp_path, "diagnose", node("a"), *pods)
    assert "overdue" in run(tmp_path, "diagnose", node("a"), *pods, *created(now - 900, pod("old")))


def test_the_log_names_the_node_that_the_scores_belong_to():
    with capture_logs() as lines:
        rig = Rig(node("a"), node("b"), pod("old", cpu=4, node="a"), pod("new", cpu=1))
        rig.engine.prioritize(rig.pod("new"), ["a", "b"])
    assert lines[-1]["node"] == "b"
    assert lines[-1]["scores"]


BACKFILL = policy("decide", ["Backfill"], {"Backfill": {"reserveAfterSeconds": 0}})
# `big` has reserved b, where three GPUs are idle.
RESERVED = (
    *(node(name, gpu=8) for name in "ab"),
    pod("service", gpu=8, node="a"),
    pod("ending", gpu=5, cpu=6, node="b", **ENDS),
    pod("big", gpu=8, cpu=4, priority=1, preemptionPolicy="Never"),
)


def test_reserved_room_is_neither_requested_nor_free(tmp_path):
    rooms = json.loads(run(tmp_path, "diagnose", *RESERVED, config=BACKFILL))["resources"]
    amounts = {name: (r["requested"], r.get("reserved"), r["free"]) for name, r in rooms.items()}
    assert (amounts["nvidia.com/gpu"], amounts["cpu"]) == ((13, 3, 0), (6000, 2000, 8000))
    text = pilotage("diagnose", "--snapshot", "c.json", "--config", "p.json", folder=tmp_path)
    assert "nvidia.com/gpu 16 13 3 0 none" in " ".join(text.stdout.decode().split())


def test_a_reservation_is_told_from_a_pod_that_runs(tmp_path):
    found = run(tmp_path, "explain", *RESERVED, pod("small", gpu=1), config=BACKFILL)
    assert "held by default/big (8, reserved), default/ending (5)" in found


def test_a_node_that_is_down_has_no_free_room(tmp_path):
    down = node("down", gpu=8, taints=["node.kubernetes.io/unreachable:NoSchedule"])
    found = json.loads(run(tmp_path, "diagnose", down, node("up", gpu=2)))
    room = found["resources"]["nvidia.com/gpu"]
    assert (room["allocatable"], room["free"], room["largestPod"]["node"]) == (10, 2, "up")


def test_a_pod_behind_a_reservation_only_waits_for_its_turn(tmp_path):
    objects = *RESERVED, pod("small", gpu=1), pod("picky", gpu=1, nodeSelector={"disk": "x"})
    found = json.loads(run(tmp_path, "diagnose", *objects, config=BACKFILL))["findings"]
    (queued,) = (each for each in found if each["check"] == "queued")
    assert queued["title"] == "1 pod waits for its turn"
    assert queued["details"][0].startswith(
        "default/small: the free room is reserved for default/big"
    )
    blocked = [each["details"][0] for each in found if each["check"] == "pending"]
    assert sorted(each.partition(":")[0] for each in blocked) == ["default/big", "default/picky"]


def test_a_gang_behind_a_reservation_is_told_so_only_if_all_of_it_would_fit(tmp_path):
    objects = *RESERVED, *gang("pair", 2, gpu=1), *gang("four", 4, gpu=1)
    found = json.loads(run(tmp_path, "diagnose", *objects, config=BACKFILL))["gangs"]
    why = {each["gang"]: each["why"] for each in found}
    assert why["default/pair"] == "gang default/pair: the free room is reserved for default/big"
    assert "0 of 4 members fit" in why["default/four"]


def test_a_pod_at_its_teams_limit_is_not_told_to_add_a_node(tmp_path):
    config = policy("decide", ["FairShare"], {"FairShare": {"queues": [team("default", 4, 4)]}})
    objects = node("a", gpu=4), pod("old", gpu=4, node="a"), pod("new", gpu=1), pod("huge", gpu=9)
    found = json.loads(run(tmp_path, "diagnose", *objects, config=config))["findings"]
    details = {each["check"]: each["details"][0] for each in found}
    assert details["queued"].startswith("default/new: queue default would exceed its limit of")
    assert details["pending"].startswith("default/huge: ")
    assert details["pending"].count("needs 9, and 4 of 4 held") == 1


def test_a_node_that_is_promised_twice_is_not_the_closest(tmp_path):
    held = pod("x", gpu=8, node="a"), pod("y", gpu=8, node="a"), pod("z", gpu=8, node="b")
    found = run(tmp_path, "diagnose", node("a", gpu=8), node("b", gpu=8), *held, pod("new", gpu=1))
    assert "closest is b: 1 short" in found


def test_a_pod_whose_victims_are_leaving_needs_no_change():
    rig = Rig(node("a", gpu=8), pod("old", gpu=8, node="a"), pod("new", gpu=8, priority=9))
    assert explained(rig, "new")["closest"] == "a"
    assert rig.preempt("new", a=["old"]) == {"a": ["old"]}
    rig.change("old", terminating=True)
    assert explained(rig, "new")["closest"] is None
    (group,) = finish(diagnose(rig.engine)).pending
    assert group.cause == "its place is nominated, and waits for default/old to leave"


def test_the_api_servers_note_on_a_gated_pod_is_no_schedulers_refusal(tmp_path):
    gated = unschedulable(pod("new", cpu=1, **GATED), "Scheduling is blocked due to gates")
    assert json.loads(run(tmp_path, "diagnose", node("a"), gated))["findings"] == []


def test_a_victim_holds_its_gpus_until_it_has_left():
    rig = Rig(node("a", gpu=2), pod("old", gpu=2, node="a"), pod("new", gpu=2, priority=9))
    assert rig.preempt("new", a=["old"]) == {"a": ["old"]}
    rig.change("old", terminating=True)
    devices = Readings(rig.engine).devices(rig.cluster.nodes["a"])
    assert [each.shares for each in devices] == [(("default/old", 1),)] * 2
