"""What someone with rights to one namespace learns, behind the real kube-scheduler."""

import json

from pilotage.testing import node, pod
from tests.support.objects import gang, manifest, priority_class
from tests.support.processes import wait_for
from tests.support.serving import pilotage

RBAC = "rbac.authorization.k8s.io"


def tenant(plane):
    rules = [{"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["get", "list"]}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": "tenant"}
    user = {"apiGroup": RBAC, "kind": "User", "name": "tenant"}
    plane.create(
        manifest(f"{RBAC}/v1", "Role", "tenant", "default", rules=rules),
        manifest(f"{RBAC}/v1", "RoleBinding", "tenant", "default", roleRef=role, subjects=[user]),
    )
    certificate, key = map(str, plane.authority.issue("tenant"))
    return plane.write_kubeconfig("tenant", {"client-certificate": certificate, "client-key": key})


def test_a_tenant_learns_why_a_gang_waits_and_who_preempted_a_pod(plane, stack, tmp_path):
    victim = pod("loser", gpu=8, node="a", terminationGracePeriodSeconds=0)
    plane.create(priority_class("high", 1000), node("a", gpu=8), victim)
    kubeconfig, server = tenant(plane), stack("decide")
    plane.create(pod("winner", gpu=8, priorityClassName="high"))
    plane.wait_bound(1, "winner")
    plane.create(*gang("crew", 2, gpu=4))
    wait_for(lambda: server.metric("actions_total", action="event") >= 3, "the Events")

    def explain(*args):
        result = pilotage("explain", "--kubeconfig", kubeconfig, *args, folder=tmp_path)
        return " ".join(
            (result.stdout if result.returncode == 0 else result.stderr).decode().split()
        )

    assert "pilotage, Preempted: Preempted by pod default/winner on node a" in explain("loser")
    assert "default/winner went to a under policy" in explain("winner")
    assert "there is no pod default/nobody" in explain("nobody")
    assert "there is no pod default/app=a,b" in explain("app=a,b")
    first, second = json.loads(explain("-o", "json"))
    assert (first["pod"], second["pod"]) == ("default/crew-0", "default/crew-1")
    (ours,) = (each["message"] for each in first["events"] if each["source"] == "pilotage")
    assert ours.startswith("gang default/crew: 0 of 2 members fit")
    assert "you may not list the cluster's nodes and pods" in first["notes"][0]
    assert not server.metric("actions_total", action="wake")
