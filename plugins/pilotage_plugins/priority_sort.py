"""PrioritySort."""

from pilotage.framework import Plugin, Pod


class PrioritySort(Plugin):
    """Orders waiting pods by priority. Equal pods keep their order of arrival."""

    def queue_key(self, pod: Pod) -> int:
        return -pod.priority
