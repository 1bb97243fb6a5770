"""The queue, as `pilotage queues` and `explain` report it."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pilotage.engine.status import QueuePlace, WaitingUnit
from pilotage.framework import some_of
from pilotage.model import Json

# A deadline may be further off than a date can be.
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def unit_json(unit: WaitingUnit) -> Json:
    return {
        "unit": unit.key,
        "queue": None,
        "state": unit.state,
        "pods": unit.pods,
        "priority": unit.priority,
        "gated": unit.gated,
        "since": timestamp(unit.since),
        "reason": unit.reason,
        "reserved": list(unit.reserved),
        "expectedStart": None if unit.expected_start is None else timestamp(unit.expected_start),
    }


def place_json(place: QueuePlace) -> Json:
    return unit_json(place.unit) | {"place": place.place or None, "ahead": place.ahead}


def place_notes(place: QueuePlace) -> Iterator[str]:
    unit = place.unit
    if not place.place:
        yield f"in Pilotage's queue, {unit.reason}"
        return
    more = place.place - 1 - len(place.ahead)
    ahead = ", ".join(place.ahead) + (f" and {more:,} more" if more else "")
    behind = f", behind {ahead}" if ahead else ""
    yield f"it is number {place.place:,} of {place.length:,} in Pilotage's queue{behind}"
    if unit.reserved:
        when = "once pods there have ended, which have no deadline"
        if unit.expected_start is not None:
            when = f"by {timestamp(unit.expected_start)}"
        yield f"room is reserved for it on {some_of(unit.reserved)}, and it will start {when}"


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(min(moment, _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
