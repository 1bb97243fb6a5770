"""The ratios of a run, each with its range and its target."""

from pathlib import Path

from matplotlib.figure import Figure as Canvas

from loadtest.bench.figures import Figure


def plot(figures: list[Figure], path: Path) -> None:
    ratios = [each for each in figures if each.unit == "x"]
    panels = {
        "Throughput: higher is better": [each for each in ratios if each.at_least],
        "Time: lower is better": [each for each in ratios if each.at_most],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    if not panels:
        return
    canvas = Canvas(figsize=(9, 1.5 + 0.3 * len(ratios)), layout="constrained")
    grid = canvas.subplots(
        len(panels), squeeze=False, height_ratios=[len(each) + 1 for each in panels.values()]
    )
    for (axes,), (title, shown) in zip(grid, panels.items(), strict=True):
        rows = range(len(shown))
        spread = [
            [e.median - min(e.values) for e in shown],
            [max(e.values) - e.median for e in shown],
        ]
        colours = ["#3b7dd8" if each.met else "#d8803b" for each in shown]
        axes.barh(
            rows, [each.median for each in shown], 0.6, xerr=spread, color=colours, ecolor="#555"
        )
        axes.scatter(
            [e.at_least or e.at_most for e in shown],
            rows,
            marker="D",
            s=22,
            color="black",
            zorder=3,
            label="target",
        )
        axes.set_yticks(rows, [each.name for each in shown], fontsize=8)
        axes.axvline(1, color="#aaa", linewidth=0.8)
        axes.invert_yaxis()
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("ratio to the baseline in the same run: median and range")
    axes.legend(loc="upper right", frameon=False)
    canvas.savefig(path, dpi=110)
