"""What the plugins of all profiles report about nodes, pods and the cluster."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real

from pilotage.cluster import NodeInfo
from pilotage.engine.engine import Engine
from pilotage.engine.runtime.hooks import Hook
from pilotage.framework import SKIP, Device, Finding
from pilotage.insight.diagnosis.entries import MAX_DETAILS, SEVERITIES, Entry
from pilotage.insight.steps import Steps
from pilotage.model import Pod

# Time-slicing multiplies a node's GPUs, and a slip of the pen may do so without end.
MAX_DEVICES = 1024

Usage = Mapping[str, float]


def gpu_resource(node: NodeInfo) -> str:
    """The name under which a node offers GPUs, or none."""
    for resource, amount in node.allocatable.items():
        if amount and resource.endswith(("/gpu", "/i915")):
            return resource
    return ""


class Readings:
    """A plugin that fails, or answers with nonsense, is left out: a report is no attempt."""

    def __init__(self, engine: Engine) -> None:
        self._findings, self._devices, self._node_usage, self._pod_usage = (
            engine.profiles.hooks(name)
            for name in ("findings", "devices", "node_usage", "pod_usage")
        )
        self._status = engine.status
        # The plugins that have told of real use so far.
        self.usage_sources: set[str] = set()

    def node_usage(self, node: NodeInfo) -> Usage:
        return self._usage(self._node_usage, node)

    def pod_usage(self, pod: Pod) -> Usage:
        return self._usage(self._pod_usage, pod)

    def devices(self, node: NodeInfo) -> list[Device]:
        """As a plugin knows them, or else whole GPUs, handed out in the order of the pods."""
        for hook in self._devices:
            found = hook.quietly(node)
            if found is not SKIP and found and all(map(_is_device, found)):
                return list(found[:MAX_DEVICES])
        if not (resource := gpu_resource(node)):
            return []
        total = min(node.allocatable[resource], MAX_DEVICES)
        pods: Iterable[Pod] = node.pods
        if node.free(resource) < 0:  # Victims keep their GPUs until they have left.
            pods = sorted(pods, key=lambda each: self._status.place_of(each) is not None)
        holders = [
            pod.key
            for pod in pods
            for _ in range(min(pod.spec.demand.held.get(resource, 0), total))
        ]
        return [
            Device(f"GPU {number}", shares=tuple((key, 1) for key in holders[number : number + 1]))
            for number in range(total)
        ]

    def findings(self) -> Steps[list[Entry]]:
        entries: dict[Entry, None] = {}
        for hook in self._findings:
            found = hook.quietly()
            if found is SKIP or not all(isinstance(each, Finding) for each in found):
                entries[_failure(hook)] = None
            else:
                entries |= {_entry(hook, each): None for each in found}
            yield
        return list(entries)

    def _usage(self, hooks: list[Hook], subject: NodeInfo | Pod) -> Usage:
        for hook in hooks:
            usage = hook.quietly(subject)
            if isinstance(usage, Mapping) and usage and all(map(_is_amount, usage.values())):
                self.usage_sources.add(hook.plugin)
                return {resource: float(amount) for resource, amount in usage.items()}
        return {}


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float | Real) and 0 <= float(value) < math.inf


def _is_device(value: object) -> bool:
    return isinstance(value, Device) and all(_is_amount(part) for _, part in value.shares)


def _entry(hook: Hook, finding: Finding) -> Entry:
    details = [finding.details] if isinstance(finding.details, str) else list(finding.details)
    return Entry(
        str(finding.title),
        check=hook.plugin,
        severity=finding.severity if finding.severity in SEVERITIES else "warning",
        advice=str(finding.advice),
        details=tuple(map(str, details[:MAX_DETAILS])),
        omitted=max(len(details) - MAX_DETAILS, 0),
    )


def _failure(hook: Hook) -> Entry:
    return Entry(
        f"The plugin {hook.plugin} could not report its findings",
        check=hook.plugin,
        advice="Its findings() must yield Findings. If it raised, the log has the error.",
    )
