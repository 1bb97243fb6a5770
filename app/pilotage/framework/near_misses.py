"""Names in a plugin that Pilotage ignores, and that look like misspelt hooks or settings."""

import difflib
import inspect
import re
from collections.abc import Iterable, Iterator

from pilotage.framework.own_code import function_of, names_used, own_attributes
from pilotage.framework.plugin import Plugin
from pilotage.framework.points import HOOKS, is_helper

SETTINGS = (
    *("Args", "kinds", "permissions", "resources", "recheck", "normalized", "learns"),
    *("reads_only", "refresh_seconds", "broken_gang_seconds", "shared_args", "monotonic"),
)
# Low enough for two swapped letters in a name of four.
SIMILAR = 0.75


def near_misses(plugin: type[Plugin]) -> Iterator[str]:
    """A name that the plugin's own code uses is a helper, whatever it looks like."""
    own = own_attributes(plugin)
    if plugin.reads_only not in (None, "node object", "node and pods"):
        yield f"{plugin.name}.reads_only is ignored. It must be 'node object' or 'node and pods'."
    used = names_used(plugin)
    for name, value in own.items():
        if callable(getattr(plugin, name, None)) and is_helper(plugin, name):
            yield f"{plugin.name}.{name} is taken as a helper: its parameters are not the hook's."
        if name.startswith("_") or name in (*HOOKS, *SETTINGS, "name"):
            continue
        is_method = inspect.isfunction(function_of(value)) and not isinstance(value, property)
        choices = HOOKS if is_method else (each for each in SETTINGS if each not in own)
        if name not in used and (meant := _nearest(name, choices)):
            yield f"{plugin.name}.{name} is ignored. Did you mean {meant!r}?"


def _nearest(name: str, choices: Iterable[str]) -> str | None:
    by_spelling = {spelling: choice for choice in choices for spelling in _spellings(choice)}
    similarity, spelling = max(
        (
            (difflib.SequenceMatcher(None, given, spelling).ratio(), spelling)
            for given in _spellings(name)
            for spelling in by_spelling
        ),
        default=(0, ""),
    )
    return by_spelling[spelling] if similarity >= SIMILAR else None


def _spellings(name: str) -> set[str]:
    """Without case and underscores, with the words in either order."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    return {"".join(words), "".join(reversed(words))}
