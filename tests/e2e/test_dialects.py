"""Every dialect behind the real kube-scheduler, with the real Job controller and the chart's roles.

It is one test, so that all dialects share a control plane and a server.
"""

from contextlib import ExitStack
from datetime import UTC, datetime

from pilotage.testing import node
from tests.support import operators as made
from tests.support.chart import account
from tests.support.control_plane import ControlPlane, path_of
from tests.support.controllers import start_controllers
from tests.support.objects import manifest
from tests.support.operators import DIALECTS, definition
from tests.support.processes import wait_for
from tests.support.serving import Server, pilotage, policy, start_scheduler

ARGS = {"Coscheduling": {"inferGangs": True, "enqueueVolcanoGroups": True}}
LATE = made.training("late", 2, "JAXJob", "jax")
FORBIDDEN = made.training("forbidden", 2, "XGBoostJob", "xgb")


def define(plane, *objects):
    custom = {path_of(each, named=False): each for each in objects if "." in each["apiVersion"]}
    plane.create(*map(definition, custom.values()))
    wait_for(lambda: all(plane.http.get(path).is_success for path in custom), "the CRDs")


def lease(holder):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "renewTime": now, "leaseDurationSeconds": 3600}
    return manifest("coordination.k8s.io/v1", "Lease", "pilotage", "pilotage", spec=spec)


def set_gpus(plane, gpus):
    amounts = {"nvidia.com/gpu": str(gpus)}
    plane.patch(node("a"), {"status": {"capacity": amounts, "allocatable": amounts}}, "status")


def test_every_dialect(tmp_path):
    with ExitStack() as stack:
        plane = ControlPlane(tmp_path)
        stack.callback(plane.stop)
        stack.callback(start_controllers(plane, ["job"]).stop)
        define(plane, *(each for build in DIALECTS.values() for each in build("x", 2)), *FORBIDDEN)
        config = policy("decide", args=ARGS)
        roles = account(plane, config)
        forbid(plane, "xgboostjobs")
        plane.create(lease("here_1234"))
        leading = "--lease", "pilotage/pilotage", "--scheduler-host", "here"
        server = Server(tmp_path, "--kubeconfig", roles, *leading, config=config, wait=False)
        stack.callback(server.stop)
        stack.callback(start_scheduler(plane, server.scheduler_config(), kubeconfig=roles).stop)
        server.wait_ready()

        # Before kube-scheduler has had any pod to call about.
        (group,) = plane.create(made.volcano("waiting", 2)[0])
        wait_for(lambda: plane.get(group).get("status") == {"phase": "Inqueue"}, "Inqueue")

        plane.create(node("a", gpu=2, resources={"pods": 500}), *LATE[1:], *FORBIDDEN)
        for name, build in DIALECTS.items():
            plane.create(*build(f"{name}-x", 3))
        for name in DIALECTS:
            plane.wait_message("2 of 3 members fit", f"{name}-x", count=3)
        plane.wait_message("no CRD for kubeflow.org/v1 is installed", "late", count=2)
        plane.wait_message("forbidden to list and watch xgboostjobs", "forbidden", count=2)
        assert plane.bound() == {}
        assert server.metric("claims", state="planned") == 0

        checked = pilotage(
            "check", "--kubeconfig", roles, "--config", server.config, folder=tmp_path
        )
        text = " ".join(checked.stdout.decode().split())
        assert checked.returncode == 0, text
        assert "Forbidden to read: XGBoostJob (kubeflow.org/v1)." in text
        assert "JAXJob (kubeflow.org/v1)" in text.partition("No CRD is installed for")[2]

        # There is room for all but one, and for two of its pods.
        define(plane, LATE[0])
        set_gpus(plane, 3 * len(DIALECTS) - 1)
        plane.wait_bound(3 * len(DIALECTS) - 3)
        plane.wait_message("2 of 3 members fit", count=3)
        counts = sorted(len(plane.bound(f"{name}-x")) for name in DIALECTS)
        assert counts == [0] + [3] * (len(DIALECTS) - 1)

        # A leader starts ahead of its workers, and a Job's last wave is one pod of two.
        set_gpus(plane, 100)
        owner, leader, *workers = made.leader_worker_set("steps", 3, startupPolicy="LeaderReady")
        plane.create(LATE[0], leader, owner, *made.marked_job("waves", 2, completions=3))
        plane.wait_bound(1, "steps")
        plane.create(*workers)
        for name in plane.wait_bound(2, "waves"):
            plane.patch(made.worker(name), {"status": {"phase": "Succeeded"}}, "status")
        plane.wait_bound(3 * len(DIALECTS) + 2 + 3 + 3)
        assert plane.bound("forbidden") == {}
        assert "Traceback" not in server.process.output()


def forbid(plane, resource):
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/pilotage"
    rules = plane.call("GET", path)["rules"]
    for rule in rules:
        rule["resources"] = [each for each in rule["resources"] if each != resource]
    plane.call("PATCH", path, {"rules": rules})
