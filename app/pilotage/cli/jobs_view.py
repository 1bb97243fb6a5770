"""A job replay's waits, for people."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pilotage.cli.terminal import styled
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import Json
from pilotage.simulator.scenario import Outcome

MAX_TEAMS = 30
MAX_UNFINISHED = 10


def jobs(outcomes: Mapping[str, Outcome]) -> Group:
    count = len(next(iter(outcomes.values())).details["jobs"])
    title = styled(f"Replayed {counted(count, 'job')}. Waits are in hours.", "bold")
    unfinished = (line for name, each in outcomes.items() for line in _unfinished(name, each))
    return Group(title, "", _waits(outcomes), "", _totals(outcomes), *unfinished)


def bars(outcomes: Mapping[str, Outcome]) -> dict[str, list[float]]:
    """For the plot: the mean wait of all jobs and of each size, and the longest."""
    groups = [_groups(each.details["waits"], teams=False) for each in outcomes.values()]
    means = {
        f"Mean wait, {title} (h)": [each.get(title, {}).get("mean", 0) / 3600 for each in groups]
        for title in groups[0]
    }
    return means | {"Longest wait (h)": [each["all jobs"]["longest"] / 3600 for each in groups]}


def _groups(waits: Json, *, teams: bool = True) -> dict[str, Json]:
    sizes = {f"{n} GPU{'s' * (n != '1')}": each for n, each in waits["bySize"].items()}
    shown = list(waits["byTeam"].items())[:MAX_TEAMS] if teams else ()
    return {"all jobs": waits["all"], **sizes, **{f"team {name}": each for name, each in shown}}


def _waits(outcomes: Mapping[str, Outcome]) -> Table:
    columns = [_groups(each.details["waits"]) for each in outcomes.values()]
    table = Table(box=None, pad_edge=False)
    table.add_column(overflow="fold")
    table.add_column("jobs", justify="right")
    for name in outcomes:
        table.add_column(styled(f"{name}: mean" if len(outcomes) > 1 else "mean"), justify="right")
        table.add_column("longest", justify="right")
    for title in dict.fromkeys(title for column in columns for title in column):
        figures = [column.get(title) for column in columns]
        cells = (
            f"{each[key] / 3600:,.1f}" if each else ""
            for each in figures
            for key in ("mean", "longest")
        )
        table.add_row(styled(title), f"{max(each['jobs'] for each in figures if each):,}", *cells)
    if len(next(iter(outcomes.values())).details["waits"]["byTeam"]) > MAX_TEAMS:
        table.add_row(styled("-o json has all teams", "dim"))
    return table


def _totals(outcomes: Mapping[str, Outcome]) -> Table:
    table = Table(box=None, pad_edge=False, show_header=len(outcomes) > 1)
    table.add_column()
    for name in outcomes:
        table.add_column(styled(name), justify="right")
    runs = list(outcomes.values())
    rows = {
        "GPUs in use": [f"{each.measures.allocation['gpu']:.1f}%" for each in runs],
        "Evictions": [f"{each.details['waits']['evictions']:,}" for each in runs],
        "GPU-hours lost": [f"{each.details['waits']['gpuHoursLost']:,.0f}" for each in runs],
    }
    for title, cells in rows.items():
        table.add_row(title, *map(Text, cells))
    return table


def _unfinished(name: str, outcome: Outcome) -> Iterator[RenderableType]:
    left = [each for each in outcome.details["jobs"] if "reason" in each]
    if left:
        yield ""
        yield styled(f"With {name}, {counted(len(left), 'job')} could not run", "bold red")
    for each in left[:MAX_UNFINISHED]:
        yield styled(f"  line {each['line']}, team {each['team']}: {each['reason']}")
    if len(left) > MAX_UNFINISHED:
        yield styled(f"  and {len(left) - MAX_UNFINISHED:,} more: -o json has all", "dim")
