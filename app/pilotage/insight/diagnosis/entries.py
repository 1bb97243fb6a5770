"""The findings of a report, and the wording that they share."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from pilotage.framework.reports import Finding, Severity
from pilotage.model import Json
from pilotage.model.quantity import counts_bytes

MAX_DETAILS = 100
NAMES_SHOWN = 3
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry(Finding):
    """`check` says what found it. `omitted` counts the details beyond those that are listed."""

    check: str
    omitted: int = 0

    def as_json(self, most_details: int = MAX_DETAILS) -> Json:
        return {
            "check": self.check,
            "severity": self.severity,
            "title": self.title,
            "details": self.details[:most_details],
            "omitted": self.omitted + max(len(self.details) - most_details, 0),
            "advice": self.advice,
        }


class Cases:
    """Counts the cases of one problem, and keeps the worst of them."""

    def __init__(self) -> None:
        self.count = 0
        self._worst: list[tuple[float, int, str]] = []

    def add(self, weight: float, text: str) -> None:
        self.count += 1
        keep = heapq.heappush if len(self._worst) < MAX_DETAILS else heapq.heappushpop
        keep(self._worst, (weight, -self.count, text))

    def entry(self, check: str, severity: Severity, title: str, advice: str) -> Iterator[Entry]:
        """One entry, or none if there was no case."""
        if self.count:
            details = tuple(text for *_, text in sorted(self._worst, reverse=True))
            yield Entry(
                title,
                check=check,
                severity=severity,
                advice=advice,
                details=details,
                omitted=self.count - len(details),
            )


def counted(count: int, one: str, many: str = "") -> str:
    """`counted(2, "pod")`, or with a verb, `counted(2, "pod is", "pods are")`."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def some(names: Sequence[str], total: int | None = None) -> str:
    shown = names[:NAMES_SHOWN]
    rest = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def about(resource: str, amount: float) -> str:
    """An amount to read at a glance, which need not be a valid quantity: 1,204 or 3.5Gi."""
    unit = ""
    if resource == "cpu":
        amount, unit = (amount, "m") if 0 < amount < 1000 else (amount / 1000, "")
    elif counts_bytes(resource):
        for larger in ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"):
            if amount >= 1024:
                amount, unit = amount / 1024, larger
    return f"{amount:,.{0 if amount >= 100 else 1}f}".removesuffix(".0") + unit
