"""The rule that the demo's policy audits."""

from pilotage.framework import NodeInfo, Pod, Reject, filter_plugin


@filter_plugin
def no_maintenance(_pod: Pod, node: NodeInfo) -> Reject | None:
    if "ops/maintenance" in node.annotations:
        return Reject("node(s) had maintenance planned")
    return None
