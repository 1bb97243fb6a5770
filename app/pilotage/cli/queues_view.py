"""The queue, for people."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table

from pilotage.cli.terminal import styled
from pilotage.engine.status import WaitingUnit
from pilotage.framework import QueueReport, some_of
from pilotage.insight.diagnosis.entries import counted
from pilotage.insight.queues import shown

MAX_ROWS = 50
_STYLES = {"starting": "green", "waiting": "", "blocked": "yellow"}


def render(teams: list[QueueReport], waiting: list[WaitingUnit], others: int, now: float) -> Group:
    """`others` counts the pending pods that are not in the queue."""
    return Group(*((_teams(teams), "") if teams else ()), *_sections(waiting, others, now))


def _teams(teams: list[QueueReport]) -> Table:
    table, depths = Table(box=None, pad_edge=False), dict[str | None, int]()
    table.add_column("queue", overflow="fold")
    table.add_column("resource", overflow="fold")
    for title in ("held", "guarantee", "limit", "owed", "wanted"):
        table.add_column(title, justify="right")
    for queue in teams:
        depths[queue.name] = depths.get(queue.parent, -1) + 1
        name = "  " * depths[queue.name] + queue.name
        columns = queue.held, queue.guarantee, queue.limit, queue.share, queue.demand
        for resource in queue.held or [""]:
            cells = (
                shown(resource, each[resource]) if resource in each else "-" for each in columns
            )
            table.add_row(styled(name, "cyan"), styled(resource), *cells)
            name = ""
    return table


def _sections(waiting: list[WaitingUnit], others: int, now: float) -> Iterator[RenderableType]:
    if waiting:
        pods = counted(sum(each.pods for each in waiting), "pod")
        yield styled(f"{counted(len(waiting), 'unit')} of {pods} in the queue", "bold")
        yield _table(waiting, now)
    else:
        yield styled("Nobody is in the queue.", "bold")
    if len(waiting) > MAX_ROWS:
        yield styled(f"and {len(waiting) - MAX_ROWS:,} more: -o json has all", "dim")
    if others:
        yield styled(
            f"{counted(others, 'pending pod is', 'pending pods are')} not in it. Pods join through "
            "a queue plugin in their profile, or the gate pilotage/queue.",
            "dim",
        )


def _table(waiting: list[WaitingUnit], now: float) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("#", justify="right")
    table.add_column("unit", overflow="fold")
    if has_queues := any(each.queue for each in waiting):
        table.add_column("queue", overflow="fold")
    table.add_column("pods", justify="right")
    table.add_column("waited", justify="right", no_wrap=True)
    table.add_column("why", overflow="fold")
    place = 0
    for unit in waiting[:MAX_ROWS]:
        place += unit.state == "waiting"
        why = unit.reason
        if unit.reserved:
            why += f"; holds {some_of(unit.reserved)}"
        if unit.expected_start is not None:
            why += f", and starts within {_duration(unit.expected_start - now)}"
        table.add_row(
            f"{place:,}" if unit.state == "waiting" else "",
            styled(unit.key, "cyan"),
            *([styled(unit.queue or "")] if has_queues else []),
            f"{unit.pods:,}",
            _duration(now - unit.since),
            styled(why, _STYLES[unit.state]),
        )
    return table


def _duration(seconds: float) -> str:
    """As kubectl shows an age."""
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h"
    return f"{hours}h{minutes}m" if hours else f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
