"""What a plugin's class defines, and which names its code uses."""

import inspect
from collections.abc import Iterator
from types import CodeType

from pilotage.framework.plugin import Plugin


def own_attributes(plugin: type[Plugin]) -> dict[str, object]:
    return {
        name: value
        for base in reversed(plugin.__mro__)
        if base not in Plugin.__mro__
        for name, value in vars(base).items()
    }


def names_used(plugin: type[Plugin], outside: str = "") -> set[str]:
    """`outside` names a method whose code does not count."""
    values = (value for name, value in own_attributes(plugin).items() if name != outside)
    return {name for value in values for name in _names_used_by(value)}


def function_of(value: object) -> object:
    """The function behind a property or a decorator."""
    inner = getattr(value, "fget", None) or getattr(value, "func", None) or value
    return inspect.unwrap(inner) if callable(inner) else getattr(inner, "__func__", inner)


def _names_used_by(value: object) -> Iterator[str]:
    code = value if isinstance(value, CodeType) else getattr(function_of(value), "__code__", None)
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_used_by(constant)
