"""The policy's profiles, each with its plugins running."""

from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.runtime.audited import audited_pipelines
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.framework import Api, Plugin
from pilotage.framework.plugin import Host
from pilotage.framework.points import QUEUE_HOOKS
from pilotage.framework.policy import Policy
from pilotage.model import Kind, Pod
from pilotage.model.pod_spec import QUEUE_GATE

MAX_SERVED = 64


class Profiles:
    """`served` names the schedulers whose pods are ours: the profiles, and whoever has called.

    `queueing` has the pipelines in which a plugin has a queue hook. `audited` has, for each
    pipeline, those of its audited plugins, which count for nothing else here.
    """

    def __init__(self, policy: Policy, cluster: Cluster, api: Api, clock: Clock) -> None:
        self.pipelines: dict[str, Pipeline] = {}
        self.audited: dict[Pipeline, list[Pipeline]] = {}
        for profile in policy.profiles:
            host = Host(cluster, api, clock.now, clock.changed_outside, set())
            pipeline = self.pipelines[profile.name] = Pipeline(profile, host, cluster)
            self.audited[pipeline] = audited_pipelines(profile, host, cluster)
        self.all_audited = [each for lines in self.audited.values() for each in lines]
        self.with_audited = [*self.pipelines.values(), *self.all_audited]
        self.first = next(iter(self.pipelines.values()))
        self.served = set(self.pipelines)
        self.queueing = {
            each for each in self.pipelines.values() if any(map(each.hooks, QUEUE_HOOKS))
        }

    @property
    def plugins(self) -> list[Plugin]:
        return [each for line in self.pipelines.values() for each in line.plugins.values()]

    def of(self, pod: Pod) -> Pipeline:
        return self.pipelines.get(pod.spec.scheduler_name, self.first)

    def hooks(self, name: str) -> list[Hook]:
        """That method of every plugin of every profile."""
        return [hook for line in self.pipelines.values() for hook in line.hooks(name)]

    def reads_for(self, kind: Kind[Any], hook: str) -> bool:
        """Whether a plugin with that method watches this kind."""
        return any(kind in each.kinds and hasattr(each, hook) for each in self.plugins)

    def serves(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self.served

    def queues(self, pod: Pod) -> bool:
        """Whether the pod waits in Pilotage's queue."""
        if not (self.queueing or pod.spec.gates):
            return False
        return self.serves(pod) and (QUEUE_GATE in pod.spec.gates or self.of(pod) in self.queueing)

    def note_caller(self, pod: Pod) -> bool:
        """Serve the scheduler that asks about this pod. Returns whether it is a new one."""
        if self.serves(pod) or len(self.served) >= MAX_SERVED:
            return False
        self.served.add(pod.spec.scheduler_name)
        return True
