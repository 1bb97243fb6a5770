"""A diagnosis, for people."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pilotage.cli.terminal import indented, styled
from pilotage.insight.diagnosis import Report
from pilotage.insight.diagnosis.capacity import FreeRoom
from pilotage.insight.diagnosis.entries import Entry, about, counted

DETAILS_SHOWN = 8
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}
_NOUNS = {"error": "error", "warning": "warning", "info": "note"}


def render(report: Report) -> RenderableType:
    return Group(*_sections(report))


def _sections(report: Report) -> Iterator[RenderableType]:
    yield _summary(report)
    for entry in report.findings:
        yield ""
        yield from _finding(entry)
    if report.resources:
        yield from ("", _room_table(report))
    if report.nodes and not report.usage_sources:
        hint = "Real use is not known. A policy with LoadAware compares it with the requests."
        yield from ("", Text(hint, "dim"))


def _summary(report: Report) -> Text:
    size = f"{counted(report.nodes, 'node')}, {counted(report.pods, 'pod')}"
    severities = Counter(_NOUNS[entry.severity] for entry in report.findings)
    found = ", ".join(counted(count, noun) for noun, count in severities.items())
    return Text(
        f"{size}, {report.pending_count:,} pending: {found or 'nothing to report'}.", "bold"
    )


def _finding(entry: Entry) -> Iterator[RenderableType]:
    label = f"{_NOUNS[entry.severity]}: ", f"bold {_COLOURS[entry.severity]}"
    yield Text.assemble(label, styled(entry.title, "bold"))
    for detail in entry.details[:DETAILS_SHOWN]:
        yield indented(styled(detail))
    if rest := len(entry.details[DETAILS_SHOWN:]) + entry.omitted:
        yield indented(Text(f"and {rest:,} more (see -o json)", "dim"))
    yield indented(Text.assemble(("What to do: ", "green"), styled(entry.advice)))


def _room_table(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("Resource", overflow="fold")
    used = ("In use",) if report.usage_sources else ()
    kept = ("Reserved",) if any(each.reserved for each in report.resources.values()) else ()
    for heading in ("In all", "Requested", *used, *kept, "Free"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Largest pod that fits", overflow="fold")
    for resource, room in report.resources.items():
        optional = *(room.used for _ in used), *(room.reserved for _ in kept)
        amounts = room.allocatable, room.requested, *optional, room.free
        cells = ("" if amount is None else about(resource, amount) for amount in amounts)
        table.add_row(styled(resource), *cells, styled(_largest(resource, room)))
    return table


def _largest(resource: str, room: FreeRoom) -> str:
    if not room.node:
        return "none"
    text = f"{about(resource, room.largest)} on {room.node}"
    if room.untainted < room.largest:
        return f"{text} ({about(resource, room.untainted)} without a toleration)"
    return text
