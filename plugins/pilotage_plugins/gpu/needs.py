"""What a pod asks of GPUs, in HAMi's terms."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pilotage.framework import Pod, Reject
from pilotage.model import GPU as GPU
from pilotage.model.pod_spec import Container

MEMORY = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
PRIORITY = "nvidia.com/priority"
RESOURCES = (GPU, MEMORY, PERCENT, CORES, PRIORITY)

# No device comes near this, and any amount that was written in bytes is beyond it.
MAX_MIB = 1_000_000
# HAMi's annotations that are not supported, with the values that ask for nothing special.
_UNSUPPORTED = {
    "nvidia.com/use-gpuuuid": (),
    "nvidia.com/nouse-gpuuuid": (),
    "nvidia.com/numa-bind": ("false", "f", "0"),
    "nvidia.com/vgpu-mode": ("hami-core",),
    "hami.io/node-scheduler-policy": ("binpack",),
    "hami.io/gpu-scheduler-policy": ("binpack",),
    "hami.io/device-scoring-weights": (),
}


class Ask(NamedTuple):
    """One container's wish for each of its `devices`: MiB, a percentage of memory, or both.

    An `unsized` one names neither. It gets the whole device, or HAMi's default where that is set.
    """

    container: int
    init: bool
    lasting: bool
    devices: int
    mib: int
    percent: int
    cores: int
    unsized: bool = False

    @property
    def whole(self) -> bool:
        return not self.mib and self.percent == 100 and self.cores in (0, 100)

    def __str__(self) -> str:
        devices = f"GPU{'s' if self.devices > 1 else ''}"
        if self.whole:
            return f"{self.devices} whole {devices}"
        memory = f"{self.mib} MiB" if self.mib else f"{self.percent}% of memory"
        if self.mib and self.percent:
            memory += f" (at most {self.percent}% of memory)"
        cores = f" and {self.cores}% of cores" if self.cores else ""
        return f"{self.devices} {devices} with {memory}{cores}"


class Need(NamedTuple):
    """A device's type must contain one of `wanted`, if there are any, and none of `unwanted`."""

    asks: tuple[Ask, ...]
    wanted: tuple[str, ...] = ()
    unwanted: tuple[str, ...] = ()

    def accepts(self, model: str) -> bool:
        if self.wanted and not any(each in model for each in self.wanted):
            return False
        return not (self.unwanted and any(each in model for each in self.unwanted))


ONE_GPU = Need(
    (Ask(0, init=False, lasting=True, devices=1, mib=0, percent=100, cores=0, unsized=True),)
)


def need_of(pod: Pod) -> Need | Reject | None:
    """`None` for a pod that wants no GPU, or only through resource claims."""
    if pod.requests.keys().isdisjoint(RESOURCES):
        return None
    need, annotations = _asked(pod.spec.containers), pod.annotations
    if not annotations or not isinstance(need, Need):
        return need
    wanted = _types(annotations.get("nvidia.com/use-gputype", ""))
    return Need(need.asks, wanted, _types(annotations.get("nvidia.com/nouse-gputype", "")))


def need_with_claims(pod: Pod) -> Need | None:
    """As `need_of`, with the whole GPUs of its resource claims."""
    need = found if isinstance(found := need_of(pod), Need) else None
    if not (gpus := pod.spec.demand.claimed_gpus):
        return need
    claimed = ONE_GPU.asks[0]._replace(container=len(pod.spec.containers), devices=gpus)
    return need._replace(asks=(*need.asks, claimed)) if need else Need((claimed,))


def unsupported(annotations: Mapping[str, str]) -> Reject | None:
    for key, harmless in _UNSUPPORTED.items() if annotations else ():
        if annotations.get(key, "").strip().lower() not in ("", *harmless):
            return Reject(f"GPUShare does not support the annotation {key}", unresolvable=True)
    return None


@lru_cache(maxsize=4096)
def _asked(containers: tuple[Container, ...]) -> Need | Reject | None:
    asks = []
    for index, container in enumerate(containers):
        if problem := _problem(container.requests):
            return Reject(f"container {container.name}: {problem}", unresolvable=True)
        count, mib, percent, cores, _ = (container.requests.get(name, 0) for name in RESOURCES)
        if count:
            lasting = container.sidecar or not container.init
            unsized = not (mib or percent)
            percent = 100 if unsized else percent
            asks.append(Ask(index, container.init, lasting, count, mib, percent, cores, unsized))
    return Need(tuple(asks)) if asks else None


def _problem(requests: Mapping[str, int]) -> str:
    if (mib := requests.get(MEMORY, 0)) >= MAX_MIB:
        hint = f": write {mib >> 20}" if mib % 2**20 == 0 and mib >> 20 < MAX_MIB else ""
        return f"{MEMORY} is counted in MiB and takes no unit, and {mib} MiB is too much{hint}"
    for name in (PERCENT, CORES):
        if requests.get(name, 0) > 100:
            return f"{name} is a percentage of one device, and {requests[name]} is over 100"
    if PRIORITY in requests:
        return f"GPUShare does not support {PRIORITY}"
    if not requests.get(GPU) and any(requests.get(name) for name in (MEMORY, PERCENT, CORES)):
        return f"a share of a GPU needs {GPU} too, or the kubelet never calls the device plugin"
    return ""


def _types(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (each.strip().upper() for each in text.split(","))))
