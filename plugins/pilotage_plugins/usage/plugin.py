"""The base of the plugins that judge by real use."""

import asyncio
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pilotage.framework import (
    ClusterView,
    Finding,
    Floats,
    NodeInfo,
    Nodes,
    Permission,
    Plugin,
    Pod,
    some_of,
)
from pilotage_plugins.usage.forecast import Arrival, Forecast
from pilotage_plugins.usage.metrics_server import GROUP, MetricsServer
from pilotage_plugins.usage.prometheus import Prometheus
from pilotage_plugins.usage.sample import MAX_WINDOW_SECONDS, RESOURCES, Sample, SourceError, Usage
from pilotage_plugins.usage.settings import Source, UsageArgs

# Less than `explain` waits for outside data, so that it can say why there is none.
TIMEOUT_SECONDS = 4.0
POD_INTERVAL_SECONDS = 60.0
# How long a pod that has not begun to run is expected to: while it starts, and once it fails to.
STARTING_SECONDS, STALLED_SECONDS = 3600, 300

# The first source that a policy names, for its plugins that name none.
_named_sources: WeakKeyDictionary[ClusterView, Source] = WeakKeyDictionary()


def _in_use_since(pod: Pod) -> float:
    """A pod that the kubelet has accepted may pull images for minutes before it uses anything."""
    if pod.started and pod.phase == "Pending":
        return pod.started + (STALLED_SECONDS if pod.stalled else STARTING_SECONDS)
    # The API server drops the fraction of a second.
    return (pod.running_since or pod.scheduled or pod.started or pod.created) + 1


class UsagePlugin(Plugin):
    """Keeps a forecast of each node's use, and reports on its source."""

    args: UsageArgs
    normalized = True
    # The resources that the plugin judges by.
    needs: tuple[str, ...] = RESOURCES

    def __init__(self) -> None:
        self.refresh_seconds = self.args.interval_seconds
        self.forecast = Forecast(self.cluster)
        self._problem = "it has not answered yet"
        self._pods: dict[str, Usage] = {}
        self._pods_wanted, self._pods_read = True, -math.inf
        if self.args.source:
            _named_sources.setdefault(self.cluster, self.args.source)

    def estimate(self, pod: Pod) -> Usage:
        """What a pod is taken to use until it has been measured."""
        raise NotImplementedError

    def measured(self, nodes: Nodes) -> dict[str, Floats]:
        """The forecast by resource. It is NaN for a node that has no fresh sample."""
        return self.forecast.use(nodes, self._stale_before)

    def percent_with(self, pod: Pod, nodes: Nodes) -> dict[str, Floats]:
        """How full the pod would leave each node: by use where it is known, else by requests."""
        measured, estimate, percent = self.measured(nodes), self.estimate(pod), {}
        for resource in self.needs:
            asked = float(pod.spec.demand.padded_requests.get(resource, 0))
            total = np.where(
                np.isnan(measured[resource]),
                nodes.requested(resource, padded=True) + asked,
                measured[resource] + float(estimate[resource]),
            )
            percent[resource] = 100 * total / np.maximum(nodes.allocatable(resource), 1)
        return percent

    def add_pod(self, pod: Pod, node: NodeInfo) -> None:
        known = self.cluster.pods.get(pod.key)
        bound = known and (known.uid, known.node_name) == (pod.uid, node.name)
        since = _in_use_since(pod) if bound else math.inf
        if since > self._horizon:
            self.forecast.add(node.name, pod.uid, Arrival(since, self.estimate(pod)))

    def remove_pod(self, pod: Pod, node: NodeInfo) -> None:
        self.forecast.remove(node.name, pod.uid)

    async def refresh(self) -> None:
        deadline = asyncio.get_running_loop().time() + TIMEOUT_SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                samples, self._problem = await self._source.nodes(self.now()), ""
        except (SourceError, TimeoutError) as error:
            # The last samples go too: a node that was busy then must not stay closed.
            samples, self._pods = {}, {}
            self._problem = str(error)[:300] or f"no answer within {TIMEOUT_SECONDS:g} s"
        self.forecast.replace(samples, self._horizon)
        self.changed()
        # The list of pods is long and no decision needs it, so it is read again only on demand.
        due = self._pods_wanted and self.now() >= self._pods_read + POD_INTERVAL_SECONDS
        if samples and due and self.args.pod_usage:
            self._pods_wanted, self._pods_read = False, self.now()
            try:
                async with asyncio.timeout_at(deadline):
                    self._pods = await self._source.pods()
            except (SourceError, TimeoutError):
                self._pods = {}

    def data_to_record(self) -> dict[str, Any]:
        return {name: list(sample) for name, sample in self.forecast.samples.items()}

    def use_recorded_data(self, data: dict[str, Any]) -> None:
        self.forecast.replace({name: Sample(*each) for name, each in data.items()}, self._horizon)
        self.changed()

    def node_usage(self, node: NodeInfo) -> Usage | None:
        sample = self.forecast.samples.get(node.name)
        return sample.usage if sample and sample.end >= self._stale_before else None

    def pod_usage(self, pod: Pod) -> Usage | None:
        self._pods_wanted = True
        return self._pods.get(pod.key) if self._pods_read >= self._stale_before else None

    def notes(self, _pod: Pod) -> Iterator[str]:
        if fallback := self._fallback():
            yield fallback

    def findings(self) -> Iterator[Finding]:
        if fallback := self._fallback():
            yield Finding(
                f"{self.name} falls back to requests",
                advice=f"Check that {self._source.name} is up and measures every node.",
                details=(fallback,),
            )

    def gauges(self) -> dict[str, float]:
        newest = max((each.end for each in self.forecast.samples.values()), default=math.nan)
        return {
            "source_up": int(not self._problem),
            "sample_age_seconds": self.now() - newest,
            "nodes_without_sample": len(self._unmeasured()),
        }

    @property
    def permissions(self) -> list[Permission]:  # type: ignore[override]
        if not isinstance(self._source, MetricsServer):
            return []
        plurals = ("nodes", "pods") if self.args.pod_usage else ("nodes",)
        return [Permission(GROUP, plural, ("list",)) for plural in plurals]

    @cached_property
    def _source(self) -> MetricsServer | Prometheus:
        """Not known in `__init__`, when the plugin that names it may not exist yet."""
        source = self.args.source or _named_sources.get(self.cluster) or Source()
        return Prometheus(source) if source.type == "Prometheus" else MetricsServer(self.api)

    @property
    def _stale_before(self) -> float:
        return self.now() - self.args.stale_after_seconds

    @property
    def _horizon(self) -> float:
        return self._stale_before - MAX_WINDOW_SECONDS

    def _unmeasured(self) -> Nodes:
        nodes = self.cluster.all_nodes()
        measured = self.measured(nodes)
        return nodes.where(np.isnan(np.sum([measured[each] for each in self.needs], axis=0)))

    def _fallback(self) -> str:
        source = self._source.name
        if self._problem:
            return f"all nodes are judged by requests, as {source} is unavailable: {self._problem}"
        if not (names := sorted(node.name for node in self._unmeasured())):
            return ""
        return (
            f"judged by requests, as the sample from {source} is missing or stale: {some_of(names)}"
        )
