"""The queues of a policy, and what is wrong with them."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from pilotage.framework import Arguments
from pilotage.model import parse_amount
from pilotage.model.errors import did_you_mean
from pilotage_plugins.shared.settings import Quantity, resource_names

MAX_DEPTH = 16


class QueueSettings(Arguments):
    name: str = Field(min_length=1, max_length=253)
    parent: str | None = None
    namespaces: list[str] = []
    node_selector: dict[str, str] = Field({}, description="Its pool. A child has its parent's.")
    guarantee: dict[str, Quantity] = Field({}, description="What it may always take back.")
    limit: dict[str, Quantity] = Field({}, description="What it never holds more than.")
    weight: float = Field(1, ge=0, le=1e6, description="Its part of what is not guaranteed.")

    _are_resources = field_validator("guarantee", "limit")(resource_names)


def checked(queues: list[QueueSettings]) -> list[QueueSettings]:
    by_name: dict[str, QueueSettings] = {}
    for queue in queues:
        if by_name.setdefault(queue.name, queue) is not queue:
            raise ValueError(f"queue {queue.name}: the name is used twice")
    homes: dict[object, str] = {}
    for queue in queues:
        root = _path(queue, by_name)[-1]
        if queue.node_selector not in ({}, root.node_selector):
            raise ValueError(f"queue {queue.name}: its nodeSelector is not that of {root.name}")
        for namespace in queue.namespaces:
            home = homes.setdefault((namespace, frozenset(root.node_selector.items())), queue.name)
            if home != queue.name:
                raise ValueError(f"queue {queue.name}: namespace {namespace} is in {home} too")
        for resource in sorted(queue.guarantee.keys() & queue.limit.keys()):
            least, most = queue.guarantee[resource], queue.limit[resource]
            if parse_amount("cpu", least) > parse_amount("cpu", most):
                problem = f"its guarantee of {least} {resource} is above its limit of {most}"
                raise ValueError(f"queue {queue.name}: {problem}")
    return queues


def _path(queue: QueueSettings, by_name: dict[str, QueueSettings]) -> Sequence[QueueSettings]:
    path = [queue]
    while name := path[-1].parent:
        if (parent := by_name.get(name)) is None:
            hint = did_you_mean(name, by_name.keys() - {path[-1].name})
            raise ValueError(f"queue {path[-1].name}: there is no parent {name!r}.{hint}")
        if any(each is parent for each in path):
            names = " -> ".join(each.name for each in (*path, parent))
            raise ValueError(f"queue {queue.name}: its parents form a cycle: {names}")
        if len(path) == MAX_DEPTH:
            raise ValueError(f"queue {queue.name}: it is over {MAX_DEPTH} levels deep")
        path.append(parent)
    return path
