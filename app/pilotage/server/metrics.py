"""Prometheus metrics. All but the latencies are read from the engine's own records when scraped."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pilotage.engine.shadow import ShadowEngine
from pilotage.model.version import VERSION
from pilotage.server.log_writer import log_writer
from pilotage.server.service import Service

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
MAX_GAUGES_A_PLUGIN = 100
VERBS = ("filter", "prioritize", "preempt", "bind", "shadow")
ACTIONS = ("wake", "steer", "recall", "evict", "ungate", "event", "move", "move_search")
TEAM_GAUGES = {
    "held": "What a team's queue holds, in cores, bytes or devices.",
    "guarantee": "What it may always take back.",
    "share": "What it is owed now: its guarantee, and its part of the surplus.",
    "demand": "What it holds and waits for.",
}
AUDIT_COUNTERS = {
    "audited_pods": ("refused", "Bound pods that it would have refused on their node."),
    "audited_choices": ("differed", "Bound pods that its score would have sent elsewhere."),
}
WAIT_BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


def make_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Records(service))
    seconds = Histogram(
        "pilotage_decision_seconds",
        "Time to decide. For bind it includes the API server, and any wait for a gang.",
        ["verb"],
        buckets=BUCKETS,
        registry=registry,
    )
    by_verb = {verb: seconds.labels(verb) for verb in VERBS}
    service.engine.history.observers.append(lambda each: by_verb[each.verb].observe(each.seconds))
    waits = Histogram(
        "pilotage_queue_wait_seconds",
        "From a queued pod's creation until it was bound.",
        buckets=WAIT_BUCKETS,
        registry=registry,
    )
    service.engine.history.wait_observers.append(waits.observe)
    return registry


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    values: float | Mapping[Any, float],
    *labels: str,
) -> Metric:
    """`values` is keyed by one label's value, or by a tuple of them."""
    metric = kind(f"pilotage_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        metric.add_metric(list(key) if isinstance(key, tuple) else [key], value)
    return metric


gauge, total = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)


class _Records(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._engine = service, service.engine

    def collect(self) -> Iterable[Metric]:
        dropped = total("log_lines_dropped", "Lines that the log did not take.", log_writer.dropped)
        parts = self._policy(), self._cache(), self._decisions(), self._queue(), self._plugins()
        return [*chain(*parts), dropped]

    def _policy(self) -> Iterator[Metric]:
        yield gauge("policy_info", "The policy that runs.", {self._engine.policy.id: 1}, "id")
        outdated = self._service.policy_watch.outdated
        yield gauge("policy_outdated", "1 while the policy on disk is another.", outdated)

    def _cache(self) -> Iterator[Metric]:
        service, cluster = self._service, self._engine.cluster
        yield gauge("ready", "1 while Pilotage answers.", not service.why_not_ready())
        if leadership := service.leadership:
            meaning = "1 while it leads, in the Lease's current term."
            yield gauge("leading", meaning, leadership.leading)
        yield gauge(
            "cache_staleness_seconds", "Since the cache was last confirmed.", service.staleness
        )
        objects: Counter[str] = Counter()
        for kind in (each for each in self._engine.kinds if each is not VERSION):
            objects[kind.name] += len(cluster.objects(kind))
        yield gauge("cache_objects", "Objects in the cache.", objects, "kind")
        yield gauge("cache_indexes", "Indexes that are built now.", cluster.index_count())
        lists, failures, unreadable = Counter[str](), Counter[str](), Counter[str]()
        for watcher in service.informers.watchers if service.informers else ():
            lists[watcher.kind.name] += watcher.relists
            failures[watcher.kind.name] += watcher.failures
            unreadable[watcher.kind.name] += len(watcher.unreadable)
        yield total("lists", "Full lists, the first included.", lists, "kind")
        yield total("watch_failures", "Lists and watches that failed.", failures, "kind")
        yield gauge("unreadable_objects", "Objects that cannot be parsed.", unreadable, "kind")

    def _decisions(self) -> Iterator[Metric]:
        engine = self._engine
        yield total("decisions", "Calls answered.", engine.history.totals, "verb", "outcome")
        yield from self._by_plugin()
        status = engine.status
        yield gauge(
            "claims", "Pods that hold room and are not yet seen bound.", status.claims, "state"
        )
        yield gauge("waiting_pods", "Pods that Pilotage rejected.", status.rejected_pods)
        yield gauge("gang_plans", "Gangs whose members are arriving.", status.starting_gangs)
        actions = {action: engine.history.actions[action] for action in ACTIONS}
        yield total(
            "actions",
            "Pods woken, steered, recalled, evicted, ungated, moved or given an Event, and "
            "searches for moves.",
            actions,
            "action",
        )
        if isinstance(engine, ShadowEngine):
            meaning = "Placements compared, by the plugin that disagreed."
            yield total("shadow_pods", meaning, engine.compared, "outcome", "plugin")

    def _by_plugin(self) -> Iterator[Metric]:
        """Each series starts at 0, or its first step would be lost to `increase`."""
        history, profiles = self._engine.history, self._engine.policy.profiles
        filters = (name for each in profiles for name in each.points["filter"])
        rejections = {**dict.fromkeys(filters, 0), **history.rejections}
        yield total("rejections", "Attempts in which it rejected a node.", rejections, "plugin")
        audited = [name for each in profiles for name in each.audited]
        for name, (outcome, meaning) in AUDIT_COUNTERS.items():
            pods = {plugin: history.objections[plugin, outcome] for plugin in audited}
            yield total(name, meaning, pods, "plugin")

    def _queue(self) -> Iterator[Metric]:
        queue, now = self._engine.status.queue_totals, self._engine.now()
        units = {"waiting": queue.waiting, "blocked": queue.blocked}
        yield gauge("queue_units", "Lone pods and gangs in the queue.", units, "state")
        yield gauge("queue_reservations", "Units that hold a reservation.", queue.reservations)
        oldest = max(now - (queue.oldest_since or now), 0)
        yield gauge("queue_oldest_seconds", "The age of the oldest waiting unit.", oldest)
        teams = self._engine.status.queues()
        for name, meaning in TEAM_GAUGES.items():
            amounts = {(q.name, r): n for q in teams for r, n in getattr(q, name).items()}
            yield gauge(f"queue_{name}", meaning, amounts, "queue", "resource")

    def _plugins(self) -> Iterator[Metric]:
        seconds: dict[tuple[str, str], float] = {}
        calls, failures = Counter[tuple[str, str]](), Counter[tuple[str, ...]]()
        gauges: dict[tuple[str, str], float] = {}
        for pipeline in self._engine.profiles.with_audited:
            for key, hook in pipeline.all_hooks.items():
                seconds[key] = seconds.get(key, 0) + hook.seconds
                calls[key] += hook.calls
                failures.update({(*key, cause): count for cause, count in hook.failures.items()})
            for hook in pipeline.hooks("gauges"):
                if isinstance(reported := hook.quietly(), Mapping):
                    for name, value in list(reported.items())[:MAX_GAUGES_A_PLUGIN]:
                        number = value if isinstance(value, int | float) else math.nan
                        gauges[hook.plugin, str(name)] = number
        dropped = self._engine.status.dropped_events
        yield total("plugin_seconds", "Time spent in plugins.", seconds, "plugin", "hook")
        yield total("plugin_calls", "Calls of plugins.", calls, "plugin", "hook")
        yield total("plugin_failures", "Calls that failed.", failures, "plugin", "hook", "cause")
        yield gauge("plugin_gauge", "What plugins report.", gauges, "plugin", "name")
        yield total("events_dropped", "Events that a slow listener lost.", dropped, "plugin")
