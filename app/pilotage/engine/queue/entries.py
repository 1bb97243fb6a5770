"""A unit's place in the queue, and the order of places."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pilotage import framework
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.placement.room import Size
from pilotage.engine.runtime.hooks import NonsenseError
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.sort_keys import LAST, SortKey, sortable
from pilotage.engine.unit import Unit
from pilotage.framework import SKIP, Reject
from pilotage.model import Pod
from pilotage.model.frozen import FrozenMap
from pilotage.model.pod_spec import PodSpec

# How long the hooks are spared a unit for which one of them failed.
RETRY_SECONDS = 5.0


@dataclass(eq=False, slots=True)
class Entry:
    """`view` is the unit as plugins see it. `rank` orders it where their keys do not.

    With `together`, it stands for a gang's members that start at once, and else for one pod.
    """

    unit: Unit
    view: framework.Unit
    pipeline: Pipeline
    size: Size
    rank: SortKey
    together: bool = False
    # Its gang runs, and is short of members without it.
    completes: bool = False
    # Its gang runs, and these younger members ask for something else. They need not wait for it.
    others: tuple["Entry", ...] = ()
    # It is `None` once the unit has left the queue, or has been filed again.
    lane: "Lane | None" = None
    # The number of the last walk that came to it.
    visited: int = -1
    # What the filters last said against it.
    refusal: Reject | None = None
    error: PluginError | None = None
    failed_at: float = 0
    # When a search for a reservation last found nothing, and when it was last kept gated.
    searched: float = 0
    hidden_at: float = 0

    @property
    def pod(self) -> Pod:
        """Its first pod, as it is now."""
        pod = self.view.pods[0]
        member = self.unit.members.get(pod.uid)
        return member.pod if member else pod


@dataclass(eq=False, slots=True)
class Lane:
    """The units of one namespace that ask for the same. Most of a walk costs by lanes.

    `entries` are in order, and `arrivals` have yet to be sorted in.
    """

    key: tuple[Size, str, str | None, bool, Unit | None]
    # That of its first pod. It is `mixed` once another has come with a different one.
    spec: PodSpec
    mixed: bool = False
    entries: list[Entry] = field(default_factory=list)
    arrivals: dict[Entry, None] = field(default_factory=dict)
    sorted_at: float = 0
    # When a search for a reservation last found nothing for one of its units.
    searched: float = 0
    # At its last visit it lacked room, and no plugin had any to make.
    idle: bool = False

    def __len__(self) -> int:
        return len(self.entries) + len(self.arrivals)


class Order:
    """Plugins' keys come first, then QueueSort's key, and then age."""

    def __init__(self, profiles: Profiles, clock: Clock) -> None:
        self.has_keys = bool(profiles.hooks("unit_key"))
        self._clock = clock
        # All profiles share one queue, and so the first one's QueueSort.
        self._queue_sort = profiles.first.hooks("queue_key")[-1:]
        self._plugins = {
            each: tuple(hook.plugin for hook in each.hooks("unit_key"))
            for each in profiles.pipelines.values()
        }

    def rank(self, view: framework.Unit, arrival: float) -> SortKey:
        weakest = min(view.pods, key=lambda each: each.priority)
        key = sortable(-weakest.priority)
        for hook in self._queue_sort:
            with suppress(NonsenseError):
                key = key if (given := hook.quietly(weakest)) is SKIP else sortable(given)
        return key, view.since, arrival

    def kind_of_key(self, entry: Entry) -> tuple[str, ...]:
        """Keys are comparable only between profiles that have the same plugins for them."""
        return self._plugins[entry.pipeline]

    def key(self, entry: Entry) -> SortKey:
        """It is read anew each time. A unit for which a plugin fails goes last."""
        keys = []
        for hook in entry.pipeline.hooks("unit_key"):
            try:
                key = SKIP if self.error_of(entry) else hook(entry.view)
            except PluginError as error:
                key = SKIP
                self.note_error(entry, error)
            keys.append(LAST if key is SKIP else key)
        return *keys, entry.rank

    def is_ahead(self, entry: Entry, other: Entry) -> bool:
        if self.has_keys and self.kind_of_key(entry) == self.kind_of_key(other):
            return self.key(entry) < self.key(other)
        return entry.rank < other.rank

    def note_error(self, entry: Entry, error: PluginError) -> None:
        entry.error, entry.failed_at = error, self._clock.now()

    def error_of(self, entry: Entry) -> PluginError | None:
        if entry.error and self._clock.now() >= entry.failed_at + RETRY_SECONDS:
            entry.error = None
        return entry.error


def view_of(key: str, pods: Sequence[Pod], now: float) -> framework.Unit:
    """A pod that was written by hand has no age, and is taken to be new."""
    first = pods[0]
    if len(pods) == 1:
        since = first.created or now
        return framework.Unit(key, first.namespace, (first,), first.priority, since, first.requests)
    requests: Counter[str] = Counter()
    for each in pods:
        requests.update(each.requests)
    priority, since = min(each.priority for each in pods), min(each.created for each in pods)
    total = FrozenMap(requests)
    return framework.Unit(key, first.namespace, tuple(pods), priority, since or now, total)


def queue_of(pipeline: Pipeline, pod: Pod) -> str | None:
    """The team's queue that a plugin puts the pod in."""
    names = (hook.quietly(pod) for hook in pipeline.hooks("queue_name"))
    return next((each for each in names if isinstance(each, str)), None)
