"""Asking one filter at a time, so that a plugin that fails spoils no other's answer."""

from collections import Counter
from collections.abc import Sequence

from pilotage.cluster import Nodes
from pilotage.engine.errors import PluginError
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.engine.runtime.watchdog import Overrun
from pilotage.framework import Rejection
from pilotage.model import Pod

# A plugin is asked no more once it has failed this often. An overrun takes long, and counts more.
MAX_FAILURES = 20
OVERRUN_COUNTS = 7


class Filters:
    """One profile's filters. `names` are in its order."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.names = pipeline, pipeline.filtering
        self._failures: Counter[str] = Counter()
        self._given_up: dict[str, PluginError] = {}

    def ask(self, plugin: str, pod: Pod, nodes: Nodes) -> Sequence[Rejection] | PluginError:
        if plugin in self._given_up:
            return self._given_up[plugin]
        try:
            return self.pipeline.filter_with(plugin, pod, nodes)
        except PluginError as error:
            self._failures[plugin] += OVERRUN_COUNTS if isinstance(error.__cause__, Overrun) else 1
            if self._failures[plugin] >= MAX_FAILURES:
                problem = "it failed so often that it was not asked about these pods"
                self._given_up[plugin] = PluginError(plugin, "filter", problem)
            return error
