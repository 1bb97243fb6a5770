"""Titled lists, of which the answers of `simulate` and `defragment` are made."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.table import Table

from pilotage.cli.terminal import indented, styled
from pilotage.model import Json

MAX_NAMES = 6
MAX_ROWS = 25


def section(title: str, style: str, rows: list[tuple[str, str]]) -> Iterator[RenderableType]:
    """It ends with an empty line."""
    yield styled(title, style)
    if rows:
        table = Table.grid(padding=(0, 2))
        labelled = any(label for label, _ in rows)
        for _ in range(1 + labelled):
            table.add_column(overflow="fold")
        for label, text in rows[:MAX_ROWS]:
            table.add_row(*([styled(label, "cyan")] if labelled else []), styled(text))
        yield indented(table)
    if len(rows) > MAX_ROWS:
        yield styled(f"  and {len(rows) - MAX_ROWS:,} more lines: -o json has all", "dim")
    yield ""


def moves_section(title: str, moves: list[Json]) -> Iterator[RenderableType]:
    if moves:
        rows = [(each["pod"], f"from {each['from']} to {each['to']}") for each in moves]
        yield from section(title, "bold yellow", rows)


def by_value(values: Mapping[str, str]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for key, value in values.items():
        keys.setdefault(value, []).append(key)
    return keys
