"""What a source of usage gives."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Resource = Literal["cpu", "memory"]
RESOURCES: tuple[Resource, ...] = ("cpu", "memory")
MAX_WINDOW_SECONDS = 900

# Millicores and bytes.
Usage = Mapping[str, int]


class Sample(NamedTuple):
    """One node's use, measured between two moments. It may lack a resource."""

    usage: Usage
    start: float
    end: float


class SourceError(Exception):
    """The source gave no usable answer. The message is shown to whoever asks for an explanation."""
