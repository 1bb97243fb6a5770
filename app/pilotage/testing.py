"""Builders for testing a plugin without a cluster.

world = cluster(node("a"), node("b", annotations={"ops/maintenance": "soon"}),
                plugins=[MaintenanceWindow])
assert world.fits(pod("web")) == ["a"]
"""

import asyncio
import copy
import time
from collections.abc import Iterable, Mapping
from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.background import refresh_once
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.explainer import Explainer
from pilotage.framework import Plugin
from pilotage.framework.policy import parse_policy
from pilotage.model import HOSTNAME, POD, ZONE, Json, Pod
from pilotage.offline.loader import Loader
from pilotage.offline.memory import MemoryApi

__all__ = ["PluginError", "TestCluster", "cluster", "node", "pod"]

Quantity = str | int | float
Texts = Mapping[str, str]


def pod(
    name: str,
    *,
    namespace: str = "default",
    cpu: Quantity | None = None,
    memory: Quantity | None = None,
    gpu: int | None = None,
    resources: Mapping[str, Quantity] | None = None,
    labels: Texts | None = None,
    annotations: Texts | None = None,
    node: str | None = None,
    **spec: Any,
) -> Json:
    """A Pod's manifest. With `node` it runs there. Other keywords go into its `spec`."""
    asked = _amounts({"cpu": cpu, "memory": memory, "nvidia.com/gpu": gpu, **(resources or {})})
    limits = {resource: amount for resource, amount in asked.items() if "/" in resource}
    container = {"name": "main", "image": "app", "resources": {"requests": asked, "limits": limits}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **_marks(labels, annotations)},
        "spec": {"containers": [container], **({"nodeName": node} if node else {}), **spec},
    }


def node(
    name: str,
    *,
    cpu: Quantity = 8,
    memory: Quantity = "32Gi",
    gpu: int | None = None,
    resources: Mapping[str, Quantity] | None = None,
    zone: str | None = None,
    labels: Texts | None = None,
    annotations: Texts | None = None,
    taints: Iterable[str] = (),
    **spec: Any,
) -> Json:
    """A Node's manifest. Taints are written as for kubectl: `key=value:NoSchedule`."""
    amounts = _amounts(
        {"cpu": cpu, "memory": memory, "pods": 110, "nvidia.com/gpu": gpu, **(resources or {})}
    )
    all_labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, **_marks(all_labels, annotations)},
        "spec": {"taints": [_taint(text) for text in taints], **spec},
        "status": {"capacity": amounts, "allocatable": dict(amounts)},
    }


class TestCluster:
    """The real engine, on a cluster in memory. Set `now` to move its clock.

    A plugin that fails raises `PluginError`, whose cause is the plugin's own exception.
    """

    __test__ = False

    def __init__(self, policy: Json, plugins: Iterable[type[Plugin]] = ()) -> None:
        self.now = time.time()
        cache = Cluster()
        api = MemoryApi(cache, lambda: self.now)
        self._engine = Engine(
            parse_policy(policy, plugins=plugins), cache, api, 0, lambda: self.now
        )

    def add(self, *objects: Json) -> None:
        """Add objects of any kind, or replace those of the same name."""
        self._load(objects, hold_pods=False)

    def delete(self, manifest: Json) -> None:
        for kind in self._engine.kinds:
            if kind.name == manifest["kind"]:
                self._engine.cluster.delete(kind, kind.key_of(manifest))

    def plugin(self, name: str) -> Any:
        """The running instance of a plugin."""
        return next(each for each in self._engine.plugins if each.name == name)

    def refresh(self) -> None:
        """Call each plugin's `refresh` once."""
        asyncio.run(refresh_once(self._engine))

    def explain(self, manifest: Json) -> Json:
        """What `pilotage explain -o json` gives for the pod."""
        with Explainer(self._engine).explaining(self._parse(manifest)) as explanation:
            if explanation.error:
                raise explanation.error
            return explanation.as_json()

    def fits(self, manifest: Json) -> list[str]:
        """The names of the nodes that would take the pod, sorted."""
        return sorted(self.scores(manifest))

    def reasons(self, manifest: Json) -> dict[str, list[str]]:
        """Why each of the other nodes would not."""
        nodes = self.explain(manifest)["nodes"].items()
        return {
            name: [r["text"] for r in each["reasons"]] for name, each in nodes if each["reasons"]
        }

    def scores(self, manifest: Json, plugin: str | None = None) -> dict[str, float]:
        """Each fitting node's weighted score: one plugin's, or the total."""
        return {
            name: each["scores"].get(plugin, 0) if plugin else each["total"]
            for name, each in self.explain(manifest)["nodes"].items()
            if not each["reasons"]
        }

    def schedule(self, *manifests: Json) -> list[str | None]:
        """Create the pods and bind each to its best node. Gives the nodes, `None` for no node."""
        self.add(*manifests)
        return asyncio.run(self._schedule([POD.key_of(each) for each in manifests]))

    async def _schedule(self, keys: list[str]) -> list[str | None]:
        engine, binds = self._engine, []
        for key in keys:
            waiting = engine.cluster.pods[key]
            if placed := engine.place(waiting, engine.cluster.all_nodes()).placed:
                binds.append((key, waiting.uid, placed.node_name))
        await asyncio.wait_for(asyncio.gather(*(engine.bind(*each) for each in binds)), 30)
        await engine.tasks.finish(5)
        return [engine.cluster.pods[key].node_name or None for key in keys]

    def _parse(self, manifest: Json) -> Pod:
        return self._load([manifest], hold_pods=True).pods[POD.key_of(manifest)]

    def _load(self, objects: Iterable[Json], hold_pods: bool) -> Loader:
        loader = Loader(self._engine.cluster, self._engine.kinds, hold_pods=hold_pods)
        for each in objects:
            loader.add(copy.deepcopy(each), "test")
        loader.finish()
        return loader


def cluster(
    *objects: Json,
    plugins: Iterable[type[Plugin] | str] = (),
    args: Mapping[str, Json] | None = None,
) -> TestCluster:
    """A cluster with the default profile and these `plugins`. `args` are by plugin name."""
    listed = list(plugins)
    enabled = [{"name": each if isinstance(each, str) else each.name} for each in listed]
    profile = {
        "plugins": {"multiPoint": {"enabled": enabled}},
        "pluginConfig": [{"name": name, "args": each} for name, each in (args or {}).items()],
    }
    classes = [each for each in listed if not isinstance(each, str)]
    made = TestCluster({"mode": "decide", "profiles": [profile]}, classes)
    made.add(*objects)
    return made


def _amounts(given: Mapping[str, Quantity | None]) -> dict[str, str]:
    return {resource: str(amount) for resource, amount in given.items() if amount is not None}


def _marks(labels: Texts | None, annotations: Texts | None) -> Json:
    return {"labels": dict(labels or {}), "annotations": dict(annotations or {})}


def _taint(text: str) -> Json:
    label, _, effect = text.partition(":")
    key, _, value = label.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}
