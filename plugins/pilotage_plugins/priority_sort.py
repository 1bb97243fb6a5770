"""PrioritySort."""

from pilotage.framework import Plugin, Pod


class PrioritySort(Plugin):
    """Orders the simulated queue by priority. Equal pods keep their order of arrival."""

    def queue_key(self, pod: Pod) -> int:
        return -pod.priority
