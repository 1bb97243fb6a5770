"""One wrong rule's way from a preview to a roll-back, behind the real kube-scheduler."""

import json

from pilotage.model.decision import DECISION
from pilotage.testing import node, pod
from tests.support.objects import gpu_quota
from tests.support.processes import wait_for
from tests.support.serving import RULES, pilotage, policy

# NoClosedNodes is the wrong rule: the only node with room for a web pod has that label.
NODES = node("large", cpu=64, labels={"closed": "yes"}), node("small", cpu=1, gpu=8)
CAP = 2


def with_cap(mode, *enabled):
    return policy(mode, ["PoolQuota", *enabled], gpu_quota(CAP), load=RULES)


def test_a_wrong_rule_is_seen_at_each_step_and_rolled_back_while_a_cap_holds(
    plane, stack, tmp_path
):
    mode, recording, candidate = "advise", tmp_path / "recording", tmp_path / "candidate.json"
    old, new = with_cap(mode), with_cap(mode, "NoClosedNodes")
    candidate.write_text(json.dumps(new))
    plane.create(*NODES)
    server = stack(mode, ["PoolQuota"], gpu_quota(CAP), load=RULES, flags=("--record", recording))

    def command(*args, config=candidate):
        done = pilotage(*args, "--config", config, "-o", "json", folder=tmp_path)
        return done.returncode, json.loads(done.stdout)

    def running_id():
        found = server.logs("ready")[-1]["policy"]
        assert server.metric("policy_info", id=found) == 1
        return found

    def cap_holds(step):
        plane.create(pod(f"train-{step}", gpu=1))
        plane.wait_message("would exceed quota", f"train-{step}")
        assert len(plane.bound("train")) == CAP

    def place(name, **more):
        [made] = plane.create(pod(name, **{"cpu": 2, **more}))
        plane.wait_bound(1, name)
        return json.loads(plane.get(made)["metadata"]["annotations"][DECISION])

    def switch_to(config):
        server.config.write_text(json.dumps(config))
        wait_for(lambda: server.metric("policy_outdated"), "the edit to be noticed")
        server.restart()

    plane.create(*(pod(f"train-first-{i}", gpu=1) for i in range(CAP)))
    plane.wait_bound(CAP)
    # The Binding overwrites what a tenant wrote, and keeps the pod's other annotations.
    first = place("web-0", annotations={DECISION: "forged", "ours": "kept"})
    assert (first["policy"], first["node"], first["tookBest"]) == (running_id(), "large", True)
    assert plane.get(pod("web-0"))["metadata"]["annotations"]["ours"] == "kept"
    cap_holds("before")

    status, report = command("audit", "--strict", "--kubeconfig", plane.kubeconfig)
    refused = [(each["pod"], each["plugin"], each["elsewhere"]) for each in report["refused"]]
    assert (status, refused) == (1, [("default/web-0", "NoClosedNodes", False)])

    switch_to(with_cap(mode, {"name": "NoClosedNodes", "audit": True}))
    assert place("web-1")["policy"] != first["policy"]
    [line] = server.wait_logs("audit")
    assert (line["pod"], line["node"], line["instead"]) == ("default/web-1", "large", "")
    assert server.metric("audited_pods_total", plugin="NoClosedNodes") == 1
    assert server.metric("rejections_total", plugin="NoClosedNodes") == 0
    cap_holds("audited")

    switch_to(new)  # The recording of the runs so far is whole once they have ended.
    changed = command("replay", recording)[1]["changed"]
    by_the_rule = {each["pod"] for each in changed if each["plugin"] == "NoClosedNodes"}
    assert by_the_rule == {"default/web-0", "default/web-1"}

    plane.create(pod("web-2", cpu=2))
    plane.wait_message("node(s) were closed", "web-2")
    assert server.metric("rejections_total", plugin="NoClosedNodes") > 0
    cap_holds("enforced")

    switch_to(old)
    plane.wait_bound(1, "web-2")
    cap_holds("after")
    anywhere = place("tiny", cpu="100m")
    assert anywhere["policy"] == first["policy"]
    assert {anywhere["node"], anywhere["runnerUp"]["node"]} == {"large", "small"}
    explained = server.http.get("/explain/default/tiny")
    wait_for(lambda: "decision" in server.http.get(explained.url).json(), "the watch")
    del anywhere["v"]
    assert server.http.get(explained.url).json()["decision"] == anywhere
