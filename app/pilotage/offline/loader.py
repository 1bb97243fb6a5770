"""Filling a cluster from a snapshot, or from manifests."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import Any

import orjson
import structlog

from pilotage.cluster import Cluster
from pilotage.files.objects import Progress, files_of, name_of, read_objects
from pilotage.model import POD, BadInput, Fields, Json, Kind, Object, Pod
from pilotage.model.meta import fingerprint
from pilotage.model.pod_spec import PodSpec, parse_pod_spec
from pilotage.model.storage import VOLUME_CLAIM
from pilotage.offline import admission, manifests
from pilotage.offline.contents import Contents
from pilotage.offline.kinds import KindTable, check_kind, is_in_scope, title_of
from pilotage.offline.spelling import POD_SHAPE

DEMO = Path(str(resources.files("pilotage.offline") / "demo.json"))
DEMO_POLICY = DEMO.with_name("demo-policy.yaml")

# Shown each object that was wanted and could be read.
OnRead = Callable[[Kind[Any], Json], None]

log = structlog.get_logger()


def _refuse(error: BadInput) -> None:
    raise error


def _ignore(_kind: Kind[Any], _raw: Json) -> None:
    pass


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """Every replica, under every policy, would give the same warning."""
    log.warning(message)


def _warn_of_slips(pod: Json, source: str) -> None:
    """One pod's slip must not keep a whole snapshot from opening."""
    try:
        POD_SHAPE.check(Fields(pod))
    except BadInput as error:
        warn_once(f"{source}: {title_of(pod)}: {error}")


class Loader:
    """Add objects in any order, then `finish`: some defaults depend on other objects.

    `on_error` is given each object that cannot be read. If it returns, the rest are loaded.
    With `hold_pods`, pods are collected in `pods` instead of being put into the cluster.
    """

    def __init__(
        self,
        cluster: Cluster,
        kinds: Iterable[Kind[Any]],
        *,
        namespace: str = "default",
        hold_pods: bool = False,
        on_error: Callable[[BadInput], None] = _refuse,
        on_read: OnRead = _ignore,
    ) -> None:
        self._on_read = on_read
        self.pods: dict[str, Pod] = {}
        self.contents = Contents()
        self._cluster, self._kinds = cluster, KindTable((*kinds, *admission.ADMISSION_KINDS))
        self._namespace, self._hold_pods, self._on_error = namespace, hold_pods, on_error
        # By a written pod's key, its file and its spec, until it is known what admission adds.
        self._written: dict[str, tuple[str, bytes]] = {}
        self._specs: dict[bytes, bytes] = {}
        self._incomplete: dict[tuple[Kind[Any], str], str] = {}
        self._unnamed = 0
        self._key_of_uid: dict[str, str] = {}

    def read(self, path: Path, progress: Progress | None = None) -> None:
        for file in files_of(path):
            source = name_of(file)
            for raw in read_objects(file, progress):
                self.add(raw, source)

    def add(self, raw: Json, source: str) -> None:
        """Objects of kinds that nothing needs are passed over."""
        if not (kinds := self._kinds.all_of(raw)):
            try:
                check_kind(raw)
            except BadInput as error:
                warn_once(f"{source}: {title_of(raw)} is passed over: {error}")
        try:
            for kind in kinds:
                if is_in_scope(kind, raw, self._namespace):
                    self._add(kind, raw, source)
                    self.contents.see(kind, raw)
                    self._on_read(kind, raw)
                else:  # It may replace one that had the labels.
                    self._cluster.delete(kind, self._key_of(kind, raw))
            if not kinds:
                self.contents.see(None, raw)
        except BadInput as error:
            self._on_error(BadInput(f"{source}: {error}"))

    def finish(self) -> None:
        self._finish_written()
        specs: dict[int, tuple[PodSpec, PodSpec]] = {}
        for (kind, key), source in self._incomplete.items():
            try:
                if kind is VOLUME_CLAIM:
                    claim = self._cluster.objects(VOLUME_CLAIM)[key]
                    self._put(kind, manifests.with_storage_class(claim, self._cluster))
                    continue
                pod = self._pod(key)
                # Replicas go on sharing one spec. The old one is kept so that its id stays its own.
                if id(pod.spec) not in specs:
                    specs[id(pod.spec)] = pod.spec, manifests.with_priority(pod, self._cluster).spec
                if (spec := specs[id(pod.spec)][1]) is not pod.spec:
                    self._put(POD, replace(pod, spec=spec))
            except BadInput as error:
                self._on_error(BadInput(f"{source}: {error}"))
        self._incomplete.clear()

    def _finish_written(self) -> None:
        ranges: dict[str, list[admission.LimitRange]] = {}
        for each in self._cluster.objects(admission.LIMIT_RANGE).values():
            ranges.setdefault(each.namespace, []).append(each)
        for key, (source, written) in self._written.items():
            pod = self._pod(key)
            if pod.namespace not in ranges and b'"runtimeClassName"' not in written:
                continue
            try:
                spec = Fields(orjson.loads(written), "spec")
                admission.apply_limit_ranges(spec, ranges.get(pod.namespace, []))
                self._apply_runtime_class(spec, source)
                admitted = parse_pod_spec(pod.namespace, spec, Fields({}), infeasible=False)
                self._put(POD, replace(pod, spec=admitted))
            except BadInput as error:
                self._on_error(BadInput(f"{source}: Pod {key}: {error}"))
        self._written.clear()

    def _apply_runtime_class(self, spec: Fields, source: str) -> None:
        """One that is missing is no error: a snapshot may lack the kind, or a user the right."""
        name = spec.text("runtimeClassName")
        if runtime := self._cluster.objects(admission.RUNTIME_CLASS).get(name):
            admission.apply_runtime_class(spec, runtime)
        elif name:
            warn_once(
                f"{source}: RuntimeClass {name!r} is not known, so its overhead and its choice of "
                "nodes are left out"
            )

    def _add(self, kind: Kind[Any], raw: Json, source: str) -> None:
        if written := manifests.is_manifest(raw):
            self._admit(kind, raw, source)
        parsed = kind.parse(raw)
        if kind is POD and self._key_of_uid.setdefault(parsed.uid, parsed.key) != parsed.key:
            # A pod that was copied and renamed by hand is another pod.
            parsed = replace(parsed, uid=parsed.key)
        self._put(kind, parsed)
        if kind is POD and written:
            spec = fingerprint({k: v for k, v in raw["spec"].items() if k != "nodeName"})
            self._written[parsed.key] = source, self._specs.setdefault(spec, spec)
        elif kind is POD and self._written:
            self._written.pop(parsed.key, None)
        field = "priority" if kind is POD else "storageClassName" if kind is VOLUME_CLAIM else ""
        if field and (raw.get("spec") or {}).get(field) is None:
            self._incomplete[kind, parsed.key] = source
        elif self._incomplete:
            self._incomplete.pop((kind, parsed.key), None)

    def _admit(self, kind: Kind[Any], raw: Json, source: str) -> None:
        if isinstance(metadata := raw.get("metadata"), dict):
            metadata["namespace"] = metadata.get("namespace") or self._namespace
            if not metadata.get("name") and metadata.get("generateName"):
                metadata["name"] = f"{metadata['generateName']}{self._unnamed}"
                self._unnamed += 1
        try:
            if kind is POD:
                manifests.admit_pod(raw)
                _warn_of_slips(raw, source)
            elif kind is VOLUME_CLAIM:
                manifests.admit_claim(raw)
        except BadInput as error:
            raise BadInput(f"{kind.name} {kind.key_of(raw) or '(unnamed)'}: {error}") from None

    def _key_of(self, kind: Kind[Any], raw: Json) -> str:
        metadata = raw.get("metadata")
        written = metadata if isinstance(metadata, dict) else {}
        return kind.key_of({"metadata": {"namespace": self._namespace, **written}})

    def _pod(self, key: str) -> Pod:
        return self.pods[key] if self._hold_pods else self._cluster.pods[key]

    def _put(self, kind: Kind[Any], parsed: Object) -> None:
        if kind is POD and isinstance(parsed, Pod) and self._hold_pods:
            self.pods[parsed.key] = parsed
        else:
            self._cluster.put(kind, parsed)


def load_snapshot(
    path: Path,
    cluster: Cluster,
    kinds: Iterable[Kind[Any]],
    progress: Progress | None = None,
    on_error: Callable[[BadInput], None] = _refuse,
    on_read: OnRead = _ignore,
) -> Contents:
    loader = Loader(cluster, kinds, on_error=on_error, on_read=on_read)
    loader.read(path, progress)
    loader.finish()
    return loader.contents
