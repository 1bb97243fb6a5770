"""The seat limit of the examples, with a Role that may read only its one ConfigMap."""

import json

import yaml

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.chart import account
from tests.support.objects import manifest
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
    server.stop()

    snapshot = run("snapshot", kubeconfig=plane.kubeconfig).stdout
    recorded = b"".join(each.read_bytes() for each in (tmp_path / "rec").iterdir())
    for saved in (snapshot, recorded):
        assert b'"matlab":"3"' in saved
        assert b"hunter2" not in saved
    found = json.loads(run("replay", "rec", "-o", "json").stdout)
    assert (found["changed"], found["pods"], found["notes"]) == ([], 4, [])
