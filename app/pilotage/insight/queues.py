"""The queue, as `pilotage queues` and `explain` report it."""

from collections.abc import Iterator

from pilotage.engine.clock import timestamp
from pilotage.engine.status import QueuePlace, WaitingUnit, start_in_words
from pilotage.framework import QueueReport
from pilotage.model import Json, Pod, format_amount
from pilotage.model.quantity import counts_bytes


def unit_json(unit: WaitingUnit) -> Json:
    return {
        "unit": unit.key,
        "queue": unit.queue,
        "state": unit.state,
        "pods": unit.pods,
        "priority": unit.priority,
        "gated": unit.gated,
        "since": timestamp(unit.since),
        "reason": unit.reason,
        "reserved": list(unit.reserved),
        "expectedStart": None if unit.expected_start is None else timestamp(unit.expected_start),
    }


def queue_json(queue: QueueReport) -> Json:
    amounts = ("held", "guarantee", "limit", "share", "demand")
    named = {"name": queue.name, "parent": queue.parent}
    return named | {each: dict(getattr(queue, each)) for each in amounts}


def queue_notes(queue: QueueReport, pod: Pod) -> Iterator[str]:
    for resource in (each for each in queue.held if pod.requests.get(each)):
        held, share, guarantee, demand = (
            shown(resource, each.get(resource, 0))
            for each in (queue.held, queue.share, queue.guarantee, queue.demand)
        )
        limit = (
            f", limit {shown(resource, queue.limit[resource])}" if resource in queue.limit else ""
        )
        yield (
            f"its queue {queue.name} holds {held} of the {demand} {resource} that it wants, "
            f"and is owed {share} (guarantee {guarantee}{limit})"
        )


def shown(resource: str, amount: float) -> str:
    return (
        format_amount(resource, int(amount)) if counts_bytes(resource) else f"{round(amount, 2):g}"
    )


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
        yield start_in_words(unit)
