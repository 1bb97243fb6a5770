"""Cutting an object down to what scheduling reads, so that nothing secret is saved with it."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pilotage.model import POD, Json, Kind
from pilotage.model.meta import without_manifests

_METADATA = (
    *("name", "generateName", "namespace", "uid", "labels", "annotations", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp"),
)
# Enough to tell that a pod keeps data on its node, and not where.
_LOCAL_VOLUMES = ("spec.volumes.emptyDir.medium", "spec.volumes.hostPath.type")
# Plugins may read any annotation, so those stay that do not look like a secret or a manifest.
_SECRET_WORDS = r"passw|secret|token|credential|(api|access|private).?key|(?<![a-z])(pwd|pass)\b"
_SECRET_KEY = re.compile(rf"{_SECRET_WORDS}|auth(?!or\b)|dsn\b|webhook", re.I)
_SECRET_VALUE = re.compile(
    "|".join(
        (
            _SECRET_WORDS,
            r"bearer\s",
            r"://[^/\s@]{1,200}@|:[^/\s@:]{1,200}@\w{1,20}\(",  # A URL's user, and Go's MySQL form.
            r"[?&](sig|signature|key|code)=|://hooks\.|/webhooks?\w{0,3}/",
            r"""\b(env|command|args)\\?["']?\s*:""",
        )
    ),
    re.I,
)
# Values under these hold names that users chose, such as a gang called tokenizer.
_READ_BY_US = re.compile(
    r"(pilotage|hami\.io|nvidia\.com|volume\.kubernetes\.io"
    r"|([\w-]+\.)?scheduling\.((x-|sigs\.)?k8s\.io|volcano\.sh|koordinator\.sh))/"
    r"|(kueue\.x-k8s\.io/)?pod-group-name$|volcano\.sh/task-spec$"
    r"|kueue\.x-k8s\.io/podset-|applicationId$|resource\.kubernetes\.io/pod-claim-name$"
    r"|yunikorn\.apache\.org/(app-id|task-group-name|task-groups)$"
)

_Tree = dict[str, "_Tree"]


def redacted(kind: Kind[Any], raw: Json) -> Json:
    kept = {"apiVersion": kind.api_version, "kind": kind.name, **_pruned(raw, _tree(kind))}
    metadata = kept.get("metadata")
    if isinstance(metadata, dict) and isinstance(metadata.get("annotations"), dict):
        annotations = without_manifests(metadata.pop("annotations"))
        if safe := safe_entries(annotations):
            metadata["annotations"] = safe
    if (kind.group, kind.plural) == ("", "configmaps") and isinstance(kept.get("data"), dict):
        kept["data"] = safe_entries(kept["data"])
    if (kind.group, kind.plural) == ("", "secrets"):
        kept |= {part: {} for part in ("data", "stringData") if part in kept}
    return kept


def safe_entries(entries: Mapping[str, Any]) -> Json:
    """Of annotations or a ConfigMap's data, those that do not look secret."""
    return {key: value for key, value in entries.items() if _safe(str(key), str(value))}


def safe_text(message: str) -> str:
    """A plugin's message may quote what is left out elsewhere."""
    return "(left out, as it looks secret)" if _SECRET_VALUE.search(message) else message


def _safe(key: str, value: str) -> bool:
    if _SECRET_KEY.search(key):
        return False
    return bool(_READ_BY_US.match(key)) or not _SECRET_VALUE.search(value)


@cache
def _tree(kind: Kind[Any]) -> _Tree:
    tree: _Tree = {}
    saved = (*kind.saved, *(_LOCAL_VOLUMES if kind is POD else ()))
    for path in (*(f"metadata.{key}" for key in _METADATA), *saved):
        branch = tree
        for step in path.split("."):
            branch = branch.setdefault(step, {})
    return tree


def _pruned(value: Any, tree: _Tree) -> Any:
    if tree and isinstance(value, list):
        return [_pruned(item, tree) for item in value]
    if tree and isinstance(value, dict):
        steps = ((key, key if key in tree else "*") for key in value)
        return {key: _pruned(value[key], tree[step]) for key, step in steps if step in tree}
    return value
