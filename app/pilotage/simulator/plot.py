"""A picture of how policies compare."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pilotage.model import BadInput
from pilotage.simulator.measures import Measures

FORMATS = (".png", ".svg", ".pdf")
# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")


def check(path: Path) -> None:
    """Refuse before the run what would fail after it."""
    if find_spec("matplotlib") is None:
        raise BadInput("--plot needs matplotlib: pip install matplotlib")
    if path.suffix.lower() not in FORMATS:
        raise BadInput(f"--plot {path}: the name must end in one of {', '.join(FORMATS)}")
    if not path.parent.is_dir():
        raise BadInput(f"--plot {path}: there is no folder {path.parent}")


def draw(
    path: Path,
    results: Mapping[str, Measures],
    x_label: str = "",
    bars: Mapping[str, list[float]] | None = None,
) -> None:
    """With `x_label`, the GPUs' allocation is drawn as a curve beside the bars."""
    from matplotlib.figure import Figure  # noqa: PLC0415 - it is optional, and slow to import

    names = [name.replace("$", r"\$") for name in results]
    runs = list(results.values())
    colours = [_COLOURS[i % len(_COLOURS)] for i in range(len(runs))]
    resource = "gpu" if "gpu" in runs[0].allocation else "cpu"
    bars = bars or {
        "Pods placed": [run.placed for run in runs],
        "Pods pending": [run.pending for run in runs],
        "Mean wait (s)": [run.wait_mean for run in runs],
        f"{resource.upper()} allocated (%)": [run.allocation.get(resource, 0) for run in runs],
        "Fragmentation (%)": [run.fragmentation for run in runs],
    }
    bars = {title: values for title, values in bars.items() if any(values)} or bars
    height = max(4.5 if x_label else 0, len(bars) * (0.45 + 0.22 * len(runs)))
    figure = Figure(figsize=(10.5 if x_label else 6, height), layout="constrained")
    grid = figure.add_gridspec(len(bars), 2 if x_label else 1)
    if x_label:
        grid.set_width_ratios([2, 1])
        curves = figure.add_subplot(grid[:, 0])
        for name, run, colour in zip(names, runs, colours, strict=True):
            curves.plot(*zip(*run.curve, strict=True), label=name, color=colour)
        curves.set(xlabel=x_label, ylabel="GPU allocated (% of capacity)")
        curves.grid(alpha=0.3)
        curves.spines[["top", "right"]].set_visible(False)
        curves.legend(frameon=False)
    for row, (title, values) in enumerate(bars.items()):
        _bars(figure.add_subplot(grid[row, -1]), title, names, values, colours)
    figure.savefig(path, dpi=110)


def _bars(axes: Any, title: str, names: list[str], values: list[float], colours: list[str]) -> None:
    drawn = axes.barh(names, values, color=colours)
    labels = [f"{each:,.0f}" if each >= 100 or each % 1 == 0 else f"{each:.1f}" for each in values]
    axes.bar_label(drawn, labels, padding=3, fontsize=9)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xticks=[], xlim=(0, max(values) * 1.25 or 1))
    axes.tick_params(labelsize=9, length=0)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
