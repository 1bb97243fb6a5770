"""An audit, for people: by rule, and then by workload. Its length has a limit."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from pilotage.cli.terminal import indented, styled
from pilotage.framework import some_of
from pilotage.insight.audit import Report, Verdict
from pilotage.insight.diagnosis.entries import counted

K = TypeVar("K", bound=Hashable)

RULES_SHOWN = 12
WORKLOADS_SHOWN = 15
WORKLOADS_SHOWN_APART = 3
NAMES_SHOWN = 3


def render(report: Report) -> RenderableType:
    return Group(*_sections(report))


def _sections(report: Report) -> Iterator[RenderableType]:
    yield _headline(report)
    for note in report.notes:
        yield indented(Text.assemble(("Note: ", "yellow"), styled(f"{note}.")))
    if report.refused:
        yield from ("", *_by_rule(report.refused, WORKLOADS_SHOWN))
    for verdicts, style, heading in (
        (
            report.failed,
            "bold red",
            "A plugin fails for {}, which would stay pending if made again.",
        ),
        (report.drifted, "bold", "kube-scheduler itself would now refuse {}. This fails nothing."),
        (
            report.busy,
            "bold",
            "Real use, their own included, would turn away {}. This fails nothing.",
        ),
    ):
        if verdicts:
            yield from ("", Text(heading.format(counted(_pods(verdicts), "pod")), style))
            yield from map(indented, _by_rule(verdicts, WORKLOADS_SHOWN_APART))


def _headline(report: Report) -> Text:
    start, total = f"Policy {report.policy} would refuse", counted(report.judged, "running pod")
    if not report.refused:
        return Text(f"{start} none of {total}.", "bold green" if report.passes else "bold")
    text = f"{start} {_pods(report.refused):,} of {total} where they are."
    if stuck := _pods([each for each in report.refused if not each.elsewhere]):
        text += f" No other node would take {stuck:,} of them."
    return Text(text, "bold red")


def _by_rule(verdicts: list[Verdict], most: int) -> Iterator[RenderableType]:
    rules = _largest_first(verdicts, lambda each: (each.plugin, each.text, each.audited))
    for (plugin, text, audited), found in rules[:RULES_SHOWN]:
        rule = styled(f"  [{plugin}{', audited' if audited else ''}]", "dim")
        yield Text.assemble(styled(f"{counted(len(found), 'pod')}: {text}", "bold"), rule)
        workloads = _largest_first(found, lambda each: each.workload)
        workloads.sort(key=lambda pair: all(each.elsewhere for each in pair[1]))
        for name, pods in workloads[:most]:
            yield indented(_workload(name, pods))
        yield from map(indented, _more(len(workloads) - most, "more workload"))
    yield from _more(len(rules) - RULES_SHOWN, "more reason")


def _workload(name: str, pods: list[Verdict]) -> Text:
    nodes = some_of(sorted({each.pod.node_name for each in pods}), NAMES_SHOWN)
    line = Text.assemble(styled(name, "cyan"), styled(f": {counted(len(pods), 'pod')} on {nodes}"))
    if stuck := sum(each.elsewhere is False for each in pods):
        line.append(f"; no other node{'' if stuck == len(pods) else f' for {stuck:,}'}", "red")
    elif pods[0].elsewhere:
        line.append("; could go elsewhere", "dim")
    return line


def _more(count: int, what: str) -> Iterator[Text]:
    if count > 0:
        yield Text(f"and {counted(count, what)} (-o json lists every pod)", "dim")


def _largest_first(
    verdicts: list[Verdict], key: Callable[[Verdict], K]
) -> list[tuple[K, list[Verdict]]]:
    groups: dict[K, list[Verdict]] = defaultdict(list)
    for each in verdicts:
        groups[key(each)].append(each)
    return sorted(groups.items(), key=lambda pair: -len(pair[1]))


def _pods(verdicts: list[Verdict]) -> int:
    return len({each.pod.uid for each in verdicts})
