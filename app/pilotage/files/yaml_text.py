"""YAML to plain values and back.

libyaml parses. The values are built here, because PyYAML's own loader is several times slower,
has no limits, and takes `=` and dates for types of their own, which to kubectl are text.
"""

import math
import re
from functools import lru_cache
from typing import Any

import yaml

from pilotage.model import BadInput
from pilotage.model.errors import quoted

MAX_DEPTH = 100
# What a document may grow to, in characters, once its aliases are filled in.
MAX_EXPANDED = 16 * 2**20

_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
# Digits that start with a zero stay text, as their base is in doubt.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,63}|0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}|0b[01]{1,64})")
_FLOAT = re.compile(r"[-+]?(?![0-9]+$)([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TYPED = tuple(f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float"))
_MERGE, _OPEN = object(), object()
_TOO_DEEP = f"nests more than {MAX_DEPTH} levels deep"


class NotYaml(BadInput):
    """The text breaks YAML's syntax."""


def load_yaml(text: str) -> list[Any]:
    """Every document that is not empty."""
    try:
        documents = _Builder(text).documents()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's own limit, which it meets first.
            raise BadInput(_TOO_DEEP) from None
        context = f", {error.context}" if error.context else ""
        problem = f"{error.problem} {_at(error.problem_mark)}{context}"
    except yaml.YAMLError as error:
        problem = str(error).partition("\n")[0]
    else:
        return [each for each in documents if each is not None]
    raise NotYaml(f"is not valid YAML: {problem}{_likely_cause(text)}")


def dump_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:  # noqa: ARG002
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """PyYAML leaves `1e3` and `y` bare, which kubectl reads as a number and as true."""
        ambiguous = _plain(text) != text or text.lower() in ("y", "n")
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _Builder:
    """Values from the parser's events. `size` counts characters, with the aliases filled in."""

    def __init__(self, text: str) -> None:
        self._next = yaml.CBaseLoader(text).get_event
        self._size, self._limit = 0, len(text) + MAX_EXPANDED
        self._anchors: dict[str, tuple[Any, int]] = {}

    def documents(self) -> list[Any]:
        found = []
        for event in iter(self._next, None):
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                document = self._value(self._next(), 0)
                found.append(_unshared(document, 0) if self._anchors else document)
        return found

    def _value(self, event: Any, depth: int) -> Any:
        kind, before = type(event), self._size
        if kind is yaml.ScalarEvent:
            value = event.value
            self._size += len(value) + 1
            if event.tag in _TYPED or (event.tag is None and not event.style):
                value = _plain(value)
        elif kind is yaml.AliasEvent:
            return self._alias(event)
        else:
            _check_depth(depth)
            self._size += 1
            if event.anchor:
                self._anchors[event.anchor] = _OPEN, 0
            value = (self._mapping if kind is yaml.MappingStartEvent else self._list)(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _list(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        event: Any
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if type(key) in (dict, list):
                raise _error(f"{quoted(key)} cannot be a key", event)
            if key == "<<":
                key, merge = _MERGE, event
            if key in own:
                name = quoted("<<" if key is _MERGE else key)
                raise BadInput(f"has a duplicate key {name} {_at(event.start_mark)}")
            own[key] = self._value(self._next(), depth)
        return _merged(own, merge) if _MERGE in own else own

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(f"found the unknown anchor {quoted(event.anchor)}", event)
        value, size = self._anchors[event.anchor]
        if value is _OPEN:
            raise BadInput(f"{_TOO_DEEP}: {quoted(event.anchor)} contains itself")
        self._size += size
        if self._size > self._limit:
            raise BadInput(f"has YAML aliases that add more than {MAX_EXPANDED >> 20} MiB")
        return value


@lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    """What a scalar without quotes stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        number = int(text, 0)
        return number if -(2**63) <= number < 2**64 else float(number)
    if len(text) <= 400 and _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def _merged(own: dict[Any, Any], event: Any) -> dict[Any, Any]:
    """Apply a `<<` merge key, which kubectl honours and YAML 1.2 dropped."""
    bases = own.pop(_MERGE)
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise _error("<< takes a mapping, or a list of them", event)
        own = base | own
    return own


def _unshared(value: Any, depth: int) -> Any:
    """A copy in which a change to an alias leaves its anchor alone."""
    if not isinstance(value, dict | list):
        return value
    _check_depth(depth)
    if isinstance(value, list):
        return [_unshared(item, depth + 1) for item in value]
    return {key: _unshared(item, depth + 1) for key, item in value.items()}


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise BadInput(_TOO_DEEP)


def _error(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _at(mark: Any) -> str:
    return f"at line {mark.line + 1} column {mark.column + 1}"


def _likely_cause(text: str) -> str:
    if re.search(r"\{\{[- ]", text):
        return " (a template must be rendered first, as by `helm template`)"
    if re.search(r"^```", text, re.M):
        return " (remove the ``` lines of Markdown)"
    if re.search(r"^ *\t", text, re.M):
        return " (YAML is indented with spaces, not tabs)"
    if re.search(r"^ *\xa0|:\xa0", text, re.M):
        return " (it has no-break spaces, as text from a web page may)"
    return ""
