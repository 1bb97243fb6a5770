"""What `on_event` is told."""

from dataclasses import dataclass

from pilotage.model import Node, Pod


@dataclass(frozen=True, slots=True)
class PodScheduled:
    """A pod was bound, by anyone. `pod.node_name` says where."""

    pod: Pod


@dataclass(frozen=True, slots=True)
class SchedulingFailed:
    """A scheduler reported a new reason for a pending pod, whether or not it asked Pilotage."""

    pod: Pod
    message: str


@dataclass(frozen=True, slots=True)
class PodPreempted:
    pod: Pod


@dataclass(frozen=True, slots=True)
class NodeAdded:
    node: Node


@dataclass(frozen=True, slots=True)
class NodeRemoved:
    node: Node


Event = PodScheduled | SchedulingFailed | PodPreempted | NodeAdded | NodeRemoved
