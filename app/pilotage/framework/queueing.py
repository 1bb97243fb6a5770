"""What the queue's hooks are given, and what `make_room` answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from pilotage.model import Pod


@dataclass(frozen=True, slots=True)
class Unit:
    """A lone pod, or the members of a gang that start together.

    `key` is the pod's or the gang's `namespace/name`. `priority` is the lowest of its pods, `since`
    is when the first was created, and `requests` adds up what they ask for.
    """

    key: str
    namespace: str
    pods: tuple[Pod, ...]
    priority: int
    since: float
    requests: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class WaitFor:
    """Reserve the room that will be free soonest, from the time `after` on. Nobody is evicted.

    `ends(pod)` is the time by which a pod will be gone: `math.inf` if it will end and nobody knows
    when, and `None` if it runs for ever. A pending pod is taken to start now. No reservation is
    made while `limit` units that are ahead hold nodes which this one could use.
    """

    ends: Callable[[Pod], float | None]
    _: KW_ONLY
    after: float = -math.inf
    limit: int = 1

    def __post_init__(self) -> None:
        if not callable(self.ends) or math.isnan(self.after) or self.limit < 0:
            raise ValueError("WaitFor needs a function, a time and a limit of 0 or more")


@dataclass(frozen=True, slots=True)
class Evict:
    """Evict the cheapest of the pods that `may_go`, if all of the unit then fits.

    `allows` judges the whole set, in which a gang that goes whole is one group, as are pods that
    share a claim's GPUs, and any other victim is its own. Victims of a lower `cost` together are
    always preferred. Each gets an Event that says `why`. If none would do, the plugin is asked
    `again` at that time, or sooner if room is freed. The search takes pods off their nodes as it
    goes, but not before it first calls `may_go`. Its last call of `allows` has the unit in place.
    """

    may_go: Callable[[Pod], bool]
    _: KW_ONLY
    why: str
    allows: Callable[[Sequence[Sequence[Pod]]], bool] = lambda _: True
    cost: Callable[[Sequence[Pod]], float] = lambda _: 0
    again: float = math.inf


@dataclass(frozen=True, slots=True)
class Move:
    """Move the fewest pods, `limit` at most, from the time `after` on, if the unit then fits.

    Only pods that lose no work are moved, and of those only the ones that `may_move`. `why_not`
    follows the plugin's name in the reason for the others. A workload is left alone for
    `cool_down_seconds` after a plan. A replacement has `patience_seconds` to be bound.
    """

    may_move: Callable[[Pod], bool] = lambda _: True
    _: KW_ONLY
    why_not: str = "says so"
    after: float = -math.inf
    limit: int = 20
    cool_down_seconds: float = 600
    patience_seconds: float = 120

    def __post_init__(self) -> None:
        if not callable(self.may_move) or math.isnan(self.after) or self.limit < 0:
            raise ValueError("Move needs a function, a time and a limit of 0 or more")
        if not (self.cool_down_seconds >= 0 and 0 < self.patience_seconds < math.inf):
            raise ValueError("Move needs a cool-down of 0 or more, and a finite patience above 0")
