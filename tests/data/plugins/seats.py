"""Plugins for the fault tests: a device that only Pilotage hands out, and a view of its cache."""

from pilotage.framework import Plugin, Reject, filter_plugin

SEAT = "example.com/seat"
SEATS = {"0", "1", "2", "3", "4"}


class Seats(Plugin):
    """Each node has five numbered seats, and a pod's Binding says which one it got."""

    resources = (SEAT,)

    def filter(self, pod, node):
        return Reject("no free seat") if SEAT in pod.requests and not _free(node) else None

    def assign(self, pod, node):
        return {SEAT: min(_free(node))} if SEAT in pod.requests else {}


def _free(node):
    return SEATS - {each.annotations.get(SEAT) for each in node.pods}


@filter_plugin
def roll_call(pod, node):
    """Answers a pod of this name with the pods that the cache has on each node."""
    names = sorted(each.name for each in node.pods)
    return Reject(" ".join(["pods:", *names])) if pod.name == "roll-call" else None
