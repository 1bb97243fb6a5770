"""What a recording's folder holds: request files, and a journal for each run of the server.

A journal has one JSON object a line, in the order in which things happened. `Call` is one more.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pilotage.engine.calls import Call
from pilotage.model import Kind
from pilotage.model.scope import Scope

VERSION = "pilotage/v2"
REQUEST_FILE = re.compile(r"([0-9]+)-([a-z]+)\.json")
JOURNAL_FILE = re.compile(r"journal-([0-9]+)\.jsonl")


@dataclass(slots=True)
class Watch:
    """A kind that was recorded, and the fields that were kept of it."""

    group: str
    resource: str
    fields: list[str]
    namespace: str = ""
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: Kind[Any]) -> "Watch":
        namespace, name, labels = kind.scope
        return cls(kind.group, kind.plural, list(kind.saved), namespace, name, dict(labels))

    def is_of(self, kind: Kind[Any]) -> bool:
        return (self.group, self.resource) == (kind.group, kind.plural)

    def covers(self, kind: Kind[Any]) -> bool:
        scope, kept = Scope(self.namespace, self.name, (*self.labels.items(),)), self.fields
        has_all = all(any(f"{path}.".startswith(f"{k}.") for k in kept) for path in kind.saved)
        return self.is_of(kind) and scope.covers(kind.scope) and has_all


@dataclass(slots=True)
class Setup:
    """How a plugin was set up. Its arguments may hold secrets, so there is only a `hash`."""

    hash: str
    scores: bool


@dataclass(slots=True)
class Start:
    """The first line."""

    time: float
    policy: str
    mode: str
    plugins: dict[str, Setup]
    watches: list[Watch]
    # The number of the first request file.
    first: int
    version: str = VERSION
    type: Literal["start"] = "start"


@dataclass(slots=True)
class Load:
    """An object of a cluster that came from a file, which may be a manifest."""

    object: dict[str, Any]
    type: Literal["load"] = "load"


@dataclass(slots=True)
class Change:
    """An object is new or has changed, or is gone if it is `None`. `watch` is a position."""

    time: float
    watch: int
    key: str
    object: dict[str, Any] | None
    type: Literal["change"] = "change"


@dataclass(slots=True)
class Act:
    """What the server did to a cluster that came from a file, where no watch would show it."""

    time: float
    act: Literal["bind", "evict", "patch"]
    key: str
    watch: int = 0
    node: str = ""
    patch: dict[str, Any] = field(default_factory=dict)
    type: Literal["act"] = "act"


@dataclass(slots=True)
class Sent:
    """What the next call's request held that the cluster did not: its pod, and unknown nodes."""

    pod: dict[str, Any]
    nodes: list[dict[str, Any]]
    type: Literal["sent"] = "sent"


@dataclass(slots=True)
class Request:
    """A request file, when the request came, and how its reply ended."""

    time: float
    file: str
    seconds: float
    status: int
    error: str
    type: Literal["request"] = "request"


@dataclass(slots=True)
class End:
    """The last line. A journal without one was cut off, or is still being written."""

    time: float
    # Empty if the server was stopped.
    why: str
    type: Literal["end"] = "end"


Entry = Start | Load | Change | Act | Sent | Call | Request | End
