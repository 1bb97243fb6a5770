"""Our own plugins use only what docs/plugin-api.md lists, so anyone could have written them."""

import ast

from pilotage.framework.points import HOOKS
from pilotage.framework.registry import Registry
from pilotage.framework.upstream import DEFAULT_PROFILE
from tests.support.api_page import PAGE, listed
from tests.support.binaries import ROOT
from tests.support.plugin_uses import attributes_used

LISTED = listed()
SOURCES = {
    ".".join(path.relative_to(ROOT / "plugins").with_suffix("").parts): path
    for path in (ROOT / "plugins").rglob("*.py")
    if path.stem != "__init__"
}
COPIES = {
    "pilotage_plugins.shared.held_terms",
    "pilotage_plugins.shared.volume_matching",
    *(Registry().get(name).__module__ for name in DEFAULT_PROFILE if name in Registry().names),
}
# What the page leaves to the copies of kube-scheduler's plugins.
FOLLOWS_KUBE_SCHEDULER = ("pilotage.cluster.devices.",)
FOLLOWS_KUBE_SCHEDULER += tuple(
    f"pilotage.model.{name}"
    for name in (
        *("affinity.", "selectors.", "taints.", "storage.", "volumes.", "pod.Pod.disks"),
        *("pod_spec.HostPort.", "pod_spec.PodSpec.host_ports", "pod_spec.PodSpec.pod_affinity"),
        *("pod_spec.PodSpec.spread", "workloads.Service.", "workloads.Controller."),
        *("devices.", "resource_claims.", "wanted_devices."),
    )
)
TRESPASSER = """
from pilotage.framework import NodeInfo, Plugin, Pod

class Trespasser(Plugin):
    def filter(self, pod: Pod, node: NodeInfo) -> None:
        print(self._host, pod.spec.demand.held, pod.spec.demand.padded_held, node.name)
        print([each.failure for each in node.by_uid.values()])
"""


def unlisted(module, uses):
    def allowed(owner, name):
        short = owner.rpartition(".")[2]
        return (
            name in LISTED[short]
            or name == "_replace"
            or (name in LISTED["Object"] and ".model." in owner)
            or (module in COPIES and f"{owner}.{name}".startswith(FOLLOWS_KUBE_SCHEDULER))
        )

    return {
        f"{owner.rpartition('.')[2]}.{name}" for owner, name in uses if not allowed(owner, name)
    }


def test_our_plugins_use_only_the_attributes_that_are_listed(tmp_path):
    (tmp_path / "trespasser.py").write_text(TRESPASSER)
    used = attributes_used(SOURCES | {"trespasser": tmp_path / "trespasser.py"})
    found = {module: names for module in used if (names := unlisted(module, used[module]))}
    assert found == {
        "trespasser": {"Plugin._host", "Demand.padded_held", "NodeInfo.by_uid", "Pod.failure"}
    }


def test_our_plugins_import_only_what_is_listed():
    assert [
        (module, each.name)
        for module, path in SOURCES.items()
        if module not in COPIES
        for statement in ast.walk(ast.parse(path.read_text()))
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("pilotage.model.")
        for each in statement.names
        if each.name not in LISTED[statement.module]
    ] == []


def test_every_hook_is_listed():
    assert [hook for hook in HOOKS if f"`{hook}(" not in PAGE] == []
