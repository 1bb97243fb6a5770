"""Pilotage and kube-scheduler as real processes."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support import binaries, forking
from tests.support.processes import PILOTAGE, Process, free_port, isolated_env, wait_for


def pilotage(*args, folder, stdin=None, env=None):
    """Run a command to its end, in `folder`."""
    env = isolated_env(folder, **(env or {}))
    if not stdin and forking.suits(env):
        return _forked(list(map(str, args)), folder, env)
    return subprocess.run(
        [PILOTAGE, *map(str, args)],
        input=stdin or b"",
        capture_output=True,
        cwd=folder,
        env=env,
        timeout=300,
    )


def _forked(args, folder, env):
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "stdout"), Path(scratch, "stderr")
        child = forking.Forked(args, folder, env, (os.devnull, *files))
        try:
            status = child.wait(300)
        finally:
            child.kill()
        return subprocess.CompletedProcess(args, status, *(each.read_bytes() for each in files))


def policy(mode="advise", enabled=(), args=None, **more):
    """A policy with one profile. `enabled` takes names, or whole entries."""
    entries = [{"name": each} if isinstance(each, str) else each for each in enabled]
    configs = [{"name": name, "args": each} for name, each in (args or {}).items()]
    profile = {"plugins": {"multiPoint": {"enabled": entries}}, "pluginConfig": configs}
    return {
        "apiVersion": "pilotage/v1",
        "kind": "Policy",
        "mode": mode,
        "profiles": [profile],
        **more,
    }


class Server:
    """`pilotage serve`. `flags` name the cluster, and `config` is a policy."""

    def __init__(self, folder, *flags, config=None, wait=True):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = self.folder / f"policy-{self.port}.json"
        self.config.write_text(json.dumps(config or {}))
        command = [PILOTAGE, "serve", "--port", self.port, "--config", self.config, *flags]
        self.process = Process(command, self.folder / f"pilotage-{self.port}.log")
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        if wait:
            try:
                self.wait_ready()
            except BaseException:
                self.stop()
                raise

    def ready(self):
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def wait_ready(self, seconds=90):
        self.process.wait_until(self.ready, "Pilotage to be ready", seconds)

    def restart(self):
        self.process.stop()
        self.process.start()
        self.wait_ready()

    def stop(self):
        self.process.stop()

    def post(self, verb, body):
        response = self.http.post(f"/{verb}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels. `name` leaves out `pilotage_`."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name in (name, f"pilotage_{name}") and labels.items() <= sample.labels.items()
        )

    def logs(self, event=None):
        lines = (
            json.loads(line) for line in self.process.output().splitlines() if line.endswith("}")
        )
        return [line for line in lines if event in (None, line["event"])]

    def wait_logs(self, event, count=1):
        """The log is written a moment after the reply."""
        wait_for(lambda: len(self.logs(event)) >= count, f"{count} of {event!r} in the log")
        return self.logs(event)

    def scheduler_config(self, url=None):
        flags = "--config", self.config, "--url", url or self.url, "-o", "json"
        result = pilotage("scheduler-config", *flags, folder=self.folder)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


def start_scheduler(plane, config=None, *flags, kubeconfig=None):
    """kube-scheduler, once it schedules. Leader election is off unless `config` sets it."""
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        **(config or {}),
        "clientConnection": {
            "kubeconfig": str(kubeconfig or plane.kubeconfig),
            "qps": 5000,
            "burst": 5000,
        },
    }
    path = plane.folder / f"scheduler-{free_port()}.json"
    path.write_text(json.dumps(config))
    command = [
        binaries.kubernetes("kube-scheduler"),
        f"--config={path}",
        "--secure-port=0",
        "-v=2",
        *flags,
    ]
    process = Process(command, path.with_suffix(".log"))
    try:
        process.wait_until(lambda: "*v1.Node" in process.output(), "kube-scheduler to start")
    except BaseException:
        process.stop()
        raise
    return process


RULES = [str(binaries.ROOT / "tests" / "data" / "plugins" / "rules.py")]
