"""Types for the arguments of plugins."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field, WithJsonSchema

from pilotage.framework import Arguments
from pilotage.model import Selector, parse_amount


def _quantity(given: object) -> str:
    if parse_amount("cpu", given) < 0:
        raise ValueError(f"{given} is negative")
    return str(given)


Quantity = Annotated[
    str, BeforeValidator(_quantity), WithJsonSchema({"type": ["string", "number"]})
]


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
