"""kube-scheduler 1.34's own plugins, as its configuration names them."""

# In the order of its default profile, with their score weights.
DEFAULT_PROFILE = {
    "SchedulingGates": 1,
    "PrioritySort": 1,
    "NodeUnschedulable": 1,
    "NodeName": 1,
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodePorts": 1,
    "NodeResourcesFit": 1,
    "VolumeRestrictions": 1,
    "NodeVolumeLimits": 1,
    "VolumeBinding": 1,
    "VolumeZone": 1,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "DynamicResources": 2,  # It scores from 1.35.
    "DefaultPreemption": 1,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
    "DefaultBinder": 1,
}
PREEMPTION = "DefaultPreemption"
PREEMPTION_KEYS = ("apiVersion", "kind", "minCandidateNodesPercentage", "minCandidateNodesAbsolute")
EXTENDER_KEYS = (
    *("urlPrefix", "filterVerb", "preemptVerb", "prioritizeVerb", "bindVerb", "weight"),
    *("enableHTTPS", "tlsConfig", "httpTimeout", "nodeCacheCapable", "managedResources"),
    "ignorable",
)
RESOURCE_FIT = "NodeResourcesFit"
DEVICES = "DynamicResources"
SPREAD = "PodTopologySpread"
POD_AFFINITY = "InterPodAffinity"
# How NodeAffinity rejects a node for its `addedAffinity`.
ADDED_AFFINITY_UNMET = "node(s) didn't match scheduler-enforced node affinity"
# A policy may name these, and Pilotage passes them on without running them.
LEFT_TO_SCHEDULER = frozenset({PREEMPTION, "DefaultBinder"})
# Plugins of later releases, which are passed on with a note. So are a policy's `passOn`.
LATER = frozenset(
    {"NodeDeclaredFeatures", "GangScheduling", "DeferredPodScheduling"}
    | {"TopologyPlacementGenerator", "PodGroupPodsCount"}
)
# kube-scheduler does not start without one plugin at each of these points.
INDISPENSABLE = {"queueSort": "PrioritySort", "bind": "DefaultBinder"}
# These do more in kube-scheduler than to judge nodes.
_MORE_THAN_JUDGES = {
    "SchedulingGates",
    "PrioritySort",
    "VolumeBinding",
    DEVICES,
    *LEFT_TO_SCHEDULER,
}
MAY_TAKE_OVER = frozenset(DEFAULT_PROFILE) - _MORE_THAN_JUDGES
# Plugins of earlier releases. Configurations still disable them, which kube-scheduler accepts.
RETIRED = (
    *("EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits", "SelectorSpread"),
    *("NodeResourcesLeastAllocated", "NodeResourcesMostAllocated", "RequestedToCapacityRatio"),
    *("NodeLabel", "NodePreferAvoidPods", "ServiceAffinity"),
)
