"""The public plugin API. What this module exports is kept from release to release."""

from pilotage.cluster import ClusterView, Floats, Ints, Mask, NodeInfo, Nodes, PodQuery
from pilotage.framework.api import Api, ApiError, Room
from pilotage.framework.events import (
    Event,
    NodeAdded,
    NodeRemoved,
    PodPreempted,
    PodScheduled,
    SchedulingFailed,
)
from pilotage.framework.plugin import Arguments, Plugin, filter_plugin, score_plugin
from pilotage.framework.queueing import Unit, WaitFor
from pilotage.framework.reports import Device, Finding
from pilotage.framework.verdicts import SKIP, Fix, Gang, Permission, Reject, Rejection, Skip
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
    "Finding",
    "Fix",
    "Floats",
    "Gang",
    "Ints",
    "Mask",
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
    "Reject",
    "Rejection",
    "Room",
    "SchedulingFailed",
    "Skip",
    "Unit",
    "WaitFor",
    "filter_plugin",
    "score_plugin",
    "some_of",
]
