"""The labels and annotations that name a gang outright. They are read with no `inferGangs`."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage.model import BadInput
from pilotage_plugins.gangs.dialect import Dialect, Inferred
from pilotage_plugins.gangs.marks import setting, short, stated_size
from pilotage_plugins.gangs.pod_group import POD_GROUP, read_pod_group
from pilotage_plugins.gangs.volcano import VOLCANO_GROUP, read_volcano_group
from pilotage_plugins.shared.durations import DURATION_PART, seconds_in

_KOORDINATOR = "gang.scheduling.koordinator.sh/"
_LIGHT = ("pod-group.scheduling.sigs.k8s.io/", "pod-group.scheduling.x-k8s.io/")


class Form(NamedTuple):
    """A way to say which gang a pod is in. Its PodGroup is Volcano's or scheduler-plugins'."""

    key: str
    in_labels: bool
    volcano: bool = False

    def name(self, pod: Pod) -> str:
        return short((pod.labels if self.in_labels else pod.annotations).get(self.key, ""))


_FORMS = (
    Form("scheduling.x-k8s.io/pod-group", True),
    *(Form(f"{prefix}name", True) for prefix in _LIGHT),
    Form(f"{_KOORDINATOR}name", False),
    Form("scheduling.k8s.io/group-name", False, volcano=True),
    Form("scheduling.volcano.sh/group-name", False, volcano=True),
)
_SIZE_KEYS = tuple(f"{prefix}min-available" for prefix in (*_LIGHT, _KOORDINATOR))
_KEYS = frozenset(form.key for form in _FORMS)


class Explicit(Dialect):
    kinds = (POD_GROUP, VOLCANO_GROUP)

    def name(self, pod: Pod) -> str | None:
        if _KEYS.isdisjoint(pod.labels) and _KEYS.isdisjoint(pod.annotations):
            return None
        return next(filter(None, (form.name(pod) for form in _FORMS)), None)

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        """What the members say goes before what their PodGroup does."""
        size = stated_size(members, *_SIZE_KEYS)
        try:
            found = self._pod_group(pod, members)
        except BadInput as error:
            if not size:
                raise BadInput(f"{error}, and no member has a min-available") from None
            found = Inferred(size, "")
        if size:
            roles = found.roles if size >= found.size else ()
            found = replace(found, size=size, source=_size_mark(members), roles=roles)
        timeout = max(setting(members, _seconds, f"{_KOORDINATOR}waiting-time"), default=0)
        return replace(found, timeout_seconds=timeout) if timeout else found

    def _pod_group(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        form = next(form for form in _FORMS if form.name(pod))
        if form.volcano:
            return read_volcano_group(self.cluster, pod, form.name(pod), members)
        return read_pod_group(self.cluster, pod, form.name(pod))


def _size_mark(members: Collection[Pod]) -> str:
    return next(
        f"the {'annotation' if key in each.annotations else 'label'} {key}"
        for each in members
        for key in _SIZE_KEYS
        if key in each.annotations or key in each.labels
    )


def _seconds(key: str, text: str) -> float:
    """Of a Go duration, such as 1m30s."""
    text = text.strip()
    if text != "0" and not re.fullmatch(f"(?:{DURATION_PART}){{0,8}}", text):
        raise BadInput(f"{key} must be a duration such as 90s, not {text[:63]!r}")
    return seconds_in(text)
