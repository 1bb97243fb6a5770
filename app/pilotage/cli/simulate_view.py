"""A simulation's outcome, for people."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pilotage.cli.sections import MAX_NAMES, by_value, moves_section, section
from pilotage.cli.terminal import styled
from pilotage.framework import some_of
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import Json
from pilotage.simulator.measures import Measures
from pilotage.simulator.scenario import Outcome

_ALLOCATIONS = {
    "cpu": "CPU allocated",
    "memory": "Memory allocated",
    "gpuAtFullDemand": "GPU allocated at 100% demand",
    "gpu": "GPU allocated",
}


def what_if(outcomes: Mapping[str, Outcome]) -> Group:
    parts: list[RenderableType] = []
    for name, outcome in outcomes.items():
        if len(outcomes) > 1:
            parts.append(styled(f"With {name}", "bold underline"))
        parts += _story(outcome.details)
        parts += _verdict(outcome.details)
    return Group(*parts, _figures(outcomes))


def trace(outcomes: Mapping[str, Outcome], replay: bool, runs: int, rate: float) -> Group:
    what = "Replayed in time" if replay else "Offered up to 130% of GPU capacity"
    seeds = f", as the mean of {runs} seeds" if runs > 1 else ""
    speed = styled(f"Simulated {rate:,.0f} pods a second.", "dim")
    return Group(styled(f"{what}{seeds}", "bold"), "", _figures(outcomes), "", speed)


def _changes(details: Json) -> Iterator[RenderableType]:
    if added := details.get("addedNodes"):
        yield from section(
            f"Added {counted(len(added), 'node')}", "bold", [("", some_of(added, MAX_NAMES))]
        )
    if drain := details.get("drain"):
        yield from section(
            f"Drained {some_of(drain['nodes'], MAX_NAMES)}", "bold", list(_drain(drain))
        )
    if removed := details.get("removed"):
        title = f"Deleted {counted(len(removed), 'pod')} of the workloads that were applied"
        yield from section(title, "bold", [("", some_of(removed, MAX_NAMES))])


def _story(details: Json) -> Iterator[RenderableType]:
    placed, pending = details["placed"], details["pending"]
    yield from _changes(details)
    if placed:
        by_node = by_value({key: each["node"] for key, each in placed.items()})
        rows = [(node, some_of(keys, MAX_NAMES)) for node, keys in sorted(by_node.items())]
        yield from section(f"Placed {counted(len(placed), 'pod')}", "bold green", rows)
    moves = details.get("moves", [])
    yield from moves_section(f"Moved {counted(len(moves), 'pod')}", moves)
    if victims := details["preempted"]:
        title = f"Preempted {counted(len(victims), 'pod')}"
        yield from section(title, "bold yellow", [("", some_of(victims, MAX_NAMES))])
    if pending:
        rows = [(some_of(keys, 2), message) for message, keys in by_value(pending).items()]
        yield from section(f"Left {counted(len(pending), 'pod')} pending", "bold red", rows)
    if fill := details.get("fill"):
        rows = [(name, f"room for {count:,}") for name, count in fill["replicas"].items()]
        yield from section("Filled", "bold", [*rows, ("stopped by", "; ".join(fill["ranOut"]))])
    if left_out := details.get("leftOut"):
        rows = [(title, "only its controller knows its pods") for title in left_out]
        yield from section("Left out", "bold red", rows)
    elif not (placed or pending):
        yield from section("No pod needs a node.", "bold", [])
    if notes := details.get("notes"):
        yield from section("Note", "bold", [("", note) for note in notes])


def _verdict(details: Json) -> Iterator[RenderableType]:
    if (left := details.get("leftPending")) is None:
        return
    rows = [("", some_of(left, MAX_NAMES))] if left else []
    if others := len(details["pending"]) - len(left):
        rows.append(("", f"{counted(others, 'other pod')} would be pending without it too"))
    if details["preempted"]:
        rows.append(("", "preempted pods are not made again here, and do not count"))
    title = f"The change leaves {counted(len(left), 'pod') if left else 'no pod'} pending"
    yield from section(title, "bold red" if left else "bold green", rows)


def _drain(drain: Json) -> Iterator[tuple[str, str]]:
    refused = drain["refused"]
    for key, label, why in (
        ("evicted", "evicted", ""),
        ("lost", "lost", " (no controller makes them again)"),
        ("staying", "staying", " (they belong to the node)"),
    ):
        if pods := [each for each in drain[key] if each not in refused]:
            yield label, some_of(pods, MAX_NAMES) + why
    for budget in drain["budgets"]:
        name, pods = f"disruption budget {budget['name']}", budget["pods"]
        if budget["blocks"]:
            kept = [each for each in pods if each in refused]
            yield "BLOCKED", f"{name} keeps {some_of(kept, MAX_NAMES)}: {refused[kept[0]]}"
        elif budget["slows"]:
            yield (
                "slowed",
                f"{name} lets {counted(len(pods), 'pod')} go only as others become ready",
            )
    if refused:
        yield "", f"What follows is as if the {counted(len(refused), 'blocked pod')} had gone too."


def _figures(outcomes: Mapping[str, Outcome]) -> Table:
    table = Table(box=None, pad_edge=False, show_header=len(outcomes) > 1)
    table.add_column()
    for name in outcomes:
        table.add_column(styled(name), justify="right")
    columns = [_cells(each.measures) for each in outcomes.values()]
    for title in columns[0]:
        cells = [column.get(title, "") for column in columns]
        if set(cells) - {"0", "0 s"} or title in ("Placed", "Pending"):
            table.add_row(title, *map(Text, cells))
    return table


def _cells(measures: Measures) -> dict[str, str]:
    return {
        "Placed": f"{measures.placed:,.0f}",
        "Pending": f"{measures.pending:,.0f}",
        "Preempted": f"{measures.preempted:,.0f}",
        "Moved": f"{measures.moved:,.0f}",
        "Wait, mean": f"{measures.wait_mean:,.0f} s",
        "Wait, 95th percentile": f"{measures.wait_p95:,.0f} s",
        **{
            title: f"{measures.allocation[key]:.2f}%"
            for key, title in _ALLOCATIONS.items()
            if key in measures.allocation
        },
        "Fragmentation": f"{measures.fragmentation:.2f}%",
    }
