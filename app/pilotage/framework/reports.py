"""What a plugin can tell `diagnose`, `queues` and the dashboard."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True, slots=True)
class Finding:
    """From `findings`: something about the cluster that an operator should know, and what to do."""

    title: str
    _: KW_ONLY
    advice: str
    details: tuple[str, ...] = ()
    severity: Severity = "warning"


@dataclass(frozen=True, slots=True)
class Device:
    """From `devices`: one device of a node. `shares` pairs a pod's key with its part, 0 to 1."""

    name: str
    _: KW_ONLY
    shares: tuple[tuple[str, float], ...] = ()
    healthy: bool = True


@dataclass(frozen=True, slots=True)
class QueueReport:
    """From `queues`. Amounts are by resource, in cores, bytes and devices.

    `share` is what it is owed now, and `demand` what it holds and waits for together.
    """

    name: str
    _: KW_ONLY
    parent: str | None
    held: Mapping[str, float]
    guarantee: Mapping[str, float]
    limit: Mapping[str, float]
    share: Mapping[str, float]
    demand: Mapping[str, float]
