"""GPUShare."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pilotage.framework import (
    SKIP,
    Arguments,
    Device,
    Finding,
    Fix,
    NodeInfo,
    Nodes,
    Permission,
    Plugin,
    Pod,
    Reject,
    Rejection,
    Skip,
    some_of,
)
from pilotage_plugins.gpu import hami
from pilotage_plugins.gpu.fleet import MAX_NEEDS, DeviceState, Fleet
from pilotage_plugins.gpu.lock import NodeLocks
from pilotage_plugins.gpu.needs import GPU, MAX_MIB, RESOURCES, Need, need_of, unsupported
from pilotage_plugins.gpu.search import choices, obstacle
from pilotage_plugins.gpu.smaller import smaller_requests

_UNKNOWN, _FITS = -1, 0
_NONE_YET = np.zeros(0, np.int8)


class GPUShare(Plugin):
    """Shares GPUs by memory and cores, through the annotations of HAMi's device plugin."""

    class Args(Arguments):
        lock_timeout_seconds: float = Field(300, gt=0)
        lock_wait_seconds: float = Field(100, gt=0, le=110)
        list_init_containers: bool = True
        default_memory: int = Field(
            0,
            ge=0,
            lt=MAX_MIB,
            description="HAMi's setting of this name, in MiB. 0 is a whole GPU.",
        )

    args: Args
    resources = RESOURCES
    monotonic = True
    permissions = (Permission("", "nodes", ("get", "patch")), Permission("", "pods", ("get",)))

    def __init__(self) -> None:
        self._fleet = Fleet.of(self.cluster)
        self._fleet.default_mib = self.args.default_memory or self._fleet.default_mib
        self._locks = NodeLocks(self.api, self.cluster, self.now, self.args.lock_timeout_seconds)
        # For each need, by the code of a device state: a position in `_reasons`.
        self._verdicts: dict[Need, NDArray[np.int8]] = {}
        self._reasons = [("", False)]
        self._epoch = 0
        if not self.api.live:
            # Without a device plugin there is no lock to take, and a bind need not wait.
            self.pre_bind = self.unreserve = None  # type: ignore[assignment]

    def pre_filter(self, pod: Pod) -> Need | Reject | Skip:
        need = need_of(pod)
        return SKIP if need is None else unsupported(pod.annotations) or need

    def filter_nodes(self, _pod: Pod, nodes: Nodes, need: Need) -> Iterator[Rejection]:
        if self.cluster.devices.count_as(GPU) and not self.cluster.devices.serves(GPU):
            by_claim = (nodes.without_devices(GPU)[0] == 0) & (nodes.allocatable(GPU) > 0)
            yield Rejection(
                by_claim, "node(s) had GPUs only for resource claims", unresolvable=True
            )
        table, codes = self._table(need), nodes.pick(self._fleet.codes)
        verdicts = table.take(codes)
        if verdicts.item(verdicts.argmin()) == _UNKNOWN:
            for code in dict.fromkeys(codes.compress(verdicts == _UNKNOWN).tolist()):
                table[code] = self._judge(self._fleet.device_states[code], need)
            verdicts = table.take(codes)
        if np.count_nonzero(verdicts):
            detail = partial(self._detail, need)
            for number, (text, hopeless) in enumerate(self._reasons[1:], 1):
                yield Rejection(verdicts == number, text, detail=detail, unresolvable=hopeless)

    def fixes(self, pod: Pod, nodes: Nodes) -> Iterator[Fix]:
        if isinstance(need := need_of(pod), Need):
            self._fleet.sync()
            codes = np.unique(nodes.pick(self._fleet.codes)).tolist()
            yield from smaller_requests(
                pod, need, [self._fleet.device_states[code] for code in codes]
            )

    def assign(self, pod: Pod, node: NodeInfo) -> dict[str, str] | None:
        if hami.REGISTER not in node.annotations or not isinstance(need := need_of(pod), Need):
            return None
        found = self._fleet.inventory(node)
        if not (ways := choices(found.gpus, need)):
            return None  # It is nominated, and its victims are still there.
        chooser = self._fleet.chooser if len(ways) > 1 else None
        way = chooser.choose(pod, node, need, ways) if chooser else ways[0]
        shares: list[list[hami.Share]] = [[] for _ in pod.spec.containers]
        for ask, positions in zip(need.asks, way, strict=True):
            shares[ask.container] = [
                hami.Share(found.names[at], found.gpus[at].mib_for(ask), ask.cores)
                for at in sorted(positions)
            ]
        if found.old_plugin or not self.args.list_init_containers:
            shares = shares[sum(each.init for each in pod.spec.containers) :]
        text = hami.write_shares(shares)
        return {
            hami.NODE_NAME: node.name,
            hami.TO_ALLOCATE: text,
            hami.ALLOCATED: text,
            hami.BIND_PHASE: "allocating",
        }

    async def pre_bind(self, pod: Pod, node_name: str) -> dict[str, str] | Reject | None:
        if pod.annotations.get(hami.NODE_NAME) != node_name:
            return None
        if need_of(pod) is None:
            return None  # The annotation was copied from another pod.
        if problem := await self._locks.take(pod, node_name, self.args.lock_wait_seconds):
            return Reject(f"cannot take the lock {hami.LOCK} of node {node_name}: {problem}")
        return dict.fromkeys((hami.ASSIGNED_AT, hami.BOUND_AT), str(int(self.now())))

    async def unreserve(self, pod: Pod, node_name: str) -> None:
        await self._locks.release(pod, node_name)

    def add_pod(self, _pod: Pod, node: NodeInfo) -> None:
        self._fleet.touch(node)

    remove_pod = add_pod

    def devices(self, node: NodeInfo) -> list[Device]:
        return self._fleet.inventory(node).devices()

    def findings(self) -> Iterator[Finding]:
        found = self._fleet.troubled()
        if broken := [f"{name}: {each.problem}" for name, each in found.items() if each.problem]:
            yield Finding(
                f"The annotation {hami.REGISTER} cannot be read",
                advice="Restart HAMi's device plugin there. Until then, no GPU pod goes there.",
                details=tuple(broken),
                severity="error",
            )
        if keys := [pod.key for each in found.values() for pod in each.unaccounted]:
            yield Finding(
                "Pods use shared GPUs without saying which",
                advice="Make them again without nodeName. Until then, each counts as whole GPUs.",
                details=tuple(keys),
            )

    def _table(self, need: Need) -> NDArray[np.int8]:
        fleet = self._fleet
        fleet.sync()
        if self._epoch != fleet.epoch or len(self._verdicts) > MAX_NEEDS:
            self._epoch, self._verdicts = fleet.epoch, {}
        table = self._verdicts.get(need, _NONE_YET)
        if len(table) < len(fleet.device_states):
            more = np.full(len(fleet.device_states), _UNKNOWN, np.int8)
            table = self._verdicts[need] = np.concatenate([table, more])
        return table

    def _judge(self, devices: DeviceState, need: Need) -> int:
        unlisted = devices.old_plugin or not self.args.list_init_containers
        if devices.unreadable:
            reason = f"node(s) had an unreadable annotation {hami.REGISTER}", True
        elif need.asks[0].init and unlisted and any(gpu.shared for gpu in devices.gpus):
            reason = "node(s) had a HAMi before 2.9, which serves no init container", True
        elif choices(devices.gpus, need):
            return _FITS
        else:
            reason = obstacle(devices.gpus, need)
        if reason not in self._reasons:
            self._reasons.append(reason)
        return self._reasons.index(reason)

    def _detail(self, need: Need, node: NodeInfo) -> str:
        found = self._fleet.inventory(node)
        if found.problem or not found.gpus:
            return found.problem or "the node has no GPUs"
        default = found.gpus[0].default_mib
        wishes = ", and ".join(
            str(ask._replace(mib=default, percent=0) if ask.unsized and default else ask)
            for ask in need.asks
        )
        if not found.gpus[0].shared:
            idle = sum(not gpu.users for gpu in found.gpus)
            left = f"{idle} of {len(found.gpus)} are free"
        else:
            named = sorted(zip(found.names, found.gpus, strict=True), key=lambda e: -e[1].free)
            left = some_of(
                f"{name} has {gpu.mib - gpu.used_mib} MiB, {gpu.cores - gpu.used_cores}% of cores "
                f"and {gpu.slots - gpu.users} slots free"
                if gpu.usable
                else f"{name} is out of use"
                for name, gpu in named
            )
        holders = some_of(key for key, _ in found.holders) if found.holders else ""
        return f"needs {wishes}; {left}" + (f"; held by {holders}" if holders else "")
