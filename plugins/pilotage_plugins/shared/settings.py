"""Types for the arguments of plugins."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field, WithJsonSchema

from pilotage.framework import Arguments
from pilotage.model import Selector, parse_amount
from pilotage.model.errors import did_you_mean

_BUILT_IN = ("cpu", "memory", "ephemeral-storage", "pods")


def _quantity(given: object) -> str:
    if parse_amount("cpu", given) < 0:
        raise ValueError(f"{given} is negative")
    return str(given)


Quantity = Annotated[
    str, BeforeValidator(_quantity), WithJsonSchema({"type": ["string", "number"]})
]


def resource_names(amounts: dict[str, str]) -> dict[str, str]:
    for name in amounts:
        if name.startswith(("requests.", "limits.")):
            raise ValueError(f"write {name.partition('.')[2]}, not {name}: requests are counted")
        if not (name in _BUILT_IN or "/" in name or name.startswith("hugepages-")):
            hint = did_you_mean(name, (*_BUILT_IN, "nvidia.com/gpu"))
            raise ValueError(f"{name!r} is not a resource.{hint}")
    return amounts


class Cap(Arguments):
    """A limit on some nodes."""

    name: str = Field(min_length=1, max_length=63)
    node_selector: dict[str, str] = Field(description="Node labels. {} means every node.")

    @property
    def nodes(self) -> Selector:
        return Selector.of(self.node_selector)


C = TypeVar("C", bound=Sequence[Cap])


def named_once(caps: C) -> C:
    for name, count in Counter(cap.name for cap in caps).items():
        if count > 1:
            raise ValueError(f"the name {name} is used twice")
    return caps
