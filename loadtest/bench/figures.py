"""A measured figure, and the table of them."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One value for each repeat. `behind` gives the absolute numbers that a ratio came from."""

    name: str
    values: Sequence[float]
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    behind: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def met(self) -> bool:
        most = float("inf") if self.at_most is None else self.at_most
        return (self.at_least or 0) <= self.median <= most

    def row(self) -> str:
        target = (
            f"≥ {self.at_least:g}"
            if self.at_least
            else f"≤ {self.at_most:g}"
            if self.at_most is not None
            else ""
        )
        verdict = f"{target}{self.unit}{'' if self.met else ' **missed**'}" if target else ""
        spread = (
            f" ({min(self.values):.3g} to {max(self.values):.3g})" if len(self.values) > 1 else ""
        )
        return f"| {self.name} | {self.median:.3g}{self.unit}{spread} | {verdict} | {self.behind} |"


HEADER = "| measure | median (range) | target | behind it |\n|---|---|---|---|"


def ratio(
    name: str, ours: Iterable[float], theirs: Iterable[float], unit: str, **target: float
) -> Figure:
    """Each repeat is compared with the baseline that ran next to it."""
    mine, base = list(ours), list(theirs)
    behind = f"{statistics.median(mine):.4g} against {statistics.median(base):.4g} {unit}"
    values = [a / b for a, b in zip(mine, base, strict=True)]
    return Figure(name, values, "x", behind=behind, **target)
