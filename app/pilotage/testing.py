"""Builders for testing a plugin without a cluster.

world = cluster(node("a"), node("b", annotations={"ops/maintenance": "soon"}),
                plugins=[MaintenanceWindow])
assert world.fits(pod("web")) == ["a"]
"""

import asyncio
import copy
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any

from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.runtime.watchdog import watchdog
from pilotage.framework import Plugin
from pilotage.framework.policy import parse_policy
from pilotage.insight.explainer import Explainer
from pilotage.model import HOSTNAME, POD, ZONE, Json, Pod
from pilotage.model.errors import did_you_mean
from pilotage.offline.loader import Loader
from pilotage.simulator.queue import Entry
from pilotage.simulator.scheduler import Scheduler
from pilotage.simulator.simulation import Simulation

__all__ = ["PluginError", "TestCluster", "cluster", "node", "pod"]

Quantity = str | int | float
Texts = Mapping[str, str]

# The fields of the two specs, as of Kubernetes 1.35.
_POD_FIELDS = (
    *("activeDeadlineSeconds", "affinity", "automountServiceAccountToken", "containers"),
    *("dnsConfig", "dnsPolicy", "enableServiceLinks", "ephemeralContainers", "hostAliases"),
    *("hostIPC", "hostNetwork", "hostPID", "hostUsers", "hostname", "hostnameOverride"),
    *("imagePullSecrets", "initContainers", "nodeName", "nodeSelector", "os", "overhead"),
    *("preemptionPolicy", "priority", "priorityClassName", "readinessGates", "resourceClaims"),
    *("restartPolicy", "runtimeClassName", "schedulerName", "schedulingGates", "schedulingGroup"),
    *("securityContext", "serviceAccount", "serviceAccountName", "setHostnameAsFQDN", "subdomain"),
    *("shareProcessNamespace", "terminationGracePeriodSeconds", "tolerations", "volumes"),
    *("topologySpreadConstraints", "workloadRef"),
)
_NODE_FIELDS = ("configSource", "externalID", "podCIDR", "podCIDRs", "providerID", "unschedulable")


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
    _check_keywords("pod", spec, _POD_FIELDS)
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
    _check_keywords("node", spec, _NODE_FIELDS)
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


class _InOrder(Scheduler):
    """Tries pods in the order given, preempts nobody, and raises what fails."""

    def _queue_key(self, _pod: Pod) -> int:
        return 0

    def _preempt(self, _pod: Pod) -> bool:
        return False

    def _fail(self, _entry: Entry, error: AttemptError) -> None:
        raise error


class TestCluster:
    """The real engine, on a cluster in memory. Set `now` to move its clock.

    A plugin that fails raises `PluginError`, whose cause is the plugin's own exception.
    """

    __test__ = False

    def __init__(self, policy: Json, plugins: Iterable[type[Plugin]] = ()) -> None:
        parsed, start = parse_policy(policy, plugins=plugins), float(int(time.time()))
        self._simulation = Simulation(parsed, seed=0, start=start, scheduler=_InOrder)
        self._engine = self._simulation.engine

    @property
    def now(self) -> float:
        return self._simulation.now

    @now.setter
    def now(self, moment: float) -> None:
        self._simulation.now = moment

    def add(self, *objects: Json) -> None:
        """Add objects of any kind, or replace those of the same name."""
        with self._deadlines():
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
        with self._deadlines():
            asyncio.run(self._engine.loop.refresh())

    def explain(self, manifest: Json) -> Json:
        """What `pilotage explain -o json` gives for the pod."""
        parsed = self._parse(manifest)
        with (
            self._deadlines(),
            self._queue_walked(),
            Explainer(self._engine).explaining(parsed) as found,
        ):
            if found.error:
                raise found.error
            return found.as_json()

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
        with self._deadlines():
            return asyncio.run(self._schedule([POD.key_of(each) for each in manifests]))

    async def _schedule(self, keys: list[str]) -> list[str | None]:
        simulation, engine, pods = self._simulation, self._engine, self._engine.cluster.pods
        gangs = dict.fromkeys(engine.status.gang_of(pods[key]) for key in keys)
        fellows = [each.key for gang in gangs for each in engine.status.members(gang)]
        queued = [
            key for key, each in pods.items() if each.pending and engine.status.is_queued(each)
        ]
        for key in dict.fromkeys((*keys, *fellows, *queued)):
            if pods[key].pending:
                simulation.submit(pods[key])
        try:
            await simulation.work()
            await engine.finish(5)
        finally:
            # A pod that found no node stays pending. Only a queued one competes with later ones.
            await simulation.scheduler.drop_binds()
            for uid in list(simulation.queue.entries):
                simulation.queue.remove(uid)
            engine.stand_down("the test has moved on")
        return [pods[key].node_name or None for key in keys]

    def _deadlines(self) -> AbstractContextManager[None]:
        """Only for audited plugins, since the timer's signal gets in a debugger's way."""
        return watchdog.enforcing() if self._engine.profiles.all_audited else nullcontext()

    @contextmanager
    def _queue_walked(self) -> Iterator[None]:
        self._engine.loop.walk_queue()
        try:
            yield
        finally:
            self._engine.cancel_plans("the test has moved on")

    def _parse(self, manifest: Json) -> Pod:
        return self._load([manifest], hold_pods=True).pods[POD.key_of(manifest)]

    def _load(self, objects: Iterable[Json], hold_pods: bool) -> Loader:
        loader = Loader(self._engine.cluster, self._engine.kinds, hold_pods=hold_pods)
        for each in objects:
            loader.add(self._dated(copy.deepcopy(each)), "test")
        loader.finish()
        return loader

    def _dated(self, manifest: Json) -> Json:
        """A new pod is created now, and one that replaces its namesake keeps that one's age."""
        if manifest.get("kind") == "Pod" and isinstance(manifest.get("metadata"), dict):
            known = self._engine.cluster.pods.get(POD.key_of(manifest))
            created = datetime.fromtimestamp(known.created if known else self.now, UTC)
            manifest["metadata"].setdefault("creationTimestamp", created.isoformat())
        return manifest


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


def _check_keywords(builder: str, given: Iterable[str], fields: tuple[str, ...]) -> None:
    """It only warns, since a test may want a manifest that is wrong."""
    for keyword in given:
        if keyword not in fields:
            hint = did_you_mean(keyword, fields)
            problem = f"{keyword!r} is neither its argument nor a field of the spec"
            warnings.warn(f"{builder}(): {problem}.{hint}", stacklevel=3)


def _amounts(given: Mapping[str, Quantity | None]) -> dict[str, str]:
    return {resource: str(amount) for resource, amount in given.items() if amount is not None}


def _marks(labels: Texts | None, annotations: Texts | None) -> Json:
    return {"labels": dict(labels or {}), "annotations": dict(annotations or {})}


def _taint(text: str) -> Json:
    label, _, effect = text.partition(":")
    key, _, value = label.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}
