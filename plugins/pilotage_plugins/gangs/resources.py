"""Operators' custom resources, any of which may be absent, forbidden or unreadable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from pilotage.framework import ClusterView, Pod
from pilotage.model import BadInput, Fields, Kind, Meta, Object

S = TypeVar("S")


@dataclass(frozen=True, slots=True)
class Resource(Object, Generic[S]):
    """One that cannot be read is kept with its `problem`, for its pods to show."""

    parsed: S | None
    problem: str = ""


def custom_kind(
    api_version: str, name: str, parse: Callable[[Fields], S], *saved: str
) -> Kind[Resource[S]]:
    def build(meta: Meta, fields: Fields) -> Resource[S]:
        try:
            return Resource(*meta, parse(fields))
        except BadInput as error:
            return Resource(*meta, None, str(error))

    return Kind(api_version, name, f"{name.lower()}s", build, saved, optional=True)


def spec_of(cluster: ClusterView, kind: Kind[Resource[S]], pod: Pod, name: str) -> S | None:
    """What the object of that name in the pod's namespace says, if that is known."""
    found = cluster.objects(kind).get(f"{pod.namespace}/{name}")
    return found.parsed if found else None


def require(
    cluster: ClusterView, kind: Kind[Resource[S]], pod: Pod, name: str
) -> tuple[Resource[S], S]:
    """The object and what it says. `BadInput` tells why that is not known."""
    store = cluster.objects(kind)
    if (found := store.get(f"{pod.namespace}/{name}")) is None:
        if store.forbidden:
            raise BadInput(
                f"its size is in {kind.name} {name}, and Pilotage is forbidden to list and watch "
                f"{kind.plural}.{kind.group}"
            )
        why = f": no CRD for {kind.api_version} is installed" if store.undefined else ""
        raise BadInput(f"there is no {kind.name} {name} ({kind.group}){why}")
    if found.parsed is None:
        raise BadInput(f"{kind.name} {name}: {found.problem}")
    return found, found.parsed


def count(fields: Fields, key: str, default: int = 0) -> int:
    if (number := fields.integer(key, default)) < 0:
        raise fields.error(key, f"must be 0 or more, not {number}")
    return number
