"""Finding plugins by name, in installed packages and in the policy's own files."""

import importlib.util
import inspect
import itertools
import sys
import traceback
from collections.abc import Collection
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from pilotage.framework.plugin import Plugin
from pilotage.framework.points import HOOKS, MAY_BE_ASYNC, hooks_of
from pilotage.framework.upstream import LATER
from pilotage.model import BadInput
from pilotage.model.errors import did_you_mean

ENTRY_POINT_GROUP = "pilotage.plugins"
# These came after release 0.1.0, when a user's plugin may have had the name. That one keeps it.
_YIELDING = frozenset({"Backfill", "Defragmenter", "FairShare"})

_module_numbers = itertools.count(1)


def _yields(name: str, module: str) -> bool:
    return name in _YIELDING and module.startswith("pilotage_plugins.")


@cache
def _installed() -> dict[str, EntryPoint]:
    entries = entry_points(group=ENTRY_POINT_GROUP)
    ordered = sorted(entries, key=lambda entry: not _yields(entry.name, entry.value))
    return {entry.name: entry for entry in ordered}


class Registry:
    """An installed plugin is imported only when it is asked for, so a broken one harms no other."""

    def __init__(self) -> None:
        # The names that a policy may use for plugins which only kube-scheduler has.
        self.of_the_scheduler = set(LATER)
        self._classes: dict[str, type[Plugin]] = {}

    @property
    def names(self) -> Collection[str]:
        return _installed().keys() | self._classes.keys()

    @property
    def loaded(self) -> Collection[type[Plugin]]:
        """The plugins of the policy's files, and the installed ones that were asked for."""
        return self._classes.values()

    def get(self, name: str) -> type[Plugin]:
        if name not in self._classes:
            entry = _installed()[name]
            try:
                loaded = entry.load()
            except Exception as error:
                raise BadInput(f"{entry.value} cannot be imported: {describe(error)}") from None
            if not (isinstance(loaded, type) and issubclass(loaded, Plugin)):
                raise BadInput(f"{entry.value} is not a Plugin")
            self._classes[name] = _checked(loaded)
        return self._classes[name]

    def add(self, plugin: type[Plugin]) -> None:
        known = self.get(plugin.name) if plugin.name in self.names else plugin
        if known is not plugin and not _yields(plugin.name, known.__module__):
            raise BadInput(f"there is already a plugin named {plugin.name}")
        self._classes[plugin.name] = _checked(plugin)

    def load_file(self, path: Path) -> bytes:
        """Returns the code that was run."""
        if not path.is_file():
            siblings = [each.name for each in path.parent.glob("*.py")]
            raise BadInput(f"there is no file {path}.{did_you_mean(path.name, siblings)}")
        name = f"pilotage_loaded_{next(_module_numbers)}_{path.stem}"
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
        code = path.read_bytes()
        try:
            # From the source, never from cached bytecode: an edit must count within the second.
            exec(loader.source_to_code(code, path), vars(module))  # noqa: S102
        except (Exception, SystemExit) as error:
            raise BadInput(f"{path} cannot be loaded: {describe(error)}") from None
        defined = [
            each
            for each in dict.fromkeys(x for x in vars(module).values() if isinstance(x, type))
            if issubclass(each, Plugin) and each.__module__ == name
        ]
        if not defined:
            raise BadInput(f"{path} defines no plugin: subclass Plugin, or decorate a function")
        for plugin in defined:
            if hooks_of(plugin) or not plugin.__subclasses__():
                self.add(plugin)
        return code


def describe(error: BaseException) -> str:
    """An exception in one line, with the innermost place outside Pilotage and its libraries."""
    package = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<"))
    ]
    libraries = (sys.prefix, sys.base_prefix)
    frames = [frame for frame in frames if not frame.filename.startswith(libraries)] or frames
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:500]}".removesuffix(": ") + place


def _checked(plugin: type[Plugin]) -> type[Plugin]:
    hooks = hooks_of(plugin)
    if not hooks:
        own = [name for name in vars(plugin) if inspect.isfunction(vars(plugin)[name])]
        hint = did_you_mean(own[-1], HOOKS) if own else ""
        raise BadInput(f"{plugin.name} has no method for any extension point.{hint}")
    for hook in hooks:
        if hook not in MAY_BE_ASYNC and inspect.iscoroutinefunction(getattr(plugin, hook)):
            raise BadInput(f"{plugin.name}.{hook} cannot be async: fetch data in refresh()")
    if ("gang" in hooks) != ("gang_name" in hooks):
        raise BadInput(f"{plugin.name} needs both gang and gang_name")
    return plugin
