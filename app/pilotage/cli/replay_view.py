"""What a replay found, for people."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table

from pilotage.cli.terminal import indented, styled
from pilotage.framework import some_of
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import Json

MAX_ROWS = 15


def render(found: Json) -> Group:
    changed, recorded = found["changed"], some_of(found["recordedPolicies"])
    calls = f"{counted(found['calls'], 'call')} for {counted(found['pods'], 'pod')}"
    earlier = f", recorded under {recorded}" if recorded else ""
    parts: list[RenderableType] = [
        styled(f"Replayed {calls} under policy {found['policy']}{earlier}.")
    ]
    if changed:
        parts.append(styled(f"{counted(len(changed), 'pod')} would get another answer.", "bold"))
    else:
        parts.append(styled("No answer would change.", "bold green"))
    by_plugin: dict[str, list[Json]] = {}
    for each in changed:
        by_plugin.setdefault(each["plugin"], []).append(each)
    for plugin, entries in sorted(by_plugin.items(), key=lambda each: -len(each[1])):
        parts += _section(plugin or "Other", entries)
    if found["notes"]:
        parts += ["", *(styled(f"Note: {note}.", "yellow") for note in found["notes"])]
    return Group(*parts)


def _section(plugin: str, entries: list[Json]) -> Iterator[RenderableType]:
    yield ""
    yield styled(f"{plugin}: {counted(len(entries), 'pod')}", "bold red")
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("pod", "call", "was", "now", "why"):
        table.add_column(title, overflow="fold")
    for each in entries[:MAX_ROWS]:
        cells = (styled(each[key]) for key in ("verb", "was", "now", "text"))
        table.add_row(styled(each["pod"], "cyan"), *cells)
    yield indented(table)
    if len(entries) > MAX_ROWS:
        yield styled(f"  and {len(entries) - MAX_ROWS:,} more: -o json has all", "dim")
