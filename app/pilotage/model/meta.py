"""What every Kubernetes object has: a kind, a name, labels and annotations."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import orjson

from pilotage.model.decision import DECISION
from pilotage.model.errors import BadInput
from pilotage.model.fields import Fields, Json
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.scope import EVERYTHING, Scope

# Deployment tools keep a copy of the whole manifest, environment included, in these.
_MANIFEST_COPIES = ("last-applied", "kapp.k14s.io/original", "cattle.io/applied")


class Owner(NamedTuple):
    """The controller of an object."""

    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Object:
    """An object of any kind. `key` is `namespace/name`, or the name where there is no namespace."""

    key: str
    namespace: str
    name: str
    uid: str
    labels: FrozenMap[str]
    annotations: FrozenMap[str]
    owner: Owner | None
    created: float
    terminating: bool


Meta = tuple[str, str, str, str, FrozenMap[str], FrozenMap[str], Owner | None, float, bool]
T_co = TypeVar("T_co", bound=Object, covariant=True)


@dataclass(frozen=True, eq=False)
class Kind(Generic[T_co]):
    """A kind of object: where the API server serves it, and how to read one.

    `build` makes the model from the metadata, which is `Object`'s fields in order, and the whole
    object. `saved` lists the dotted paths that `build` reads, which is all that a snapshot keeps.
    An `optional` kind may be absent or forbidden, as a custom resource may.
    `scope` is set by `only`.
    """

    api_version: str
    name: str
    plural: str
    build: Callable[[Meta, Fields], T_co] = field(repr=False)
    saved: tuple[str, ...] = field(default=(), repr=False)
    namespaced: bool = True
    optional: bool = False
    scope: Scope = field(default=EVERYTHING, kw_only=True)
    _whole: "Kind[Any] | None" = field(default=None, kw_only=True, repr=False)

    def only(
        self,
        *,
        namespace: str | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> "Kind[T_co]":
        """This kind, narrowed to the objects that match. No others are watched, or saved."""
        try:
            if namespace is not None and not self.namespaced:
                raise BadInput("it has no namespaces")
            scope = self.scope.narrowed(namespace, name, labels or {})
        except BadInput as error:
            raise BadInput(f"{self.name} cannot be narrowed: {error}") from None
        return self if scope == self.scope else _narrowed(self._whole or self, scope)

    def selects(self, found: Object) -> bool:
        return self.scope.holds(found.namespace, found.name, found.labels)

    @property
    def title(self) -> str:
        """For messages: `configmaps`, or `configmaps with namespace ops and name seats`."""
        return f"{self.plural} with {self.scope}" if any(self.scope) else self.plural

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def parse(self, raw: object) -> T_co:
        """The model of one decoded object. `BadInput` names the object and the field."""
        try:
            fields = Fields(raw)
            return self.build(self._meta(fields.child("metadata")), fields)
        except BadInput as error:
            raise BadInput(f"{self.name} {self.key_of(raw) or '(unnamed)'}: {error}") from None

    def key_of(self, raw: object) -> str:
        """The key of an object that may be unreadable otherwise. Empty if it has no name."""
        metadata = raw.get("metadata") if isinstance(raw, dict) else None
        if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str | int):
            return ""
        name = str(metadata["name"])
        return f"{metadata.get('namespace') or 'default'}/{name}" if self.namespaced else name

    def _meta(self, metadata: Fields) -> Meta:
        name = metadata.required("name")
        namespace = sys.intern(metadata.text("namespace", "default")) if self.namespaced else ""
        key = f"{namespace}/{name}" if namespace else name
        raw = metadata.raw
        labels, annotations = raw.get("labels"), raw.get("annotations")
        owners = raw.get("ownerReferences")
        return (
            key,
            namespace,
            name,
            metadata.text("uid", key),
            _labels(fingerprint(labels)) if labels else EMPTY,
            _shared_annotations(annotations) if annotations else EMPTY,
            _owner(fingerprint(owners)) if owners else None,
            metadata.time("creationTimestamp") or 0.0,
            raw.get("deletionTimestamp") is not None,
        )


@cache
def _narrowed(whole: Kind[T_co], scope: Scope) -> Kind[T_co]:
    """Plugins that ask for the same objects share one watch."""
    return replace(whole, scope=scope, _whole=whole)


def fingerprint(raw: object) -> bytes:
    """Decoded JSON as a cache key, so that replicas share one parsed copy of what they share."""
    try:
        try:
            return orjson.dumps(raw)
        except orjson.JSONEncodeError:
            # YAML has keys that are numbers. Allowing for them always would slow every pod.
            return orjson.dumps(raw, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise BadInput(f"holds a value that JSON cannot: {error}") from None


def _shared_annotations(annotations: Json) -> FrozenMap[str]:
    kept = without_manifests(annotations)
    kept.pop(DECISION, None)
    return _annotations(fingerprint(kept)) if kept else EMPTY


def without_manifests(annotations: Json) -> Json:
    if not isinstance(annotations, dict):
        raise BadInput("metadata.annotations: must be an object")
    return {key: value for key, value in annotations.items() if not _copies_manifest(key)}


@lru_cache(maxsize=1024)
def _copies_manifest(annotation: object) -> bool:
    return any(mark in str(annotation) for mark in _MANIFEST_COPIES)


def _metadata(key: str, value: bytes) -> Fields:
    return Fields({key: orjson.loads(value)}, "metadata")


@lru_cache(maxsize=512)
def _labels(labels: bytes) -> FrozenMap[str]:
    return _metadata("labels", labels).text_map("labels")


@lru_cache(maxsize=512)
def _annotations(annotations: bytes) -> FrozenMap[str]:
    return _metadata("annotations", annotations).text_map("annotations")


@lru_cache(maxsize=512)
def _owner(references: bytes) -> Owner | None:
    for owner in _metadata("ownerReferences", references).children("ownerReferences"):
        if owner.flag("controller"):
            return Owner(*(owner.text(key) for key in ("apiVersion", "kind", "name", "uid")))
    return None
