"""DaemonSet pods, which each have their one node, so that no choice of ours helps them."""

from pilotage.framework import Pod


def is_daemon(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "DaemonSet"
