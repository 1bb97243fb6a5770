"""Finding the nodes that a what-if names, and adding new ones like them."""

import itertools
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import orjson

from pilotage.cluster import Cluster, NodeInfo
from pilotage.model import HOSTNAME, NODE, POD, BadInput, Pod, Selector
from pilotage.model.devices import RESOURCE_SLICE
from pilotage.model.errors import did_you_mean, quoted
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.selectors import NodeTerms
from pilotage.model.storage import CSI_NODE, STORAGE_CAPACITY, VOLUME, StorageCapacity, Volume
from pilotage.simulator.owners import belongs_to_node
from pilotage.simulator.volumes import grown

MAX_NEW_NODES = 10_000
# The taints of a node that is unhealthy, is starting, or is being taken away.
_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/disrupt"),
    *("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"),
)
_DEVICES = "hami.io/node-nvidia-register"
_PASSING_ANNOTATIONS = ("hami.io/mutex.lock", "hami.io/device-cordon")
_CACHED_DATA = ("dataset.pilotage/", "fluid.io/s-", "fluid.io/f-", "fluid.io/dataset-num")
_NAMES_A_NODE = re.compile(r"(node|host)[-_]?(name|id)?$", re.I)
_DEVICE_ID = re.compile(r'"id"\s*:\s*"([^"]+)"|(?:^|:)([\w-]+),(?=\d+,\d+,\d+,)')


def select_nodes(cluster: Cluster, wishes: Iterable[str], flag: str = "--drain") -> list[str]:
    """A wish is a node's name, or `LABEL=VALUE`."""
    names: set[str] = set()
    for wish in wishes:
        key, by_label, value = (part.strip() for part in wish.partition("="))
        if not by_label:
            names.add(_known(cluster, key, flag))
            continue
        values = {name: node.labels.get(key) for name, node in cluster.nodes.items()}
        if value not in values.values():
            labels = {f"{k}={v}" for node in cluster.nodes.values() for k, v in node.labels.items()}
            same_key = set(filter(None, values.values()))
            hint = did_you_mean(value, same_key) if same_key else did_you_mean(wish, labels)
            raise BadInput(f"{flag}: no node has the label {quoted(wish)}.{hint}")
        names.update(name for name, each in values.items() if each == value)
    return sorted(names)


def add_nodes(cluster: Cluster, wish: str, notes: list[str]) -> list[str]:
    """For `NODE` or `NODE=COUNT`: copies of the node, as it would be if it had just joined."""
    like, counted, count = (part.strip() for part in wish.partition("="))
    if counted and not (count.isdecimal() and len(count) < 9 and int(count) <= MAX_NEW_NODES):
        problem = f"the count must be from 0 to {MAX_NEW_NODES:,}, not {quoted(count)}"
        raise BadInput(f"--add-node {like}: {problem}")
    model = _Model(cluster, cluster.nodes[_known(cluster, like, "--add-node")])
    unused = (n for i in itertools.count() if (n := f"{model.name}-new-{i}") not in cluster.nodes)
    names = list(itertools.islice(unused, int(count) if counted else 1))
    for name in names:
        model.copy(name)
    notes += model.notes() if names else ()
    return names


class _Model:
    """A node to copy. `_own` are the labels that name it, whose values no copy can share."""

    def __init__(self, cluster: Cluster, node: NodeInfo) -> None:
        self.name, self._cluster, self._node = node.name, cluster, node.node
        self._daemons = [pod for pod in node.pods if belongs_to_node(pod) and not pod.terminating]
        self._drivers = cluster.objects(CSI_NODE).get(node.name)
        self._slices = [
            s for s in cluster.objects(RESOURCE_SLICE).values() if s.node_name == node.name
        ]
        pools = cluster.objects(STORAGE_CAPACITY).values()
        reaching = [pool for pool in pools if pool.nodes.matches(node.labels)]
        self._own = {HOSTNAME, *self._naming_labels(reaching)}
        self._elsewhere = self._labels("")
        self._volumes = [
            v for v in cluster.objects(VOLUME).values() if self._only_here(v.node_terms)
        ]
        self._pools = [pool for pool in reaching if self._only_here(pool.node_terms)]

    def copy(self, name: str) -> None:
        cluster, model = self._cluster, self._node
        ids = {
            old: f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{name}/{old}')}"
            for old in map("".join, _DEVICE_ID.findall(model.annotations.get(_DEVICES, "")))
        }
        node = replace(
            model,
            key=name,
            name=name,
            uid=name,
            labels=self._labels(name),
            annotations=_with_devices(model.annotations, ids),
            terminating=False,
            unschedulable=False,
            taints=tuple(each for each in model.taints if not each.key.startswith(_PASSING_TAINTS)),
            images=EMPTY,
        )
        cluster.put(NODE, node)
        if self._drivers:
            cluster.put(CSI_NODE, replace(self._drivers, key=name, name=name, uid=name))
        for pool in self._pools:
            cluster.put(STORAGE_CAPACITY, self._empty_pool(pool, name))
        for each in self._slices:
            key, pool_name = f"{each.key}-{name}", f"{each.pool}-{name}"
            copy = replace(each, key=key, name=key, uid=key, pool=pool_name, node_name=name)
            cluster.put(RESOURCE_SLICE, copy)
        for pod in self._daemons:
            cluster.put(POD, _daemon_on(pod, name, ids))

    def notes(self) -> Iterator[str]:
        pooled = {pool.storage_class for pool in self._pools}
        if count := sum(each.storage_class not in pooled for each in self._volumes):
            yield f"the copies of {self.name} lack its {count} local PersistentVolume(s)"
        if any(key.startswith(_CACHED_DATA) for key in self._node.labels):
            yield f"the copies of {self.name} lack the datasets that it has cached"

    def _naming_labels(self, pools: list[StorageCapacity]) -> Iterator[str]:
        topology = {each.key for pool in pools for each in pool.nodes.requirements}
        topology.update(*(self._drivers.topology_keys.values() if self._drivers else ()))
        names = (self.name, self._node.labels.get(HOSTNAME))
        for key, value in self._node.labels.items():
            named = value in names and not key.endswith(("/zone", "/region"))
            likely = named or (key in topology and _NAMES_A_NODE.search(key))
            alike = self._cluster.matching(Selector.of({key: value})) & self._cluster.present
            if likely and alike.sum() == 1:
                yield key

    def _labels(self, name: str) -> FrozenMap[str]:
        kept = {k: v for k, v in self._node.labels.items() if not k.startswith(_CACHED_DATA)}
        return FrozenMap(kept | dict.fromkeys(sorted(self._own), name))

    def _only_here(self, terms: NodeTerms | None) -> bool:
        """Whether the terms reach the node and not its copies."""
        here, there = self._node.labels, self._elsewhere
        selectors = [term.labels for term in terms or ()]
        return any(s.matches(here) for s in selectors) and not any(
            s.matches(there) for s in selectors
        )

    def _empty_pool(self, pool: StorageCapacity, name: str) -> StorageCapacity:
        """The copy has the same disks, without the volumes that are on them."""
        requirements = (
            each._replace(values=frozenset({name}))
            if each.key in self._own and each.operator == "In"
            else each
            for each in pool.nodes.requirements
        )
        used = sum(each.size for each in self._volumes if _taken_from(pool, each))
        key, nodes = f"{pool.key}-{name}", Selector(tuple(requirements))
        return replace(grown(pool, used), key=key, name=f"{pool.name}-{name}", uid=key, nodes=nodes)


def _taken_from(pool: StorageCapacity, volume: Volume) -> bool:
    """Whether the pool's reported space is less by this volume, which is on its node."""
    return volume.storage_class == pool.storage_class and bool(volume.driver) and not volume.pool


def _with_devices(annotations: Mapping[str, str], ids: Mapping[str, str]) -> FrozenMap[str]:
    """With other GPUs of the same kind, all healthy, and none locked or cordoned."""
    kept = {k: v for k, v in annotations.items() if k not in _PASSING_ANNOTATIONS}
    for key, text in kept.items():
        if ids and key.startswith("hami.io/"):
            kept[key] = re.sub(r"[\w-]+", lambda word: ids.get(word[0], word[0]), text)
    if _DEVICES in kept:
        kept[_DEVICES] = kept[_DEVICES].replace(",false", ",true")  # HAMi's older form.
        with suppress(orjson.JSONDecodeError, TypeError):
            healthy = [each | {"health": True} for each in orjson.loads(kept[_DEVICES])]
            kept[_DEVICES] = orjson.dumps(healthy).decode()
    return FrozenMap(kept)


def _daemon_on(pod: Pod, node_name: str, ids: Mapping[str, str]) -> Pod:
    key, name = f"{pod.key}-{node_name}", f"{pod.name}-{node_name}"
    annotations = _with_devices(pod.annotations, ids)
    return replace(
        pod.on(node_name),
        key=key,
        name=name,
        uid=key,
        annotations=annotations,
        generated_claims=EMPTY,
    )


def _known(cluster: Cluster, name: str, flag: str) -> str:
    prefix, _, bare = name.rpartition("/")
    if prefix in ("", "node", "nodes") and bare in cluster.nodes:
        return bare
    raise BadInput(f"{flag}: there is no node {quoted(name)}.{did_you_mean(name, cluster.nodes)}")
