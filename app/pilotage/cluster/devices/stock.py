"""One node's devices in a row, and whether some claims can be allocated from them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from pilotage.cluster.devices.inventory import Inventory, Selection
from pilotage.cluster.devices.solver import Answer, Pick, Want, solve
from pilotage.model.devices import ResourceSlice, SliceDevice, Value, attribute_key
from pilotage.model.resource_claims import MAX_DEVICES, ClaimSpec, Request, has_all_later
from pilotage.model.wanted_devices import Verdict

T = TypeVar("T")

_TOO_MANY_WAYS = "its requests can be combined in too many ways"


class Need(NamedTuple):
    """A claim on one node: what each request selects there, and each constraint's groups."""

    spec: ClaimSpec
    selections: tuple[tuple[Selection, ...], ...]
    groups: tuple[tuple[int, ...], ...]

    @property
    def reach(self) -> int:
        """The devices that it might be given."""
        reach = 0
        for alternatives in self.selections:
            for each in alternatives:
                reach |= each.sure | each.maybe
        return reach


class Outcome(NamedTuple):
    """`picks` has one entry for each request of each claim.

    `doubt` names what is not modelled of the node's devices, and `error` is a selector's.
    """

    verdict: Verdict
    picks: tuple[Pick, ...] = ()
    doubt: str = ""
    error: str = ""


class Stock:
    """Bit `n` of a set of devices stands for the device that is `n`th in all the `slices`."""

    __slots__ = ("_inventory", "gpus", "shareable", "slices")

    def __init__(self, inventory: Inventory, slices: Sequence[ResourceSlice]) -> None:
        self._inventory, self.slices = inventory, list[tuple[int, ResourceSlice]]()
        self.gpus = self.shareable = offset = 0
        for each in slices:
            self.slices.append((offset, each))
            self.gpus |= each.gpus << offset
            self.shareable |= each.shareable << offset
            offset += len(each.devices)

    def devices(self, among: int = -1) -> Iterator[tuple[int, ResourceSlice, SliceDevice]]:
        """Each with its bit."""
        for offset, each in self.slices:
            for position, device in enumerate(each.devices, offset):
                if among >> position & 1:
                    yield 1 << position, each, device

    def need(self, spec: ClaimSpec) -> Need:
        selections = tuple(tuple(map(self.select, each)) for each in spec.requests)
        return Need(spec, selections, tuple(self._groups(c.attribute) for c in spec.constraints))

    def select(self, request: Request) -> Selection:
        selectors, found = self._inventory.selectors_of(request), Selection()
        if selectors is None:
            return found
        for offset, each in self.slices:
            more = self._inventory.select(selectors, each)
            found = more if not offset else _joined(found, more, offset)
        return found

    def _groups(self, attribute: str) -> tuple[int, ...]:
        key, groups, lists = attribute_key(attribute), dict[tuple[type, Value], int](), 0
        for bit, _, device in self.devices():
            if (value := device.value(key)) is not None:
                groups[type(value), value] = groups.get((type(value), value), 0) | bit
            elif key in device.keys:
                lists |= bit  # It may share an item with any other.
        return tuple(each | lists for each in groups.values()) or (lists,)


@lru_cache(maxsize=4096)
def allocate(needs: tuple[Need, ...], beside: tuple[Need, ...], taken: int, shared: int) -> Outcome:
    """`beside` are the claims of pods on their way there, whose devices are still to be picked.

    `shared` are the devices that several claims may have at once.
    """
    count = sum(len(each.selections) for each in needs)
    beside, taken_in_turn = _in_turn(beside, taken, shared)
    selections = [each for need in needs for request in need.selections for each in request]
    found = _solve(needs + beside, taken, shared)
    if found.gave_up:
        return Outcome(Verdict.FITS, doubt=_TOO_MANY_WAYS)
    doubt = next((each.doubt or each.error for each in selections if each.maybe | each.failed), "")
    if found.picks is None:
        if error := next((each.error for each in selections if each.failed & ~taken), ""):
            return Outcome(Verdict.SELECTOR_FAILS, error=error)
        empty = _solve(needs, 0, shared)
        doubt = doubt or (_TOO_MANY_WAYS if empty.gave_up else "")
        return Outcome(Verdict.LACKING if empty == Answer(None) else Verdict.TAKEN, doubt=doubt)
    if beside and not doubt and _solve(needs, taken_in_turn, shared).picks is None:
        doubt = "it fits only if kube-scheduler gives other pods the right devices"
    return Outcome(Verdict.FITS, found.picks[:count], doubt)


def _in_turn(needs: tuple[Need, ...], taken: int, shared: int) -> tuple[tuple[Need, ...], int]:
    """kube-scheduler gives each claim its first alternative that fits, and never goes back.

    Gives the claims with only that alternative, and the devices that are then likely to be taken.
    """
    settled = []
    for need in needs:
        picks = _solve((need,), taken, shared).picks or ()
        taken |= sum(each.devices for each in picks)
        if any(len(each) > 1 and not has_all_later(each) for each in need.spec.requests) and picks:
            chosen = [slice(each.alternative, each.alternative + 1) for each in picks]
            requests = tuple(map(_only, need.spec.requests, chosen))
            selections = tuple(map(_only, need.selections, chosen))
            settled.append(Need(need.spec._replace(requests=requests), selections, need.groups))
        else:
            settled.append(need)
    return tuple(settled), taken


def _only(alternatives: tuple[T, ...], chosen: slice) -> tuple[T, ...]:
    return alternatives[chosen] or alternatives


def _solve(needs: tuple[Need, ...], taken: int, shared: int) -> Answer:
    requests: list[tuple[Want, ...]] = []
    groups: list[tuple[int, ...]] = []
    for spec, selections, own_groups in needs:
        wants = [
            tuple(
                _want(request, selection, taken, shared, _ties(spec, request, len(groups)))
                for request, selection in zip(*each, strict=True)
            )
            for each in zip(spec.requests, selections, strict=True)
        ]
        for number, alternatives in enumerate(spec.requests):
            if has_all_later(alternatives):
                wants[number] += tuple(each._replace(amount=1) for each in wants[number][1:])
        if sum(min(want.amount for want in each) for each in wants) > MAX_DEVICES:
            return Answer(None)
        requests += wants
        groups += own_groups
    return solve(tuple(requests), tuple(groups))


def _want(
    request: Request, found: Selection, taken: int, shared: int, ties: tuple[int, ...]
) -> Want:
    """It hopes for the best of what is not known."""
    selected = found.sure | found.maybe
    exclusive = not (request.admin or selected & shared)
    free = selected if request.admin else selected & ~(taken & ~shared)
    amount = request.amount or found.sure.bit_count() or 1
    if not request.amount and found.sure:
        free &= found.sure
    return Want(free if amount <= MAX_DEVICES else 0, amount, ties, exclusive)


def _ties(spec: ClaimSpec, request: Request, first: int) -> tuple[int, ...]:
    return tuple(n for n, each in enumerate(spec.constraints, first) if each.covers(request))


def _joined(first: Selection, more: Selection, offset: int) -> Selection:
    return Selection(
        first.sure | more.sure << offset,
        first.maybe | more.maybe << offset,
        first.failed | more.failed << offset,
        first.doubt or more.doubt,
        first.error or more.error,
    )
