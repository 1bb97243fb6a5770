"""What a cluster that was read lacks, and what it has that the model does not keep."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

from pilotage.cluster import Cluster, ClusterView
from pilotage.engine.engine import Engine
from pilotage.framework.policy import load_policy
from pilotage.model import POD, BadInput, Fields, Json, Kind
from pilotage.model.errors import quoted
from pilotage.model.resource_claims import DEVICE_KINDS
from pilotage.model.scope import Scope
from pilotage.model.storage import CSI_DRIVER, STORAGE_CAPACITY, STORAGE_CLASS, VOLUME, VOLUME_CLAIM
from pilotage.model.version import VERSION
from pilotage.model.workloads import REPLICA_SET
from pilotage.offline.admission import ADMISSION_KINDS
from pilotage.offline.memory import MemoryApi

# The first format has no such record.
RECORD_VERSION, RECORD_KIND = "pilotage/v2", "Snapshot"
_LOCAL_SOURCES = ("emptyDir", "hostPath")


@cache
def standard_kinds() -> tuple[Kind[Any], ...]:
    """What every snapshot holds, so that it serves to try other policies too."""
    cluster = Cluster()
    return (*Engine(load_policy(None), cluster, MemoryApi(cluster)).kinds, *ADMISSION_KINDS)


def record_of(kinds: Iterable[Kind[Any]]) -> Json:
    """A snapshot's last item. It tells a kind that has no objects from one that was not saved."""
    listed = [kind for kind in kinds if kind is not VERSION]
    narrowed = [
        {"resource": _resource(kind), **kind.scope._asdict(), "labels": dict(kind.scope.labels)}
        for kind in listed
        if any(kind.scope)
    ]
    return {
        "apiVersion": RECORD_VERSION,
        "kind": RECORD_KIND,
        "metadata": {"name": "snapshot"},
        "resources": sorted({_resource(kind) for kind in listed if not any(kind.scope)}),
        **({"narrowed": narrowed} if narrowed else {}),
    }


class Contents:
    """Show it each object as it is read.

    `local_volumes` has, by a pod's key, the sources of its volumes that stay on its node.
    `recorded` is what a snapshot says that it holds, and `notes` say which kinds were missing.
    """

    def __init__(self) -> None:
        self.local_volumes: dict[str, set[str]] = {}
        self.notes: list[str] = []
        self.recorded: set[str] | None = None
        self._seen: set[Kind[Any]] = set()
        self._narrowed: dict[str, list[Scope]] = {}

    def see(self, kind: Kind[Any] | None, raw: Json) -> None:
        if kind is None:
            if raw["kind"] == RECORD_KIND and str(raw.get("apiVersion")).startswith("pilotage/"):
                self._read_record(raw)
            return
        self._seen.add(kind)
        spec = raw.get("spec") if kind is POD else None
        if isinstance(spec, dict) and isinstance(volumes := spec.get("volumes"), list):
            written = (key for each in volumes if isinstance(each, dict) for key in each)
            if sources := set(_LOCAL_SOURCES).intersection(written):
                self.local_volumes[POD.key_of(raw)] = sources

    def holds(self, kind: Kind[Any]) -> bool:
        """Whether the file has all objects of the kind. Without a record, this is a guess."""
        if kind is VERSION:
            return True
        scopes = self._narrowed.get(resource := _resource(kind))
        if scopes and resource not in (self.recorded or ()):
            return any(each.covers(kind.scope) for each in scopes)
        if kind in self._seen:
            return True
        if self.recorded is None:
            return kind in standard_kinds()
        return resource in self.recorded

    def lacking(self, kinds: Collection[Kind[Any]], cluster: ClusterView) -> list[Kind[Any]]:
        """Of these kinds, those that the file was saved without."""
        if not any(pod.spec.resource_claims for pod in cluster.pods.values()):
            kinds = [kind for kind in kinds if kind not in DEVICE_KINDS]
        if self.recorded is not None:
            return [kind for kind in kinds if not self.holds(kind)]
        if not (absent := [kind for kind in kinds if kind not in self._seen]):
            return []
        referred = set(_storage_referred_to(cluster))
        if any(kind.name == "Deployment" for kind in kinds):  # The policy counts replicas.
            owned = (*cluster.pods.values(), *cluster.objects(REPLICA_SET).values())
            referred.update(each.owner.kind for each in owned if each.owner)
        # A cluster that has Deployments or Jobs shows it by the objects that they own. Most
        # clusters have none of an optional kind.
        return [
            kind
            for kind in absent
            if kind.name in referred
            or not (self.holds(kind) or kind.optional or kind.name in ("Deployment", "Job"))
        ]

    def _read_record(self, raw: Json) -> None:
        if (version := raw["apiVersion"]) != RECORD_VERSION:
            raise BadInput(f"its format {quoted(version)} needs a later release of Pilotage")
        self.recorded = {*(self.recorded or ()), *Fields(raw).texts("resources")}
        for each in Fields(raw).children("narrowed"):
            scope = Scope(
                each.text("namespace"), each.text("name"), (*each.text_map("labels").items(),)
            )
            self._narrowed.setdefault(each.text("resource"), []).append(scope)


def _resource(kind: Kind[Any]) -> str:
    return f"{kind.plural}.{kind.group}".rstrip(".")


def _storage_referred_to(cluster: ClusterView) -> Iterator[str]:
    """The names of the kinds that other objects show to exist."""
    if any(pod.claims for pod in cluster.pods.values()):
        yield VOLUME_CLAIM.name
    for claim in cluster.objects(VOLUME_CLAIM).values():
        if claim.volume_name or claim.storage_class:
            yield VOLUME.name if claim.volume_name else STORAGE_CLASS.name
    if any(driver.reports_capacity for driver in cluster.objects(CSI_DRIVER).values()):
        yield STORAGE_CAPACITY.name
