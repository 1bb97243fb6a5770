"""Names in a plugin that Pilotage ignores, and that look like misspelt hooks or settings."""

import difflib
import inspect
import re
from collections.abc import Iterable, Iterator
from types import CodeType

from pilotage.framework.plugin import Plugin
from pilotage.framework.points import HOOKS

SETTINGS = (
    *("Args", "kinds", "permissions", "resources", "recheck", "normalized", "learns"),
    *("reads_only", "refresh_seconds", "broken_gang_seconds", "shared_args", "monotonic"),
)
# Low enough for two swapped letters in a name of four.
SIMILAR = 0.75


def near_misses(plugin: type[Plugin]) -> Iterator[str]:
    """A name that the plugin's own code uses is a helper, whatever it looks like."""
    own = {
        name: value
        for base in reversed(plugin.__mro__)
        if base not in Plugin.__mro__
        for name, value in vars(base).items()
    }
    if plugin.reads_only not in (None, "node object", "node and pods"):
        yield f"{plugin.name}.reads_only is ignored. It must be 'node object' or 'node and pods'."
    used = {name for value in own.values() for name in _names_used_by(value)}
    for name, value in own.items():
        if name.startswith("_") or name in (*HOOKS, *SETTINGS, "name"):
            continue
        is_method = inspect.isfunction(_function_of(value)) and not isinstance(value, property)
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


def _function_of(value: object) -> object:
    """The function behind a property or a decorator."""
    inner = getattr(value, "fget", None) or getattr(value, "func", None) or value
    return inspect.unwrap(inner) if callable(inner) else getattr(inner, "__func__", inner)


def _names_used_by(value: object) -> Iterator[str]:
    code = value if isinstance(value, CodeType) else getattr(_function_of(value), "__code__", None)
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_used_by(constant)
