"""The annotations through which HAMi's device plugin and a scheduler talk."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pilotage.model import BadInput, Fields

REGISTER = "hami.io/node-nvidia-register"
CORDON = "hami.io/device-cordon"
LOCK = "hami.io/mutex.lock"
NODE_NAME = "hami.io/vgpu-node"
ASSIGNED_AT = "hami.io/vgpu-time"
BIND_PHASE = "hami.io/bind-phase"
BOUND_AT = "hami.io/bind-time"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"


class Card(NamedTuple):
    """A registered device. `slots` is how many containers may share it."""

    id: str
    model: str
    mib: int
    cores: int
    slots: int
    healthy: bool
    mode: str

    @property
    def shareable(self) -> bool:
        """MIG cuts a device up in its own way, and a remote one serves pods on other nodes."""
        return self.mode not in ("mig", "remote")


class Share(NamedTuple):
    card: str
    mib: int
    cores: int


def is_old(register: str) -> bool:
    """Before 2.8, the device plugin wrote its devices as comma-separated text."""
    return not register.lstrip().startswith(("[", "null"))


@lru_cache(maxsize=8192)
def read_cards(register: str) -> tuple[Card, ...]:
    """Raises `BadInput`, which says what is wrong."""
    try:
        if is_old(register):
            cards = [_old_card(each.split(",")) for each in register.strip().split(":") if each]
        else:
            cards = [_card(each) for each in Fields({"": json.loads(register)}).children("")]
    except (ValueError, RecursionError) as error:
        raise BadInput(str(error)[:200]) from None
    if len({card.id for card in cards}) < len(cards):
        raise BadInput("a device is listed twice")
    for card in cards:
        if card.mib <= 0 or min(card.cores, card.slots) < 0 or set(card.id) & set(",:;"):
            raise BadInput(f"device {card.id[:100]} has no memory, or a value that cannot be")
    return tuple(cards)


def _card(fields: Fields) -> Card:
    # Go leaves out zero values, so a device with no `health` is unhealthy.
    sizes = (fields.integer(key) for key in ("devmem", "devcore", "count"))
    mib, cores, slots = sizes
    model, mode = fields.text("type").upper(), fields.text("mode")
    return Card(fields.required("id"), model, mib, cores, slots, fields.flag("health"), mode)


def _old_card(items: list[str]) -> Card:
    if len(items) not in (7, 9):
        raise BadInput(f"a device has {len(items)} fields, where 7 or 9 are expected")
    name, slots, mib, cores, model, _, health, *rest = items
    healthy = health.lower() in ("true", "t", "1")
    mode = rest[1] if rest else ""
    return Card(name, model.upper(), int(mib), int(cores), int(slots), healthy, mode)


def is_served(annotations: Mapping[str, str]) -> bool:
    """Whether the device plugin is done with a pod. It takes each share off as it serves it."""
    left = read_shares(annotations.get(TO_ALLOCATE, "?"))
    return annotations.get(BIND_PHASE) in ("success", "failed") or not (left is None or any(left))


def write_shares(containers: Sequence[Sequence[Share]]) -> str:
    return "".join(
        "".join(f"{each.card},NVIDIA,{each.mib},{each.cores}:" for each in shares) + ";"
        for shares in containers
    )


@lru_cache(maxsize=16384)
def read_shares(text: str) -> tuple[tuple[Share, ...], ...] | None:
    """The shares of each container, or `None` if the text cannot be read."""
    containers = []
    for part in text.strip().removesuffix(";").split(";"):
        shares = []
        for device in filter(None, part.split(":")):
            items = device.split(",")
            if len(items) < 4 or not all(n.isdecimal() and len(n) < 11 for n in items[2:4]):
                return None
            shares.append(Share(items[0], int(items[2]), int(items[3])))
        containers.append(tuple(shares))
    return tuple(containers)
