"""The policy's profiles, each with its plugins running."""

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.framework import Api, Plugin
from pilotage.framework.plugin import Host
from pilotage.framework.policy import Policy
from pilotage.model import Pod

MAX_SERVED = 64


class Profiles:
    """`served` names the schedulers whose pods are ours: the profiles, and whoever has called."""

    def __init__(self, policy: Policy, cluster: Cluster, api: Api, clock: Clock) -> None:
        self.pipelines = {
            each.name: Pipeline(
                each, Host(cluster, api, clock.now, clock.changed_outside, set()), cluster
            )
            for each in policy.profiles
        }
        self.first = next(iter(self.pipelines.values()))
        self.served = set(self.pipelines)

    @property
    def plugins(self) -> list[Plugin]:
        return [each for line in self.pipelines.values() for each in line.plugins.values()]

    def of(self, pod: Pod) -> Pipeline:
        return self.pipelines.get(pod.spec.scheduler_name, self.first)

    def hooks(self, name: str) -> list[Hook]:
        """That method of every plugin of every profile."""
        return [hook for line in self.pipelines.values() for hook in line.hooks(name)]

    def serves(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self.served

    def note_caller(self, pod: Pod) -> bool:
        """Serve the scheduler that asks about this pod. Returns whether it is a new one."""
        if self.serves(pod) or len(self.served) >= MAX_SERVED:
            return False
        self.served.add(pod.spec.scheduler_name)
        return True
