"""What one pod wants of devices at this moment, and the verdict on that for a node."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.model.node import Node
from pilotage.model.resource_claims import ClaimSpec, Request, ResourceClaim
from pilotage.model.selectors import NodeTerms


class Use(NamedTuple):
    """One claim of a pod. One that is still to be made has only its template's `spec`.

    `shared` is the key of a claim that the pod names, as others may. `problem` is why
    kube-scheduler would not look at any node. With neither, what it asks for is not known.
    """

    entry: str
    shared: str = ""
    spec: ClaimSpec | None = None
    claim: ResourceClaim | None = None
    problem: str = ""


class Ask(NamedTuple):
    """What is still to be allocated for a pod.

    An `extended` request is left to the device plugin on a node that has one for that resource.
    """

    claims: tuple[ClaimSpec, ...]
    extended: tuple[Request, ...]

    @property
    def requests(self) -> Iterator[Request]:
        for spec in self.claims:
            for alternatives in spec.requests:
                yield from alternatives
        yield from self.extended

    def on(self, node: Node) -> tuple[ClaimSpec, ...]:
        extended = extended_on(self.extended, node)
        return (*self.claims, extended) if extended else self.claims


class Wanted(NamedTuple):
    """A pod's claims as they stand. With a `problem`, the pod can go nowhere.

    `open` are those to be allocated, and go with `ask.claims`. The others hold the pod to the nodes
    of their `pins`, each under its entry's name, and give it `gpus` that no other pod counts.
    """

    ask: Ask
    open: tuple[Use, ...] = ()
    pins: tuple[tuple[str, NodeTerms], ...] = ()
    gpus: int = 0
    problem: str = ""


class Verdict(enum.IntEnum):
    """What is not modelled is taken to allow the claims, so only a rejection is certain."""

    FITS = 0
    TAKEN = 1
    # It would not fit even if no device were taken.
    LACKING = 2
    SELECTOR_FAILS = 3


def extended_on(requests: tuple[Request, ...], node: Node) -> ClaimSpec | None:
    left = tuple((each,) for each in requests if not node.allocatable.get(each.name))
    return ClaimSpec(left) if left else None
