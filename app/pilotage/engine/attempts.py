"""What /filter was told, kept for the /bind that names only the pod's UID."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass

from pilotage.model import Node, Pod

KEPT_SECONDS = 900.0
MAX_ATTEMPTS = 20_000
MAX_STRANGERS = 10_000


@dataclass(slots=True)
class Attempt:
    """`error` fails the bind, for a failure that /prioritize had no way to report."""

    pod: Pod
    expires: float
    error: str = ""


class Attempts:
    def __init__(self) -> None:
        self.by_uid: OrderedDict[str, Attempt] = OrderedDict()
        # Nodes that came with a request and were not in the cache.
        self.strangers: OrderedDict[str, tuple[Node, float]] = OrderedDict()

    def note(self, pod: Pod, strangers: Collection[Node], now: float) -> None:
        self.by_uid[pod.uid] = Attempt(pod, now + KEPT_SECONDS)
        self.by_uid.move_to_end(pod.uid)
        for node in strangers:
            self.strangers[node.name] = node, now + KEPT_SECONDS
            self.strangers.move_to_end(node.name)
        self.expire(now)

    def expire(self, now: float) -> None:
        attempts, strangers = self.by_uid, self.strangers
        while attempts and (
            len(attempts) > MAX_ATTEMPTS or next(iter(attempts.values())).expires <= now
        ):
            attempts.popitem(last=False)
        while strangers and (
            len(strangers) > MAX_STRANGERS or next(iter(strangers.values()))[1] <= now
        ):
            strangers.popitem(last=False)
