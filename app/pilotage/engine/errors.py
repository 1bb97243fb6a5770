"""Why an attempt to place a pod failed. kube-scheduler shows the message, and tries again."""

from pilotage.model.limits import LONGEST_DETAIL, clipped


class AttemptError(Exception):
    def __str__(self) -> str:
        return clipped(super().__str__(), LONGEST_DETAIL)


class PluginError(AttemptError):
    """A plugin raised, returned nonsense or ran past its deadline."""

    def __init__(self, plugin: str, hook: str, problem: str) -> None:
        super().__init__(f"plugin {plugin} failed in {hook}: {problem}")
        self.plugin = plugin
