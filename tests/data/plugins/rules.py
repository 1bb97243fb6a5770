"""Rules that kube-scheduler knows nothing of, for the end-to-end tests."""

from pilotage.framework import Plugin, Reject, filter_plugin, score_plugin

SLOT = "example.com/slot"


@filter_plugin
def no_closed_nodes(pod, node):
    return Reject("node(s) were closed") if "closed" in node.labels else None


@score_plugin
def favourite(pod, node):
    return "favourite" in node.labels


class Slots(Plugin):
    """A resource that only the extender counts. A node's `slots` label says how many it has."""

    resources = (SLOT,)

    def filter(self, pod, node):
        wanted = node.requested.get(SLOT, 0) + pod.requests.get(SLOT, 0)
        if SLOT in pod.requests and wanted > int(node.labels.get("slots", 0)):
            return Reject("node(s) had no free slot")
        return None
