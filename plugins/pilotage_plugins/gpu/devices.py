"""When a device can take a container, and what a pod takes of each."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from pilotage_plugins.gpu.needs import CORES, GPU, MEMORY, Ask, Need

# For each of a need's asks, the positions of its devices.
Choice = tuple[tuple[int, ...], ...]
# MiB, cores and containers.
Load = tuple[int, int, int]


class Gpu(NamedTuple):
    """A device without its name, so that equal ones are judged once.

    One that is not `shared` belongs to NVIDIA's own device plugin, and counts as 1 MiB.
    `default_mib` is what HAMi's allows a container that names no memory, or 0 for all.
    """

    used_mib: int
    used_cores: int
    users: int
    mib: int
    cores: int
    slots: int
    model: str
    usable: bool
    shared: bool
    default_mib: int = 0

    @property
    def free(self) -> float:
        """The part that is left, by whichever of memory and cores is scarcer."""
        if not self.usable or self.users >= self.slots or self.used_mib >= self.mib:
            return 0.0
        return max(1 - self.part(self.used_mib, self.used_cores), 0.0) if self.users else 1.0

    def part(self, mib: int, cores: int) -> float:
        return max(mib / self.mib, cores / (self.cores or 100))

    def mib_for(self, ask: Ask) -> int:
        """HAMi's device plugin refuses a share above either of a container's two amounts."""
        if not ask.percent:
            return ask.mib
        if ask.unsized and self.default_mib:
            return self.default_mib
        part = self.mib * ask.percent // 100
        return min(ask.mib, part) if ask.mib else part

    def lacks(self, ask: Ask) -> str:
        """The resource that is short, if one is."""
        used_mib, used_cores, users, mib, cores, slots, _, _, _, default_mib = self
        if users >= slots:
            return GPU
        if used_mib + self.mib_for(ask) > mib:
            return GPU if ask.whole and not (ask.unsized and default_mib) else MEMORY
        # As in HAMi, all cores mean the device alone, and no limit still needs some left.
        alone = ask.cores == cores == 100 and users
        if alone or used_cores + (ask.cores or bool(cores)) > cores:
            return CORES
        return ""

    def suits(self, need: Need, ask: Ask) -> bool:
        if not self.shared:
            return self.usable and ask.whole and not (need.wanted or need.unwanted)
        return self.usable and need.accepts(self.model)

    def loaded(self, load: Load) -> "Gpu":
        return _loaded(self, load)


@lru_cache(maxsize=16384)
def _loaded(gpu: Gpu, load: Load) -> Gpu:
    return Gpu(gpu.used_mib + load[0], gpu.used_cores + load[1], gpu.users + load[2], *gpu[3:])


def after(gpus: Sequence[Gpu], need: Need, choice: Choice) -> list[Gpu]:
    left = list(gpus)
    containers = (
        (ask.lasting, [(at, gpus[at].mib_for(ask), ask.cores) for at in positions])
        for ask, positions in zip(need.asks, choice, strict=True)
    )
    for position, load in peak(containers).items():
        left[position] = left[position].loaded(load)
    return left


def peak(containers: Iterable[tuple[bool, Iterable[tuple[int, int, int]]]]) -> dict[int, Load]:
    """The most that one pod takes of each device at once.

    Each container says whether it lasts, and lists positions with their MiB and cores. Sidecars
    and ordinary containers add up. An init container runs beside the sidecars before it.
    """
    running: dict[int, Load] = {}
    most: dict[int, Load] = {}
    for lasting, shares in containers:
        for position, mib, cores in shares:
            base = running.get(position, (0, 0, 0))
            load = base[0] + mib, base[1] + cores, base[2] + 1
            if lasting:
                running[position] = load
            if top := most.get(position):
                load = max(top[0], load[0]), max(top[1], load[1]), max(top[2], load[2])
            most[position] = load
    return most
