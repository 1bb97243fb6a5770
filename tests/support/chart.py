"""Rendering the Helm chart, and running its pod as a kubelet would, in plain processes.

Run as a module, it writes the files in manifests/ that are made from others.
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import httpx
import yaml

from tests.support import binaries
from tests.support.processes import Process, free_port, isolated_env
from tests.support.serving import PILOTAGE, Server, pilotage, start_scheduler
from tests.support.values_schema import values_schema

MANIFESTS = binaries.ROOT / "manifests"
SCHEMA = MANIFESTS / "chart/values.schema.json"


def run_tool(*command, stdin=""):
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=isolated_env(home)
        )
    assert result.returncode == 0, result.stderr
    return result.stdout


def template(values=None, version=binaries.KUBERNETES_VERSION, namespace="pilotage"):
    flags = f"--namespace={namespace}", f"--kube-version={version}", "--values=-"
    chart = MANIFESTS / "chart"
    return run_tool(
        binaries.helm(), "template", "pilotage", chart, *flags, stdin=json.dumps(values)
    )


def render(values=None, **options):
    return [each for each in yaml.safe_load_all(template(values or {}, **options)) if each]


def one(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def kubectl(plane, *args, stdin=""):
    program = binaries.kubernetes("kubectl")
    return run_tool(program, f"--kubeconfig={plane.kubeconfig}", *args, stdin=stdin)


def install(plane, values=None):
    """The chart's objects, once they are in the cluster. `plane.reset` removes them."""
    objects = render(values)
    plane.create(yaml.safe_load((MANIFESTS / "plain/namespace.yaml").read_text()), *objects)
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    plane.delete(lease | {"metadata": {"namespace": "pilotage", "name": "pilotage"}})
    return objects


def account(plane, policy, **values):
    """A kubeconfig with exactly the roles that the chart gives for this policy."""
    profiles = [each | {"schedulerName": "pilotage"} for each in policy["profiles"]]
    objects = render({"policy": {"mode": policy["mode"], "profiles": profiles}, **values})
    roles = [each for each in objects if re.search("Role|ServiceAccount", each["kind"])]
    plane.create(yaml.safe_load((MANIFESTS / "plain/namespace.yaml").read_text()), *roles)
    return plane.write_kubeconfig("chart", {"token": _token(plane, objects)})


def _token(plane, objects):
    name = one(objects, "Deployment")["spec"]["template"]["spec"]["serviceAccountName"]
    path = f"/api/v1/namespaces/pilotage/serviceaccounts/{name}/token"
    return plane.call("POST", path, {"spec": {}})["status"]["token"]


class Replica(Server):
    """One pod of the chart, with its service account, files and arguments.

    Only the paths and the ports differ. Pilotage reaches the API server through `proxy`, if given.
    """

    def __init__(self, plane, objects, folder, proxy=None):
        self.plane, self.port, probe_port = plane, free_port(), free_port()
        self.folder, self.scheduler = Path(folder) / f"pod-{self.port}", None
        spec = one(objects, "Deployment")["spec"]["template"]["spec"]
        for name in ("pilotage", "scheduler"):
            (self.folder / name).mkdir(parents=True)
        for name, text in one(objects, "ConfigMap")["data"].items():
            (self.folder / "pilotage" / name).write_text(text)
        here = {"/etc": self.folder, "8888": self.port, "8889": probe_port}
        here |= {"$(POD_IP)": "127.0.0.1"}

        def moved(args):
            pattern = "|".join(map(re.escape, here))
            return [re.sub(pattern, lambda match: str(here[match[0]]), each) for each in args]

        self.token = _token(plane, objects)
        user, name = {"token": self.token}, self.folder.name
        self.kubeconfig = plane.write_kubeconfig(name, user)
        env = isolated_env(
            self.folder,
            PATH=f"{PILOTAGE.parent}{os.pathsep}{os.environ['PATH']}",
            KUBECONFIG=str(plane.write_kubeconfig(f"{name}-sidecar", user, proxy and proxy.url)),
        )
        configure, sidecar = spec["initContainers"]
        self.process = Process([PILOTAGE, *moved(sidecar["args"])], self.folder / "log", env)
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", timeout=60, trust_env=False
        )
        try:
            subprocess.run(moved(configure["command"]), env=env, check=True)
            self.wait_ready()
            (flag,) = moved(spec["containers"][0]["command"][1:])
            config = yaml.safe_load(Path(flag.removeprefix("--config=")).read_text())
            self.scheduler = start_scheduler(plane, config, kubeconfig=self.kubeconfig)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self.scheduler:
            self.scheduler.stop()
        self.process.stop()


def _schema():
    return json.dumps(values_schema(), indent=2) + "\n"


def generated():
    """The text of each file that is made from others."""
    documents = re.sub(r"(?m)^(# Source| +checksum/policy):.*\n", "", template({}, "1.34.3"))
    # The kustomization makes the ConfigMap.
    kept = [each for each in documents.split("---\n") if each and "kind: ConfigMap" not in each]
    folder = MANIFESTS / "kube-scheduler"
    config = pilotage("scheduler-config", "--config", "policy.yaml", folder=folder).stdout.decode()
    return {
        MANIFESTS / "plain/pilotage.yaml": "# The chart with its default values: make manifests\n"
        + "---\n".join(kept),
        folder / "scheduler-config.yaml": "# pilotage scheduler-config --config policy.yaml\n"
        + config,
        SCHEMA: _schema(),
    }


if __name__ == "__main__":
    SCHEMA.write_text(_schema())  # First, or Helm would refuse a new value.
    for path, content in generated().items():
        path.write_text(content)
