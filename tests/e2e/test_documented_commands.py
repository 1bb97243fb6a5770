"""The docs' helm and kubectl commands, as written, on a real API server."""

import os
import re
import subprocess

import pytest

from tests.support import binaries
from tests.support.binaries import ROOT
from tests.support.control_plane import ControlPlane
from tests.support.processes import isolated_env, wait_for
from tests.support.serving import PILOTAGE

OPERATIONS = (ROOT / "docs" / "operations.md").read_text().replace("\\\n", "")
CHECK = (
    "pilotage check --config manifests/plain/policy.yaml"
    " --as system:serviceaccount:pilotage:pilotage"
)


@pytest.fixture
def shell(tmp_path):
    """On a control plane of its own, as these commands leave objects that no other test expects."""
    programs = PILOTAGE, binaries.helm(), binaries.kubernetes("kubectl")
    path = os.pathsep.join([*(str(each.parent) for each in programs), os.environ["PATH"]])
    plane = ControlPlane(tmp_path)
    env = isolated_env(tmp_path, PATH=path, KUBECONFIG=str(plane.kubeconfig), no_proxy="*")

    def run(command, check=True):
        line = ["bash", "-eo", "pipefail", "-c", command]
        result = subprocess.run(line, cwd=ROOT, env=env, capture_output=True, text=True)
        assert not check or result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result

    yield run
    plane.stop()


def wait_until_allowed(shell):
    wait_for(lambda: shell(CHECK, check=False).returncode == 0, lambda: shell(CHECK, False).stdout)


def test_the_chart_is_installed_rolled_back_and_replaced_by_the_plain_manifests(shell):
    install, upgrade, rollback, shadow, uninstall = re.findall(r"^ *(helm .*)", OPERATIONS, re.M)

    def mode():
        policy = shell("kubectl -n pilotage get configmap pilotage -o yaml").stdout
        return re.search(r"mode: (\w+)", policy)[1]

    shell(install)
    wait_until_allowed(shell)
    shell(upgrade)
    shell(shadow)
    assert mode() == "shadow"
    shell(rollback)
    assert mode() == "decide"
    assert "registry.example.com" in shell("kubectl -n pilotage get deployment -o yaml").stdout
    shell(uninstall)
    assert shell("kubectl -n pilotage get deployment -o name").stdout == ""

    plain, behind = re.findall(r"`(kubectl apply [^`]*)`", OPERATIONS)
    shell(plain)
    wait_until_allowed(shell)
    shell(behind)

    (explain,) = re.findall(r"^helm .*", (ROOT / "docs" / "explain.md").read_text(), re.M)
    assert "pilotage-0 fits on" in shell(explain).stdout
