"""Reading what a gang asks of topology from annotations: ours, Kueue's, KAI's and Volcano's."""

import json
import re
from collections.abc import Iterator

from pilotage.model import BadInput, Fields
from pilotage_plugins.gangs.levels import Near
from pilotage_plugins.gangs.marks import Marks, whole_number

REQUIRED, PREFERRED = "pilotage/gang-topology", "pilotage/gang-topology-preferred"
SLICES = "pilotage/gang-slices"
_KAI, _KUEUE, _VOLCANO = "kai.scheduler/", "kueue.x-k8s.io/podset-", "volcano.sh/network-topology-"
POD_SET_GROUP, UNCONSTRAINED = f"{_KUEUE}group-name", f"{_KUEUE}unconstrained-topology"
MAX_LAYERS = 8

_GANG_LEVELS = {
    REQUIRED: True,
    PREFERRED: False,
    f"{_KAI}topology-required-placement": True,
    f"{_KAI}topology-preferred-placement": False,
}
_TIERS = f"{_VOLCANO}highest-tier", f"{_VOLCANO}highest-tier-allowed"
_MODE = f"{_VOLCANO}mode"
_SET_LEVELS = {f"{_KUEUE}required-topology": True, f"{_KUEUE}preferred-topology": False}
_SLICE_LEVEL, _SLICE_SIZE = f"{_KUEUE}slice-required-topology", f"{_KUEUE}slice-size"
_LAYERS, _SEGMENT_SIZE = f"{_SLICE_LEVEL}-constraints", f"{_KAI}segment-size"
_SEGMENT_LEVELS = {
    f"{_KAI}segment-topology-required-placement": True,
    f"{_KAI}segment-topology-preferred-placement": False,
}

# These speak of the whole gang, and those of the members that were made from one template.
OF_THE_GANG = frozenset({*_GANG_LEVELS, SLICES, _MODE, *_TIERS})
OF_A_POD_SET = frozenset(
    {*_SET_LEVELS, *_SEGMENT_LEVELS, _SEGMENT_SIZE, _SLICE_LEVEL, _SLICE_SIZE, _LAYERS}
    | {POD_SET_GROUP, UNCONSTRAINED}
)


def asked_of_the_gang(marks: Marks) -> Iterator[Near]:
    yield from _levels(marks, _GANG_LEVELS)
    if marks.get(_MODE, "hard") not in ("hard", "soft"):
        raise BadInput(f"{_MODE} must be hard or soft, not {marks[_MODE][:63]!r}")
    for key in filter(marks.get, _TIERS):
        yield Near(whole_number(key, marks[key]), marks.get(_MODE) != "soft")
    for layer in marks[SLICES].split(",", MAX_LAYERS - 1) if marks.get(SLICES) else ():
        if not (found := re.fullmatch(r"\s*([^=\s]+)\s*=([^=]+)", layer)):
            raise BadInput(f"{SLICES} must be like block=32,rack=8, not {marks[SLICES][:63]!r}")
        yield Near(found[1], size=whole_number(f"a size in {SLICES}", found[2]))


def asked_of_a_pod_set(marks: Marks) -> Iterator[Near]:
    yield from _levels(marks, _SET_LEVELS)
    if level := marks.get(_SLICE_LEVEL):
        size = marks.get(_SLICE_SIZE)
        yield Near(level, size=whole_number(_SLICE_SIZE, size) if size else -1)
    yield from _layers(marks[_LAYERS]) if marks.get(_LAYERS) else ()
    for near in _levels(marks, _SEGMENT_LEVELS):
        yield near._replace(size=whole_number(_SEGMENT_SIZE, marks.get(_SEGMENT_SIZE, "")))


def _levels(marks: Marks, keys: dict[str, bool]) -> Iterator[Near]:
    return (Near(marks[key], required) for key, required in keys.items() if marks.get(key))


def _layers(text: str) -> list[Near]:
    try:
        layers = Fields({"layers": json.loads(text)}).children("layers")
        if len(layers) > MAX_LAYERS:
            raise BadInput(f"it may have {MAX_LAYERS} layers at most")
        return [
            Near(each.required("topology"), size=whole_number("size", each.text("size")))
            for each in layers
        ]
    except (ValueError, RecursionError, BadInput) as error:
        raise BadInput(f"{_LAYERS} must be a JSON list of topology and size: {error}") from None
