"""Typed reading of decoded JSON, with errors that name the field."""

import sys
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from pilotage.model.errors import BadInput, did_you_mean, quoted
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.quantity import in_units, thousandths

Json = dict[str, Any]

# kubectl reads YAML 1.1, where these are booleans.
_OLD_FLAGS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}


class Fields:
    """One JSON object and the path to it. As in Go, `null` reads as an absent field."""

    __slots__ = ("path", "raw")

    def __init__(self, raw: object, path: str = "") -> None:
        if raw is None:
            raw = EMPTY
        if not isinstance(raw, dict):
            raise BadInput(f"{path or 'the document'}: must be an object, not {quoted(raw)}")
        self.raw: Json = raw
        self.path = path

    def __contains__(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def error(self, key: str, problem: str) -> BadInput:
        return BadInput(f"{self._path_to(key)}: {problem}")

    def child(self, key: str) -> "Fields":
        return Fields(self.raw.get(key), self._path_to(key))

    def children(self, key: str) -> list["Fields"]:
        path = self._path_to(key)
        return [Fields(item, f"{path}[{i}]") for i, item in enumerate(self.items(key))]

    def items(self, key: str) -> list[Any]:
        value = self.raw.get(key)
        if value is None:
            return []
        if not isinstance(value, list):
            raise self.error(key, f"must be a list, not {quoted(value)}")
        return value

    def text(self, key: str, default: str = "") -> str:
        value = self.raw.get(key)
        return (value if type(value) is str else self._as_text(key, value)) or default

    def required(self, key: str) -> str:
        if value := self.text(key):
            return value
        raise self.error(key, "is missing")

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.required(key) if default is None else self.text(key, default)
        if value != default and value not in choices:
            raise self.error(key, f"{quoted(value)} is not valid.{did_you_mean(value, choices)}")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._as_text(key, item) for item in self.items(key))

    def text_map(self, key: str) -> FrozenMap[str]:
        child = self.child(key)
        if not child.raw:
            return EMPTY
        return FrozenMap({sys.intern(str(name)): child.text(name) for name in child.raw})

    def integer(self, key: str, default: int = 0, bits: int = 32) -> int:
        value = self.raw.get(key)
        if value is None:
            return default
        if type(value) is not int or not -(1 << bits - 1) <= value < 1 << bits - 1:
            raise self.error(key, f"must be a whole number of {bits} bits, not {quoted(value)}")
        return value

    def flag(self, key: str) -> bool:
        value = self.raw.get(key)
        if isinstance(value, str):
            value = _OLD_FLAGS.get(value.lower(), value)
        if value is not None and not isinstance(value, bool):
            raise self.error(key, f"must be true or false, not {quoted(value)}")
        return bool(value)

    def time(self, key: str) -> float | None:
        """Seconds since the epoch."""
        if not (text := self.text(key)):
            return None
        try:
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            raise self.error(key, f"{quoted(text)} is not an RFC 3339 time") from None

    def milli(self, key: str) -> int:
        """A quantity in thousandths."""
        value = self.raw.get(key)
        try:
            amount = 0 if value is None else thousandths(value)
        except BadInput as error:
            raise self.error(key, str(error)) from None
        if amount < 0:
            raise self.error(key, f"{quoted(value)} is negative")
        return amount

    def milli_map(self, key: str) -> dict[str, int]:
        child = self.child(key)
        return {sys.intern(str(name)): child.milli(name) for name in child.raw}

    def amount(self, key: str) -> int:
        return in_units(key, self.milli(key))

    def amounts(self, key: str) -> FrozenMap[int]:
        return to_amounts(self.milli_map(key))

    def _as_text(self, key: str, value: object) -> str:
        if value is None:
            return ""
        # A bare 3 in YAML can only mean "3", but a bare 1.10 or True has lost its spelling.
        if isinstance(value, str) or type(value) is int:
            return str(value)
        hint = "" if isinstance(value, dict | list) else ": put it in quotes"
        raise self.error(key, f"must be text, not {quoted(value)}{hint}")

    def _path_to(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def to_amounts(milli: dict[str, int]) -> FrozenMap[int]:
    """A resource list in thousandths, in the units that scheduling counts."""
    if not milli:
        return EMPTY
    return FrozenMap({name: in_units(name, amount) for name, amount in milli.items()})
