"""What a plugin answers. Verdicts are values: an exception is a bug."""

import enum
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Final

from pilotage.cluster import Mask, NodeInfo
from pilotage.model import Node, Pod
from pilotage.model.limits import LONGEST_DETAIL, LONGEST_REASON, clipped


@dataclass(frozen=True, slots=True)
class Reject:
    """A filter's verdict that a pod cannot go on a node.

    `text` goes into the pod's condition. Keep figures that move out of it, because every new
    text makes kube-scheduler try the pod again: they belong in `detail`, which `explain` shows.
    `unresolvable` says that no preemption could mend it. Long texts lose their middle.
    """

    text: str
    _: KW_ONLY
    detail: str = ""
    unresolvable: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.text, str) and len(self.text) > LONGEST_REASON:
            object.__setattr__(self, "text", clipped(self.text))
        if isinstance(self.detail, str) and len(self.detail) > LONGEST_DETAIL:
            object.__setattr__(self, "detail", clipped(self.detail, LONGEST_DETAIL))


@dataclass(slots=True)
class Rejection:
    """A no for the nodes in `mask`, from `filter_nodes`.

    `detail` is only called when someone asks for an explanation. An `early` rejection is reported
    before those of other plugins, as kube-scheduler does for nodes that it rules out by name.
    """

    mask: Mask
    text: str
    _: KW_ONLY
    detail: Callable[[NodeInfo], str] | None = None
    unresolvable: bool = False
    early: bool = False


class Skip(enum.Enum):
    SKIP = "skip"


# From `pre_filter` or `pre_score`: the plugin has nothing to say about this pod.
SKIP: Final = Skip.SKIP


@dataclass(frozen=True, slots=True)
class Fix:
    """A change that might let a pod fit: another form of the pod, or of some nodes.

    `explain` tries it, and shows it only if the pod then fits.
    """

    text: str
    _: KW_ONLY
    pod: Pod | None = None
    nodes: tuple[Node, ...] = ()


@dataclass(frozen=True, slots=True)
class Permission:
    """A right that a plugin needs, beyond reading its `kinds`. The core API's group is ""."""

    group: str
    resource: str
    verbs: tuple[str, ...] = field(default=("get", "list"))
