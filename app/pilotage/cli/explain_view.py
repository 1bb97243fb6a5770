"""An explanation, for people. Its length does not depend on the size of the cluster."""

from collections.abc import Iterator

import numpy as np
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pilotage.cli.terminal import indented, styled
from pilotage.cluster import Ints, Mask
from pilotage.engine.runtime.results import Ranked, Verdicts
from pilotage.framework import some_of
from pilotage.insight.diagnosis.entries import counted
from pilotage.insight.explanation import Explanation, detail_of
from pilotage.model import Json

BEST_SHOWN = 5
REASONS_SHOWN = 12
DETAILS_SHOWN = 4
NAMES_SHOWN = 4
FIXES_SHOWN = 6
# For each reason, details are worked out for this many of the nodes nearest to fitting.
NODES_DETAILED = 40


def render(explanation: Explanation, width: int) -> RenderableType:
    return Group(*_sections(explanation, width))


def _sections(explanation: Explanation, width: int) -> Iterator[RenderableType]:
    verdicts, scores = explanation.choice.verdicts, explanation.choice.scores
    if explanation.decision:
        yield from (*render_decision(explanation.pod.key, explanation.decision, width), "")
    yield _verdict(explanation)
    yield from render_notes(explanation.notes)
    if scores and explanation.chosen:
        yield from ("", indented(_scores(explanation.choice.best(BEST_SHOWN), width - 2)))
    if verdicts.found:
        yield ""
        yield from _reasons(verdicts)
    if explanation.fixes:
        yield from ("", Text("Fixes, each of which was tried and makes the pod fit:", "bold"))
        for text, nodes in explanation.fixes[:FIXES_SHOWN]:
            opens = styled(f"  opens {_nodes(len(nodes))}: {some_of(nodes, NAMES_SHOWN)}", "dim")
            yield indented(Text.assemble(styled(text, "green"), opens))
    elif (
        not (explanation.error or explanation.waits_for)
        and (closest := explanation.closest()) is not None
    ):
        name = verdicts.nodes[closest].name
        yield from ("", styled(f"No single change is enough. The closest node is {name}:", "bold"))
        for _, text, detail in explanation.reasons(closest):
            yield indented(styled(f"{text}: {detail}" if detail else text))


def render_notes(notes: list[str]) -> Iterator[RenderableType]:
    return (indented(Text.assemble(("Note: ", "yellow"), styled(f"{each}."))) for each in notes)


def render_decision(key: str, decision: Json, width: int) -> Iterator[RenderableType]:
    choices = {
        True: " It was Pilotage's best.",
        False: " kube-scheduler passed over Pilotage's best.",
    }
    node, policy = styled(decision["node"], "bold green"), styled(decision["policy"])
    whose = choices[decision["tookBest"]] if "tookBest" in decision else ""
    yield Text.assemble(
        styled(key, "bold"), " went to ", node, " under policy ", policy, ".", whose
    )
    places = [each for each in (decision, decision["runnerUp"]) if each and each["scores"]]
    plugins = dict.fromkeys((name for each in places for name in each["scores"]), 0)
    if best := [
        Ranked(p["node"], sum(p["scores"].values()), plugins | p["scores"]) for p in places
    ]:
        yield from ("", indented(_scores(best, width - 2, "Score then, weighted")))


def _verdict(explanation: Explanation) -> Text:
    verdicts, pod = explanation.choice.verdicts, styled(explanation.pod.key, "bold")
    total, fitting = len(verdicts.nodes), int(np.count_nonzero(verdicts.fits))
    if explanation.chosen:
        now = " now" if explanation.decision else ""
        middle = f"{now} fits on {fitting:,} of {_nodes(total)}, and would go to "
        return Text.assemble(pod, middle, styled(explanation.chosen, "bold green"), ".")
    if explanation.error:
        return Text.assemble(pod, (" cannot be judged.", "red"))
    return Text.assemble(pod, (f" fits on none of {_nodes(total)}.", "red"))


def _scores(best: list[Ranked], width: int, title: str = "Score, weighted") -> RenderableType:
    """Plugins go down the side. Nodes whose names are too long for the top are numbered."""
    names = [each.node for each in best]
    side = max(map(len, (title, *best[0].scores)))
    named = side + sum(len(name) + 2 for name in names) <= width
    numbers = [f"#{number}" for number in range(1, len(names) + 1)]
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(title, overflow="fold")
    for heading in names if named else numbers:
        table.add_column(styled(heading), justify="right", no_wrap=True)
    for plugin in best[0].scores:
        table.add_row(styled(plugin), *(f"{each.scores[plugin]:.4g}" for each in best))
    table.add_row("total", *(f"{each.total:.6g}" for each in best), style="bold")
    legend = (styled(f"{number}  {name}") for number, name in zip(numbers, names, strict=True))
    return table if named else Group(*legend, "", table)


def _reasons(verdicts: Verdicts) -> Iterator[RenderableType]:
    """A node stands under each of its reasons, and nodes with the same detail share a line."""
    masks: dict[tuple[str, str], Mask] = {}
    for plugin, each in verdicts.found:
        masks[plugin, each.text] = masks.get((plugin, each.text), each.mask) | each.mask
    masks = {key: mask for key, mask in masks.items() if mask.any()}
    obstacles = np.sum(list(masks.values()), axis=0)
    ranked = sorted(masks, key=lambda key: -np.count_nonzero(masks[key]))
    for plugin, text in ranked[:REASONS_SHOWN]:
        count = int(np.count_nonzero(masks[plugin, text]))
        heading = styled(f"{_nodes(count)}: {text}", "bold")
        yield Text.assemble(heading, styled(f"  [{plugin}]", "dim"))
        shown = _by_detail(verdicts, plugin, text, obstacles)[:DETAILS_SHOWN]
        for detail, names in shown:
            where = styled(some_of(sorted(names), NAMES_SHOWN), "cyan")
            yield indented(Text.assemble(where, styled(f": {detail}" if detail else "")))
        if rest := count - sum(len(names) for _, names in shown):
            yield indented(Text(f"and {rest:,} more (-o json lists every node)", "dim"))
    if len(ranked) > REASONS_SHOWN:
        yield Text(f"and {len(ranked) - REASONS_SHOWN:,} more reasons (-o json lists them)", "dim")


def _by_detail(
    verdicts: Verdicts, plugin: str, text: str, obstacles: Ints
) -> list[tuple[str, list[str]]]:
    """One reason's details with their nodes. Those of the nodes nearest to fitting come first."""
    positions: dict[str, list[int]] = {}
    for owner, each in verdicts.found:
        if (owner, each.text) == (plugin, text):
            rejected = np.flatnonzero(each.mask)
            nearest = np.argsort(obstacles[rejected], kind="stable")[:NODES_DETAILED]
            for at in np.sort(rejected[nearest]).tolist():
                positions.setdefault(detail_of(each, verdicts.nodes[at]), []).append(at)
    ranked = sorted(positions.items(), key=lambda pair: (obstacles[pair[1]].min(), -len(pair[1])))
    return [(detail, [verdicts.nodes[at].name for at in found]) for detail, found in ranked]


def _nodes(count: int) -> str:
    return counted(count, "node")
