"""Telling which kind an object in a file is, or was meant to be."""

from collections.abc import Iterable
from typing import Any

from pilotage.model import BadInput, Json, Kind
from pilotage.model.errors import quoted
from pilotage.offline.spelling import nearly

WORKLOAD_VERSIONS = {
    **dict.fromkeys(("Pod", "ReplicationController"), "v1"),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
}
# The built-in kinds that people write and that bear on where a pod goes.
_VERSIONS = {
    **WORKLOAD_VERSIONS,
    **dict.fromkeys(("Node", "Namespace", "Service", "LimitRange"), "v1"),
    **dict.fromkeys(("PersistentVolume", "PersistentVolumeClaim"), "v1"),
    "PodDisruptionBudget": "policy/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "StorageClass": "storage.k8s.io/v1",
}
_BY_LOWER = {name.lower(): name for name in _VERSIONS}
_GROUPS = {version.rpartition("/")[0] for version in _VERSIONS.values()}


class KindTable:
    """Finds an object's kind by its name and API group, in any version of that group."""

    def __init__(self, kinds: Iterable[Kind[Any]]) -> None:
        self._by_name: dict[str, list[Kind[Any]]] = {}
        for kind in dict.fromkeys(kinds):
            self._by_name.setdefault(kind.name.lower(), []).append(kind)

    def of(self, raw: Json) -> Kind[Any] | None:
        return next(iter(self.all_of(raw)), None)

    def all_of(self, raw: Json) -> list[Kind[Any]]:
        """Plugins may each have narrowed the kind. The object need not be in their scopes."""
        named = self._by_name.get(raw["kind"].strip().lower(), ())
        return [kind for kind in named if _is_in(raw, kind.api_version)]


def is_in_scope(kind: Kind[Any], raw: Json, namespace: str = "default") -> bool:
    """Told without parsing it, as an object that nobody wants may be unreadable."""
    if not any(kind.scope):
        return True
    if not isinstance(metadata := raw.get("metadata"), dict):
        return False
    labels = metadata.get("labels")
    texts = {key: str(each) for key, each in labels.items()} if isinstance(labels, dict) else {}
    return kind.scope.holds(
        metadata.get("namespace") or namespace, str(metadata.get("name")), texts
    )


def workload_kind(raw: Json) -> str | None:
    """The kind of a pod or of a built-in workload, and `None` for any other object."""
    name = _BY_LOWER.get(raw["kind"].strip().lower(), "")
    return name if name in WORKLOAD_VERSIONS and _is_in(raw, _VERSIONS[name]) else None


def check_kind(raw: Json) -> None:
    """Refuse a slip in `kind` or `apiVersion`, for which the object would be passed over."""
    written, version = raw["kind"].strip(), str(raw.get("apiVersion") or "")
    group = version.rpartition("/")[0]
    if "." in group and group not in _GROUPS:
        return  # A custom resource may have any name.
    if name := _BY_LOWER.get(written.lower()):
        if not _is_in(raw, _VERSIONS[name]):
            raise BadInput(f"apiVersion: a {name} is in {_VERSIONS[name]}, not {quoted(version)}")
    elif meant := nearly(written, tuple(_VERSIONS), 0.8):
        raise BadInput(f"kind: there is no kind {quoted(written)}. Did you mean {meant!r}?")


def title_of(raw: Json) -> str:
    """The kind and name, as written."""
    metadata = raw.get("metadata")
    parts = map(metadata.get, ("namespace", "name")) if isinstance(metadata, dict) else ()
    return f"{raw['kind'][:80]} {'/'.join(str(each) for each in parts if each) or '(unnamed)'}"


def _is_in(raw: Json, api_version: str) -> bool:
    version = raw.get("apiVersion")
    return not version or str(version).rpartition("/")[0] == api_version.rpartition("/")[0]
