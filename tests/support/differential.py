"""Ask the real kube-scheduler about random pods on a random cluster, and compare with Pilotage.

    python -m tests.support.differential [FIRST_SEED] [ROUNDS]

A recording extender notes the nodes that it is offered and rejects them, which gives the feasible
nodes and, in the pod's condition, the reasons. Then it lets the pod through and fails its bind,
and at -v=10 the scheduler logs every plugin's score.
"""

import json
import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import random_cluster
from tests.support.agreement import FEASIBLE, differences
from tests.support.control_plane import ControlPlane, path_of
from tests.support.processes import wait_for
from tests.support.random_storage import StorageMaker
from tests.support.serving import pilotage, start_scheduler

NODES, RUNNING, PROBES = 24, 90, 150
_SCORED = re.compile(
    r'"Plugin scored node for pod".* pod="\w+/([^"]+)" plugin="(\w+)" node="([^"]+)" score=(\d+)'
)


class Recorder(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.offered, self.binds = {}, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/bind":
            self.server.binds.add(args["PodName"])
            reply = {"Error": "only recording"}
        elif (name := args["Pod"]["metadata"]["name"]).startswith(
            "twin"
        ) and name not in self.server.offered:
            self.server.offered[name], reply = args["NodeNames"], {"NodeNames": args["NodeNames"]}
        else:
            self.server.offered.setdefault(name, args["NodeNames"])
            reply = {
                "NodeNames": [],
                "FailedAndUnresolvableNodes": dict.fromkeys(args["NodeNames"], FEASIBLE),
            }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def build(plane, seed, probes):
    """Create the cluster. Returns the probes' manifests, and the profile to judge them with."""
    dice, names = random_cluster.Dice(seed), [f"node-{i:02}" for i in range(NODES)]
    maker, storage = random_cluster.PodMaker(dice, names), StorageMaker(dice, names)
    pods = [maker.pod(f"run-{i}", running=True) for i in range(RUNNING)]
    asked = [maker.pod(f"probe-{i}") for i in range(probes)]
    for each in pods + asked:
        if dice.chance(0.25):
            storage.give_volumes(each)
    for each in pods:
        each["spec"]["nodeName"] = dice.choice(names)
    plane.create(*random_cluster.make_groupings(dice))
    plane.create_many([random_cluster.make_node(dice, name) for name in names] + storage.objects)
    for each in plane.create_many([random_cluster.running_status(dice, each) for each in pods]):
        if dice.chance(0.08):
            plane.delete(each, grace=3600)
    return asked, random_cluster.make_profile(dice) if seed % 2 else {}


def ask_scheduler(plane, probes, profile, *flags, scores=True):
    recorder = Recorder()
    url = f"http://127.0.0.1:{recorder.server_port}"
    extender = {
        "urlPrefix": url,
        "filterVerb": "filter",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        "httpTimeout": "60s",
    }
    config = {
        "profiles": [profile],
        "extenders": [extender],
        "podInitialBackoffSeconds": 600,
        "podMaxBackoffSeconds": 600,
    }
    scheduler = start_scheduler(plane, config, "--vmodule=schedule_one=10", *flags)
    try:
        stored = plane.create_many(probes)
        messages = wait_for(
            lambda: len(found := plane.messages("probe")) == len(probes) and found, "verdicts", 120
        )
        cases = {}
        for each in stored:
            name = each["metadata"]["name"]
            plane.delete(each)
            cases[name] = {
                "pod": each,
                "feasible": recorder.offered.get(name, []),
                "message": messages[name],
                "scores": None,
            }
        for probe in probes if scores else ():
            name = probe["metadata"]["name"]
            # The scheduler would go on to bind a twin's waiting claims, and so change the cluster.
            has_claims = any(
                each.keys() & {"persistentVolumeClaim", "ephemeral"}
                for each in probe["spec"].get("volumes", ())
            )
            if len(cases[name]["feasible"]) > 1 and not has_claims:
                _let_twin_through(plane, probe)
                cases[name]["scores"] = {}
        for twin, plugin, node, score in _SCORED.findall(scheduler.output()):
            cases[twin.removeprefix("twin-")]["scores"].setdefault(plugin, {})[node] = int(score)
        return list(cases.values())
    finally:
        scheduler.stop()
        recorder.shutdown()
        recorder.server_close()


def _let_twin_through(plane, probe):
    twin = probe | {"metadata": probe["metadata"] | {"name": f"twin-{probe['metadata']['name']}"}}
    plane.create(twin)
    # The condition is written after the scheduler has forgotten the pod that it assumed.
    wait_for(
        lambda: plane.call("GET", path_of(twin))["status"].get("conditions"),
        "the twin's bind to fail",
    )
    plane.delete(twin)


def remove_controllers(plane):
    for namespace in random_cluster.NAMESPACES:
        # Deleted the usual way, these would wait for a garbage collector to orphan their pods.
        path = f"/api/v1/namespaces/{namespace}/replicationcontrollers"
        plane.call("DELETE", path, propagationPolicy="Background")


def run_round(plane, seed, probes=PROBES):
    """The cases, and how Pilotage differs on each pod where it does."""
    asked, profile = build(plane, seed, probes)
    cases = ask_scheduler(plane, asked, profile)
    policy = plane.folder / "differential.json"
    policy.write_text(json.dumps({"profiles": [profile]}))
    flags = "--kubeconfig", plane.kubeconfig, "--config", policy, "-f", "-", "-o", "json"
    result = pilotage(
        "explain",
        *flags,
        folder=plane.folder,
        stdin=json.dumps([case["pod"] for case in cases]).encode(),
    )
    assert result.returncode == 0, result.stderr
    remove_controllers(plane)
    pairs = zip(cases, json.loads(result.stdout), strict=True)
    return cases, {
        each["pod"]: (found, case["pod"]["spec"])
        for case, each in pairs
        if (found := differences(case, each))
    }


def main(first=1000, rounds=20):
    pods = scored = wrong = 0
    with tempfile.TemporaryDirectory() as folder:
        plane = ControlPlane(folder)
        try:
            for seed in range(first, first + rounds):
                cases, found = run_round(plane, seed)
                pods, wrong = pods + len(cases), wrong + len(found)
                scored += sum(case["scores"] is not None for case in cases)
                print(f"seed {seed}: {len(found)} of {len(cases)} pods differ", flush=True)
                for pod, (what, spec) in list(found.items())[:3]:
                    print(pod, json.dumps(what), json.dumps(spec), sep="\n  ")
                plane.reset()
        finally:
            plane.stop()
    print(f"{pods} pods, {scored} of them with scores: {wrong} mismatches")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
