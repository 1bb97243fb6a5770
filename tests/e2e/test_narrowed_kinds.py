"""Narrowed kinds on the real API server: their watches and rights, and what is saved of them."""

import asyncio
import json
import signal

import pytest
import yaml

from pilotage.cli.source import Source
from pilotage.framework import Plugin, Reject
from pilotage.framework.policy import parse_policy
from pilotage.kube.informers import Informers
from pilotage.model import CONFIG_MAP
from pilotage.recording.folder import Folder
from pilotage.recording.journal import Journal
from pilotage.recording.reading import Files
from pilotage.recording.replay import replay
from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.chart import account
from tests.support.objects import manifest
from tests.support.processes import wait_for
from tests.support.serving import pilotage, policy

PLUGINS = ROOT / "examples/plugins"


def test_a_seat_limit_needs_and_saves_only_its_config_map(plane, serve, scheduler, tmp_path):
    seats = manifest("v1", "ConfigMap", "seats", "licences", data={"matlab": "2"})
    other = manifest("v1", "ConfigMap", "other", "licences", data={"note": "hunter2"})
    plane.create(manifest("v1", "Namespace", "licences"), seats, other, node("a"))
    roles = account(plane, policy())
    config = policy("advise", ["SeatLimit"], load=[str(PLUGINS / "seat_limit.py")])
    (tmp_path / "policy.json").write_text(json.dumps(config))

    def run(*args, kubeconfig=roles):
        return pilotage(
            *args, "--config", "policy.json", "--kubeconfig", kubeconfig, folder=tmp_path
        )

    assert b"Missing: list configmaps licences/seats, for SeatLimit" in run("check").stdout
    plane.create(*yaml.safe_load_all((PLUGINS / "seat_limit_role.yaml").read_text()))
    server = serve("--kubeconfig", roles, "--record", tmp_path / "rec", config=config)
    assert run("check").returncode == 0
    scheduler(server.scheduler_config(), kubeconfig=roles)
    notes = {"db-password": "hunter2"}
    plane.create(*(pod(f"p{i}", labels={"licence": "matlab"}, annotations=notes) for i in range(4)))
    plane.wait_message("no matlab seat is free", count=2)
    assert len(plane.wait_bound(2)) == 2
    plane.patch(seats, {"data": {"matlab": "3"}})
    assert len(plane.wait_bound(3)) == 3
    server.process.stop(signal.SIGTERM)

    snapshot = run("snapshot", kubeconfig=plane.kubeconfig).stdout
    recorded = b"".join(each.read_bytes() for each in (tmp_path / "rec").iterdir())
    for saved in (snapshot, recorded):
        assert b'"matlab":"3"' in saved
        assert b"hunter2" not in saved
    found = json.loads(run("replay", "rec", "-o", "json").stdout)
    assert (found["changed"], found["pods"], found["notes"]) == ([], 4, [])


class Switch(Plugin):
    kinds = (CONFIG_MAP.only(labels={"switch": "off"}),)

    def pre_filter(self, _pod):
        return Reject("off") if self.cluster.objects(self.kinds[0]) else None


@pytest.mark.anyio
async def test_a_recording_follows_labels_and_what_only_a_new_list_shows(plane, tmp_path):
    switch = manifest("v1", "ConfigMap", "switch", labels={"switch": "off"})
    plane.create(node("a"), switch, *map(pod, "pqr"))
    source, folder = Source(plane.kubeconfig), Folder(tmp_path, 2**20)
    engine = source.engine(parse_policy(policy(enabled=["Switch"]), plugins=[Switch]))
    informers, cluster = Informers(source.client, engine.cluster, engine.kinds), engine.cluster
    informers.on_read(Journal(folder, engine).read)

    def fits(name):
        return bool(len(engine.filter(cluster.pods[f"default/{name}"], ["a"]).kept))

    try:
        await informers.catch_up()
        assert not fits("p")
        plane.patch(switch, {"metadata": {"labels": None}})
        await asyncio.to_thread(wait_for, lambda: not cluster.objects(Switch.kinds[0]))
        assert fits("q")
        await informers.stop()
        plane.patch(switch, {"metadata": switch["metadata"]})
        await informers.catch_up()
        assert not fits("r")
    finally:
        await informers.stop()
        await source.client.close()
        plane.delete(switch)
    folder.close()
    own, default = engine.policy, parse_policy({})
    files = Files.in_folder(tmp_path)
    assert (await replay(files, own, own, None))["changed"] == []
    changed = (await replay(files, default, own, None))["changed"]
    assert [each["pod"] for each in changed] == ["default/p", "default/r"]
    assert files.journals[0].read_text().count('"key":"default/p"') == 1
