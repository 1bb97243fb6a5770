"""Reading a gang's settings from its members' labels and annotations."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import TypeVar

from pilotage.framework import Pod
from pilotage.model import BadInput, Object

V = TypeVar("V", int, float, str)
# A pod's labels and annotations together.
Marks = Mapping[str, str]

# That of a label's key, and above an object's. An annotation can hold 800 times as much.
LONGEST_NAME = 317


def mark(of: Object, key: str) -> str:
    """The annotation or the label, or nothing."""
    return of.annotations.get(key) or of.labels.get(key, "")


def short(name: str) -> str:
    """A name that is too long to repeat in reasons is shortened, and stays distinct."""
    return name if len(name) <= LONGEST_NAME else _shortened(name)


@lru_cache(maxsize=16)
def _shortened(name: str) -> str:
    return f"{name[:40]}...{blake2b(name.encode(), digest_size=10).hexdigest()}"


def setting(members: Collection[Pod], read: Callable[[str, str], V], *keys: str) -> set[V]:
    """What the members say of one setting, under any of its keys. `read` gets a key and its text.

    A rollout changes it, so where they differ, only the pending pods of the newest revision count.
    """
    said = [
        (each, key, text)
        for key in keys
        for each in members
        if (text := each.annotations.get(key, each.labels.get(key))) is not None
    ]
    values = {pair: read(*pair) for pair in sorted({each[1:] for each in said})}
    if len(set(values.values())) < 2:
        return set(values.values())
    voters = [each for each, _, _ in said]
    pending = [each for each in voters if not each.node_name]
    newest = max(pending or voters, key=attrgetter("created", "key"))
    counted = {each.uid for each in pending if _revision(each) == _revision(newest)} or {newest.uid}
    return {values[key, text] for each, key, text in said if each.uid in counted}


def _revision(pod: Pod) -> str:
    if pod.owner and pod.owner.kind == "ReplicaSet":
        return pod.owner.uid
    return pod.labels.get("controller-revision-hash", "")


def agreed(what: str, values: set[V]) -> V | None:
    if len(values) > 1:
        raise BadInput(f"members disagree about its {what}: {', '.join(map(str, sorted(values)))}")
    return next(iter(values), None)


def stated_size(members: Collection[Pod], *keys: str) -> int | None:
    """The size that the members give under any of these keys."""
    return agreed("size", setting(members, whole_number, *keys))


def whole_number(key: str, text: str) -> int:
    if not re.fullmatch(r"\+?0{0,9}[1-9][0-9]{0,8}", text.strip()):
        raise BadInput(f"{key} must be a whole number above 0, not {text[:63]!r}")
    return int(text)
