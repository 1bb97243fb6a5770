"""What to use in place of other schedulers' plugins and arguments, for those who migrate."""

from pilotage.framework import upstream

_USAGE = "Pilotage's LoadAware and TargetLoadPacking judge by real use."
_QUOTA = "Pilotage's FairShare reads ElasticQuota objects, and its PoolQuota only caps."
_NONE = "Pilotage has no counterpart, and kube-scheduler lacks it too."

# Those of kubernetes-sigs/scheduler-plugins, then Koordinator's.
PLUGINS = {
    "CapacityScheduling": _QUOTA,
    "PreemptionToleration": "Pilotage's PreemptionGuard reads the same annotations. "
    "Leave DefaultPreemption enabled beside it.",
    "CrossNodePreemption": "Pilotage's Evictor preempts where kube-scheduler cannot.",
    "LoadVariationRiskBalancing": _USAGE,
    "LowRiskOverCommitment": _USAGE,
    **dict.fromkeys(("NodeResourcesAllocatable", "NodeResourceTopologyMatch", "Peaks"), _NONE),
    **dict.fromkeys(("NetworkOverhead", "TopologicalSort", "QOSSort", "PodState"), _NONE),
    **dict.fromkeys(("SySched", "NodeMetadata"), _NONE),
    "ElasticQuota": _QUOTA,
    "LoadAwareScheduling": "Pilotage's LoadAware has the same thresholds.",
    "DeviceShare": "Pilotage's GPUShare shares GPUs, with HAMi's device plugin.",
    **dict.fromkeys(upstream.RETIRED, "kube-scheduler has retired it."),
}

_SOURCE = "Pilotage reads usage from metrics-server or Prometheus: set `source`."
# Of the plugins that have a namesake in scheduler-plugins.
ARGUMENTS = {
    ("TargetLoadPacking", "metricProvider"): _SOURCE,
    ("TargetLoadPacking", "watcherAddress"): _SOURCE,
    ("Coscheduling", "podGroupRejectPercentage"): "Pilotage plans a gang whole: leave it out.",
}
