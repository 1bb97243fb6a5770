"""How long a pod has run."""

from pilotage.framework import Pod


def running_since(pod: Pod) -> float:
    """When its containers last started, or the nearest time that is known."""
    return pod.running_since or pod.started or pod.scheduled or pod.created
