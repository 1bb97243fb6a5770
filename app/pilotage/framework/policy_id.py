"""A policy's id: a short hash of what the policy says and of its plugin files."""

import hashlib
import json
from collections.abc import Iterable

from pilotage.framework.policy_file import PolicyFile

ID_LENGTH = 8


def policy_id(source: PolicyFile, plugin_files: Iterable[bytes]) -> str:
    """The policy's comments and layout do not count, nor where the files are, nor line endings."""
    said = source.model_dump(
        mode="json", by_alias=True, exclude_defaults=True, exclude={"load"}, fallback=repr
    )
    code = [hashlib.sha256(b"\n".join(each.splitlines())).hexdigest() for each in plugin_files]
    return hashlib.sha256(json.dumps([said, code], sort_keys=True).encode()).hexdigest()[:ID_LENGTH]
