"""What a dialect is, and what it finds."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

from pilotage.framework import Plugin, Pod, Role
from pilotage.model import Kind, Object
from pilotage_plugins.gangs.levels import Near

# From `Dialect.name`: the pod is of this dialect, and starts by itself.
ALONE = ""


@dataclass(frozen=True, slots=True)
class Inferred:
    """What a dialect says of one gang. `origin` is the owner or PodGroup that was read.

    With `ranks_missing`, some ranks of its slices start in another step.
    """

    size: int
    source: str
    origin: Object | None = None
    _: KW_ONLY
    roles: tuple[Role, ...] = ()
    ranks_missing: bool = False
    timeout_seconds: float = 0
    min_resources: Mapping[str, int] = field(default_factory=dict)
    # What a PodGroup asks of topology: for the whole gang, and for some members, by UID.
    near: tuple[Near, ...] = ()
    subgroups: tuple[tuple[Near, Collection[str]], ...] = ()

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.origin.annotations if self.origin else {}

    def without(self, count: int) -> "Inferred":
        """Less that many of its pods, which start by themselves. They fill the roles that lack."""
        if not count:
            return self
        roles, left = [], count
        for role in self.roles:
            fewer = min(max(role.least - len(role.members), 0), left)
            roles.append(replace(role, least=role.least - fewer))
            left -= fewer
        source = f"{self.source}, less {count} that opted out"
        return replace(self, size=self.size - count, source=source, roles=tuple(roles))


class Dialect:
    """One way to tell which gang a pod is in, and how large that is."""

    kinds: ClassVar[tuple[Kind[Any], ...]] = ()

    def __init__(self, plugin: Plugin) -> None:
        self.cluster, self.now, self.live = plugin.cluster, plugin.now, plugin.api.live

    def name(self, pod: Pod) -> str | None:
        """The gang's name, `ALONE`, or `None` for a pod of another dialect.

        It runs for every event of every pod, and never fails. A name that depends on an owner
        starts with `kind/name` of that owner, so that the engine asks again when that arrives.
        """
        raise NotImplementedError

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        """Raises `BadInput` with what the members are to say."""
        raise NotImplementedError


def roles_of(
    least: Mapping[str, int], members: Collection[Pod], role: Callable[[Pod], str | None]
) -> tuple[Role, ...]:
    """The roles that need any members."""
    uids: dict[str | None, list[str]] = {}
    for each in members if least else ():
        uids.setdefault(role(each), []).append(each.uid)
    return tuple(
        Role(name, count, frozenset(uids.get(name, ())))
        for name, count in least.items()
        if count > 0
    )


def listed(counts: Mapping[str, int]) -> str:
    """Such as `1 master and 3 workers`."""
    parts = [_counted(count, name) for name, count in counts.items() if count > 0] or ["no pods"]
    if len(parts) > 5:
        parts[4:] = [f"{len(parts) - 4} more roles"]
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _counted(count: int, name: str) -> str:
    return f"{count} {name[:63]}{'' if count == 1 or name.endswith('s') else 's'}"
