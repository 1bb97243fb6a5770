"""A plan of moves, for people."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from pilotage.cli.sections import MAX_NAMES, by_value, moves_section, section
from pilotage.cli.terminal import styled
from pilotage.framework import some_of
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import Json


def render(answer: Json) -> Group:
    parts = [*(_emptying(answer) if "emptied" in answer else _starting(answer))]
    if notes := answer.get("notes"):
        parts += section("Note", "bold", [("", each) for each in notes])
    if answer["moves"]:
        parts += [styled("Nothing was moved: this command only reads.", "dim"), ""]
    return Group(*parts[:-1])


def _starting(answer: Json) -> Iterator[RenderableType]:
    moves, placed, pending = answer["moves"], answer["placed"], answer["pending"]
    yield from moves_section(f"Move {counted(len(moves), 'pod')}, in this order", moves)
    if placed:
        nodes = by_value({key: each["node"] for key, each in placed.items()})
        rows = [(node, some_of(keys, MAX_NAMES)) for node, keys in sorted(nodes.items())]
        starts = counted(len(placed), "pod starts", "pods start")
        yield from section(
            f"Then {starts}" if moves else f"{starts} without a move", "bold green", rows
        )
    if pending:
        rows = [(some_of(keys, 2), why) for why, keys in by_value(pending).items()]
        yield from section(f"No moves help {counted(len(pending), 'pod')}", "bold red", rows)
    if not (placed or pending):
        yield from section("No pod needs a node.", "bold", [])


def _emptying(answer: Json) -> Iterator[RenderableType]:
    moves, emptied, kept = answer["moves"], answer["emptied"], answer["kept"]
    if emptied:
        worth = f", worth {answer['saved']:,g}" if "saved" in answer else ""
        title = f"The cluster could do without {counted(len(emptied), 'node')}{worth}"
        yield from section(title, "bold green", [("", some_of(emptied, 50))])
    else:
        yield from section("No node could be emptied.", "bold", [])
    yield from moves_section(f"Move {counted(len(moves), 'pod')}, in this order", moves)
    if kept:
        rows = [(some_of(names, 3), why) for why, names in by_value(kept).items()]
        yield from section(f"{counted(len(kept), 'node stays', 'nodes stay')}", "bold", rows)
