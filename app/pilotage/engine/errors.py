"""Why an attempt to place a pod failed. kube-scheduler shows the message, and tries again."""


class AttemptError(Exception):
    pass


class PluginError(AttemptError):
    """A plugin raised, returned nonsense or ran past its deadline."""

    def __init__(self, plugin: str, hook: str, problem: str) -> None:
        super().__init__(f"plugin {plugin} failed in {hook}: {problem}")
        self.plugin = plugin
