"""One node's devices and who holds them, read from the node and its pods alone."""

from dataclasses import dataclass, field
from functools import lru_cache

from pilotage.framework import Device, NodeInfo, Pod
from pilotage.model import BadInput
from pilotage_plugins.gpu import hami
from pilotage_plugins.gpu.devices import Gpu, Load, peak
from pilotage_plugins.gpu.needs import GPU

MAX_DEVICES = 1024
_WHOLE = Gpu(0, 0, 0, mib=1, cores=100, slots=1, model="", usable=True, shared=False)


@dataclass(slots=True)
class Inventory:
    """`unaccounted` are pods that use a shared GPU without saying which."""

    names: tuple[str, ...] = ()
    gpus: list[Gpu] = field(default_factory=list)
    holders: list[tuple[str, dict[int, Load]]] = field(default_factory=list)
    unaccounted: list[Pod] = field(default_factory=list)
    problem: str = ""
    old_plugin: bool = False

    def hold(self, pod: Pod, loads: dict[int, Load]) -> None:
        self.holders.append((pod.key, loads))
        for position, load in loads.items():
            self.gpus[position] = self.gpus[position].loaded(load)

    def devices(self) -> list[Device]:
        shares: list[list[tuple[str, float]]] = [[] for _ in self.gpus]
        for key, loads in self.holders:
            for position, (mib, cores, _) in loads.items():
                shares[position].append((key, min(self.gpus[position].part(mib, cores), 1.0)))
        return [
            Device(name, shares=tuple(held), healthy=gpu.usable)
            for name, gpu, held in zip(self.names, self.gpus, shares, strict=True)
        ]


def inventory_of(node: NodeInfo, default_mib: int) -> Inventory:
    register = node.annotations.get(hami.REGISTER)
    if register is None:
        count = min(node.allocatable.get(GPU, 0), MAX_DEVICES)
        found = Inventory(_numbered(count), [_WHOLE] * count)
    else:
        # The kubelet offers none while the device plugin is down, and the annotation stays.
        serving, cordon = bool(node.allocatable.get(GPU)), node.annotations.get(hami.CORDON, "")
        try:
            names, gpus = _registered(register, cordon, serving, default_mib)
        except BadInput as error:
            return Inventory(problem=str(error))
        found = Inventory(names, list(gpus), old_plugin=hami.is_old(register))
    others = []
    for pod in node.pods if found.gpus else ():
        if register and (loads := _loads(pod, found.names)):
            found.hold(pod, loads)
        elif pod.requests.get(GPU):
            others.append(pod)
    for pod in sorted(others, key=lambda each: each.key):
        # Nothing says which devices these have, so they are charged with whole idle ones.
        idle = [(at, gpu) for at, gpu in enumerate(found.gpus) if gpu.usable and not gpu.users]
        found.hold(pod, {at: (gpu.mib, gpu.cores, 1) for at, gpu in idle[: pod.requests[GPU]]})
    found.unaccounted = others if register else []
    return found


@lru_cache(maxsize=64)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"GPU {number}" for number in range(count))


@lru_cache(maxsize=8192)
def _registered(
    register: str, cordon: str, serving: bool, default_mib: int
) -> tuple[tuple[str, ...], tuple[Gpu, ...]]:
    cards = hami.read_cards(register)[:MAX_DEVICES]
    cordoned = {each.strip() for each in cordon.split(",")}
    gpus = []
    for card in cards:
        usable = serving and card.healthy and card.shareable and card.id not in cordoned
        size = card.mib, card.cores, card.slots
        gpus.append(Gpu(0, 0, 0, *size, card.model, usable, True, default_mib))
    return tuple(card.id for card in cards), tuple(gpus)


def _loads(pod: Pod, names: tuple[str, ...]) -> dict[int, Load] | None:
    if not (text := pod.annotations.get(hami.ALLOCATED)):
        return None
    return _read_loads(text, tuple(c.sidecar or not c.init for c in pod.spec.containers), names)


@lru_cache(maxsize=16384)
def _read_loads(
    text: str, lasting: tuple[bool, ...], names: tuple[str, ...]
) -> dict[int, Load] | None:
    if (listed := hami.read_shares(text)) is None:
        return None
    if len(listed) != len(lasting):  # Before HAMi 2.9, init containers were not listed.
        lasting = (True,) * len(listed)
    return peak(
        (lasts, [(names.index(s.card), s.mib, s.cores) for s in shares if s.card in names])
        for lasts, shares in zip(lasting, listed, strict=True)
    )
