"""The public plugin API. What this module exports is kept from release to release."""

from pilotage.cluster import (
    ClusterView,
    Floats,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    PodQuery,
)
from pilotage.framework.api import Api, ApiError, Room
from pilotage.framework.events import (
    Event,
    NodeAdded,
    NodeRemoved,
    PodPreempted,
    PodScheduled,
    SchedulingFailed,
)
from pilotage.framework.evicting import evict_all
from pilotage.framework.gangs import Gang, Role, Subgroup
from pilotage.framework.plugin import Arguments, Plugin, filter_plugin, score_plugin
from pilotage.framework.queueing import Evict, Move, Unit, WaitFor
from pilotage.framework.reports import Device, Finding, QueueReport
from pilotage.framework.verdicts import SKIP, Fix, Permission, Reject, Rejection, Skip
from pilotage.framework.wording import some_of
from pilotage.model import Node, Pod

__all__ = [
    "SKIP",
    "Api",
    "ApiError",
    "Arguments",
    "ClusterView",
    "Device",
    "Event",
    "Evict",
    "Finding",
    "Fix",
    "Floats",
    "Gang",
    "Ints",
    "Mask",
    "Move",
    "Node",
    "NodeAdded",
    "NodeInfo",
    "NodeRemoved",
    "Nodes",
    "Permission",
    "Plugin",
    "Pod",
    "PodPreempted",
    "PodQuery",
    "PodScheduled",
    "QueueReport",
    "Reject",
    "Rejection",
    "Role",
    "Room",
    "SchedulingFailed",
    "Skip",
    "Subgroup",
    "Unit",
    "WaitFor",
    "evict_all",
    "filter_plugin",
    "score_plugin",
    "some_of",
]
