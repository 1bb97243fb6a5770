"""Cutting an object down to what scheduling reads, so that nothing secret is saved with it."""

import re
from functools import cache
from typing import Any

from pilotage.model import Json, Kind
from pilotage.model.meta import without_manifests

_METADATA = (
    *("name", "generateName", "namespace", "uid", "labels", "annotations", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp"),
)
# Plugins may read any annotation, so those stay that do not look like a secret or a manifest.
_SECRET_KEY = re.compile(r"passw|secret|token|credential|api.?key|private.?key|auth(?!or\b)", re.I)
_SECRET_VALUE = re.compile(
    r"""passw|secret|token|credential|api.?key|private.?key|bearer\s|://[^/\s]*:[^/\s]*@"""
    r"""|\b(env|command|args)\\?["']?\s*:""",
    re.I,
)
# These hold names that users chose, such as a gang called tokenizer, and no secrets.
_READ_BY_US = ("pilotage/", "hami.io/", "scheduling.", "volume.kubernetes.io/", "nvidia.com/")

_Tree = dict[str, "_Tree"]


def redacted(kind: Kind[Any], raw: Json) -> Json:
    kept = {"apiVersion": kind.api_version, "kind": kind.name, **_pruned(raw, _tree(kind))}
    metadata = kept.get("metadata")
    if isinstance(metadata, dict) and isinstance(metadata.get("annotations"), dict):
        annotations = without_manifests(metadata.pop("annotations"))
        if safe := {
            key: value for key, value in annotations.items() if _safe(str(key), str(value))
        }:
            metadata["annotations"] = safe
    return kept


def _safe(key: str, value: str) -> bool:
    ours = any(mark in key for mark in _READ_BY_US)
    return ours or not (_SECRET_KEY.search(key) or _SECRET_VALUE.search(value))


@cache
def _tree(kind: Kind[Any]) -> _Tree:
    tree: _Tree = {}
    for path in (*(f"metadata.{key}" for key in _METADATA), *kind.saved):
        branch = tree
        for step in path.split("."):
            branch = branch.setdefault(step, {})
    return tree


def _pruned(value: Any, tree: _Tree) -> Any:
    if tree and isinstance(value, list):
        return [_pruned(item, tree) for item in value]
    if tree and isinstance(value, dict):
        return {key: _pruned(item, tree[key]) for key, item in value.items() if key in tree}
    return value
