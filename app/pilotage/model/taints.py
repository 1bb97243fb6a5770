"""Taints, and the tolerations that answer them."""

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
            and (self.operator == "Exists" or (self.operator, self.value) == ("Equal", taint.value))
        )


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
        # Later releases add Gt and Lt behind a feature gate. Here they tolerate nothing.
        fields.choice("operator", ("Equal", "Exists", "Gt", "Lt"), "Equal"),
        fields.text("value"),
        fields.choice("effect", _EFFECTS, ""),
    )
