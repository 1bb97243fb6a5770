"""An explanation, for people. Its length does not depend on the size of the cluster."""

from collections.abc import Iterator

import numpy as np
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from pilotage.cli.terminal import styled
from pilotage.cluster import Mask
from pilotage.engine.explanation import Explanation, detail_of
from pilotage.engine.results import Scores

BEST_SHOWN = 5
REASONS_SHOWN = 12
DETAILS_SHOWN = 4
NAMES_SHOWN = 4
FIXES_SHOWN = 6


def render(explanation: Explanation) -> RenderableType:
    return Group(*_sections(explanation))


def _sections(explanation: Explanation) -> Iterator[RenderableType]:
    verdicts, scores = explanation.choice.verdicts, explanation.choice.scores
    yield _verdict(explanation)
    for note in explanation.notes:
        yield _indented(Text.assemble(("Note: ", "yellow"), styled(f"{note}.")), 2)
    if scores and explanation.chosen:
        yield from ("", _indented(_score_table(scores, explanation.chosen), 2))
    if verdicts.found:
        yield ""
        yield from _reasons(explanation)
    if explanation.fixes:
        yield from ("", Text("Fixes, each of which was tried and makes the pod fit:", "bold"))
        for text, nodes in explanation.fixes[:FIXES_SHOWN]:
            opens = styled(f"  opens {_nodes(len(nodes))}: {_some(nodes)}", "dim")
            yield _indented(Text.assemble(styled(text, "green"), opens), 2)
    elif not explanation.error and (closest := explanation.closest()) is not None:
        name = verdicts.nodes[closest].name
        yield from ("", styled(f"No single change is enough. The closest node is {name}:", "bold"))
        for _, text, detail in explanation.reasons(closest):
            yield _indented(styled(f"{text}: {detail}" if detail else text), 2)


def _verdict(explanation: Explanation) -> Text:
    verdicts, pod = explanation.choice.verdicts, styled(explanation.pod.key, "bold")
    total, fitting = len(verdicts.nodes), int(np.count_nonzero(verdicts.fits))
    if explanation.chosen:
        middle = f" fits on {fitting:,} of {_nodes(total)}, and would go to "
        return Text.assemble(pod, middle, styled(explanation.chosen, "bold green"), ".")
    if explanation.error:
        return Text.assemble(pod, (" cannot be judged.", "red"))
    return Text.assemble(pod, (f" fits on none of {_nodes(total)}.", "red"))


def _score_table(scores: Scores, chosen: str) -> Table:
    """Plugins down the side, so that it fits a terminal however many there are."""
    first = next(i for i, node in enumerate(scores.nodes) if node.name == chosen)
    best = [scores.at(first), *(each for each in scores.best(BEST_SHOWN) if each.node != chosen)]
    best = best[:BEST_SHOWN]
    table = Table("Score, weighted", box=None, pad_edge=False, header_style="bold")
    for each in best:
        table.add_column(styled(each.node), justify="right", overflow="fold")
    for plugin in scores.by_plugin:
        table.add_row(styled(plugin), *(f"{each.scores[plugin]:.4g}" for each in best))
    table.add_row("total", *(f"{each.total:.6g}" for each in best), style="bold")
    return table


def _reasons(explanation: Explanation) -> Iterator[RenderableType]:
    """A node stands under each of its reasons, and nodes with the same detail share a line."""
    verdicts = explanation.choice.verdicts
    masks: dict[tuple[str, str], Mask] = {}
    for plugin, each in verdicts.found:
        masks[plugin, each.text] = masks.get((plugin, each.text), each.mask) | each.mask
    masks = {key: mask for key, mask in masks.items() if mask.any()}
    obstacles = np.sum(list(masks.values()), axis=0)
    ranked = sorted(masks, key=lambda key: -np.count_nonzero(masks[key]))
    for plugin, text in ranked[:REASONS_SHOWN]:
        count = int(np.count_nonzero(masks[plugin, text]))
        yield Text.assemble(
            styled(f"{_nodes(count)}: {text}", "bold"), styled(f"  [{plugin}]", "dim")
        )
        names: dict[str, list[str]] = {}
        nearness: dict[str, int] = {}
        for owner, each in verdicts.found:
            for position in (
                np.flatnonzero(each.mask).tolist() if (owner, each.text) == (plugin, text) else ()
            ):
                node = verdicts.nodes[position]
                names.setdefault(detail := detail_of(each, node), []).append(node.name)
                nearness[detail] = min(nearness.get(detail, 1 << 30), obstacles[position])
        shown = sorted(names, key=lambda detail: (nearness[detail], -len(names[detail])))[
            :DETAILS_SHOWN
        ]
        for detail in shown:
            where = styled(_some(sorted(names[detail])), "cyan")
            yield _indented(Text.assemble(where, styled(f": {detail}" if detail else "")), 2)
        if rest := count - sum(len(names[detail]) for detail in shown):
            yield _indented(Text(f"and {rest:,} more (-o json lists every node)", "dim"), 2)
    if len(ranked) > REASONS_SHOWN:
        yield Text(f"and {len(ranked) - REASONS_SHOWN:,} more reasons (-o json lists them)", "dim")


def _indented(content: RenderableType, depth: int) -> Padding:
    return Padding(content, (0, 0, 0, depth), expand=False)


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count:,} nodes"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
