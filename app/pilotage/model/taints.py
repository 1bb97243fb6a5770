"""Taints, and the tolerations that answer them."""

import re
from functools import lru_cache
from typing import NamedTuple

from pilotage.model.fields import Fields

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    @property
    def label(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key

    def __str__(self) -> str:
        return f"{self.label}:{self.effect}"


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and self._accepts(taint.value)
        )

    def _accepts(self, value: str) -> bool:
        if self.operator in ("Equal", "Exists"):
            return self.operator == "Exists" or self.value == value
        theirs, own = _decimal(value), _decimal(self.value)
        if theirs is None or own is None:
            return False
        return theirs > own if self.operator == "Gt" else theirs < own


def _decimal(text: str) -> int | None:
    """An int64 in its canonical form: no plus sign, and no leading zero."""
    canonical = re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text)
    return int(text) if canonical and -(2**63) <= int(text) < 2**63 else None


@lru_cache(maxsize=2048)
def untolerated(
    taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...], soft: bool = False
) -> tuple[Taint, ...]:
    """The taints that keep a pod away, or with `soft` those that only discourage it."""
    return tuple(
        taint
        for taint in taints
        if (taint.effect == "PreferNoSchedule") == soft
        and not any(toleration.tolerates(taint) for toleration in tolerations)
    )


def parse_taint(fields: Fields) -> Taint:
    return Taint(fields.required("key"), fields.text("value"), fields.choice("effect", _EFFECTS))


def parse_toleration(fields: Fields) -> Toleration:
    return Toleration(
        fields.text("key"),
        # The API server takes Gt and Lt only from 1.35, behind a feature gate.
        fields.choice("operator", ("Equal", "Exists", "Gt", "Lt"), "Equal"),
        fields.text("value"),
        fields.choice("effect", _EFFECTS, ""),
    )
