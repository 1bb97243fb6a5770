"""Coscheduling."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, field_validator

from pilotage.framework import Arguments, Gang, Plugin, Pod, Reject
from pilotage.model import HOSTNAME, BadInput, Kind
from pilotage_plugins.gangs.dialect import Dialect
from pilotage_plugins.gangs.explicit import Explicit
from pilotage_plugins.gangs.job import GANG, MarkedJob
from pilotage_plugins.gangs.jobset import JobSet
from pilotage_plugins.gangs.kai import Kai
from pilotage_plugins.gangs.kubeflow import Kubeflow
from pilotage_plugins.gangs.kueue import Kueue
from pilotage_plugins.gangs.lws import LeaderWorkerSet
from pilotage_plugins.gangs.marks import mark, short
from pilotage_plugins.gangs.min_resources import shortage
from pilotage_plugins.gangs.pod_group import Koordinator
from pilotage_plugins.gangs.ray import Ray
from pilotage_plugins.gangs.topology import with_topology
from pilotage_plugins.gangs.volcano import ENQUEUEING, Enqueuer
from pilotage_plugins.gangs.yunikorn import YuniKorn

LABEL_KEY = r"^([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"

# The first that knows a pod has it. Operators go before Kueue and YuniKorn, whose marks on the
# same pods do not tell in which steps they are made.
_INFERRED = (Kai, Koordinator, Kubeflow, JobSet, LeaderWorkerSet, Ray, Kueue, YuniKorn, MarkedJob)


def _opts_out(pod: Pod) -> bool:
    return mark(pod, GANG).strip().lower() == "false"


def _opted_out_in(pod: Pod) -> str | None:
    stays = not (pod.terminating or pod.phase == "Failed")
    return pod.namespace if stays and _opts_out(pod) else None


class Coscheduling(Plugin):
    """Starts a gang of pods whole or not at all."""

    class Args(Arguments):
        permit_waiting_time_seconds: float = Field(60, gt=0, le=600)
        pod_group_backoff_seconds: int = Field(
            0,
            ge=0,
            description="Accepted from scheduler-plugins, with no effect: a gang that does not "
            "fit holds no room, and is tried again when the cluster changes.",
        )
        infer_gangs: bool = Field(
            False, description="Find gangs from what operators put on pods and their owners."
        )
        topology_levels: list[Annotated[str, Field(pattern=LABEL_KEY)]] = Field(
            [],
            max_length=16,
            description="Node labels, widest first. A gang takes the fewest values of each.",
        )
        enqueue_volcano_groups: bool = Field(
            False,
            description="Set Volcano's pending PodGroups to Inqueue, so that their operators "
            "create pods. Only for clusters in which Volcano's scheduler does not run.",
        )

        @field_validator("topology_levels")
        @classmethod
        def _in_order(cls, levels: list[str]) -> list[str]:
            if len(set(levels)) < len(levels):
                raise ValueError("a level is listed twice")
            if HOSTNAME in levels[:-1]:
                raise ValueError(f"the widest level goes first, so {HOSTNAME} must be the last")
            return levels

    args: Args
    kinds: Collection[Kind[Any]] = Explicit.kinds

    def __init__(self) -> None:
        self._explicit = Explicit(self)
        self._inferred = [each(self) for each in _INFERRED] if self.args.infer_gangs else []
        dialects = self._explicit, *self._inferred
        self.kinds = tuple(dict.fromkeys(kind for each in dialects for kind in each.kinds))
        self._enqueuer = Enqueuer(self)
        if self.args.enqueue_volcano_groups:
            self.permissions = ENQUEUEING
        else:
            self.while_leading = None  # type: ignore[assignment]

    def gang_name(self, pod: Pod) -> str | None:
        return short(self._dialect_of(pod)[1]) or None

    def gang(self, pod: Pod, members: Collection[Pod]) -> Gang | Reject:
        dialect, name = self._dialect_of(pod)
        if not name:  # Its owner has gone, or has not come, since the pod was filed.
            return Gang(1, self.args.permit_waiting_time_seconds)
        try:
            found = dialect.read(pod, members)
            if dialect is not self._explicit:
                outside = self.cluster.pods.having(_opted_out_in, pod.namespace)
                found = found.without(sum(dialect.name(each) == name for each in outside))
            gang = Gang(
                max(found.size, 1),
                timeout_seconds=found.timeout_seconds or self.args.permit_waiting_time_seconds,
                source=found.source,
                roles=found.roles,
            )
            gang = with_topology(gang, self.cluster, self.args.topology_levels, members, found)
        except BadInput as error:
            return Reject(str(error), unresolvable=True)
        if len(members) < found.size:
            return gang
        return shortage(self.cluster, found.min_resources, members) or gang

    async def while_leading(self) -> None:
        await self._enqueuer.enqueue()

    def _dialect_of(self, pod: Pod) -> tuple[Dialect, str]:
        """With the name of the pod's gang, which is empty if it has none."""
        if name := self._explicit.name(pod):
            return self._explicit, name
        if self._inferred and not _opts_out(pod):
            for dialect in self._inferred:
                if (name := dialect.name(pod)) is not None:
                    return dialect, name
        return self._explicit, ""
